//! The cache alone, on recorded bytes: at ten times the size, and through an hour's worth of churn.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use http::Method;
use serde_json::json;
use tokio::process::Command;
use unwedge_bench_common::Growth;

use crate::{
    Args,
    load::Load,
    machine,
    programs::{self, Program},
    progress,
    report::{Findings, Verdict, markdown_table},
    spread::Spread,
    stage::Stage,
};

const RECORDED_PODS: usize = 1000;
const FACTOR: usize = 10;
const MAX_COST_GROWTH: f64 = 1.3;
const MAX_RSS_DRIFT: f64 = 1.05;
/// An hour, in rounds of ten minutes. In each, every object changes six times: 100 events a second at 10,000.
const ROUNDS: usize = 6;
const EVENTS_PER_OBJECT_AND_ROUND: usize = 6;
/// For the cost of an event. The same at both sizes, as a multiple of the smaller.
const TIMED_EVENTS_PER_OBJECT: usize = 3;

/// A real server's answer to a list of the benchmark's Pods.
pub async fn record_pods(seed: u64) -> Result<String> {
    Ok(record(seed).await?.1)
}

async fn record(seed: u64) -> Result<(Stage, String)> {
    progress(format!("recording {RECORDED_PODS} Pods"));
    let stage = Stage::start(Load::Pods, Load::Pods.drafts(seed, RECORDED_PODS)).await?;
    let list = stage.send(Method::GET, &Load::Pods.path(None), None).await?;
    Ok((stage, list))
}

pub async fn run(args: &Args) -> Result<Findings> {
    programs::build(args, [Program::Cache]).await?;
    let (stage, list) = record(args.seed).await?;
    let facts = machine::facts(args, &stage.plane).await;
    drop(stage);
    let recording = tempfile::NamedTempFile::new()?;
    std::fs::write(&recording, list)?;

    let (objects, events) = (args.objects, args.objects * TIMED_EVENTS_PER_OBJECT);
    let (mut small, mut large) = (Vec::new(), Vec::new());
    for repeat in 1..=args.repeats {
        progress(format!("the cache at both sizes, repeat {repeat}"));
        small.push(feed_cache(recording.path(), [objects, 1, events]).await?);
        large.push(feed_cache(recording.path(), [objects * FACTOR, 1, events]).await?);
    }
    progress("an hour's worth of churn");
    let churn = feed_cache(recording.path(), [objects, ROUNDS, objects * EVENTS_PER_OBJECT_AND_ROUND]).await?;

    let at_both = |cost: fn(&Growth) -> f64| [&small, &large].map(|runs| runs.iter().map(cost).collect::<Vec<_>>());
    let (first_rss, later_rss) = churn.rss_mib.split_first().context("the churn had no rounds")?;
    let highest_rss = later_rss.iter().copied().fold(0.0, f64::max);
    let comparisons = [
        ("Time to sync, µs an object", at_both(|run| run.sync_micros_per_object), MAX_COST_GROWTH),
        ("Time of an event, µs", at_both(|run| run.micros_per_event), MAX_COST_GROWTH),
        ("RSS, KiB an object", at_both(|run| run.kib_per_object), MAX_COST_GROWTH),
        ("RSS through churn, MiB", [vec![*first_rss], vec![highest_rss]], MAX_RSS_DRIFT),
    ];
    let (mut rows, mut verdicts) = (Vec::new(), Vec::new());
    for (title, [from, to], limit) in comparisons {
        let (from, to) = Spread::of(&from).zip(Spread::of(&to)).context("nothing was measured")?;
        let (ratio, target) = (to.over(from), format!("at most {limit}"));
        let verdict = Verdict::of(ratio.median <= limit);
        rows.push(vec![title.into(), from.to_string(), to.to_string(), ratio.to_string(), target, verdict.to_string()]);
        verdicts.push(verdict);
    }
    let legend = format!(
        "The cache alone, from {objects} Pods to {}. Churn is {} events on {objects} Pods, from its first sixth to the \
         highest RSS after that.",
        objects * FACTOR,
        objects * EVENTS_PER_OBJECT_AND_ROUND * ROUNDS,
    );
    let table = markdown_table(["Growth", "From", "To", "Ratio", "Target", "Verdict"], rows.into_iter());
    let json = json!({"objects": objects, "small": small, "large": large, "churn": churn, "verdicts": verdicts});
    Ok(Findings { name: "growth", blocks: vec![legend, table], facts, json, chart: None, verdicts })
}

/// In a process of its own, so that its RSS is the cache's. The numbers are objects, rounds and events in a round.
async fn feed_cache(recording: &Path, numbers: [usize; 3]) -> Result<Growth> {
    let mut command = Command::new(Program::Cache.path()?);
    let output = command.arg(recording).args(numbers.map(|number| number.to_string())).output().await?;
    ensure!(
        output.status.success(),
        "the cache ended with {}: {}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(serde_json::from_slice(&output.stdout)?)
}
