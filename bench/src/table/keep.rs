//! Loaded planes that stay, for profiling and for measuring again without the wait for a load.

use std::time::Duration;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use unwedge_bench_common::Workload;

use super::{Plan, watching, writing};
use crate::{Args, load::Load, machine, progress, stage::Stage};

const LONGEST_STAY: Duration = Duration::from_secs(4 * 3600);

pub async fn keep(args: &Args) -> Result<()> {
    let plan = Plan::new(args)?;
    plan.build().await?;
    let (mut again, mut events) = (signal(SignalKind::user_defined1())?, signal(SignalKind::user_defined2())?);
    let mut stages = Vec::new();
    for load in plan.loads() {
        let stage = plan.start(load).await?;
        for (setup, workload) in
            plan.blank.contenders_where(|cell| Load::of(cell.workload) == load && load != Load::Admission)
        {
            println!("# {setup} on {workload}\n{}\n", stage.launch(setup, workload).await?.command_line()?);
        }
        stages.push(stage);
    }
    let pid = std::process::id();
    println!("A contender runs until its standard input closes. Stop it before you measure.");
    println!("kill -USR1 {pid}   builds the contenders, measures the rows and prints the table");
    println!("kill -USR2 {pid}   sends one round of edits to each plane");
    println!("kill {pid}         ends the planes, as {} hours do", LONGEST_STAY.as_secs() / 3600);

    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let serve = async {
        loop {
            progress("waiting for a signal");
            let outcome = tokio::select! {
                _ = again.recv() => measure(&plan, &stages).await,
                _ = events.recv() => edit(&plan, &stages).await,
            };
            // A library that does not compile should not cost the load.
            outcome.unwrap_or_else(|error| progress(format!("{error:#}")));
        }
    };
    tokio::select! {
        () = serve => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
        () = tokio::time::sleep(LONGEST_STAY) => {}
    }
    Ok(())
}

async fn measure(plan: &Plan<'_>, stages: &[Stage]) -> Result<()> {
    plan.build().await?;
    let (mut sheet, mut facts) = (plan.blank.clone(), machine::Facts::new());
    for stage in stages {
        facts = plan.measure(stage, &mut sheet).await?;
    }
    plan.findings(sheet, facts).publish(plan.args).map(drop)
}

async fn edit(plan: &Plan<'_>, stages: &[Stage]) -> Result<()> {
    for stage in stages.iter().filter(|stage| stage.load != Load::Admission) {
        if stage.load != Load::Parents {
            progress(format!("sent {} edits of {:?}", watching::send_events(stage).await?, stage.load));
            continue;
        }
        for (setup, _) in plan.blank.contenders_where(|cell| cell.workload == Workload::Children) {
            writing::send_changes(stage, setup).await?;
            progress(format!("changed the Widgets of {setup}"));
        }
    }
    Ok(())
}
