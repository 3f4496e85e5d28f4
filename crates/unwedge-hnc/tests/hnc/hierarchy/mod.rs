//! Without admission, so that illegal states get stored.

mod lag;
mod obstacles;
mod surface;

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::TestOperator;

use crate::rig::*;

#[tokio::test]
async fn the_hierarchy_holds_up_without_admission() -> Result<()> {
    let flags = [
        "--no-webhooks",
        "--max-reconciles=3",
        "--managed-namespace-label=team.*",
        "--managed-namespace-annotation=note",
    ];
    let (operator, admin) =
        start(flags.into_iter().fold(manager(), |it, flag| it.flag(flag)).controller_manager()).await?;
    surface::schemas(&operator, &admin).await?;
    moves(&admin).await?;
    surface::endpoints(&operator).await?;
    managed_metadata(&admin).await?;
    external_roots(&admin).await?;
    unmanaged(&operator, &admin).await?;
    halts(&operator, &admin).await?;
    many_mistakes(&admin).await?;
    a_terminating_parent(&operator, &admin).await?;
    obstacles::check(&operator, &admin).await?;
    lag::check(&operator, &admin).await?;
    stored_mistakes(&admin).await?;
    uninstall(&operator, &admin).await
}

async fn moves(admin: &User) -> Result<()> {
    admin.roots(&["lone", "a", "z"]).await?;
    admin.grow(&["a>b", "b>c", "a/s"]).await?;
    admin.create("Role a/from-a", json!({})).await?;
    admin.create("Role z/from-z", json!({})).await?;
    admin.has_depths("c", json!({"a": 2, "b": 1, "c": 0})).await?;
    admin.has("Hierarchy a", "/status", json!({"children": ["b", "s"]})).await?;
    admin.inherits("Role c/from-a", "a").await?;
    assert_eq!(admin.get("Hierarchy lone").await?, Value::Null);
    assert_eq!(admin.get("Namespace lone").await?["metadata"]["labels"][INCLUDED], "true");

    admin.set_parent("b", "z").await?;
    admin.has_depths("c", json!({"z": 2, "b": 1, "c": 0})).await?;
    admin.has("Hierarchy a", "/status/children", json!(["s"])).await?;
    admin.has("Hierarchy z", "/status/children", json!(["b"])).await?;
    admin.inherits("Role c/from-z", "z").await?;
    admin.gone("Role c/from-a").await?;

    // Deleting a configuration resets it, finalizer or not.
    admin.delete("Hierarchy b").await?;
    admin.has_depths("c", json!({"b": 1, "c": 0})).await?;
    admin.set_parent("s", "z").await?;
    admin.has("Hierarchy s", "/spec/parent", json!("a")).await?;
    for name in ["Hierarchy s", "Hierarchy a"] {
        let before = admin.get(name).await?;
        admin.delete(name).await?;
        let is_anew =
            |it: &Value| json!([it["metadata"]["uid"] != before["metadata"]["uid"], it["spec"], it["status"]]);
        admin.sees(name, is_anew, json!([true, before["spec"], before["status"]])).await?;
    }
    admin.has("Hierarchy a", "/metadata/finalizers", json!(["hnc.x-k8s.io/hasSubnamespace"])).await
}

async fn managed_metadata(admin: &User) -> Result<()> {
    let entry = |key, value| json!([{"key": key, "value": value}]);
    admin
        .create("Anchor s/t", json!({"spec": {"labels": entry("team", "low"), "annotations": entry("note", "a b")}}))
        .await?;
    admin.has("Namespace t", "/metadata/labels/team", json!("low")).await?;
    admin.has("Namespace t", "/metadata/annotations/note", json!("a b")).await?;
    admin.has("Hierarchy t", "/spec/labels", entry("team", "low")).await?;
    admin.set("t", json!({"labels": entry("team", "edited")})).await?;
    admin.has("Hierarchy t", "/spec/labels", entry("team", "low")).await?;
    admin.set("a", json!({"labels": entry("team", "high")})).await?;
    admin.has("Namespace t", "/metadata/labels/team", json!("high")).await?;

    // A move brings the keys, and a halt cuts them off.
    admin.set_parent("b", "a").await?;
    admin.has("Namespace c", "/metadata/labels/team", json!("high")).await?;
    admin.set("b", json!({"parent": "nowhere", "labels": entry("team", "halted")})).await?;
    admin.has("Namespace c", "/metadata/labels/team", json!("halted")).await?;
    admin.set("b", json!({"parent": "z", "labels": null})).await?;
    admin.has("Namespace c", "/metadata/labels/team", Value::Null).await?;

    admin.patch("Namespace t", labels(json!({"team-x": "mine", "hnc.x-k8s.io/mine": "kept"}))).await?;
    admin.has("Namespace t", "/metadata/labels/team-x", Value::Null).await?;
    assert_eq!(admin.get("Namespace t").await?["metadata"]["labels"]["hnc.x-k8s.io/mine"], "kept");

    admin.set("a", json!({"labels": entry("other", "x")})).await?;
    admin.has_reasons("Hierarchy a", &["IllegalManagedLabel"]).await?;
    admin.has("Namespace t", "/metadata/labels/team", json!("low")).await?;
    admin.set("a", json!({"labels": null, "annotations": entry("other", "x")})).await?;
    admin.has_reasons("Hierarchy a", &["IllegalManagedAnnotation"]).await?;
    admin.set("a", json!({"annotations": null})).await?;
    admin.has_reasons("Hierarchy a", &[]).await
}

