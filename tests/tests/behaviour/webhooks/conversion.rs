use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::until;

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
    let refused = plane.apply(&timer("v1", "extra", json!({"seconds": 1}))).await.unwrap_err();
    assert!(format!("{refused:#}").contains("there are enough timers"), "{refused:#}");
    Ok(())
}
