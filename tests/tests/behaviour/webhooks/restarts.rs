use std::{cell::Cell, collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::json;
use unwedge_testkit::{Signal, TestOperator, until};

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
async fn no_call_fails_through_ca_rotations_and_a_rolling_restart() -> Result<()> {
    let rig = Rig::start(operator("webhooks/rotating").run_flag("--webhook-drain=5s")).await?;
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
    let (secrets, mut served) = (Api::<Secret>::namespaced(rig.client(), rig.namespace()), BTreeSet::new());
    let rotate = until("three CAs to follow the first", async || {
        served.extend(
            secrets.get("widgets-webhook-tls").await?.data.unwrap_or_default().remove("tls.crt").map(|it| it.0),
        );
        Ok(served.len() > 3)
    });
    let roll = async {
        let third = started(&rig).await?;
        retire(&rig).await?;
        let fourth = started(&rig).await?;
        retire(&second).await.map(|()| (third, fourth))
    };
    tokio::select! {
        failed = write => failed,
        done = async { tokio::try_join!(rotate, roll) } => done.map(|_| println!("{} calls, none failed", calls.get())),
    }
}
