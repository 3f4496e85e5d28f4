//! What it costs to sync, to follow events and to list again.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use http::Method;
use jiff::Timestamp;
use rustix::process::Signal;
use unwedge_bench_common::ListBy;
use unwedge_testkit::until;

use super::{rows::Measure, sheet::Sheet};
use crate::{contender::Contender, progress, setup::Setup, stage::Stage};

const EVENT_GAP: Duration = Duration::from_millis(5);
const MIN_EVENTS: usize = 300;
const RELIST_MARK_GAP: Duration = Duration::from_secs(1);

pub async fn measure(stage: &Stage, sheet: &mut Sheet) -> Result<()> {
    let relisters = sheet.contenders(stage.load, &[Measure::RelistRss]);
    let following = [Measure::EventCpu, Measure::SteadyRss, Measure::RelistRss];
    let followers = sheet.contenders(stage.load, &following);
    let mut running = Vec::new();
    for who in sheet.contenders(stage.load, &[&following[..], &[Measure::SyncCpu, Measure::SyncRequests]].concat()) {
        let (launch, since) = (stage.launch(who.0, who.1).await?, Timestamp::now());
        let mut contender = launch.start()?;
        contender.sync().await?;
        sheet.note(who, Measure::SyncCpu, contender.cpu()?.as_secs_f64() * 1e3);
        sheet.note(who, Measure::SyncRequests, stage.requests(who.0, who.1, since)?.len() as f64);
        running.extend(followers.contains(&who).then_some(contender));
    }
    if !running.is_empty() {
        progress("  events");
        follow(stage, &mut running, sheet).await?;
    }
    running.retain(|contender| relisters.contains(&contender.who()));
    if !running.is_empty() {
        progress("  a relist");
        relist(stage, &mut running, sheet).await?;
    }
    Ok(())
}

/// Edits a fifth of the objects, and returns how many edits that took.
pub async fn send_events(stage: &Stage) -> Result<usize> {
    let events = MIN_EVENTS.max(stage.objects() / 5);
    stage.edit_in_turn(&stage.paths(None), events, EVENT_GAP).await.map(|()| events)
}

async fn follow(stage: &Stage, running: &mut [Contender], sheet: &mut Sheet) -> Result<()> {
    let before = running.iter_mut().map(Contender::cpu).collect::<Result<Vec<_>>>()?;
    let events = send_events(stage).await? + 1;
    let mark = stage.mark(stage.first_path()?).await?;
    let finish = async |contender: &mut Contender| {
        if contender.setup != Setup::Floor {
            // Events that shared a pass would make each look cheap.
            let passes = contender.see(mark).await?.passes.saturating_sub(stage.objects());
            ensure!(passes >= events * 9 / 10, contender.failure(format!("made {passes} passes for {events} events")));
        }
        contender.rest().await
    };
    let after = try_join_all(running.iter_mut().map(finish)).await?;
    for ((contender, before), after) in running.iter().zip(before).zip(after) {
        sheet.note(contender.who(), Measure::EventCpu, (after - before).as_secs_f64() * 1e6 / events as f64);
        sheet.note(contender.who(), Measure::SteadyRss, contender.memory()?.now);
    }
    Ok(())
}

/// The contenders are paused while history is dropped, so that none is deep in a backoff when the server is back.
async fn relist(stage: &Stage, running: &mut [Contender], sheet: &mut Sheet) -> Result<()> {
    for contender in &*running {
        contender.signal(Signal::STOP)?;
        contender.forget_peak_memory()?;
    }
    let last_old_mark = stage.next_number();
    stage.plane.compact().await?;
    let from_cache = format!("{}?resourceVersion=0&labelSelector=none", stage.load.path(None));
    until("the server's cache to fill", async || stage.send(Method::GET, &from_cache, None).await.map(|_| true))
        .await?;
    let since = Timestamp::now();
    running.iter().try_for_each(|contender| contender.signal(Signal::CONT))?;

    // A pass that starts during a relist may be given the old object, so fresh marks keep coming.
    let keep_marking = async {
        loop {
            tokio::time::sleep(RELIST_MARK_GAP).await;
            stage.mark(stage.first_path()?).await?;
        }
    };
    let catch_up = async |contender: &mut Contender| {
        contender.wait_to("list again", |heard| heard.marks.range(last_old_mark..).next().map(drop)).await?;
        contender.rest().await
    };
    tokio::select! {
        failure = keep_marking => return failure,
        caught_up = try_join_all(running.iter_mut().map(catch_up)) => caught_up?,
    };
    for contender in running {
        let requests = stage.requests(contender.setup, contender.workload, since)?;
        let has_listed = requests.iter().any(|it| it.verb == "list" || it.uri.contains("sendInitialEvents=true"));
        ensure!(has_listed, contender.failure("caught up without a list".into()));
        sheet.note(contender.who(), Measure::RelistRss, contender.memory()?.peak);
    }
    Ok(())
}

/// Each contender times its own lists, alone, once it has synced.
pub async fn measure_lists(stage: &Stage, sheet: &mut Sheet) -> Result<()> {
    for who in sheet.contenders(stage.load, &[Measure::LabelList, Measure::IndexList]) {
        let mut contender = stage.launch(who.0, who.1).await?.start()?;
        for (by, measure) in [(ListBy::Label, Measure::LabelList), (ListBy::Index, Measure::IndexList)] {
            let timed = contender.wait_to("time its lists", |heard| heard.lists.iter().find(|it| it.0 == by).copied());
            sheet.note(who, measure, timed.await?.1);
        }
    }
    Ok(())
}
