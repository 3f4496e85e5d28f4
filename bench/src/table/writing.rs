//! What a change costs that writes a child and a status. Each contender runs alone, on Widgets of its own.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use unwedge_bench_common::Widget;
use unwedge_testkit::until;

use super::{rows::Measure, sheet::Sheet};
use crate::{contender::Contender, setup::Setup, stage::Stage};

const CHANGES: usize = 300;
/// So that connections are open and discovery is done.
const WARM_UP_CHANGES: usize = 20;
const CHANGE_GAP: Duration = Duration::from_millis(12);

pub async fn measure(stage: &Stage, sheet: &mut Sheet) -> Result<()> {
    let measures = [Measure::ChangeCpu, Measure::ChangeRequests, Measure::ChangeWrites, Measure::RestartWrites];
    for who @ (setup, workload) in sheet.contenders(stage.load, &measures) {
        let writes = |since| {
            let requests = stage.requests(setup, workload, since)?;
            anyhow::Ok(requests.iter().filter(|it| it.is_write() && it.resource != "leases").count() as f64)
        };
        let mut contender = stage.launch(setup, workload).await?.start()?;
        contender.sync().await?;
        change(stage, setup, WARM_UP_CHANGES).await?;
        let (before, since) = (settle(stage, &mut contender).await?, Timestamp::now());
        send_changes(stage, setup).await?;
        let used = settle(stage, &mut contender).await? - before;
        sheet.note(who, Measure::ChangeCpu, used.as_secs_f64() * 1e6 / CHANGES as f64);
        let requests = stage.requests(setup, workload, since)?.len();
        sheet.note(who, Measure::ChangeRequests, requests as f64 / CHANGES as f64);
        sheet.note(who, Measure::ChangeWrites, writes(since)? / CHANGES as f64);

        drop(contender);
        let (since, mut contender) = (Timestamp::now(), stage.launch(setup, workload).await?.start()?);
        contender.sync().await?;
        settle(stage, &mut contender).await?;
        sheet.note(who, Measure::RestartWrites, writes(since)?);
    }
    Ok(())
}

pub async fn send_changes(stage: &Stage, setup: Setup) -> Result<()> {
    change(stage, setup, CHANGES).await
}

async fn change(stage: &Stage, setup: Setup, changes: usize) -> Result<()> {
    stage.edit_in_turn(&stage.paths(Some(&setup.to_string())), changes, CHANGE_GAP).await
}

/// Waits until the server shows every child and status as it should be, and returns the CPU used so far.
async fn settle(stage: &Stage, contender: &mut Contender) -> Result<Duration> {
    let namespace = contender.setup.to_string();
    let children = Api::<ConfigMap>::namespaced(stage.plane.client(), &namespace);
    let settled = until("every child and status", async || {
        let widgets = stage.widgets(Some(&namespace)).await?;
        ensure!(widgets.iter().all(Widget::is_settled), "a status lags");
        let live = children.list(&Default::default()).await?.into_iter().map(|child| child.data);
        Ok(live.eq(widgets.iter().map(|widget| widget.child().data)))
    });
    settled.await.map_err(|error| contender.failure(format!("did not settle: {error:#}")))?;
    contender.rest().await
}
