use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::TestOperator;

use crate::rig::*;

#[tokio::test]
async fn subnamespaces_live_and_die_by_their_anchors() -> Result<()> {
    let (operator, admin) = start(manager().controller_manager()).await?;
    admin.roots(&["org", "doomed"]).await?;
    admin.create("RoleBinding org/editors", binding("edit", "eve")).await?;
    admin.create("RoleBinding doomed/editors", binding("edit", "eve")).await?;
    // Deleting a namespace takes the server at least 5 s, so these run side by side.
    tokio::try_join!(
        a_leaf(&operator, &admin),
        a_cascade(&admin),
        a_branch(&admin),
        conversions(&admin),
        a_vanished_one(&admin),
        a_plain_leaf(&admin)
    )?;
    uninstall(&operator, &admin).await
}

async fn a_leaf(operator: &TestOperator, admin: &User) -> Result<()> {
    let eve = User::named(operator, "eve")?;
    let create = async || Ok(Some(eve.create("Anchor org/leaf", labels(json!({"own": "x"}))).await?));
    unwedge_testkit::eventually("the role edit to take in hnc-edit", create).await?;
    let state = |it: &Value| json!([it["status"]["status"], it["metadata"]["finalizers"]]);
    admin.sees("Anchor org/leaf", state, json!(["Ok", ["hnc.x-k8s.io"]])).await?;
    let metadata = admin.get("Namespace leaf").await?["metadata"].take();
    assert_eq!(metadata["annotations"], json!({SUBNAMESPACE_OF: "org"}));
    let expected = json!({INCLUDED: "true", "kubernetes.io/metadata.name": "leaf", tree_label("leaf"): "0", tree_label("org"): "1"});
    assert_eq!((&metadata["labels"], &metadata["ownerReferences"]), (&expected, &Value::Null));
    admin.inherits("RoleBinding leaf/editors", "org").await?;
    admin.has("Hierarchy leaf", "/spec/parent", json!("org")).await?;
    for object in ["Namespace leaf", "Hierarchy leaf", "RoleBinding leaf/editors"] {
        let metadata = admin.get(object).await?["metadata"].take();
        assert!(metadata["finalizers"].is_null() && metadata["ownerReferences"].is_null(), "{metadata}");
    }

    denied(admin.delete("Namespace leaf").await, 403, "is a subnamespace");
    denied(admin.delete("Namespace org").await, 403, "contains subnamespaces");
    admin.set("leaf", json!({"allowCascadingDeletion": true})).await?;
    eve.delete("Anchor org/leaf").await?;
    admin.gone("Anchor org/leaf").await?;
    assert_eq!(admin.get("Namespace leaf").await?, Value::Null, "the anchor goes last");
    admin.grow(&["org/leaf"]).await?;
    admin.has("Hierarchy leaf", "/spec", json!({"parent": "org"})).await
}

async fn a_plain_leaf(admin: &User) -> Result<()> {
    admin.grow(&["org/plain"]).await?;
    admin.delete("Anchor org/plain").await?;
    admin.gone("Namespace plain").await
}

async fn a_branch(admin: &User) -> Result<()> {
    admin.grow(&["org/branch", "branch/tip"]).await?;
    admin.set("branch", json!({"allowCascadingDeletion": true})).await?;
    unwedge_testkit::eventually("leave to cascade", async || admin.delete("Anchor org/branch").await.map(Some)).await?;
    for object in ["Namespace tip", "Namespace branch", "Anchor org/branch"] {
        admin.gone(object).await?;
    }
    Ok(())
}

async fn a_cascade(admin: &User) -> Result<()> {
    admin.grow(&["doomed/mid", "mid/low", "low>full"]).await?;
    denied(admin.delete("Anchor doomed/mid").await, 403, "is not a leaf and doesn't allow cascading deletion");
    denied(admin.delete("Anchor mid/low").await, 403, "is not a leaf");
    // A descendant cannot opt out.
    admin.set("mid", json!({"allowCascadingDeletion": false})).await?;
    admin.set("doomed", json!({"allowCascadingDeletion": true})).await?;
    unwedge_testkit::eventually("leave to cascade", async || admin.delete("Namespace doomed").await.map(Some)).await?;
    for name in ["low", "mid", "doomed"] {
        admin.gone(&format!("Namespace {name}")).await?;
    }
    admin.has_reasons("Hierarchy full", &["ParentMissing"]).await?;
    admin.has("Namespace full", "/status/phase", json!("Active")).await
}

async fn conversions(admin: &User) -> Result<()> {
    admin.grow(&["org/turning"]).await?;
    admin.patch("Namespace turning", annotations(json!({SUBNAMESPACE_OF: null}))).await?;
    admin.has("Anchor org/turning", "/status/status", json!("Conflict")).await?;
    admin.delete("Anchor org/turning").await?;
    admin.gone("Anchor org/turning").await?;
    admin.has("Namespace turning", "/status/phase", json!("Active")).await?;
    admin.has("Hierarchy turning", "/spec/parent", json!("org")).await?;

    admin.patch("Namespace turning", annotations(json!({SUBNAMESPACE_OF: "org"}))).await?;
    admin.has_reasons("Hierarchy turning", &["SubnamespaceAnchorMissing"]).await?;
    admin.create("Anchor org/turning", json!({})).await?;
    admin.has_reasons("Hierarchy turning", &[]).await
}

async fn a_vanished_one(admin: &User) -> Result<()> {
    admin.grow(&["org/phoenix"]).await?;
    let before = admin.patch("Namespace phoenix", annotations(json!({SUBNAMESPACE_OF: null}))).await?;
    admin.delete("Namespace phoenix").await?;
    let is_anew = |it: &Value| json!([it["metadata"]["uid"] != before["metadata"]["uid"], it["status"]["phase"]]);
    admin.sees("Namespace phoenix", is_anew, json!([true, "Active"])).await?;
    admin.inherits("RoleBinding phoenix/editors", "org").await
}

async fn uninstall(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["org>kept", "kept/deep"]).await?;
    admin.inherits("RoleBinding deep/editors", "org").await?;
    admin.inherits("RoleBinding leaf/editors", "org").await?;
    idle(operator).await?;
    let before = (admin.list("Namespace ").await?, admin.list("RoleBinding ").await?);
    for plural in ["hierarchyconfigurations", "subnamespaceanchors", "hncconfigurations", "hierarchicalresourcequotas"]
    {
        operator.plane().delete_crd(&format!("{plural}.hnc.x-k8s.io")).await?;
    }
    idle(operator).await?;
    assert_eq!((admin.list("Namespace ").await?, admin.list("RoleBinding ").await?), before);
    // Nobody is locked out meanwhile.
    admin.create("Role org/after", json!({})).await?;
    admin.delete("Namespace deep").await
}
