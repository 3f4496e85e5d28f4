use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::{Signal, TestOperator, until};

use super::{Kubectl, is_ready_for, pinned};
use crate::rig::*;

const MOVE_FROM: &str = "hnc.x-k8s.io/move-from";
const TRACKED: &str = "app.kubernetes.io/instance";

/// Waits until `app` hangs below `parent` alone, with all that it had.
async fn is_whole_below(admin: &User, parent: &str, other: &str) -> Result<()> {
    is_ready_for(admin, &format!("{parent}/app"), "CopiesInPlace").await?;
    admin.gone(&format!("Anchor {other}/app")).await?;
    admin.has_depths("app-db", json!({"corp": 3, parent: 2, "app": 1, "app-db": 0})).await?;
    let anchor = admin.get(&format!("Anchor {parent}/app")).await?;
    assert_eq!(anchor["metadata"]["labels"]["own"], "label");
    assert_eq!(anchor["metadata"]["labels"][TRACKED], Value::Null, "Argo CD would prune the anchor");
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
    let metadata = json!({
        "labels": {"own": "label", TRACKED: "a"},
        "annotations": {"own": "note", "argocd.argoproj.io/tracking-id": "a"},
    });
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
    let (sid, unchecked) = (User::named(kubectl.0, "sid")?, User::named(kubectl.0, &kubectl.0.user())?);
    unchecked.create("Anchor west/app", json!({})).await?;
    let origin = format!("east/{}", old["metadata"]["uid"].as_str().unwrap_or_default());
    denied(sid.patch("Anchor west/app", annotations(json!({MOVE_FROM: origin}))).await, 401, "not authorized");
    denied(admin.patch("Anchor west/app", annotations(json!({MOVE_FROM: "east"}))).await, 409, "PARENT/UID");
    kubectl.fails("hns move app --to west --as cora", "in the state Conflict; delete that first").await?;
    kubectl.run("delete subns app -n west").await?;
    admin.create("Secret app-db/western", json!({})).await?;
    let trial =
        kubectl.trial(json!({"name": "app", "namespace": "west", "annotations": {MOVE_FROM: origin}}), "cora")?;
    kubectl.comes_to_say(&trial, &["Secret app-db/western"]).await?;
    kubectl.fails("hns move app --to west --as cora", "Secret app-db/western").await?;
    admin.delete("Secret app-db/western").await?;
    kubectl.comes_to_say(&trial, &["created (server dry run)"]).await?;

    kubectl.run("hns move app --to west --wait --as cora").await?;
    assert_eq!(admin.get("Secret app/eastern").await?, Value::Null);
    assert_ne!(admin.get("Secret app/western").await?, Value::Null);
    is_whole_below(admin, "west", "east").await?;
    kubectl.comes_to_say("hns move app -p west --as cora", &["is already west; unchanged"]).await?;

    // Called off after the namespace has changed hands, where deleting an anchor would otherwise delete it.
    admin.patch("Anchor west/app", pinned(true)).await?;
    for may_cascade in [false, true] {
        admin.set("app", json!({"allowCascadingDeletion": may_cascade})).await?;
        stall(kubectl, admin, "east", "app").await?;
        admin.has("Hierarchy app", "/spec/parent", json!("east")).await?;
        kubectl.run("delete subns app -n east --as cora").await?;
        admin.has("Hierarchy app", "/spec/parent", json!("west")).await?;
        is_ready_for(admin, "west/app", "CopiesInPlace").await?;
    }
    admin.patch("Anchor west/app", pinned(false)).await?;
    is_whole_below(admin, "west", "east").await?;
    parents_that_change(kubectl, admin, &unchecked).await
}

/// Begins a move that a pin stops.
async fn stall(kubectl: &Kubectl<'_>, admin: &User, parent: &str, child: &str) -> Result<()> {
    kubectl.comes_to_say(&format!("hns move {child} --to {parent} --timeout 0 --as cora"), &["has not moved"]).await?;
    is_ready_for(admin, &format!("{parent}/{child}"), "MoveRefused").await
}

async fn parents_that_change(kubectl: &Kubectl<'_>, admin: &User, unchecked: &User) -> Result<()> {
    admin.grow(&["corp/north", "north/kit", "corp/pier", "corp>dock"]).await?;
    let cora = User::named(kubectl.0, "cora")?;
    let state = |it: &Value| json!([it["metadata"]["annotations"][SUBNAMESPACE_OF], it["status"]["phase"]]);

    admin.patch("Namespace kit", pinned(true)).await?;
    for (parent, holder, user) in [("pier", "Anchor corp/pier", &cora), ("dock", "Namespace dock", admin)] {
        stall(kubectl, admin, parent, "kit").await?;
        denied(user.delete(holder).await, 403, "are being moved into");
        kubectl.run(&format!("delete subns kit -n {parent} --as cora")).await?;
    }
    admin.patch("Namespace kit", pinned(false)).await?;

    // A deletion of the new parent that admission has passed a moment before the move began.
    admin.patch("Anchor north/kit", pinned(true)).await?;
    stall(kubectl, admin, "dock", "kit").await?;
    unchecked.delete("Namespace dock").await?;
    admin.patch("Anchor north/kit", pinned(false)).await?;
    admin.gone("Anchor dock/kit").await?;
    admin.sees("Namespace kit", state, json!(["north", "Active"])).await?;
    admin.has("Hierarchy kit", "/spec/parent", json!("north")).await?;
    is_ready_for(admin, "north/kit", "CopiesInPlace").await?;

    // The way back would close a cycle.
    admin.patch("Anchor north/kit", pinned(true)).await?;
    stall(kubectl, admin, "pier", "kit").await?;
    unchecked.patch("Namespace north", annotations(json!({SUBNAMESPACE_OF: "kit"}))).await?;
    kubectl.run("delete subns kit -n pier --as cora").await?;
    assert_eq!(state(&admin.get("Namespace kit").await?), json!(["pier", "Active"]));
    admin.has_reasons("Hierarchy kit", &["SubnamespaceAnchorMissing"]).await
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
