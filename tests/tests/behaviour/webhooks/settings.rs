use anyhow::Result;
use serde_json::{Value, json};

use crate::rig::{Rig, operator};

/// Whether the edit was stored, and what kubectl complained of.
async fn edit(rig: &Rig, name: &str, data: Value) -> Result<(bool, String)> {
    let mut kubectl = rig.plane().kubectl_command()?;
    kubectl.args(["patch", "configmap", name, "--type=merge", "--namespace", rig.namespace()]);
    let output = kubectl.arg(format!("--patch={}", json!({"data": data}))).output().await?;
    Ok((output.status.success(), String::from_utf8(output.stderr)?))
}

#[tokio::test]
async fn a_bad_setting_is_denied_with_its_fix_unless_the_operator_is_down() -> Result<()> {
    let mut rig = Rig::start(operator("webhooks/settings")).await?;
    let name = "widgets-settings";
    let (is_stored, said) = edit(&rig, name, json!({"retries": "many", "_example": "retries: 9"})).await?;
    assert!(!is_stored && said.contains("data[retries]") && said.contains("set `retries` to"), "{said}");
    assert!(said.contains("inside `_example`, where it has no effect"), "{said}");
    let (is_stored, said) = edit(&rig, name, json!({"retries": "5", "retrys": "6"})).await?;
    assert!(is_stored && said.starts_with("Warning: `retrys` is not a setting"), "{said}");

    let calls = async |rig: &Rig| rig.metric("controller_runtime_webhook_requests_total", &[]).await;
    rig.put_map(name, "in another namespace").await?;
    rig.plane().kubectl(["create", "configmap", "other", "--namespace", rig.namespace()]).await?;
    assert_eq!(calls(&rig).await?, Some(2.0), "no other ConfigMap is sent");

    rig.stop().await?;
    assert_eq!(edit(&rig, name, json!({"retries": "many", "retrys": null})).await?, (true, String::new()));
    rig.run().await?;
    rig.ready().await?;
    let (is_stored, said) = edit(&rig, name, json!({"log-level": "debug"})).await?;
    assert!(is_stored && said.starts_with("Warning: `retries`"), "{said}");
    Ok(())
}
