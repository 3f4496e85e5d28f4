use anyhow::{Result, ensure};
use serde_json::json;
use unwedge_testkit::{Endpoint, Rights, eventually, until};

use super::{offer, refusal};
use crate::rig::{Rig, operator};

/// What the hook of this name refuses a Widget with.
async fn ask(rig: &Rig, hook: &str) -> Result<String> {
    Ok(refusal(offer(rig, "a", json!({"metadata": {"labels": {"hook": hook}}, "spec": {}})).await)?.message)
}

async fn says(rig: &Rig, hook: &str, expected: &str) -> Result<String> {
    eventually(&format!("{hook} to say {expected:?}"), async || {
        let said = ask(rig, hook).await?;
        ensure!(said.contains(expected), "it says {said}");
        Ok(Some(said))
    })
    .await
}

async fn is_unready_for(rig: &Rig, reason: &str) -> Result<()> {
    until(&format!("/readyz to say {reason}"), async || {
        let reply = rig.get(Endpoint::Probes, "/readyz").await?;
        ensure!(
            reply.body.contains("[+]certificate") && reply.body.contains(&format!("[-]webhooks failed: {reason}")),
            "{reply:?}"
        );
        Ok(true)
    })
    .await
}

#[tokio::test]
async fn handlers_wait_for_their_state_and_follow_their_rule_when_it_is_stale() -> Result<()> {
    let mut rig = Rig::install(operator("webhooks/stateful")).await?;
    rig.put_map("policy", "first").await?;
    rig.revoke(Rights::Type("configmaps")).await?;
    ["slow-index", "unready"].into_iter().try_for_each(|switch| rig.switch(switch, true))?;
    rig.run().await?;
    is_unready_for(&rig, "Forbidden").await?;
    rig.reinstall().await?;
    is_unready_for(&rig, "NotSynced").await?;
    rig.switch("slow-index", false)?;
    is_unready_for(&rig, "NotReady").await?;
    rig.switch("unready", false)?;
    rig.ready().await?;
    assert!(ask(&rig, "strict").await?.contains("policy=first"));

    // A call waits for the handler, and is answered once that is ready again.
    rig.switch("unready", true)?;
    let release = async {
        let in_flight = async || rig.metric("controller_runtime_webhook_requests_in_flight", &[]).await;
        until("the call to wait", async || Ok(in_flight().await? == Some(1.0))).await?;
        rig.switch("unready", false)
    };
    assert!(tokio::try_join!(ask(&rig, "indexed"), release)?.0.ends_with("the index is built"));

    // The watch goes silent, while calls still come.
    rig.proxy().black_hole_all();
    rig.put_map("policy", "second").await?;
    let denied = says(&rig, "deny", "the watch of configmaps was last heard from").await?;
    assert!(denied.contains("denied the request"), "{denied}");
    offer(&rig, "a", json!({"metadata": {"labels": {"hook": "allow"}}, "spec": {}})).await?;
    let failed = says(&rig, "strict", "the watch of configmaps is not in sync (Unreachable)").await?;
    assert!(failed.contains("failed calling webhook"), "{failed}");
    let old = ask(&rig, "patient").await?;
    let age = old.split_once("policy=first age=").and_then(|(_, age)| age.parse::<u64>().ok());
    assert!(age >= Some(10), "{old}");
    assert!(rig.is_ready().await?, "later faults leave it ready");

    rig.proxy().restore()?;
    rig.proxy().cut();
    for hook in ["strict", "patient", "allow", "deny"] {
        says(&rig, hook, "policy=second").await?;
    }
    Ok(())
}
