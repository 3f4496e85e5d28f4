//! The side doors into and out of a tree, on the plane of the test of admission.

use anyhow::Result;
use k8s_openapi::api::authorization::v1::SubjectAccessReviewSpec;
use serde_json::{Value, json};
use unwedge_testkit::{TestOperator, until};

use crate::{
    admission::{admin_of, granted, unauthorized},
    rig::*,
};

pub async fn all(operator: &TestOperator, admin: &User) -> Result<()> {
    // Only the manager's account can store what admission refuses.
    let unchecked = User::named(operator, &operator.user())?;
    admin.roots(&["corp"]).await?;
    // One of them waits for a namespace to go, which takes the server at least 5 s.
    tokio::try_join!(owners(operator, admin), async {
        finalizers(operator, admin).await?;
        annotation(operator, admin).await?;
        external_labels(operator, admin).await?;
        orphans(operator, admin, &unchecked).await?;
        cycles(operator, admin, &unchecked).await?;
        identities(operator, admin).await?;
        stock_roles(operator, admin).await
    })
    .map(drop)
}

fn below(parent: &str) -> Value {
    annotations(json!({SUBNAMESPACE_OF: parent}))
}

fn held(finalizers: &[&str]) -> Value {
    json!({"metadata": {"finalizers": finalizers}})
}

async fn owners(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["corp>owned"]).await?;
    let tenant = admin_of(operator, admin, "owner", &["owned"]).await?;
    let dangling = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "0"});
    let owned = json!({"metadata": {"ownerReferences": [dangling]}});
    unauthorized(tenant.patch("Hierarchy owned", owned.clone()).await, "corp", "current root ancestor");

    admin.patch("Hierarchy owned", owned).await?;
    until("the garbage collector to be refused", async || {
        Ok(operator
            .plane()
            .requests()?
            .iter()
            .any(|it| it.verb == "delete" && it.namespace == "owned" && it.code == 403))
    })
    .await?;
    denied(admin.delete("Hierarchy owned").await, 403, "remove its ownerReferences first");
    assert_eq!(admin.get("Hierarchy owned").await?["spec"]["parent"], "corp");
    // A full child may go, and its configuration with it.
    admin.delete("Namespace owned").await?;
    admin.gone("Namespace owned").await
}

async fn finalizers(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["loner"]).await?;
    admin.grow(&["corp/part"]).await?;
    let tenant = granted(operator, admin, "holder", "cluster-admin", &["loner", "part"]).await?;
    tenant.create("Hierarchy loner", held(&["example.com/hold"])).await?;
    tenant.delete("Hierarchy loner").await?;
    denied(admin.set_parent("loner", "corp").await, 409, "is being deleted");

    // Its annotation could go at the same moment, so a subnamespace's configuration is not its tenant's to delete.
    unauthorized(tenant.delete("Hierarchy part").await.map(|()| Value::Null), "corp", "current root ancestor");
    // Nor may the annotation follow it.
    tenant.patch("Hierarchy part", held(&["example.com/hold"])).await?;
    admin.delete("Hierarchy part").await?;
    let freed = tenant.patch("Namespace part", annotations(json!({SUBNAMESPACE_OF: null}))).await;
    unauthorized(freed, "corp", "current root ancestor");
    tenant.patch("Hierarchy part", held(&[])).await?;
    let state = |it: &Value| json!([it["spec"]["parent"], it["metadata"]["deletionTimestamp"]]);
    admin.sees("Hierarchy part", state, json!(["corp", null])).await
}

pub async fn subresources(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.grow(&["corp>side"]).await?;
    admin.has_depths("side", json!({"corp": 1, "side": 0})).await?;
    let tenant = granted(operator, admin, "sider", "cluster-admin", &["side"]).await?;
    let status = async |patch| tenant.patch_subresource("Namespace side", "status", patch).await;
    let external = json!({EXTERNAL: "tool"});
    denied(status(annotations(external.clone())).await, 403, "is a child of");
    denied(tenant.finalize("side", |it| it["metadata"]["annotations"] = external).await, 403, "is a child of");
    denied(status(labels(json!({tree_label("corp"): null}))).await, 403, "cannot remove tree label");
    denied(status(labels(json!({INCLUDED: null}))).await, 403, INCLUDED);
    unauthorized(status(below("home")).await, "corp", "current root ancestor");
    status(labels(json!({"own": "x"}))).await?;

    unauthorized(tenant.finalize("side", |it| it["spec"] = json!({})).await, "corp", "current root ancestor");
    tenant.finalize("side", |it| it["spec"]["finalizers"] = json!(["kubernetes", "example.com/own"])).await.map(drop)
}

