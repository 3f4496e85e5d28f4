//! Pruning, replacing and ordering children, and children that no owner reference reaches.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, ResourceExt};
use serde_json::json;
use unwedge_testkit::until;

use crate::rig::{Rig, gadgets, leave_alone, operator, widget};

/// Waits until these are all the ConfigMaps outside `kube-` namespaces.
async fn maps_are(rig: &Rig, expected: &str) -> Result<()> {
    until(expected, async || {
        let all = Api::<ConfigMap>::all(rig.client()).list(&Default::default()).await?;
        let keys = all.iter().map(|map| format!("{}/{}", map.namespace().unwrap(), map.name_any()));
        let keys: Vec<_> =
            keys.filter(|key| !key.starts_with("kube-")).map(|key| key.replace("default/", "")).collect();
        ensure!(keys.join(" ") == expected, "there are {keys:?}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn only_a_finished_pass_prunes_and_only_what_is_its_own() -> Result<()> {
    let mut rig = Rig::start(operator("family")).await?;
    rig.put("shared", json!({"text": "a b c orphaned"})).await?;
    rig.put("other", json!({"text": "others"})).await?;
    maps_are(&rig, "a b c orphaned others siblings").await?;
    // A person's copy of a child, owner reference and all.
    let mut copy = rig.maps().get("a").await?;
    (copy.metadata.name, copy.metadata.resource_version, copy.metadata.managed_fields) =
        (Some("copy".into()), None, None);
    rig.maps().create(&Default::default(), &copy).await?;

    for act in ["wait", "swallow", "paused"] {
        rig.put("shared", json!({"act": act})).await?;
        rig.settled(&widget("shared")).await?;
        maps_are(&rig, "a b c copy orphaned others siblings").await?;
    }
    rig.stop().await?;
    rig.plane()
        .kubectl(["patch", "configmap", "orphaned", "--type=merge", r#"-p={"metadata":{"ownerReferences":null}}"#])
        .await?;
    rig.put("shared", json!({"text": "a c"})).await?;
    rig.run().await?;
    maps_are(&rig, "a c copy orphaned others siblings").await?;
    rig.put("shared", json!({"act": "once", "text": "a"})).await?;
    maps_are(&rig, "a copy orphaned others siblings").await?;
    rig.done("shared").await?;
    leave_alone(1).await;
    assert_eq!((rig.passes("shared"), rig.writes().await?), (2, 2));
    Ok(())
}

#[tokio::test]
async fn a_child_that_its_selector_hides_is_repaired_and_a_stranger_is_named() -> Result<()> {
    let rig = Rig::start(operator("family")).await?;
    rig.put_map("siblings", "the user's").await?;
    rig.put("shared", json!({})).await?;
    rig.stuck("shared", "NotOurs").await?;
    rig.maps().delete("siblings", &Default::default()).await?;
    let is_labelled = async || Ok(rig.maps().get("siblings").await?.labels().contains_key("by"));
    until("the child", &is_labelled).await?;
    let uid = rig.maps().get("siblings").await?.uid();
    rig.plane().kubectl(["label", "configmap", "siblings", "by-"]).await?;
    until("the label to return", &is_labelled).await?;
    assert_eq!(rig.maps().get("siblings").await?.uid(), uid);

    // No garbage collector runs here, so the wish to orphan stays on the owner.
    rig.namespaces(&["far"]).await?;
    rig.put("parent", json!({"text": "far/spared"})).await?;
    maps_are(&rig, "siblings far/spared").await?;
    rig.plane().kubectl(["delete", "widget", "parent", "--cascade=orphan", "--wait=false"]).await?;
    until("our finalizer to go", async || Ok(rig.live("parent").await?.finalizers() == ["orphan"])).await?;
    assert!(Api::<ConfigMap>::namespaced(rig.client(), "far").get("spared").await?.labels().is_empty());
    Ok(())
}

#[tokio::test]
async fn an_absent_type_is_absent_again_after_an_outage() -> Result<()> {
    let rig = Rig::start(operator("family")).await?;
    rig.put("w", json!({"text": "before"})).await?;
    rig.done("w").await?;
    rig.proxy().refuse().await;
    rig.cause(|cause| cause.examples.iter().any(|problem| problem.name.starts_with("gadgets"))).await?;
    rig.put("w", json!({"text": "after"})).await?;
    rig.proxy().restore()?;
    maps_are(&rig, "after").await?;
    rig.calm().await
}

#[tokio::test]
async fn creates_and_deletes_are_read_back_at_once() -> Result<()> {
    let rig = Rig::start(operator("family")).await?;
    let count = |verb: &str| {
        rig.requests().map(|all| all.iter().filter(|it| it.resource == "configmaps" && it.verb == verb).count())
    };
    for size in [30, 1] {
        rig.put("w", json!({"act": "count", "size": size})).await?;
        rig.done("w").await?;
        assert_eq!(rig.maps().list(&Default::default()).await?.items.len(), size);
    }
    leave_alone(1).await;
    // One more write for the finalizer.
    assert_eq!((rig.writes().await?, count("patch")?, count("delete")?, rig.passes("w")), (60, 30, 29, 2));
    Ok(())
}

#[tokio::test]
async fn an_immutable_child_is_replaced_but_never_for_an_invalid_one() -> Result<()> {
    let rig = Rig::start(operator("family")).await?;
    let secrets = Api::<Secret>::default_namespaced(rig.client());
    let mut uids = Vec::new();
    for key in ["first", "second"] {
        rig.put("s", json!({"act": "sealed", "text": key})).await?;
        rig.done("s").await?;
        let secret = secrets.get("s").await?;
        assert_eq!(secret.data.iter().flatten().map(|(key, _)| key).collect::<Vec<_>>(), [key]);
        uids.push(secret.uid());
    }
    rig.put("s", json!({"act": "sealed", "text": "not a key"})).await?;
    rig.stuck("s", "Failed").await?;
    assert!(uids[0] != uids[1] && uids[1] == secrets.get("s").await?.uid());
    Ok(())
}

#[tokio::test]
async fn children_elsewhere_wait_for_their_type_and_each_other_and_go_with_their_owner() -> Result<()> {
    let rig = Rig::start(operator("family")).await?;
    rig.namespaces(&["far"]).await?;
    rig.put("w", json!({"act": "gadget", "text": "near far/held far/plain"})).await?;
    rig.done("w").await?;
    assert!(rig.status().await?.healthy);

    rig.plane()
        .apply(
            &gadgets(&["v1"])
                .replace(r#""type":"object""#, r#""type":"object","x-kubernetes-preserve-unknown-fields":true"#),
        )
        .await?;
    let waiting = rig.stuck("w", "NotReady").await?;
    assert_eq!(waiting.examples[0].message, "Gadget w is not ready: its condition Ready is not set");
    maps_are(&rig, "").await?;
    let ready = r#"-p={"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#;
    rig.plane().kubectl(["patch", "gadget", "w", "--type=merge", ready]).await?;
    maps_are(&rig, "near far/held far/plain").await?;

    let far = Api::<ConfigMap>::namespaced(rig.client(), "far");
    let mut copy = far.get("plain").await?;
    assert_eq!((copy.owner_references().len(), &*copy.annotations()["unwedge.dev/owner"]), (0, "Widget default/w"));
    (copy.metadata.name, copy.metadata.resource_version, copy.metadata.managed_fields) =
        (Some("copy".into()), None, None);
    far.create(&Default::default(), &copy).await?;
    far.delete("plain", &Default::default()).await?;
    maps_are(&rig, "near far/copy far/held far/plain").await?;

    let hold = async |list| {
        let patch = format!(r#"-p={{"metadata":{{"finalizers":{list}}}}}"#);
        rig.plane().kubectl(["patch", "configmap", "held", "-n=far", "--type=merge", &patch]).await
    };
    hold(r#"["example.com/hold"]"#).await?;
    rig.delete("w").await?;
    rig.stuck("w", "ChildDeleting").await?;
    assert_eq!(rig.live("w").await?.finalizers(), ["widgets.unwedge.dev/family"]);
    hold("null").await?;
    until("the owner to go", async || Ok(rig.live("w").await.is_err())).await?;
    // The one with an owner reference is for the garbage collector, which does not run here.
    maps_are(&rig, "near far/copy").await?;
    assert_eq!(rig.plane().kubectl(["get", "gadgets", "-o=name"]).await?, "");
    Ok(())
}
