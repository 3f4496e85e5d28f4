//! unwedge on several replicas: how throughput grows with them, and how long work stands still when a leader goes.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::{sleep, timeout};
use unwedge_bench_common::{MARK_LABEL, Report, Workload};
use unwedge_testkit::until;

use crate::{
    Args,
    contender::Contender,
    load::Load,
    machine,
    programs::{self, Program},
    progress,
    report::{Findings, Verdict, markdown_table},
    setup::Setup,
    spread::Spread,
    stage::{HOME, Stage},
};

const BUCKETS: u16 = 16;
const LOOK_AGAIN: Duration = Duration::from_millis(250);
const PASS: Duration = Duration::from_millis(20);
const ENDLESS: Duration = Duration::from_secs(50);
const SPEED_UP_AT_FOUR: f64 = 3.4;
/// A signal, how long the passes are that it meets, and the seconds within which work must go on.
const HANDOVERS: [(&str, Signal, Duration, f64); 3] = [
    ("SIGTERM, with passes of 20 ms under way", Signal::TERM, PASS, 1.0),
    ("SIGTERM, with passes that do not end", Signal::TERM, ENDLESS, 1.0),
    ("SIGKILL", Signal::KILL, PASS, 16.0),
];

pub async fn run(args: &Args) -> Result<Findings> {
    programs::build(args, [Program::Unwedge]).await?;
    progress("loading Widgets for the replicas");
    let stage = Stage::start(Load::Widgets, Load::Widgets.drafts(args.seed, args.objects)).await?;
    let mut rates = BTreeMap::new();
    for replicas in [1, 2, 4] {
        progress(format!("rounds on {replicas} replicas"));
        rates.insert(replicas, throughput(&stage, replicas, args.repeats).await?);
    }
    let (mut verdicts, mut rows) = (Vec::new(), Vec::new());
    for (replicas, measured) in &rates {
        let (rate, alone) = Spread::of(measured).zip(Spread::of(&rates[&1])).context("nothing was measured")?;
        let (verdict, target) = match replicas {
            4 => (Verdict::of(rate.over(alone).median >= SPEED_UP_AT_FOUR), format!("at least {SPEED_UP_AT_FOUR}")),
            _ => (Verdict::NoTarget, String::new()),
        };
        rows.push(vec![
            replicas.to_string(),
            rate.to_string(),
            rate.over(alone).to_string(),
            target,
            verdict.to_string(),
        ]);
        verdicts.push(verdict);
    }
    let scaling = markdown_table(["Replicas", "Passes a second", "Times one", "Target", "Verdict"], rows.drain(..));

    let mut pauses = BTreeMap::new();
    for (title, signal, pass, limit) in HANDOVERS {
        progress(format!("handover after {title}"));
        let seconds: &mut Vec<_> = pauses.entry(title).or_default();
        for _ in 0..args.repeats {
            seconds.push(handover(&stage, signal, pass).await?.as_secs_f64());
        }
        let spread = Spread::of(seconds).context("nothing was measured")?;
        let verdict = Verdict::of(spread.high <= limit);
        rows.push(vec![title.into(), spread.to_string(), format!("at most {limit}"), verdict.to_string()]);
        verdicts.push(verdict);
    }
    let handovers = markdown_table(
        ["The leader gets", "Seconds to the standby's first pass", "Target", "Verdict"],
        rows.into_iter(),
    );
    let legend = format!("{} Widgets in {BUCKETS} buckets; each pass waits {PASS:?}.", args.objects);
    let (facts, json) = (machine::facts(args, &stage.plane).await, json!({"rates": rates, "handovers": pauses}));
    Ok(Findings { name: "replicas", blocks: vec![legend, scaling, handovers], facts, json, chart: None, verdicts })
}

/// With no mark on the ConfigMap, passes do not wait.
async fn set_round(stage: &Stage, mark: Option<u64>) -> Result<()> {
    let labels: BTreeMap<_, _> = mark.map(|mark| (MARK_LABEL, mark.to_string())).into_iter().collect();
    let metadata = json!({"name": "round", "namespace": HOME, "labels": labels});
    let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
    stage.plane.apply(&map.to_string()).await.map(drop)
}

