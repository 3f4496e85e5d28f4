//! The schemas, the endpoints and the command line.

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, TestOperator};

use crate::rig::*;

pub async fn schemas(operator: &TestOperator, admin: &User) -> Result<()> {
    operator.plane().kubectl(["get", "subns,hrq"]).await?;
    denied(admin.create("Config other", json!({})).await, 422, "metadata.name");
    denied(admin.create("Hierarchy default/other", json!({})).await, 422, "metadata.name");
    denied(admin.configure(json!([{"resource": "secrets", "mode": "Sideways"}])).await, 422, "Unsupported value");
    denied(admin.configure(json!([{"group": "apps"}])).await, 422, "resource: Required value");
    for object in ["Hierarchy default", "Anchor default/half"] {
        denied(
            admin.create(object, json!({"spec": {"labels": [{"key": "team"}]}})).await,
            422,
            "value: Required value",
        );
    }
    denied(admin.create("Quota default/cap", json!({"spec": {"hard": {"cpu": 1.5}}})).await, 422, "spec.hard.cpu");
    let mut crds = admin.list("Crd ").await?;
    crds.retain(|crd| crd["spec"]["group"] == "hnc.x-k8s.io");
    let short_names = crds.iter().map(|crd| json!([crd["spec"]["scope"], crd["spec"]["names"]["shortNames"]]));
    let expected = json!([["Namespaced", ["hrq"]], ["Namespaced", null], ["Cluster", null], ["Namespaced", ["subns"]]]);
    assert_eq!(short_names.collect::<Value>(), expected);
    for spec in crds.iter().map(|crd| &crd["spec"]) {
        let (names, versions) = (&spec["names"], &spec["versions"]);
        let kind = names["kind"].as_str().unwrap_or_default();
        let found =
            json!([names["singular"], names["listKind"], names["categories"], versions[0]["name"], versions[1]]);
        assert_eq!(found, json!([kind.to_lowercase(), format!("{kind}List"), null, "v1alpha2", null]));
        // The one default is an anchor's observedGeneration.
        let defaults = versions.to_string().matches("\"default\":").count();
        assert!(
            versions[0]["subresources"]["status"].is_null() && defaults == usize::from(kind == "SubnamespaceAnchor"),
            "{kind}"
        );
    }
    Ok(())
}

/// What dashboards and probes ask of the process.
pub async fn endpoints(operator: &TestOperator) -> Result<()> {
    for path in ["/healthz", "/readyz"] {
        assert_eq!(operator.get(Endpoint::Probes, path).await?.code, 200, "{path}");
    }
    for name in [
        "controller_runtime_reconcile_total",
        "workqueue_adds_total",
        "rest_client_requests_total",
        "process_resident_memory_bytes",
    ] {
        assert!(operator.metric(name, &[]).await? > Some(0.0), "{name}");
    }
    let workers =
        async |name| operator.metric("controller_runtime_max_concurrent_reconciles", &[("controller", name)]).await;
    assert_eq!(
        [workers("hierarchy").await?, workers("copy-roles.rbac.authorization.k8s.io").await?],
        [Some(3.0), Some(10.0)]
    );
    assert!(operator.metric("hnc_reconcilers_object_total", &[("GroupKind", "")]).await? > Some(0.0));
    Ok(())
}

#[test]
fn a_bad_flag_ends_the_manager_before_it_looks_for_a_cluster() -> Result<()> {
    for flag in ["-managed-namespace-label=.*", "--managed-namespace-annotation=(", "--nopropagation-label=a"] {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_hnc-manager"));
        let output = command.env_clear().args(["check", flag]).output()?;
        let name = flag.trim_start_matches('-').split('=').next().unwrap_or_default();
        assert!(output.status.code() == Some(2) && String::from_utf8(output.stderr)?.contains(name), "{flag}");
    }
    Ok(())
}
