//! Knows when the operator has nothing more to do, from what it says and from what passes the tap.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, bail, ensure};
use tokio::time::{Instant, sleep};
use unwedge::status::{Status, WatchState};

use super::{
    stage::Stage,
    tap::{Tap, Traffic},
};
use crate::{ObjectId, PATIENCE, Progress};

const LOOK_EVERY: Duration = Duration::from_millis(15);
/// For an event to get from the tap into a queue.
const BRIEF: Duration = Duration::from_millis(30);
pub(super) const THOROUGH: Duration = Duration::from_millis(300);
/// Outlasts the pause between two retries.
pub(super) const CERTAIN: Duration = Duration::from_secs(3);
/// How long the operator gets to show that it has seen a change.
const NOTICE_WITHIN: Duration = Duration::from_secs(10);
/// With a stale cache it may never come to rest, and need not.
const HURRIED: Duration = Duration::from_secs(1);
/// Writing has not stopped if it goes on for this long, and repeats itself.
const STOP_WITHIN: Duration = Duration::from_secs(10);
const REPEATS: usize = 4;
/// A pass that is planned for later than this after a step is not waited for.
const HORIZON: Duration = Duration::from_secs(30);

/// The time since one change.
pub(super) struct Wait {
    /// For how long nothing must have happened.
    pub quiet: Duration,
    pub began: Instant,
    first_write: usize,
    changed: Option<ObjectId>,
    is_hurried: bool,
}

impl Wait {
    pub fn brief(tap: &Tap) -> Self {
        let traffic = tap.traffic();
        let (first_write, is_hurried) = (traffic.writes.len(), traffic.is_holding());
        Self { quiet: BRIEF, began: Instant::now(), first_write, changed: None, is_hurried }
    }

    pub fn thorough(tap: &Tap) -> Self {
        Self { quiet: THOROUGH, ..Self::brief(tap) }
    }

    pub fn after(self, changed: ObjectId) -> Self {
        Self { changed: Some(changed), ..self }
    }

    pub fn hurried(self) -> Self {
        Self { is_hurried: true, ..self }
    }

    /// How long it is until a pass that the operator has planned, if that is worth waiting for.
    pub fn until_planned(&self, status: &Status) -> Option<Duration> {
        let planned = status.controllers.iter().filter_map(|controller| controller.next_planned).min()?;
        let left = Duration::try_from(planned.duration_since(status.now)).unwrap_or_default();
        (self.began.elapsed() + left < HORIZON).then_some(left)
    }

    /// The writes that were made again and again.
    fn repeats(&self, traffic: &Traffic) -> Vec<String> {
        let mut counts = BTreeMap::<_, usize>::new();
        traffic.writes[self.first_write..].iter().for_each(|write| *counts.entry(&write.deed).or_default() += 1);
        let repeated = counts.into_iter().filter(|(_, count)| *count >= REPEATS);
        repeated.map(|(deed, count)| format!("{deed}, {count} times")).collect()
    }
}

impl Stage {
    /// Waits until the operator is at rest. If the fuse blows meanwhile, it is killed and started again.
    pub async fn rest(&mut self, wait: &mut Wait) -> Result<Status> {
        let mut noticed = Instant::now();
        let mut written = self.tap.traffic().writes.len();
        loop {
            if self.tap.traffic().is_cut_off {
                self.kill().await?;
                self.operator.run().await?;
                *wait = Wait { quiet: wait.quiet, changed: wait.changed.take(), ..Wait::brief(&self.tap) };
            }
            // In this order: what the operator does after it has answered shows at the tap.
            let status = self.operator.status().await?;
            let (unrest, repeats, writes) = {
                let traffic = self.tap.traffic();
                (unrest(&status, &traffic, wait.quiet), wait.repeats(&traffic), traffic.writes.len())
            };
            let (has_written, waited) = (std::mem::replace(&mut written, writes) < writes, wait.began.elapsed());
            let is_endless = has_written && waited > STOP_WITHIN && !repeats.is_empty();
            ensure!(!is_endless, "writing does not stop; in {waited:.0?} there was the\n  {}", repeats.join("\n  "));

            let unrest = match unrest {
                _ if wait.is_hurried && !repeats.is_empty() => return Ok(status),
                _ if !self.has_noticed(wait).await => {
                    noticed = Instant::now();
                    "it has not seen the change".into()
                }
                Some(_) if wait.is_hurried && noticed.elapsed() > HURRIED => return Ok(status),
                Some(unrest) => unrest,
                None if self.stand_in(&status).await? => "Deployments or namespaces keep changing".into(),
                None if self.tap.traffic().writes.len() == writes => return Ok(status),
                None => "it writes".into(),
            };
            if waited > PATIENCE {
                bail!("the operator does not come to rest in {PATIENCE:?}: {unrest}");
            }
            sleep(LOOK_EVERY.max(waited / 20).min(THOROUGH)).await;
        }
    }

    /// Whether the operator has made a pass over the changed object, if it is going to.
    async fn has_noticed(&mut self, wait: &mut Wait) -> bool {
        let Some(id) = wait.changed.take() else { return true };
        if self.unseen.contains(&id) || self.tap.traffic().holds(&id.type_name()) {
            return true;
        }
        // A read that needs its conversion webhook hangs while it is cut off.
        let progress = tokio::time::timeout(HURRIED, self.operator.progress(&id)).await;
        if matches!(progress, Ok(Ok(progress)) if !matches!(progress, Progress::Pending)) {
            return true;
        }
        if wait.began.elapsed() < NOTICE_WITHIN {
            wait.changed = Some(id);
        } else if !wait.is_hurried {
            self.unseen.insert(id);
        }
        wait.changed.is_none()
    }

    /// Does what the plane lacks, or is slow at. True if that changed anything.
    async fn stand_in(&self, status: &Status) -> Result<bool> {
        let watches_deployments = status.watches.iter().any(|watch| watch.resource == "deployments.apps");
        let has_deployments = watches_deployments || self.tap.traffic().types.contains_key("deployments.apps");
        let mut has_changed = has_deployments && !self.operator.roll_out_deployments().await?.is_empty();
        if self.tap.traffic().types.contains_key("namespaces") {
            let types = self.namespaced_types.get_or_try_init(|| self.plane().namespaced_types()).await?;
            has_changed |= self.plane().hurry_namespaces(types).await?;
        }
        if has_changed {
            self.tap.traffic().stir();
        }
        Ok(has_changed)
    }
}

/// Why the operator is not at rest, if it is not.
fn unrest(status: &Status, traffic: &Traffic, quiet: Duration) -> Option<String> {
    let synced = |type_name: &str| {
        status.watches.iter().filter(|it| it.resource == type_name && it.state == WatchState::Synced).count()
    };
    let listing = status.watches.iter().find(|watch| {
        watch.state == WatchState::Syncing || traffic.open_watches(&watch.resource) < synced(&watch.resource)
    });
    if let Some(type_name) = listing.map(|watch| &*watch.resource).or(traffic.awaited_type()) {
        return Some(format!("its watch of {type_name} has not caught up"));
    }
    if let Some(busy) = status.controllers.iter().find(|it| it.queued > 0 || !it.running.is_empty()) {
        return Some(format!("its controller {} is busy", busy.name));
    }
    let reasons = [
        (status.healthy && !status.ready, "it is not ready"),
        (traffic.in_flight > 0 || traffic.is_cut_off, "a request is under way"),
        (traffic.last_change.is_some_and(|at| at.elapsed() < quiet), "objects keep changing"),
    ];
    reasons.into_iter().find(|(applies, _)| *applies).map(|(_, reason)| reason.into())
}
