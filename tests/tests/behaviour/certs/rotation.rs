use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use unwedge_testkit::{Direction, TestOperator, until};

use crate::rig::{Rig, operator};

/// Longer than the API servers are given to see a new CA, so it serves the old certificate well past each switch.
const LAG: Duration = Duration::from_secs(3);

async fn replica(rig: &Rig, lag: Duration) -> Result<TestOperator> {
    let mut replica = rig.replica()?;
    replica.run().await?;
    replica.ready().await?;
    replica.proxy().delay(Direction::ToClient, lag);
    Ok(replica)
}

/// Waits until it has served this many more certificates, and has answered calls with the last.
async fn rotates(replica: &TestOperator, times: usize) -> Result<()> {
    let served = || replica.logs().iter().filter(|line| line["message"] == "serving a new certificate").count();
    let before = served();
    until("the certificate to change", async || Ok(served() >= before + times)).await?;
    let calls = async || replica.metric("controller_runtime_webhook_requests_total", &[]).await;
    let before = calls().await?;
    until("it to answer calls", async || Ok(calls().await? > before)).await
}

#[tokio::test]
async fn with_no_lease_and_a_lagging_replica_rotations_and_a_rolling_restart_fail_no_call() -> Result<()> {
    let mut rig = Rig::install(operator("certs/rotating").run_flag("--webhook-drain=2s")).await?;
    let spec = json!({"holderIdentity": "vanished", "leaseDurationSeconds": 3600});
    let metadata = json!({"name": "widgets-leader", "namespace": "widgets"});
    let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec});
    rig.plane().apply(&lease.to_string()).await?;
    rig.run().await?;
    until("readiness", async || {
        assert!(rig.is_live().await?);
        rig.is_ready().await
    })
    .await?;
    rig.ready().await?;
    let (lagging, router, calls) = (replica(&rig, LAG).await?, rig.router()?, Cell::new(0));
    router.lag(Duration::from_secs(1));

    let write = async {
        loop {
            let text = calls.replace(calls.get() + 1).to_string();
            rig.put_map("ledger", &text).await.with_context(|| format!("call {text}"))?;
            ensure!(rig.maps().get("ledger").await?.data.unwrap_or_default()["seen"] == text, "it was not called");
            router.reconnect().await?;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let disturb = async {
        // The first rotation comes of a wipe, and the others of age.
        let wipe = ["patch", "secret/widgets-webhook-tls", "-n=widgets", "--type=merge", r#"-p={"data": null}"#];
        tokio::try_join!(rotates(&lagging, 1), rig.plane().kubectl(wipe))?;
        let roll = async {
            let prompt = replica(&rig, Duration::ZERO).await?;
            ensure!(rig.stop().await?.success());
            let late = replica(&rig, LAG).await?;
            ensure!(lagging.stop().await?.success());
            Ok((prompt, late))
        };
        let (prompt, late) = roll.await?;
        rotates(&late, 2).await?;
        assert_eq!(prompt.status().await?.leases[0].holder.as_deref(), Some("vanished"));
        println!("{} calls, each on a new connection, and none failed", calls.get());
        Ok(())
    };
    tokio::select! {
        failed = write => failed,
        done = disturb => done,
    }
}
