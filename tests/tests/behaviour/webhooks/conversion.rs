use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, eventually, until};

use super::server::status_after;
use crate::rig::{Rig, operator};

fn timer(version: &str, name: &str, spec: Value) -> String {
    let metadata = json!({"name": name, "labels": {"team": "a"}});
    json!({"apiVersion": format!("test.unwedge.dev/{version}"), "kind": "Timer", "metadata": metadata, "spec": spec})
        .to_string()
}

#[tokio::test]
async fn a_cold_start_with_objects_stored_in_another_version_does_not_deadlock() -> Result<()> {
    let mut rig = Rig::install(operator("webhooks/conversion")).await?;
    // Stored before the operator first runs. A plain creation in the stored version needs no conversion.
    rig.plane().kubectl(["delete", "validatingwebhookconfiguration/widgets"]).await?;
    rig.plane().admission_settled().await?;
    let create = kube::core::Request::new("/apis/test.unwedge.dev/v1/namespaces/default/timers");
    for (name, seconds) in [("tea", 180), ("egg", 420)] {
        let request = create.create(&Default::default(), timer("v1", name, json!({"seconds": seconds})).into())?;
        rig.client().request_text(request).await?;
    }
    rig.reinstall().await?;

    // The router sends calls only to a ready replica, and the handler's cache needs such a call.
    rig.run().await?;
    rig.ready().await?;
    rig.reads("tea", "180000").await?;
    rig.reads("egg", "420000").await?;

    // Again, with the API server's own caches cold too.
    rig.stop().await?;
    rig.plane().stop_api_server().await;
    rig.plane().start_api_server().await?;
    rig.run().await?;
    rig.reads("tea", "180000").await?;

    let plane = rig.plane();
    let refused = plane.apply(&timer("v3", "nap", json!({"delay": "long"}))).await.unwrap_err();
    assert!(format!("{refused:#}").contains("cannot convert default/nap"), "{refused:#}");
    assert!(format!("{refused:#}").contains("the delay has no unit"), "{refused:#}");
    plane.apply(&timer("v3", "nap", json!({"delay": "2000ms"}))).await?;
    for (version, field, expected) in [("v1", "seconds", "2"), ("v2", "millis", "2000"), ("v3", "delay", "2000ms")] {
        let shown = format!("-o=jsonpath={{.spec.{field}}} {{.metadata.labels.team}} {{.status.conditions[0].status}}");
        until(&format!("{version} to show its field, its label and its condition"), async || {
            let found = plane.kubectl(["get", &format!("timers.{version}.test.unwedge.dev/nap"), &shown]).await?;
            ensure!(found == format!("{expected} a True"), "it shows {found:?}");
            Ok(true)
        })
        .await?;
    }
    // When an applier moves to another version, the API server has an object converted that lacks all it had set.
    // It goes through the managers' versions in a random order, and in some it empties the metadata and refuses that itself.
    let is_the_servers = |error: &anyhow::Error| format!("{error:#}").contains("of type <nil> in input object");
    let moved = eventually("an order that works", async || {
        Ok(Some(plane.apply(&timer("v1", "nap", json!({"seconds": 3}))).await)
            .filter(|applied| !applied.as_ref().is_err_and(is_the_servers)))
    });
    moved.await??;
    rig.reads("nap", "3000").await?;
    let refused = plane.apply(&timer("v1", "extra", json!({"seconds": 1}))).await.unwrap_err();
    assert!(format!("{refused:#}").contains("there are enough timers"), "{refused:#}");

    its_calls_may_be_larger(&rig).await?;
    a_field_of_a_newer_build_is_not_lost(&rig).await
}

async fn its_calls_may_be_larger(rig: &Rig) -> Result<()> {
    let path = "/convert/timers.test.unwedge.dev";
    let review = r#"{"kind":"ConversionReview","request":{"uid":"u","objects":[]}}"#.to_owned() + &" ".repeat(8 << 20);
    assert_eq!(rig.post(Endpoint::Webhooks, path, "application/json", review).await?.code, 200);
    let head = format!("Host: a\r\nContent-Type: application/json\r\nContent-Length: {}", (64 << 20) + 1);
    assert!(status_after(rig, format!("POST {path} HTTP/1.1\r\n{head}\r\n\r\n")).await?.contains(" 413 "));
    Ok(())
}

/// As in a rollout: the CRD is new, and the replica that is called is not.
async fn a_field_of_a_newer_build_is_not_lost(rig: &Rig) -> Result<()> {
    const CRD: &str = "crd/timers.test.unwedge.dev";
    let plane = rig.plane();
    let versions = plane.kubectl(["get", CRD, "-o=jsonpath={.spec.versions[*].name}"]).await?;
    let at = versions.split(' ').take_while(|&name| name != "v1").count();
    let edit_schema = async |op| {
        let path = format!("/spec/versions/{at}/schema/openAPIV3Schema/properties/spec/properties/rings");
        let patch = json!([{"op": op, "path": path, "value": {"type": "boolean"}}]);
        plane.kubectl(["patch", CRD, "--type=json", &format!("--patch={patch}")]).await
    };
    let [old, new] = ["v1", "v2"].map(|version| format!("timers.{version}.test.unwedge.dev/tea"));
    let rings = async || plane.kubectl(["get", &old, "-o=jsonpath={.spec.rings}"]).await;
    plane.kubectl(["delete", "validatingwebhookconfiguration/widgets"]).await?;
    edit_schema("add").await?;
    until("the new field to be stored", async || {
        plane.kubectl(["patch", &old, "--type=merge", r#"--patch={"spec":{"rings":false}}"#]).await?;
        Ok(rings().await? == "false")
    })
    .await?;

    let relabel = async || plane.kubectl(["label", &new, "team=b", "--overwrite"]).await;
    let refused = relabel().await.unwrap_err();
    assert!(format!("{refused:#}").contains("spec.rings would be lost"), "{refused:#}");
    assert_eq!(rings().await?, "false");
    rig.cause(|cause| cause.reason == "Undecodable" && cause.examples[0].message.contains("spec.rings")).await?;

    edit_schema("remove").await?;
    until("the type to be served again", async || relabel().await.map(|_| true)).await
}
