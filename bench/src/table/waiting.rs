//! How long a change waits for its pass. Contention would distort this, so each contender runs alone.

use std::time::Duration;

use anyhow::{Context, Result};
use fastrand::Rng;
use http::Method;
use tokio::time::sleep;
use unwedge_bench_common::{MARK_LABEL, Report};

use super::{rows::Measure, sheet::Sheet};
use crate::{
    contender::{Contender, Launch},
    load,
    spread::quantile,
    stage::{HOME, Stage},
};

/// The waits of all the passes of a backlog together: 5 ms each at 10,000, or about 3 s with 16 workers.
const BACKLOG_MICROS: u64 = 50_000_000;
const NEWCOMERS: usize = 15;
const NEWCOMER_GAP: Duration = Duration::from_millis(20);
const EDITS: usize = 400;
const EDIT_GAP: Duration = Duration::from_millis(1);
/// Marks stay, and are reported in every later sync, so few objects get one.
const EDITED_OBJECTS: usize = 10;

pub async fn measure(stage: &Stage, sheet: &mut Sheet, seed: u64) -> Result<()> {
    for who in sheet.contenders(stage.load, &[Measure::BacklogWait]) {
        let waits = newcomer_waits(stage, stage.launch(who.0, who.1).await?, seed).await?;
        sheet.note(who, Measure::BacklogWait, quantile(&waits, 0.5).context("no object was created")?);
    }
    for who in sheet.contenders(stage.load, &[Measure::EditP99]) {
        let waits = edit_waits(stage, stage.launch(who.0, who.1).await?).await?;
        sheet.note(who, Measure::EditP99, quantile(&waits, 0.99).context("no object was edited")?);
    }
    Ok(())
}

async fn newcomer_waits(stage: &Stage, mut launch: Launch, seed: u64) -> Result<Vec<f64>> {
    launch.settings.pause_micros = BACKLOG_MICROS / stage.objects() as u64;
    let mut contender = launch.start()?;
    contender.wait_to("start", |heard| heard.has_started.then_some(())).await?;
    let (mut rng, mut created, mut waits) = (Rng::with_seed(seed), Vec::new(), Vec::new());
    for number in 0..NEWCOMERS {
        let (mut draft, mark) = (load::widget(&mut rng, HOME.into(), number), stage.next_number());
        draft.object["metadata"]["labels"][MARK_LABEL] = mark.to_string().into();
        let sent = Report::unix_nanos();
        created.push((mark, sent, stage.create(draft).await?));
        sleep(NEWCOMER_GAP).await;
    }
    for &(mark, sent, _) in &created {
        waits.push(millis_until_seen(&mut contender, mark, sent).await?);
    }
    for (_, _, path) in created {
        stage.send(Method::DELETE, &path, None).await?;
    }
    Ok(waits)
}

async fn edit_waits(stage: &Stage, launch: Launch) -> Result<Vec<f64>> {
    let (mut contender, mut waits) = (launch.start()?, Vec::new());
    contender.sync().await?;
    for path in stage.paths(None).into_iter().take(EDITED_OBJECTS).cycle().take(EDITS) {
        let sent = Report::unix_nanos();
        let mark = stage.mark(path).await?;
        waits.push(millis_until_seen(&mut contender, mark, sent).await?);
        sleep(EDIT_GAP).await;
    }
    Ok(waits)
}

async fn millis_until_seen(contender: &mut Contender, mark: u64, sent: u64) -> Result<f64> {
    let nanos = contender.see(mark).await?.unix_nanos.checked_sub(sent);
    Ok(nanos.context("the system's clock was set back; run it again")? as f64 / 1e6)
}
