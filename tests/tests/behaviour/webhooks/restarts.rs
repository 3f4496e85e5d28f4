use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use unwedge_testkit::{Endpoint, Signal, TestOperator, until};

use super::offer;
use crate::rig::{Rig, operator};

const LAG: Duration = Duration::from_secs(3);

async fn started(beside: &TestOperator) -> Result<TestOperator> {
    let mut replica = beside.replica()?;
    replica.run().await?;
    replica.ready().await.map(|()| replica)
}

/// Ends a replica, and checks that it answers calls while it is unready.
async fn retire(replica: &TestOperator) -> Result<()> {
    let calls = async || replica.metric("controller_runtime_webhook_requests_total", &[]).await;
    replica.signal(Signal::TERM)?;
    until("it to turn unready", async || Ok(!replica.is_ready().await?)).await?;
    let before = calls().await?;
    until("it to answer a call while it drains", async || Ok(calls().await? > before)).await?;
    ensure!(replica.wait().await?.success());
    Ok(())
}

#[tokio::test]
async fn no_call_fails_through_a_rolling_restart_and_a_drain_ends_though_calls_still_come() -> Result<()> {
    let rig = Rig::start(operator("webhooks/defaults").run_flag("--webhook-drain=5s")).await?;
    let (second, router, calls) = (started(&rig).await?, rig.router()?, Cell::new(0));
    router.lag(LAG);

    let write = async {
        loop {
            let stored =
                offer(&rig, "a", json!({"spec": {}})).await.with_context(|| format!("call {}", calls.get()))?;
            ensure!(stored.data["spec"]["text"] == "plain", "the webhook was not called");
            if calls.replace(calls.get() + 1) % 4 == 0 {
                router.reconnect().await?;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let roll = async {
        let third = started(&rig).await?;
        retire(&rig).await?;
        let pester = async {
            loop {
                second.get(Endpoint::Webhooks, "/").await.ok();
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        tokio::select! {
            retired = retire(&second) => retired?,
            never = pester => never,
        }
        let is_cut_short =
            |line: &serde_json::Value| line["message"] == "closing the webhook server, though calls still come";
        until("it to say that it stopped waiting", async || Ok(second.logs().iter().any(is_cut_short))).await?;
        anyhow::Ok(third)
    };
    tokio::select! {
        failed = write => failed,
        done = roll => done.map(|_| println!("{} calls, none failed", calls.get())),
    }
}