async fn external_roots(admin: &User) -> Result<()> {
    let metadata = json!({"annotations": {EXTERNAL: "tool"}, "labels": {tree_label("org"): "1", "team": "theirs"}});
    admin.create("Namespace ext", json!({"metadata": metadata})).await?;
    admin.grow(&["ext/inner"]).await?;
    admin.has_depths("ext", json!({"org": 1, "ext": 0})).await?;
    admin.has_depths("inner", json!({"org": 2, "ext": 1, "inner": 0})).await?;
    admin.has("Namespace inner", "/metadata/labels/team", json!("theirs")).await?;
    admin.patch("Namespace ext", annotations(json!({EXTERNAL: null}))).await?;
    admin.has_depths("inner", json!({"ext": 1, "inner": 0})).await?;
    admin.has("Namespace ext", "/metadata/labels/team", Value::Null).await?;

    admin.patch("Namespace ext", json!({"metadata": metadata})).await?;
    admin.has_depths("inner", json!({"org": 2, "ext": 1, "inner": 0})).await?;
    // HNC's own name is no other tool's.
    admin.patch("Namespace ext", annotations(json!({EXTERNAL: "hnc.x-k8s.io"}))).await?;
    admin.set_parent("ext", "z").await?;
    admin.has_depths("inner", json!({"z": 2, "ext": 1, "inner": 0})).await
}

async fn unmanaged(operator: &TestOperator, admin: &User) -> Result<()> {
    let copy = admin.create("Role kube-public/left", labels(json!({INHERITED_FROM: "a"}))).await?;
    let held = |finalizer| json!({"metadata": {"finalizers": [finalizer]}, "status": {}});
    let mut hierarchy = held("hnc.x-k8s.io/hasSubnamespace");
    hierarchy["status"]["children"] = json!(["x"]);
    admin.create("Hierarchy kube-public", hierarchy).await?;
    admin.create("Anchor kube-public/ignored", held("hnc.x-k8s.io")).await?;
    admin.patch("Namespace kube-public", labels(json!({INCLUDED: "true", tree_label("old"): "1"}))).await?;
    admin.sees("Namespace kube-public", |it| it["metadata"]["labels"][INCLUDED].clone(), Value::Null).await?;
    admin
        .sees("Hierarchy kube-public", |it| json!([it["status"], it["metadata"]["finalizers"]]), json!([{}, null]))
        .await?;
    admin.has("Anchor kube-public/ignored", "/metadata/finalizers", Value::Null).await?;
    admin.has_depths("kube-public", json!({"old": 1})).await?;
    assert_eq!(admin.get("Namespace ignored").await?, Value::Null);
    idle(operator).await?;
    assert_eq!(admin.get("Role kube-public/left").await?, copy);

    admin.create("Anchor z/kube-system", json!({})).await?;
    admin.has("Anchor z/kube-system", "/status/status", json!("Forbidden")).await?;
    assert_eq!(admin.get("Anchor z/kube-system").await?["metadata"]["finalizers"], Value::Null);
    admin.has("Hierarchy z", "/metadata/finalizers", json!(["hnc.x-k8s.io/hasSubnamespace"])).await?;
    admin.create("Anchor a/lone", json!({})).await?;
    admin.has("Anchor a/lone", "/status/status", json!("Conflict")).await?;
    for anchor in ["Anchor z/kube-system", "Anchor a/lone"] {
        admin.delete(anchor).await?;
        admin.gone(anchor).await?;
    }
    admin.has("Hierarchy z", "/metadata/finalizers", Value::Null).await?;
    admin.has("Namespace lone", "/status/phase", json!("Active")).await
}