async fn external_labels(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["outer", "friend"]).await?;
    let tenant = granted(operator, admin, "forger", "cluster-admin", &["outer", "friend"]).await?;
    let claim = async |ancestor, depth| {
        let metadata = json!({"annotations": {EXTERNAL: "tool"}, "labels": {tree_label(ancestor): depth}});
        tenant.patch("Namespace outer", json!({"metadata": metadata})).await
    };
    let role = "ancestor that a tree label names";
    unauthorized(claim("corp", "1").await, "corp", role);
    claim("division", "1").await?;
    claim("friend", "2").await?;
    unauthorized(claim("corp", "3").await, "corp", role);
    // One that its admin has set may stay, but not change.
    admin.patch("Namespace outer", labels(json!({tree_label("corp"): "3"}))).await?;
    claim("division", "4").await?;
    unauthorized(claim("corp", "1").await, "corp", role);
    Ok(())
}

async fn annotation(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["home"]).await?;
    admin.grow(&["corp>full"]).await?;
    let tenant = granted(operator, admin, "annotator", "cluster-admin", &["home", "full"]).await?;
    unauthorized(tenant.patch("Namespace full", below("home")).await, "corp", "current root ancestor");
    for parent in ["corp", "not-yet", "kube-system"] {
        unauthorized(tenant.patch("Namespace home", below(parent)).await, parent, "proposed parent");
    }
    denied(admin.patch("Namespace corp", below("full")).await, 409, "cycle when making");

    // On an external namespace the annotation lies idle.
    tenant.patch("Namespace home", annotations(json!({EXTERNAL: "tool", SUBNAMESPACE_OF: "corp"}))).await?;
    unauthorized(tenant.patch("Namespace home", annotations(json!({EXTERNAL: null}))).await, "corp", "proposed parent");
    tenant.patch("Namespace home", annotations(json!({EXTERNAL: null, SUBNAMESPACE_OF: null}))).await?;

    admin.create("Role home/same", json!({})).await?;
    admin.create("Role corp/same", json!({})).await?;
    admin.inherits("Role full/same", "corp").await?;
    denied(admin.patch("Namespace home", below("corp")).await, 409, "the following object(s): Role home/same");

    // With its present parent nothing moves. And without an anchor it may go.
    tenant.patch("Namespace full", below("corp")).await?;
    admin.has_reasons("Hierarchy full", &["SubnamespaceAnchorMissing"]).await?;
    admin.delete("Namespace full").await?;

    let rule = json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["create"]});
    admin.create("ClusterRole founder", json!({"rules": [rule]})).await?;
    operator
        .plane()
        .kubectl("create clusterrolebinding founder --clusterrole=founder --user=annotator".split(' '))
        .await?;
    until("the right to create", async || tenant.create("Namespace homely", below("home")).await.map(|_| true)).await?;
    unauthorized(tenant.create("Namespace intruder", below("corp")).await, "corp", "proposed parent");
    Ok(())
}

async fn orphans(operator: &TestOperator, admin: &User, unchecked: &User) -> Result<()> {
    admin.roots(&["haven", "stray"]).await?;
    let tenant = admin_of(operator, admin, "adopter", &["haven"]).await?;
    let guardian = admin_of(operator, admin, "guardian", &["haven", "stray"]).await?;
    admin.create("Role stray/same", json!({})).await?;
    admin.create("Role haven/gift", json!({})).await?;
    admin.create("Role corp/later", json!({})).await?;
    admin.inherits("Role part/later", "corp").await?;
    unchecked.set_parent("stray", "lost").await?;
    admin.has_reasons("Hierarchy stray", &["ParentMissing"]).await?;

    unauthorized(tenant.create("Anchor haven/lost", json!({})).await, "stray", "orphan that would be adopted");
    denied(admin.create("Anchor stray/lost", json!({})).await, 409, "cycle when making");
    denied(admin.create("Anchor corp/lost", json!({})).await, 409, "the following object(s): Role stray/same");
    guardian.create("Anchor haven/lost", json!({})).await?;
    admin.inherits("Role stray/gift", "haven").await
}

