use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Signal, TestOperator, until};

use super::{Kubectl, is_ready_for, pinned};
use crate::rig::*;

const MOVE_FROM: &str = "hnc.x-k8s.io/move-from";

/// Waits until `app` hangs below `parent` alone, with all that it had.
async fn is_whole_below(admin: &User, parent: &str, other: &str) -> Result<()> {
    is_ready_for(admin, &format!("{parent}/app"), "CopiesInPlace").await?;
    admin.gone(&format!("Anchor {other}/app")).await?;
    admin.has_depths("app-db", json!({"corp": 3, parent: 2, "app": 1, "app-db": 0})).await?;
    let anchor = admin.get(&format!("Anchor {parent}/app")).await?;
    assert_eq!(anchor["metadata"]["labels"]["own"], "label");
    assert_eq!(anchor["metadata"]["annotations"], json!({"own": "note"}));
    assert_eq!(anchor["spec"], json!({"labels": [{"key": "team", "value": "x"}]}));
    let namespace = admin.get("Namespace app").await?;
    assert_eq!([&namespace["status"]["phase"], &namespace["metadata"]["labels"]["team"]], ["Active", "x"]);
    assert_ne!(admin.get("ConfigMap app/data").await?, Value::Null, "it is the same namespace");
    Ok(())
}

pub async fn all(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.roots(&["corp"]).await?;
    admin.grow(&["corp/east", "corp/west"]).await?;
    let metadata = json!({"labels": {"own": "label"}, "annotations": {"own": "note"}});
    let spec = json!({"labels": [{"key": "team", "value": "x"}]});
    let old = admin.create("Anchor east/app", json!({"metadata": metadata, "spec": spec})).await?;
    is_ready_for(admin, "east/app", "CopiesInPlace").await?;
    admin.grow(&["app/app-db"]).await?;
    admin.create("ConfigMap app/data", json!({})).await?;
    admin.create("Secret east/eastern", json!({})).await?;
    admin.create("Secret west/western", json!({})).await?;
    kubectl.grant("cora", "corp").await?;
    kubectl.grant("sid", "east").await?;
    kubectl.grant("sid", "west").await?;
    admin.inherits("RoleBinding app/sid", "east").await?;
    kubectl.fails("auth can-i patch namespace/app -n app --as cora", "no").await?;

    kubectl
        .fails("hns move app --to west --as sid", "subtree of corp, which is the most recent common ancestor")
        .await?;
    kubectl.fails("hns move app --to shop --as cora", "forbidden").await?;
    kubectl.fails("hns move app --to app-db --as cora", "cycle when making").await?;
    kubectl.fails("hns move corp --to shop", "kubectl hns set corp --parent shop").await?;
    // Nor does an anchor that is already there get by.
    let (sid, unchecked) = (User::named(kubectl.0, "sid").await?, User::named(kubectl.0, &kubectl.0.user()).await?);
    unchecked.create("Anchor west/app", json!({})).await?;
    let origin = format!("east/{}", old["metadata"]["uid"].as_str().unwrap_or_default());
    denied(sid.patch("Anchor west/app", annotations(json!({MOVE_FROM: origin}))).await, 401, "not authorized");
    denied(admin.patch("Anchor west/app", annotations(json!({MOVE_FROM: "east"}))).await, 409, "PARENT/UID");
    kubectl.fails("hns move app --to west --as cora", "in the state Conflict; delete that first").await?;
    kubectl.run("delete subns app -n west").await?;
    admin.create("Secret app-db/western", json!({})).await?;
    idle(kubectl.0).await?;
    kubectl.fails("hns move app --to west --as cora", "Secret app-db/western").await?;
    admin.delete("Secret app-db/western").await?;
    idle(kubectl.0).await?;

    kubectl.run("hns move app --to west --wait --as cora").await?;
    assert_eq!(admin.get("Secret app/eastern").await?, Value::Null);
    assert_ne!(admin.get("Secret app/western").await?, Value::Null);
    is_whole_below(admin, "west", "east").await?;
    kubectl.comes_to_say("hns move app -p west --as cora", &["is already west; unchanged"]).await?;

    // Called off after the namespace has changed hands, where deleting an anchor would otherwise delete it.
    admin.set("app", json!({"allowCascadingDeletion": true})).await?;
    admin.patch("Anchor west/app", pinned(true)).await?;
    kubectl.fails("hns move app --to east --timeout 0 --as cora", "has not moved").await?;
    is_ready_for(admin, "east/app", "MoveRefused").await?;
    assert_eq!(admin.get("Namespace app").await?["metadata"]["annotations"][SUBNAMESPACE_OF], "east");
    kubectl.run("delete subns app -n east --as cora").await?;
    admin.patch("Anchor west/app", pinned(false)).await?;
    is_whole_below(admin, "west", "east").await
}

pub async fn across_a_crash(operator: &mut TestOperator, admin: &User) -> Result<()> {
    admin.patch("Namespace app", pinned(true)).await?;
    Kubectl(operator).fails("hns move app --to east --timeout 0 --as cora", "has not moved").await?;
    is_ready_for(admin, "east/app", "MoveRefused").await?;
    Kubectl(operator).fails("hns move app --to east --timeout 0 --as cora", "it is pinned").await?;
    operator.signal(Signal::KILL)?;
    operator.wait().await?;
    operator.run().await?;
    until("admission", async || admin.patch("Namespace app", pinned(false)).await.map(|_| true)).await?;
    Kubectl(operator).run("hns move app --to east --wait --timeout 60s --as cora").await?;
    is_whole_below(admin, "east", "west").await
}
