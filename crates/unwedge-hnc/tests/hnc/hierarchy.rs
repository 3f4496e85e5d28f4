//! Without admission, so that illegal states get stored.

use anyhow::Result;
use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test]
async fn the_hierarchy_holds_up_without_admission() -> Result<()> {
    let flags = ["--no-webhooks", "--managed-namespace-label=team.*", "--managed-namespace-annotation=note"];
    let (operator, admin) =
        start(flags.into_iter().fold(manager(), |it, flag| it.flag(flag)).controller_manager()).await?;
    moves(&admin).await?;
    managed_metadata(&admin).await?;
    external_roots(&admin).await?;
    unmanaged(&admin).await?;
    halts(&operator, &admin).await?;
    stored_mistakes(&admin).await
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
    admin.set("a", json!({"labels": entry("team", "high")})).await?;
    admin.has("Namespace t", "/metadata/labels/team", json!("high")).await?;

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
    admin.has("Namespace ext", "/metadata/labels/team", Value::Null).await
}

async fn unmanaged(admin: &User) -> Result<()> {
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

    admin.create("Anchor a/kube-system", json!({})).await?;
    admin.has("Anchor a/kube-system", "/status/status", json!("Forbidden")).await?;
    admin.create("Anchor a/lone", json!({})).await?;
    admin.has("Anchor a/lone", "/status/status", json!("Conflict")).await?;
    for anchor in ["Anchor a/kube-system", "Anchor a/lone"] {
        admin.delete(anchor).await?;
        admin.gone(anchor).await?;
    }
    admin.has("Namespace lone", "/status/phase", json!("Active")).await
}

async fn halts(operator: &unwedge_testkit::TestOperator, admin: &User) -> Result<()> {
    admin.set_parent("b", "z").await?;
    admin.inherits("Role c/from-z", "z").await?;
    let copy = admin.get("Role c/from-z").await?;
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
        admin.has_depths("c", json!({"b": 1, "c": 0})).await?;
    }
    admin.create("Role b/later", json!({})).await?;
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

    admin.set_parent("b", "not-yet").await?;
    admin.has_reasons("Hierarchy b", &["ParentMissing"]).await?;
    admin.roots(&["not-yet"]).await?;
    admin.inherits("Role c/later", "b").await?;
    admin.gone("Role c/from-z").await?;
    admin.has_reasons("Hierarchy c", &[]).await?;
    admin.has_reasons("Config config", &[]).await
}

async fn stored_mistakes(admin: &User) -> Result<()> {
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
        (json!({"resource": "unicorns"}), "ResourceNotFound"),
        (json!({"resource": "secret", "mode": "Remove"}), "MultipleConfigurationsForType"),
    ] {
        admin.configure(json!([{"resource": "secrets"}, entry])).await?;
        admin.has_reasons("Config config", &[reason]).await?;
        admin.syncs("secrets", json!(["v1", "Propagate", 0, 0])).await?;
    }
    admin.delete("Config config").await?;
    admin.has("Config config", "/spec", json!({})).await?;

    // Only the anchor goes, since its namespace has a child.
    admin.delete("Anchor a/s").await?;
    admin.gone("Anchor a/s").await?;
    admin.has_reasons("Hierarchy s", &["SubnamespaceAnchorMissing"]).await?;
    admin.has("Namespace s", "/status/phase", json!("Active")).await
}