async fn halts(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.set_parent("b", "z").await?;
    admin.inherits("Role c/from-z", "z").await?;
    admin.create("Role b/changing", json!({})).await?;
    admin.inherits("Role c/changing", "b").await?;
    let (copy, unchanged) = (admin.get("Role c/from-z").await?, admin.get("Role c/changing").await?);
    for (parent, reason, words) in [
        ("nowhere", "ParentMissing", "Parent \"nowhere\" does not exist"),
        ("kube-system", "IllegalParent", "is an unmanaged namespace"),
        ("b", "InCycle", "member of the cycle: b <- b"),
    ] {
        admin.set_parent("b", parent).await?;
        admin.has_reasons("Hierarchy b", &[reason]).await?;
        assert!(
            admin.get("Hierarchy b").await?["status"]["conditions"][0]["message"].as_str().unwrap().contains(words)
        );
        admin.has_reasons("Hierarchy c", &["AncestorHaltActivities"]).await?;
        let mut condition = admin.get("Hierarchy c").await?["status"]["conditions"][0].take();
        let message = "Propagation paused in the subtree of \"b\", which is halted";
        assert!(condition["lastTransitionTime"].take().is_string());
        let expected = json!({"type": "ActivitiesHalted", "status": "True", "reason": "AncestorHaltActivities", "message": message, "lastTransitionTime": null});
        assert_eq!(condition, expected);
        admin.has_depths("c", json!({"b": 1, "c": 0})).await?;
    }
    admin.create("Role b/later", json!({})).await?;
    admin.patch("Role b/changing", labels(json!({"changed": "yes"}))).await?;
    admin.set_parent("b", "c").await?;
    admin
        .has("Hierarchy c", "/status/conditions/0/message", json!("Namespace is a member of the cycle: c <- b <- c"))
        .await?;
    admin.has_depths("c", json!({"c": 0})).await?;
    admin
        .has("Config config", "/status/conditions/0/message", json!("2 namespaces are affected by \"InCycle\": b, c"))
        .await?;
    admin.has_reasons("Config config", &["ActivitiesHalted"]).await?;
    let series = |reason| [("Condition", "ActivitiesHalted"), ("Reason", reason)];
    assert_eq!(operator.metric("hnc_namespace_conditions", &series("InCycle")).await?, Some(2.0));
    assert_eq!(operator.metric("hnc_namespace_conditions", &series("ParentMissing")).await?, Some(0.0));
    for name in
        ["hierconfig_total", "hierconfig_concurrent_peak", "hierconfig_namespace_writes_total", "object_writes_total"]
    {
        assert!(operator.metric(&format!("hnc_reconcilers_{name}"), &[]).await? >= Some(1.0), "{name}");
    }
    idle(operator).await?;
    assert_eq!((admin.get("Role c/from-z").await?, admin.get("Role c/later").await?), (copy, Value::Null));
    assert_eq!(admin.get("Role c/changing").await?, unchanged);

    admin.set_parent("b", "not-yet").await?;
    admin.has_reasons("Hierarchy b", &["ParentMissing"]).await?;
    admin.roots(&["not-yet"]).await?;
    admin.inherits("Role c/later", "b").await?;
    admin.gone("Role c/from-z").await?;
    admin.has("Role c/changing", "/metadata/labels/changed", json!("yes")).await?;
    admin.has_reasons("Hierarchy c", &[]).await?;
    admin.has_reasons("Config config", &[]).await
}

async fn many_mistakes(admin: &User) -> Result<()> {
    let names = ["z", "lone", "c", "b"];
    for name in names {
        admin.set(name, json!({"labels": [{"key": "other", "value": "x"}]})).await?;
    }
    let message = "4 namespaces are affected by \"IllegalManagedLabel\": b, c, lone, ...";
    let summary = |it: &Value| json!(["type", "reason", "message"].map(|field| &it["status"]["conditions"][0][field]));
    admin.sees("Config config", summary, json!(["NamespaceCondition", "BadConfiguration", message])).await?;
    for name in names {
        admin.set(name, json!({"labels": null})).await?;
    }
    admin.has_reasons("Config config", &[]).await
}

