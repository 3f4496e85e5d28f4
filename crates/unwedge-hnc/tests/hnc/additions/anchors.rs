use anyhow::Result;
use serde_json::{Value, json};

use super::{Kubectl, is_ready_for, list_types, pinned};
use crate::rig::*;

pub async fn readiness(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.roots(&["shop"]).await?;
    kubectl.grant("sam", "shop").await?;
    admin.create("Secret shop/key", json!({})).await?;
    // Ready does not wait for a source that the manager has not seen.
    admin.grow(&["shop>stall"]).await?;
    admin.inherits("Secret stall/key", "shop").await?;
    admin.inherits("RoleBinding stall/sam", "shop").await?;
    kubectl.run("hns create cart -n shop --wait --as sam").await?;
    assert_eq!(admin.get("Hierarchy cart").await?["spec"]["parent"], "shop");
    for copy in ["Secret cart/key", "RoleBinding cart/sam"] {
        assert_eq!(admin.get(copy).await?["metadata"]["labels"][INHERITED_FROM], "shop");
    }
    let born = admin.create("Anchor shop/till", json!({})).await?;
    assert_eq!(born["status"], json!({"observedGeneration": -1}), "kstatus takes an object with no status for done");
    let wait = "wait subns/till -n shop --for=condition=Ready --timeout=60s --as sam";
    kubectl.run(wait).await?;
    admin.patch("Anchor shop/till", json!({"spec": {"labels": [{"key": "team", "value": "x"}]}})).await?;
    kubectl.run(wait).await?;
    assert_eq!(admin.get("Namespace till").await?["metadata"]["labels"]["team"], "x");

    let before = admin.get("Anchor shop/till").await?;
    admin.create("ConfigMap shop/news", json!({})).await?;
    admin.inherits("ConfigMap till/news", "shop").await?;
    is_ready_for(admin, "shop/till", "CopiesInPlace").await?;
    assert_eq!(admin.get("Anchor shop/till").await?, before, "a new source writes no anchor");

    admin.create("ConfigMap shop/barred", pinned(true)).await?;
    is_ready_for(admin, "shop/till", "CopyRefused").await?;
    kubectl.run("hns create late -n shop --as sam").await?;
    is_ready_for(admin, "shop/late", "CopyRefused").await?;
    kubectl
        .fails("hns move late --to shop --wait --timeout 0 --as sam", "is not ready after 0ns; CopyRefused: ")
        .await?;
    kubectl.comes_to_say("hns why cm/barred -n till", &["should be copied from shop", "it is pinned"]).await?;
    admin.patch("ConfigMap shop/barred", pinned(false)).await?;
    is_ready_for(admin, "shop/late", "CopiesInPlace").await?;
    is_ready_for(admin, "shop/till", "CopiesInPlace").await?;

    let unchecked = User::named(kubectl.0, &kubectl.0.user())?;
    unchecked.set_parent("shop", "nowhere").await?;
    is_ready_for(admin, "shop/till", "AncestorHaltActivities").await?;
    let generation = async || anyhow::Ok(admin.get("Anchor shop/till").await?["metadata"]["generation"].as_i64());
    let halted_at = generation().await?;
    admin.create("ConfigMap shop/meanwhile", pinned(true)).await?;
    // This one's event shows that the manager has seen both.
    admin.create("ConfigMap shop/marker", held(true)).await?;
    admin.has_event("shop", "marker", "CannotPropagateObject", "finalizers").await?;
    idle(kubectl.0).await?;
    admin.set_parent("shop", "").await?;
    is_ready_for(admin, "shop/till", "CopyRefused").await?;
    assert_eq!(generation().await?, halted_at.map(|it| it + 1), "it was not ready in between");

    for (mode, reason) in [("AllowPropagate", "CopiesInPlace"), ("Propagate", "CopyRefused")] {
        list_types(admin, mode).await?;
        is_ready_for(admin, "shop/till", reason).await?;
    }
    admin.delete("ConfigMap shop/meanwhile").await?;
    is_ready_for(admin, "shop/till", "CopiesInPlace").await?;

    admin.create("Secret late/hold", held(true)).await?;
    admin.delete("Anchor shop/late").await?;
    is_ready_for(admin, "shop/late", "SubnamespaceTerminating").await?;
    admin.patch("Secret late/hold", held(false)).await.map(drop)
}

