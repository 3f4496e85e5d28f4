//! The recovery table: the same faults at the same moment for ours and for both peers, with default settings.

mod rig;
mod scripts;

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::join_all;
use rig::{Recovery, Rig};
use scripts::Script;
use serde_json::json;
use unwedge_testkit::drill;

use crate::{
    Args,
    args::choose,
    machine, programs, progress,
    report::{Findings, Verdict, markdown_table},
    setup::Setup,
};

/// Between the starts of two drills, so that no two servers restart at once.
const STAGGER: Duration = Duration::from_secs(1);

pub async fn run(args: &Args) -> Result<Findings> {
    let names = args.drills.as_deref().unwrap_or_default();
    let scripts: Vec<_> = choose("--drills", names, scripts::ALL, |script| script.name.into())?.collect();
    let mut setups = args.setups()?;
    setups.retain(|setup| !setup.is_tuned() && *setup != Setup::Floor);
    ensure!(!setups.is_empty(), "the drills are for unwedge, kube-default and go-default; name one in --contenders");
    ensure!(!args.check || setups.contains(&Setup::Unwedge), "--check needs unwedge among --contenders");
    programs::build(args, setups.iter().map(|setup| setup.program(unwedge_bench_common::Workload::Children))).await?;

    // Starting a plane takes a whole core, so all are started before any recovery is timed.
    progress(format!("starting {} planes", scripts.len()));
    let mut rigs = Vec::new();
    for script in &scripts {
        let mut rig = Rig::new(args, &setups).await?;
        if script.starts_settled {
            rig.start()?;
        }
        rigs.push(rig);
    }
    let facts = machine::facts(args, rigs.first().context("there is no drill to run")?.plane()).await;
    let drills = (0..).zip(&scripts).zip(rigs).map(async |((place, script), rig)| {
        tokio::time::sleep(STAGGER * place).await;
        run_one(script, rig).await
    });
    let outcomes = join_all(drills).await;

    let (mut rows, mut verdicts, mut json) = (Vec::new(), Vec::new(), Vec::new());
    let mut failures = Vec::new();
    for (script, outcome) in scripts.iter().zip(outcomes) {
        // One drill that breaks down should not cost the others' figures.
        let recoveries = match outcome {
            Ok(recoveries) => recoveries,
            Err(error) => {
                failures.push(format!("The drill {} could not go on: {error:#}", script.name));
                verdicts.push(Verdict::Miss);
                continue;
            }
        };
        let drill = drill::named(script.name)?;
        let limit = drill.heal_within.as_secs_f64();
        let is_in_time = |recovery: &Recovery| matches!(*recovery, Recovery::Seconds(seconds) if seconds <= limit);
        let verdict = recoveries.get(&Setup::Unwedge).map_or(Verdict::Unjudged, |ours| Verdict::of(is_in_time(ours)));
        let mut row = vec![drill.name.to_owned(), drill.fault.to_owned()];
        row.extend(recoveries.values().map(|recovery| match recovery {
            Recovery::Seconds(seconds) => format!("{seconds:.1}"),
            Recovery::Exited => "exits".into(),
            Recovery::NotWithinPatience => format!("over {}", args.patience_seconds),
        }));
        row.extend([format!("at most {limit}"), verdict.to_string()]);
        json.push(json!({"name": drill.name, "recoveries": recoveries, "target_seconds": limit, "verdict": verdict}));
        rows.push(row);
        verdicts.push(verdict);
    }
    let columns = ["Drill", "Fault"].map(String::from).into_iter().chain(setups.iter().map(Setup::to_string));
    let table = markdown_table(columns.chain(["Target", "Verdict"].map(String::from)), rows.into_iter());
    let Args { fault_seconds, patience_seconds, .. } = args;
    let legend = format!("Seconds until a change is reconciled, after a fault of {fault_seconds} s. One run of each.");
    let json = json!({"fault_seconds": fault_seconds, "patience_seconds": patience_seconds, "drills": json, "failures": failures});
    Ok(Findings {
        name: "drills",
        blocks: [vec![legend, table], failures].concat(),
        facts,
        json,
        chart: None,
        verdicts,
    })
}

async fn run_one(script: &Script, mut rig: Rig<'_>) -> Result<BTreeMap<Setup, Recovery>> {
    if script.starts_settled {
        rig.settle().await?;
    }
    let since = (script.run)(&mut rig).await?;
    let recoveries = rig.recoveries(since).await?;
    progress(format!("{} is over", script.name));
    Ok(recoveries)
}
