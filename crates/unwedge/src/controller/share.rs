//! One controller's share of the keys: which it may work on, and what it does when that changes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{
    core::{Core, Running, State},
    schedule::Lane,
};
use crate::{
    error::Result,
    key::Key,
    leader::{Permit, Tenures},
    status::leases::Bucket,
};

/// How many skipped keys are remembered, of those that no cache would bring back.
const PARKED_KEYS: usize = 5000;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Placement {
    #[default]
    ByKey,
    /// In the first bucket. A trigger reaches only its own replica, so those that it links stay together.
    Together,
    EveryReplica,
}

/// What a pass is allowed to do.
pub(super) enum Role {
    Owner(Permit),
    /// The key is another replica's, and only the observer hook runs.
    Observer,
    EveryReplica,
}

#[derive(Default)]
pub(super) struct Share {
    pub placement: Placement,
    pub has_observer: bool,
    /// As far as the queue has been brought into line.
    tenures: Tenures,
    pub is_shifting: bool,
    /// Keys that the set-up enqueued.
    pub standing: Vec<Key>,
    /// Skipped keys, with the order of their skipping.
    parked: HashMap<Key, u64>,
    skips: u64,
}

impl Share {
    pub fn bucket(&self, key: &Key, count: u16) -> Bucket {
        match self.placement {
            Placement::ByKey => Bucket::of(key, count),
            Placement::Together | Placement::EveryReplica => Bucket { count, number: 1 },
        }
    }

    fn index(&self, key: &Key) -> usize {
        self.bucket(key, self.tenures.len() as u16).index()
    }

    pub fn owns(&self, key: &Key) -> bool {
        self.placement == Placement::EveryReplica || self.tenures.get(self.index(key)).is_some_and(Option::is_some)
    }

    /// Whether keys that it has gained may not be queued yet.
    pub fn lags_behind(&self, tenures: &Tenures) -> bool {
        self.placement != Placement::EveryReplica && (self.is_shifting || !Arc::ptr_eq(&self.tenures, tenures))
    }

    fn admit(&self, key: &Key, now: Instant) -> Option<Role> {
        if self.placement == Placement::EveryReplica {
            return Some(Role::EveryReplica);
        }
        let permit = self.tenures.get(self.index(key)).and_then(|tenure| tenure.as_ref()?.admit(now));
        permit.map(Role::Owner).or(self.has_observer.then_some(Role::Observer))
    }

    pub fn park(&mut self, key: Key) {
        self.skips += 1;
        self.parked.insert(key, self.skips);
    }
}

impl Core {
    pub(super) fn is_on_every_replica(&self) -> bool {
        self.state.lock().share.placement == Placement::EveryReplica
    }

    pub(super) fn is_kept_together(&self) -> bool {
        self.state.lock().share.placement == Placement::Together
    }

    /// For a controller that triggers, or is triggered.
    pub(super) fn keep_together(&self) {
        let placement = &mut self.state.lock().share.placement;
        *placement = if *placement == Placement::ByKey { Placement::Together } else { *placement };
    }

    /// Waits for a key to run, and marks it as running.
    pub(super) async fn next_key(&self) -> (Key, Role) {
        loop {
            let (started, is_crowded) =
                self.update(|state, now| (self.start(state, now), state.share.parked.len() > 2 * PARKED_KEYS));
            if is_crowded {
                self.thin_out_parked();
            }
            if let Some((key, role, waited)) = started {
                self.metrics.queue_seconds.observe(waited.as_secs_f64());
                return (key, role);
            }
            self.has_work.notified().await;
        }
    }

    fn start(&self, state: &mut State, now: Instant) -> Option<(Key, Role, Duration)> {
        let role = loop {
            // A pass that began during a shift would be enqueued again by it.
            let key = state.schedule.peek().filter(|_| state.is_open())?;
            if let Some(role) = state.share.admit(key, now) {
                break role;
            }
            let key = key.clone();
            state.schedule.skip(now);
            state.subscriptions.keep_only(&key, Vec::new());
            self.flags.lock().forget(&key);
            state.share.park(key);
        };
        let (key, due_since) = state.schedule.start(now)?;
        if matches!(role, Role::Observer) {
            state.share.park(key.clone());
        }
        state.running.insert(key.clone(), Running::new(now, now + state.deadline));
        Some((key, role, now.saturating_duration_since(due_since)))
    }

    /// Drops the parked keys that a cache would bring back, and then the oldest.
    fn thin_out_parked(&self) {
        let mut parked: Vec<_> = self.state.lock().share.parked.iter().map(|(key, at)| (*at, key.clone())).collect();
        parked.sort_unstable_by_key(|(at, _)| std::cmp::Reverse(*at));
        let followed = self.feeds(|router| router.follows);
        let is_cached =
            |key: &Key| followed.iter().flat_map(|it| it.shard(key.namespace())).any(|it| it.latest(key).is_some());
        let newest = parked.first().map_or(0, |(at, _)| *at);
        let kept: HashMap<_, _> = parked
            .into_iter()
            .filter(|(_, key)| !is_cached(key))
            .take(PARKED_KEYS)
            .map(|(at, key)| (key, at))
            .collect();

        let parked = &mut self.state.lock().share.parked;
        parked.retain(|key, at| *at > newest || kept.contains_key(key));
        parked.shrink_to(2 * PARKED_KEYS);
    }

    /// Enqueues all that this replica comes to own. What it loses is enqueued too, to be skipped and so forgotten.
    pub(super) async fn follow_ownership(self: Arc<Self>) -> Result<()> {
        let mut changes = self.ownership.tenures();
        loop {
            let tenures = changes.borrow_and_update().clone();
            self.shift(tenures);
            changes.changed().await?;
        }
    }

    fn shift(&self, tenures: Tenures) {
        let before = self.update(|state, _| {
            state.share.is_shifting = true;
            std::mem::replace(&mut state.share.tenures, tenures.clone())
        });
        let address = |all: &Tenures, index: usize| all.get(index)?.as_ref().map(Arc::as_ptr);
        let has_moved = |index: usize| address(&tenures, index) != address(&before, index);
        let has_gained = (0..tenures.len()).any(|index| has_moved(index) && tenures[index].is_some());

        let mut keys = if has_gained { self.keys_from_caches() } else { Vec::new() };
        self.update(|State { share, subscriptions, running, schedule, .. }, now| {
            keys.extend(self.flags.lock().keys().cloned());
            keys.extend(subscriptions.keys().chain(running.keys()).chain(&share.standing).cloned());
            let mut parked = std::mem::take(&mut share.parked);
            keys.extend(parked.extract_if(|key, _| share.owns(key) && has_moved(share.index(key))).map(|(key, _)| key));
            parked.shrink_to_fit();
            (share.parked, share.is_shifting) = (parked, false);
            keys.iter()
                .filter(|key| has_moved(share.index(key)))
                .for_each(|key| schedule.wake(key, Lane::Backlog, now));
        });
    }

    pub(super) fn keys_from_caches(&self) -> Vec<Key> {
        let routers: Vec<_> = self.routers.lock().values().cloned().collect();
        routers.iter().flat_map(|router| router.all_keys()).collect()
    }
}