pub async fn names(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.roots(&["firm"]).await?;
    admin.grow(&["firm/elder", "firm>unit"]).await?;
    kubectl.grant("una", "unit").await?;
    kubectl.fails("hns set firm --name-pattern a)|(b", "not a regular expression").await?;
    kubectl.run("hns set firm --name-pattern {parent}-[a-z]+").await?;
    kubectl.comes_to_say("hns describe firm", &["  Subnamespace Name Pattern: {parent}-[a-z]+\n"]).await?;
    let stray = kubectl.trial(json!({"name": "stray", "namespace": "unit"}), "una")?;
    let rule = "\"stray\" must match `unit-[a-z]+`, as \"firm\" requires";
    kubectl.comes_to_say(&stray, &[rule]).await?;

    // A pattern lower down adds to the root's, and leaving the tree is not the tenant's to do.
    kubectl.run("hns set unit --name-pattern .* --as una").await?;
    kubectl.fails("hns create stray -n unit --as una", rule).await?;
    kubectl.fails("hns set unit --root --as una", "not authorized").await?;
    kubectl.fails("hns set firm --name-pattern= --as una", "forbidden").await?;
    for line in ["unit-a -n unit", "unit-b -n unit", "unit-a-x -n unit-a"] {
        kubectl.run(&format!("hns create {line} --wait --as una")).await?;
    }
    kubectl.fails("hns move unit-a-x --to unit-b --as una", "must match `unit-b-[a-z]+`").await?;
    denied(admin.create("Namespace stray", annotations(json!({SUBNAMESPACE_OF: "unit"}))).await, 403, rule);
    denied(admin.patch("Namespace unit", annotations(json!({SUBNAMESPACE_OF: "firm"}))).await, 403, "must match");
    kubectl.fails("hns set shop --parent firm", "\"cart\" must match `shop-[a-z]+`").await?;

    // What was there first stays, and works.
    admin.patch("Anchor firm/elder", labels(json!({"own": "x"}))).await?;
    is_ready_for(admin, "firm/elder", "CopiesInPlace").await?;
    kubectl.run("hns set firm --name-pattern=").await?;
    kubectl.comes_to_say(&stray, &["created"]).await
}

/// A subnamespace is made a full one and goes to another tree, and its anchor is forgotten.
pub async fn orphans(kubectl: &Kubectl<'_>, admin: &User) -> Result<()> {
    admin.roots(&["first", "second"]).await?;
    kubectl.grant("fay", "first").await?;
    admin.grow(&["first/sold", "sold>asset", "first/kept", "kept>ward"]).await?;
    admin.patch("Namespace sold", annotations(json!({SUBNAMESPACE_OF: null}))).await?;
    is_ready_for(admin, "first/sold", "Conflict").await?;
    admin.set_parent("sold", "second").await?;
    admin.gone("RoleBinding asset/fay").await?;
    admin.delete("Namespace sold").await?;
    // This one vanishes from its place, and its child loses nothing by its return.
    let unchecked = User::named(kubectl.0, &kubectl.0.user())?;
    let uid = admin.get("Namespace kept").await?["metadata"]["uid"].take();
    unchecked.delete("Namespace kept").await?;

    is_ready_for(admin, "first/sold", "WouldAdoptOrphans").await?;
    let fay = User::named(kubectl.0, "fay")?;
    for forged in [json!({"status": "Ok"}), Value::Null] {
        fay.patch("Anchor first/sold", json!({"status": forged})).await?;
        is_ready_for(admin, "first/sold", "WouldAdoptOrphans").await?;
    }
    admin.has_reasons("Hierarchy asset", &["ParentMissing"]).await?;
    fay.delete("Anchor first/sold").await?;
    admin.gone("Anchor first/sold").await?;
    denied(fay.create("Anchor first/sold", json!({})).await, 401, "orphan that would be adopted");
    assert_eq!(
        [admin.get("Namespace sold").await?, admin.get("RoleBinding asset/fay").await?],
        [Value::Null, Value::Null]
    );
    admin.create("Anchor first/sold", json!({})).await?;
    admin.inherits("RoleBinding asset/fay", "first").await?;

    let is_anew = |it: &Value| json!([it["metadata"]["uid"] != uid, it["status"]["phase"]]);
    admin.sees("Namespace kept", is_anew, json!([true, "Active"])).await?;
    admin.has_reasons("Hierarchy ward", &[]).await
}
