//! Two replicas of the Tomcat example under churn and random faults: they must not grow, and must get all right.

mod churn;
mod faults;
mod usage;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use churn::Churn;
use fastrand::Rng;
use faults::Fault;
use serde_json::json;
use tokio::time::{Instant, sleep};
use unwedge_testkit::{TestOperator, until};
use usage::Usage;

use crate::{
    Args, machine,
    programs::{self, Program},
    progress,
    report::{Findings, Verdict, markdown_table},
};

/// So that both replicas work, and buckets change hands.
const BUCKETS: &str = "--buckets=4";
const SAMPLES_PER_CALM: usize = 4;

#[derive(Default)]
struct Log {
    /// Of the replica that lives throughout.
    samples: Vec<Usage>,
    faults: BTreeMap<String, usize>,
}

pub async fn run(args: &Args, duration: Duration) -> Result<Findings> {
    programs::build(args, [Program::Tomcat]).await?;
    let survivor =
        TestOperator::builder(Program::Tomcat.path()?).flag(BUCKETS).controller_manager().quiet().start().await?;
    let mut other = survivor.replica()?;
    other.run().await?;
    let facts = machine::facts(args, survivor.plane()).await;
    let (mut rng, mut log) = (Rng::with_seed(args.seed), Log::default());
    let mut churn = Churn::start(&survivor, rng.fork()).await?;

    let endured = tokio::select! {
        never = churn.go_on() => match never {},
        endured = endure(&survivor, &mut other, duration, rng, &mut log) => endured,
    };
    let ended = match endured {
        Ok(()) => until("the end state to be right", async || churn.check().await.map(|()| true)).await,
        failed => failed,
    };

    let (mut rows, mut verdicts) = usage::judge(&log.samples);
    verdicts.push(Verdict::of(ended.is_ok()));
    rows.push(["End state", "", "", "", "right", &Verdict::of(ended.is_ok()).to_string()].map(String::from).into());
    let faults: Vec<_> = log.faults.iter().map(|(fault, count)| format!("{fault} {count}")).collect();
    let mut blocks = vec![
        format!("{} changes in {duration:?}. Faults: {}.", churn.changes, faults.join(", ")),
        markdown_table(["Figure", "Second quarter", "Last quarter", "Peak", "Target", "Verdict"], rows.into_iter()),
    ];
    let failure = ended.err().map(|error| format!("{error:#}"));
    blocks.extend(failure.clone());
    let json = json!({"changes": churn.changes, "faults": log.faults, "samples": log.samples, "failure": failure});
    Ok(Findings { name: "soak", blocks, facts, json, chart: None, verdicts })
}

/// One fault after another. Each must heal by itself, and the samples are taken in the calm that follows.
async fn endure(
    survivor: &TestOperator,
    other: &mut TestOperator,
    duration: Duration,
    mut rng: Rng,
    log: &mut Log,
) -> Result<()> {
    let (began, mut deck) = (Instant::now(), Vec::new());
    while began.elapsed() < duration {
        // Each kind comes once before any comes again.
        if deck.is_empty() {
            deck.extend(Fault::ALL);
            rng.shuffle(&mut deck);
        }
        let fault = deck.remove(0);
        fault.strike(survivor, other, &mut rng).await?;
        *log.faults.entry(format!("{fault:?}")).or_default() += 1;
        let lifted = Instant::now();
        for replica in [survivor, other] {
            until(&format!("a replica to heal after {fault:?}"), async || {
                let status = replica.status().await?;
                ensure!(status.healthy && status.ready, "it shows {:?}", status.causes);
                Ok(true)
            })
            .await?;
        }
        let healing = lifted.elapsed();
        for _ in 0..SAMPLES_PER_CALM {
            sleep(Duration::from_secs(1)).await;
            log.samples.push(Usage::of(survivor, began.elapsed()).await?);
        }
        log.samples.last().inspect(|usage| progress(format!("{fault:?}, healed in {healing:.1?}: {usage}")));
    }
    Ok(())
}