async fn cycles(operator: &TestOperator, admin: &User, unchecked: &User) -> Result<()> {
    admin.roots(&["hen", "egg"]).await?;
    let half = admin_of(operator, admin, "half", &["hen"]).await?;
    let whole = admin_of(operator, admin, "whole", &["hen", "egg"]).await?;
    unchecked.set_parent("egg", "hen").await?;
    admin.is_parent("hen", "egg").await?;
    unchecked.set_parent("hen", "egg").await?;
    admin.has_reasons("Hierarchy hen", &["InCycle"]).await?;
    unauthorized(half.set_parent("hen", "").await, "egg", "current root ancestor");
    whole.set_parent("hen", "").await?;
    admin.has_depths("egg", json!({"hen": 1, "egg": 0})).await
}

async fn identities(operator: &TestOperator, admin: &User) -> Result<()> {
    const BOT: &str = "system:serviceaccount:crew:bot";
    admin.roots(&["ship", "boat"]).await?;
    // The server puts a ServiceAccount into the group of its namespace.
    let member = admin_of(operator, admin, BOT, &["boat"]).await?;
    unauthorized(member.set_parent("boat", "ship").await, "ship", "proposed parent");
    let mut grant = binding("hnc-admin", "system:serviceaccounts:crew");
    grant["subjects"][0]["kind"] = json!("Group");
    admin.create("RoleBinding ship/crew", grant).await?;
    until("the group's right", async || member.get("Hierarchy ship").await.map(|_| true)).await?;

    // RBAC ignores the UID and the extras, but a cloud's authorizer may not.
    let request = http::Request::post("/apis/hnc.x-k8s.io/v1alpha2/namespaces/boat/hierarchyconfigurations")
        .header("content-type", "application/json")
        .header("impersonate-uid", "4711")
        .header("impersonate-extra-scopes", "sail");
    let moved = json!({
        "apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "HierarchyConfiguration",
        "metadata": {"name": "hierarchy"}, "spec": {"parent": "ship"},
    });
    member.0.request_text(request.body(moved.to_string().into())?).await?;
    let is_of_the_move = |it: &SubjectAccessReviewSpec| {
        let asks = json!({
            "verb": "update", "group": "hnc.x-k8s.io", "version": "*", "resource": "hierarchyconfigurations", "namespace": "ship",
        });
        json!([it.user, it.uid, it.resource_attributes]) == json!([BOT, "4711", asks])
            && it.extra.as_ref().is_some_and(|extra| extra.get("scopes") == Some(&vec!["sail".into()]))
    };
    until("the review to be logged", async || {
        Ok(operator.requests()?.iter().filter_map(|it| it.review.as_ref()).any(is_of_the_move))
    })
    .await
}

/// `view`, `edit` and `admin` take in HNC's roles of those names.
async fn stock_roles(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.roots(&["stock"]).await?;
    let cascade = json!({"allowCascadingDeletion": true});
    let viewer = granted(operator, admin, "viewer", "view", &["stock"]).await?;
    viewer.list("Quota stock/").await?;
    denied(viewer.create("Anchor stock/viewed", json!({})).await, 403, "cannot create resource");
    let editor = granted(operator, admin, "editor", "edit", &["stock"]).await?;
    until("hnc-edit", async || editor.create("Anchor stock/edited", json!({})).await.map(|_| true)).await?;
    denied(editor.set("stock", cascade.clone()).await, 403, "hierarchyconfigurations");
    let chief = granted(operator, admin, "chief", "admin", &["stock"]).await?;
    until("hnc-admin", async || chief.set("stock", cascade.clone()).await.map(|_| true)).await
}
