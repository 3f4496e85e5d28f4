//! Settings that a webhook's handler reads.

use anyhow::{Result, ensure};
use serde_json::json;
use unwedge_testkit::{Endpoint, Rights, until};

use super::{problem, set};
use crate::rig::{Rig, operator};

async fn comes_to_say(rig: &Rig, greeting: &str) -> Result<()> {
    until(&format!("a denial with {greeting}"), async || {
        let answer = format!("{:?}", rig.put("guest", json!({})).await);
        ensure!(answer.contains(&format!("<{greeting}>")), "{answer}");
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn a_call_gets_the_last_good_settings_and_a_replica_with_none_is_not_ready() -> Result<()> {
    let mut rig = Rig::start(operator("settings/doorman")).await?;
    comes_to_say(&rig, "hello").await?;
    set(&rig, json!({"greeting": "hi"})).await?;
    comes_to_say(&rig, "hi").await?;
    set(&rig, json!({"greeting": "ho", "loud": "very"})).await?;
    problem(&rig, "BadSetting").await?;
    comes_to_say(&rig, "hi").await?;
    assert!(rig.is_ready().await?);

    rig.stop().await?;
    rig.run().await?;
    until("/readyz to wait for the handler", async || {
        Ok(rig.get(Endpoint::Probes, "/readyz").await?.body.contains("[-]webhooks failed: NotReady"))
    })
    .await?;
    set(&rig, json!({"loud": null})).await?;
    rig.ready().await?;
    comes_to_say(&rig, "ho").await?;

    // The hook's tolerance covers the settings' watch too.
    rig.revoke(Rights::Type("configmaps")).await?;
    rig.proxy().cut();
    rig.cause(|cause| cause.reason == "Forbidden").await?;
    comes_to_say(&rig, "ho").await
}
