//! What a controller shows of itself.

use std::time::Duration;

use super::core::{Core, Gate, QUIET_CONFLICTS};
use crate::{
    health::{Now, Task},
    key::Key,
    status::{ControllerStatus, ObjectStatus, RunningPass, leases::LeaseStatus},
};

/// A pass that is still there this long after its deadline is not awaiting anything: it blocks its thread.
const CANCELLATION_MARGIN: Duration = Duration::from_secs(5);

impl Core {
    pub fn status(&self, now: Now) -> ControllerStatus {
        let mut resources: Vec<_> =
            self.feeds(|router| router.follows).iter().map(|feed| feed.spec.resource.to_string()).collect();
        resources.sort();

        let state = self.state.lock();
        let pass = |(key, running): (&Key, &super::core::Running)| RunningPass {
            key: key.to_string(),
            since: now.wall(running.since),
        };
        let mut running: Vec<_> = state.running.iter().map(pass).collect();
        running.sort_by_key(|pass| pass.since);
        let (queued, oldest) = state.schedule.due();
        let queued = queued.max(state.share.lags_behind(&self.ownership.tenures().borrow()).into());
        let (name, queued_since) = (self.name.to_string(), oldest.map(|since| now.wall(since)));
        ControllerStatus {
            name,
            resources,
            workers: state.workers,
            queued,
            queued_since,
            next_planned: state.schedule.next_planned().map(|at| now.wall(at)),
            passes: state.passes,
            running,
        }
    }

    /// None unless objects of `resource` are this controller's keys.
    pub fn object_status(&self, resource: &str, key: &Key, leases: &[LeaseStatus], now: Now) -> Option<ObjectStatus> {
        let feed = self.feeds(|router| router.follows && router.feed.spec.resource.to_string() == resource).pop()?;
        let look = || {
            let state = self.state.lock();
            let lags = state.share.lags_behind(&self.ownership.tenures().borrow());
            (state.schedule.is_busy(key) || lags, state.schedule.next_try(key), state.share.owns(key))
        };
        let seen = feed.shard(key.namespace()).ok()?.delivered(key, look);
        let (resource_version, (busy, next_try, owned)) = seen.unwrap_or_else(|| (None, (true, None, look().2)));
        let bucket = self.state.lock().share.bucket(key, self.ownership.buckets().count() as u16);
        let holder = leases.iter().find(|lease| lease.bucket == bucket).and_then(|lease| lease.holder.clone());

        // Read after `busy`: a pass raises its flag before it ends, so a stuck object never looks done.
        let flags = self.flags.lock();
        let causes = [&flags.stuck, &flags.hot].into_iter().filter_map(|flags| flags.get(key)?.describe(now)).collect();
        let busy = busy || flags.conflicts.get(key).is_some_and(|&lost| lost <= QUIET_CONFLICTS);
        let next_try = next_try.map(|at| now.wall(at));
        Some(ObjectStatus {
            controller: self.name.to_string(),
            resource_version,
            owned,
            holder,
            busy,
            next_try,
            causes,
        })
    }

    /// The keys whose passes could not be cancelled.
    pub fn blocked_keys(&self) -> Vec<Key> {
        let state = self.state.lock();
        let running = state.running.iter().filter(|_| state.gate == Gate::Open);
        running
            .filter(|(_, running)| running.deadline.elapsed() > CANCELLATION_MARGIN)
            .map(|(key, _)| key.clone())
            .collect()
    }

    /// Whether a required watch does not know its namespaces yet.
    pub fn awaits_namespaces(&self) -> bool {
        self.feeds(|_| true).iter().any(|feed| !feed.spec.is_optional && !feed.knows_members())
    }

    pub fn has_dead_task(&self) -> bool {
        self.tasks.lock().iter().any(Task::is_dead)
    }
}