/// Starts replicas one after the other, and waits until they have shared the buckets out and are at rest.
async fn start(stage: &Stage, replicas: usize, buckets: u16, pass: Duration) -> Result<Vec<Contender>> {
    set_round(stage, None).await?;
    let mut launch = stage.launch(Setup::Unwedge, Workload::Rounds).await?;
    (launch.buckets, launch.settings.pause_micros) = (buckets, pass.as_micros() as u64);
    let (mut running, since) = (Vec::new(), jiff::Timestamp::now());
    for started in 1..=replicas {
        running.push(launch.start()?);
        until("the buckets to be shared out", async || {
            let mut shares = BTreeMap::<_, usize>::new();
            for lease in stage.leases().list(&Stage::leases_of(Workload::Rounds)).await? {
                let holder = lease.spec.and_then(|spec| spec.holder_identity).filter(|holder| !holder.is_empty());
                *shares.entry(holder.context("one is free")?).or_default() += 1;
            }
            let is_even = shares.values().all(|share| *share >= usize::from(buckets) / started);
            ensure!(is_even && shares.len() == started.min(buckets.into()), "they hold {shares:?}");
            Ok(true)
        })
        .await?;
    }
    // A pause in a list would pass for rest, and a replica that is still listing is slow to take a Lease, on purpose.
    until("all to have listed", async || {
        sleep(LOOK_AGAIN).await;
        let requests = stage.requests(Setup::Unwedge, Workload::Rounds, since)?;
        Ok(requests.iter().filter(|it| it.verb == "watch" && it.resource == "widgets" && it.code == 200).count()
            >= replicas)
    })
    .await?;
    try_join_all(running.iter_mut().map(Contender::rest)).await?;
    Ok(running)
}

/// From one edit that wakes every object, to the end of the last pass.
async fn throughput(stage: &Stage, replicas: usize, repeats: u8) -> Result<Vec<f64>> {
    let (mut running, mut rates) = (start(stage, replicas, BUCKETS, PASS).await?, Vec::new());
    for _ in 0..repeats {
        let (mark, sent) = (stage.next_number(), Report::unix_nanos());
        set_round(stage, Some(mark)).await?;
        let (progress, all_done) = (std::cell::RefCell::new(vec![(0, 0); replicas]), tokio::sync::Notify::new());
        let follow = running.iter_mut().enumerate().map(|(index, replica)| {
            let (progress, all_done) = (&progress, &all_done);
            replica.wait_to("finish a round", move |heard| {
                let mut progress = progress.borrow_mut();
                progress[index] = heard.rounds.get(&mark).map_or((0, 0), |round| (round.passes, round.unix_nanos));
                if progress.iter().map(|(passes, _)| passes).sum::<usize>() >= stage.objects() {
                    all_done.notify_one();
                }
                None::<()>
            })
        });
        tokio::select! {
            failed = try_join_all(follow) => drop(failed?),
            () = all_done.notified() => {}
        }
        let ended = progress.borrow().iter().map(|(_, at)| *at).max().unwrap_or_default();
        rates.push(stage.objects() as f64 * 1e9 / ended.saturating_sub(sent) as f64);
    }
    Ok(rates)
}

async fn handover(stage: &Stage, signal: Signal, pass: Duration) -> Result<Duration> {
    let mut running = start(stage, 2, 1, pass).await?;
    set_round(stage, Some(stage.next_number())).await?;
    // At any point between two renewals.
    let (lead, [leader, standby]) = (Duration::from_millis(fastrand::u64(100..2100)), &mut running[..]) else {
        bail!("two replicas were asked for");
    };
    // Its reports are read meanwhile, or it would block on a full pipe.
    timeout(lead, leader.wait_to("end", |_| None::<()>)).await.ok().transpose()?;
    let signalled = Instant::now();
    leader.signal(signal)?;
    standby.wait_to("take over", |heard| heard.has_started.then(|| signalled.elapsed())).await
}
