use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::until;

use super::{offer, refusal};
use crate::rig::{Rig, leave_alone, operator};

const CONFIGURATION: &str = "validatingwebhookconfiguration/widgets";

async fn configuration(rig: &Rig) -> Result<Value> {
    Ok(serde_json::from_str(&rig.plane().kubectl(["get", CONFIGURATION, "-o=json"]).await?)?)
}

async fn edit(rig: &Rig, patch: Value) -> Result<String> {
    rig.plane().kubectl(["patch", CONFIGURATION, "--type=json", &format!("--patch={patch}")]).await
}

#[tokio::test]
async fn rules_follow_the_operator_and_the_admin_keeps_the_off_switch() -> Result<()> {
    let mut rig = Rig::start(operator("webhooks/admission")).await?;
    let account = async |rig: &Rig| rig.plane().kubectl(["create", "serviceaccount", "s", "--dry-run=server"]).await;
    let is_frozen = async |rig: &Rig| {
        account(rig)
            .await
            .is_err_and(|error| error.to_string().contains("ServiceAccount s is one of the frozen serviceaccounts"))
    };
    account(&rig).await?;
    rig.put_map("frozen", "serviceaccounts secrets serviceaccounts").await?;
    until("the new rules to hold", async || Ok(is_frozen(&rig).await)).await?;

    // Neither applying the manifests again nor a restart changes a thing.
    let settled = configuration(&rig).await?;
    assert_eq!(settled["webhooks"][1]["rules"].as_array().map(Vec::len), Some(2));
    rig.reinstall().await?;
    rig.restart().await?;
    rig.calm().await?;
    assert_eq!((&configuration(&rig).await?["webhooks"], rig.writes().await?), (&settled["webhooks"], 0));

    let drift = json!([
        {"op": "remove", "path": "/webhooks/0/rules"},
        {"op": "replace", "path": "/webhooks/0/clientConfig/service/path", "value": "/elsewhere"},
        {"op": "replace", "path": "/webhooks/1/rules/0/resources", "value": ["pods"]},
        {"op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Ignore"},
    ]);
    edit(&rig, drift).await?;
    let mut expected = settled["webhooks"].clone();
    expected[0]["failurePolicy"] = json!("Ignore");
    until("all but the admin's policy to be put back", async || {
        let found = configuration(&rig).await?;
        ensure!(found["webhooks"] == expected, "it is {found}");
        Ok(true)
    })
    .await?;
    rig.put_map("frozen", "").await?;
    until("the rules to go", async || Ok(account(&rig).await.is_ok())).await?;

    edit(&rig, json!([{"op": "remove", "path": "/webhooks/0"}])).await?;
    rig.cause(|cause| {
        cause.reason == "WebhooksOff" && cause.examples[0].message.contains("script.widgets.unwedge.dev")
    })
    .await?;
    rig.plane().kubectl(["delete", CONFIGURATION]).await?;
    let off =
        rig.cause(|cause| cause.reason == "WebhooksOff" && cause.examples[0].message.contains("there is no")).await?;
    assert!(off.examples[0].fix.as_ref().is_some_and(|fix| fix.contains("manifests")));
    leave_alone(1).await;
    assert!(configuration(&rig).await.is_err() && rig.is_ready().await?);

    rig.reinstall().await?;
    let is_denied = async || Ok(refusal(offer(&rig, "a", json!({"spec": {"size": -1}})).await)?.code == 422);
    until("the webhooks to be back", is_denied).await
}
