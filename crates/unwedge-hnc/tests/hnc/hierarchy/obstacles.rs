//! Finalizers, refusals and nonsense that tenants can put in the manager's way.

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{TestOperator, until};

use crate::rig::*;

/// Refuses to create the copy `swapped` and the namespace `refused`, and to delete `stuck`.
const POLICY: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refusals}
spec:
  matchConstraints:
    resourceRules:
    - {apiGroups: ["", rbac.authorization.k8s.io], apiVersions: [v1], operations: [CREATE], resources: [namespaces, rolebindings]}
    - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [DELETE], resources: [roles]}
  validations:
  - reason: Forbidden
    expression: "!(request.name == 'refused' || (request.name in ['swapped', 'stuck'] && request.namespace == 'tenant'))"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refusals}
spec: {policyName: refusals, validationActions: [Deny]}
"#;

pub async fn check(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["owner"]).await?;
    admin.grow(&["owner>tenant", "tenant>below"]).await?;
    held_copies(operator, admin).await?;
    a_held_namesake(operator, admin).await?;
    refusals(operator, admin).await?;
    unreadable_statuses(admin).await
}

async fn waits(operator: &TestOperator, expected: bool) -> Result<()> {
    until(&format!("ObjectTerminating to be {expected}"), async || {
        Ok(operator.status().await?.causes.iter().any(|cause| cause.reason == "ObjectTerminating") == expected)
    })
    .await
}

async fn held_copies(operator: &TestOperator, admin: &User) -> Result<()> {
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let cases = [("RoleBinding", binding("view", "eve"), "subjects"), ("Role", rules, "rules")];
    for (kind, body, grant) in &cases {
        for name in ["held", "going"] {
            let (source, copy) = (format!("{kind} owner/{name}"), format!("{kind} tenant/{name}"));
            admin.create(&source, body.clone()).await?;
            admin.inherits(&copy, "owner").await?;
            admin.patch(&copy, held(true)).await?;
            if name == "going" {
                admin.delete(&copy).await?;
                waits(operator, true).await?;
                assert_eq!(admin.get(&copy).await?[grant], body[grant], "it grants no more than its source");
            }
            admin.delete(&source).await?;
            let state = |it: &Value| json!([it[grant], it["metadata"]["deletionTimestamp"].is_string()]);
            admin.sees(&copy, state, json!([null, true])).await?;
            waits(operator, true).await?;
            admin
                .has_event("tenant", name, "CannotUpdateObject", &format!("{kind} tenant/{name} is being deleted"))
                .await?;
            admin.patch(&copy, held(false)).await?;
            waits(operator, false).await?;
        }
    }
    Ok(())
}

async fn a_held_namesake(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.create("Role tenant/taken", held(true)).await?;
    admin.delete("Role tenant/taken").await?;
    let namesake = admin.get("Role tenant/taken").await?;
    admin.create("Role owner/taken", json!({})).await?;
    admin.has_event("owner", "taken", "CannotPropagateObject", "destination namespace \"tenant\"").await?;
    admin.inherits("Role below/taken", "owner").await?;
    waits(operator, true).await?;
    assert_eq!(admin.get("Role tenant/taken").await?, namesake, "what is terminating is left alone");
    admin.patch("Role tenant/taken", held(false)).await?;
    admin.inherits("Role tenant/taken", "owner").await?;
    waits(operator, false).await
}

async fn refusals(operator: &TestOperator, admin: &User) -> Result<()> {
    let own = admin.create("RoleBinding tenant/swapped", binding("view", "eve")).await?;
    admin.create("Role owner/stuck", json!({})).await?;
    admin.inherits("Role tenant/stuck", "owner").await?;
    operator.plane().apply(POLICY).await?;
    until("the policy to hold", async || {
        let tried = operator.plane().kubectl(["create", "namespace", "refused", "--dry-run=server"]).await;
        Ok(tried.is_err_and(|error| format!("{error:#}").contains("refusals")))
    })
    .await?;

    let overwrites = async || operator.metric("hnc_reconcilers_object_overwrites_total", &[]).await;
    let before = overwrites().await?.unwrap_or_default();
    admin.create("RoleBinding owner/swapped", binding("edit", "bo")).await?;
    admin.delete("Role owner/stuck").await?;
    admin.create("Anchor owner/refused", json!({})).await?;
    admin.has_event("tenant", "swapped", "CannotUpdateObject", "Could not write from source").await?;
    admin
        .has_event("tenant", "stuck", "CannotUpdateObject", "Could not remove from source namespace \"owner\"")
        .await?;
    admin.has("Anchor owner/refused", "/status/status", json!("Missing")).await?;
    admin.create("Anchor below/refused", json!({})).await?;
    admin.has("Anchor below/refused", "/status/status", json!("Missing")).await?;
    admin.delete("Anchor below/refused").await?;
    admin.gone("Anchor below/refused").await?;
    assert_eq!(admin.get("RoleBinding tenant/swapped").await?, own, "it stays until the copy would be admitted");
    assert!(!admin.get("Config config").await?.to_string().contains("OutOfSync"), "no right is missing");

    operator.plane().kubectl(["delete", "validatingadmissionpolicybinding", "refusals"]).await?;
    admin.inherits("RoleBinding tenant/swapped", "owner").await?;
    admin.has_event("tenant", "swapped", "ObjectOverwritten", "ancestor \"owner\"").await?;
    assert_eq!(overwrites().await?, Some(before + 1.0));
    admin.gone("Role tenant/stuck").await?;
    admin.has("Anchor owner/refused", "/status/status", json!("Ok")).await
}

async fn unreadable_statuses(admin: &User) -> Result<()> {
    let time = "9999-12-31T23:59:59Z";
    let conditions = json!([{"type": "A", "status": "True", "reason": "B", "message": "", "lastTransitionTime": time}]);
    admin.patch("Hierarchy tenant", json!({"status": {"conditions": conditions}})).await?;
    admin.has("Hierarchy tenant", "/status", json!({"children": ["below"]})).await?;
    admin.delete("Role owner/taken").await?;
    admin.gone("Role below/taken").await?;

    let resources = json!([{"group": "", "version": "v1", "resource": "odd", "mode": "Sideways"}]);
    admin.patch("Config config", json!({"status": {"resources": resources, "conditions": conditions}})).await?;
    admin.syncs("odd", Value::Null).await?;
    admin.has_reasons("Config config", &[]).await
}