async fn a_terminating_parent(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.create("Namespace dying", held(true)).await?;
    admin.delete("Namespace dying").await?;
    admin.patch("Namespace dying", annotations(json!({SUBNAMESPACE_OF: "z"}))).await?;
    admin.roots(&["heir"]).await?;
    admin.set_parent("heir", "dying").await?;
    admin.has_depths("heir", json!({"dying": 1, "heir": 0})).await?;
    idle(operator).await?;
    assert!(!writes(operator)?.iter().any(|write| write.contains("hierarchyconfigurations dying/")));
    Ok(())
}

/// The anchors' CRD goes first here, and second in the test of subnamespaces.
async fn uninstall(operator: &TestOperator, admin: &User) -> Result<()> {
    admin.set("a", json!({"allowCascadingDeletion": true})).await?;
    operator.plane().delete_crd("subnamespaceanchors.hnc.x-k8s.io").await?;
    admin.has_reasons("Hierarchy inner", &["SubnamespaceAnchorMissing"]).await?;

    admin.patch("Hierarchy c", held(true)).await?;
    admin.delete("Crd hierarchyconfigurations.hnc.x-k8s.io").await?;
    admin.has_reasons("Hierarchy c", &["DeletingCRD"]).await?;
    admin.gone("Hierarchy b").await?;
    idle(operator).await?;
    assert_ne!(admin.get("Role c/clash").await?, Value::Null);
    let is_forbidden = |write: &String| {
        ["delete namespaces", "delete hierarchy", "create customres"].iter().any(|it| write.starts_with(it))
    };
    assert!(!writes(operator)?.iter().any(is_forbidden));
    Ok(())
}

async fn stored_mistakes(admin: &User) -> Result<()> {
    // Several selectors must all agree, and `none` wins.
    let (all, none) = ("propagate.hnc.x-k8s.io/all", "propagate.hnc.x-k8s.io/none");
    admin.create("Role a/several", annotations(json!({all: "true", "propagate.hnc.x-k8s.io/treeSelect": "s"}))).await?;
    admin.inherits("Role s/several", "a").await?;
    admin.patch("Role a/several", selector("select", "t.tree.hnc.x-k8s.io/depth")).await?;
    admin.gone("Role s/several").await?;
    admin.inherits("Role t/several", "a").await?;
    admin.patch("Role a/several", annotations(json!({none: "true"}))).await?;
    admin.gone("Role t/several").await?;

    admin
        .patch("Role c/later", json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]}))
        .await?;
    admin.has("Role c/later", "/rules", Value::Null).await?;
    admin.delete("Role c/later").await?;
    admin.inherits("Role c/later", "b").await?;
    admin.patch("Role b/later", selector("treeSelect", "c,")).await?;
    admin.has_event("b", "later", "CannotParseSelector", "is not a valid namespace name").await?;
    admin.gone("Role c/later").await?;

    admin.create("Role c/clash", json!({})).await?;
    admin.create("Role b/clash", json!({})).await?;
    admin.inherits("Role c/clash", "b").await?;
    admin.has_event("c", "clash", "ObjectOverwritten", "ancestor \"b\"").await?;
    admin.create("Role not-yet/clash", json!({})).await?;
    admin.inherits("Role c/clash", "not-yet").await?;

    for (entry, reason) in [
        (json!({"resource": "nodes"}), "ResourceNotNamespaced"),
        (json!({"resource": "roles", "mode": "Remove"}), "MultipleConfigurationsForType"),
        (json!({"resource": "unicorns"}), "ResourceNotFound"),
        (json!({"resource": "secret", "mode": "Remove"}), "MultipleConfigurationsForType"),
    ] {
        admin.configure(json!([{"resource": "secrets"}, entry])).await?;
        admin.has_reasons("Config config", &[reason]).await?;
        admin.syncs("secrets", json!(["v1", "Propagate", 0, 0])).await?;
    }
    // Only a RoleBinding is deleted to make way for what no update could give.
    let users = admin.create("Secret c/typed", json!({})).await?;
    admin.create("Secret b/typed", json!({"type": "example.com/other"})).await?;
    admin.has_event("c", "typed", "CannotUpdateObject", "Could not write from source namespace \"b\"").await?;
    assert_eq!(admin.get("Secret c/typed").await?, users);
    admin.delete("Config config").await?;
    admin.has("Config config", "/spec", json!({})).await?;

    // Only the anchor goes, since its namespace has a child.
    admin.delete("Anchor a/s").await?;
    admin.gone("Anchor a/s").await?;
    admin.has_reasons("Hierarchy s", &["SubnamespaceAnchorMissing"]).await?;
    admin.has("Namespace s", "/status/phase", json!("Active")).await
}
