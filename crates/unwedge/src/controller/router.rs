//! From a change in one feed to the keys of one controller that it wakes.

use std::{
    sync::{Arc, Weak},
    time::Instant,
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{core::Core, schedule::Lane};
use crate::{
    cache::{Change, Entry, Feed, Listener, Shard, Topic},
    client::classified,
    error::{Error, Result, reason},
    health::{self, Flag, Pacing},
    key::Key,
    status::SubjectKind,
};

/// One round of retries ends after this many failures, so that a mapper that fails on everything costs little.
const FAILURES_PER_ROUND: usize = 16;

pub(super) type Mapper = Box<dyn Fn(&Arc<Entry>) -> Result<Vec<Key>> + Send + Sync>;

/// The versions of an object on which a mapper failed, and its report.
type Unmapped = (Vec<Arc<Entry>>, Flag);

pub(super) struct Router {
    pub feed: Arc<Feed>,
    /// Whether each object wakes its own key.
    pub follows: bool,
    pub mappers: Vec<Mapper>,
    /// Whether another controller declared the feed, and a pass of this one has only read it.
    pub is_borrowed: bool,
    core: Weak<Core>,
    unmapped: Mutex<HashMap<Key, Unmapped>>,
    has_unmapped: Notify,
    unfiltered: Mutex<HashMap<Key, Flag>>,
}

impl Router {
    pub fn new(feed: Arc<Feed>) -> Self {
        let (follows, mappers, core, unmapped, has_unmapped, unfiltered) = Default::default();
        Self { feed, follows, mappers, is_borrowed: false, core, unmapped, has_unmapped, unfiltered }
    }

    pub fn for_core(self, core: Weak<Core>) -> Self {
        Self { core, ..self }
    }

    fn passes_filter(&self, core: &Core, change: &Change) -> bool {
        let Some(filter) = &self.feed.spec.filter else { return true };
        let verdict = match (&change.old, &change.new) {
            (Some(old), Some(new)) if old.uid() == new.uid() && old.is_deleting == new.is_deleting => {
                health::catch(|| filter(old, new))
            }
            _ => Ok(true),
        };
        let (key, mut unfiltered) = (change.key(), self.unfiltered.lock());
        match verdict {
            // The pass that this wakes reports an undecodable object.
            Err(error) if error.reason_word() != reason::UNDECODABLE => {
                let flag = unfiltered.entry(key.clone()).or_insert_with(|| core.flag(SubjectKind::Object, key.clone()));
                flag.raise(
                    &error.within(format!("the filter for {} failed, so the update counted", self.feed.spec.resource)),
                );
                true
            }
            verdict => {
                unfiltered.remove(key).iter_mut().for_each(Flag::clear);
                verdict.unwrap_or(true)
            }
        }
    }

    /// What the filter finds dull may be just what a pass is waiting for. One that is running may be about to.
    fn wake_stuck(&self, core: &Core, change: &Change, lane: Lane) {
        let stuck = core.flags.lock().stuck.len();
        let state = core.state.lock();
        // Either the subscribers or the unfinished keys can be thousands, so it goes through the fewer.
        let unfinished = stuck + state.running.len();
        let subscribers = self.feed.topics(change).flat_map(|topic| state.subscriptions.subscribers(topic));
        let mut keys: Vec<_> =
            subscribers.take(unfinished + 1).map(|key| (key.clone(), state.running.contains_key(key))).collect();
        let is_popular = keys.len() > unfinished;
        if is_popular {
            keys = state.running.keys().map(|key| (key.clone(), true)).collect();
        }
        drop(state);
        let flags = core.flags.lock();
        if is_popular {
            keys.extend(flags.stuck.keys().map(|key| (key.clone(), false)));
        }
        keys.retain(|(key, is_running)| !is_echo(core, change, key) && (*is_running || flags.stuck.contains_key(key)));
        drop(flags);
        core.update(|state, now| {
            for (key, _) in &keys {
                if self.feed.topics(change).any(|topic| state.subscriptions.has(key, topic)) {
                    state.wake_for(key, change, lane, now);
                }
            }
        });
    }

    /// Maps an object's versions: those of a change, and any still owed. Returns whether all went well.
    fn map(&self, core: &Core, key: &Key, change: Option<&Change>, keys: &mut Vec<Key>) -> bool {
        let mut unmapped = self.unmapped.lock();
        let (mut versions, flag) = unmapped.remove(key).unzip();
        let versions = versions.get_or_insert_default();
        // A version that failed and has now been replaced gets one last try, or a mended object would stay stuck.
        let replaced = change.and_then(|change| change.old.as_ref());
        let last_try = replaced.and_then(|old| versions.extract_if(.., |owed| Arc::ptr_eq(owed, old)).next());
        versions.extend(change.iter().flat_map(|change| change.versions()).cloned());

        let mut failure: Option<Error> = None;
        versions.retain(|entry| {
            let mapped =
                self.mappers.iter().map(|mapper| health::catch(|| mapper(entry)).map(|found| keys.extend(found)));
            let error = mapped.filter_map(Result::err).last();
            let is_owed = error.is_some() && !last_try.as_ref().is_some_and(|last| Arc::ptr_eq(last, entry));
            failure = if is_owed { error } else { failure.take() };
            is_owed
        });
        let Some(error) = failure else {
            flag.into_iter().for_each(|mut flag| flag.clear());
            return true;
        };
        let mut flag = flag.unwrap_or_else(|| core.flag(SubjectKind::Object, key.clone()));
        flag.raise(&classified(error).within(format!("the mapper for {} failed", self.feed.spec.resource)));
        unmapped.insert(key.clone(), (std::mem::take(versions), flag));
        self.has_unmapped.notify_one();
        false
    }

    /// The keys that a start would wake. A mapper that fails here has been reported, and is being retried.
    pub fn all_keys(&self) -> Vec<Key> {
        let (mut keys, is_needed) = (Vec::new(), self.follows || !self.mappers.is_empty());
        for entry in self.feed.shards().iter().filter(|_| is_needed).flat_map(|shard| shard.entries()) {
            keys.extend(self.follows.then(|| entry.key.clone()));
            keys.extend(self.mappers.iter().flat_map(|mapper| health::catch(|| mapper(&entry))).flatten());
        }
        keys
    }

    pub async fn retry_mappers(self: Arc<Self>) -> Result<()> {
        let mut pacing = Pacing::default();
        loop {
            self.has_unmapped.notified().await;
            let since = Instant::now();
            while !self.unmapped.lock().is_empty() {
                tokio::time::sleep(pacing.probe(since.elapsed())).await;
                let Some(core) = self.core.upgrade() else { continue };
                let (mut owed, mut keys): (Vec<_>, _) = (self.unmapped.lock().keys().cloned().collect(), Vec::new());
                fastrand::shuffle(&mut owed);
                owed.iter()
                    .filter(|key| !self.map(&core, key, None, &mut keys))
                    .take(FAILURES_PER_ROUND)
                    .for_each(drop);
                core.update(|state, now| keys.iter().for_each(|key| state.schedule.wake(key, Lane::Change, now)));
            }
        }
    }
}

fn is_echo(core: &Core, change: &Change, key: &Key) -> bool {
    change.echo_of.as_ref().is_some_and(|(controller, writer)| *controller == core.id && writer == key)
}

impl Listener for Router {
    fn changed(&self, changes: &[Change], is_backlog: bool) {
        let Some(core) = self.core.upgrade() else { return };
        let lane = if is_backlog { Lane::Backlog } else { Lane::Change };
        let mut keys = Vec::new();
        for change in changes {
            if !self.passes_filter(&core, change) {
                self.wake_stuck(&core, change, lane);
                continue;
            }
            let own_key = change.key();
            if !self.mappers.is_empty() {
                self.map(&core, own_key, Some(change), &mut keys);
            }
            let is_replaced =
                change.old.as_ref().is_some_and(|old| change.new.as_ref().is_none_or(|new| new.uid() != old.uid()));
            core.update(|state, now| {
                if self.follows {
                    keys.push(own_key.clone());
                    if is_replaced {
                        state.schedule.forget(own_key, now);
                    }
                }
                if !state.subscriptions.is_empty() {
                    keys.extend(
                        self.feed.topics(change).flat_map(|topic| state.subscriptions.subscribers(topic)).cloned(),
                    );
                }
                for key in keys.drain(..).filter(|key| !is_echo(&core, change, key)) {
                    state.schedule.note_trigger(&key, || format!("{} {own_key}", self.feed.spec.resource));
                    state.wake_for(&key, change, lane, now);
                }
            });
        }
    }

    fn settled(&self, shard: &Shard) {
        let Some(core) = self.core.upgrade() else { return };
        core.open_if_settled();
        // A pass that waits for a first sync is also woken when that fails, so that it shows the real reason.
        core.wake_subscribers(Topic::recovery(shard.id));
    }

    fn regrouped(&self, moved: &[Arc<Shard>]) {
        let Some(core) = self.core.upgrade() else { return };
        core.open_if_settled();
        for namespace in moved.iter().map(|shard| shard.source.namespace.as_deref()).chain([None]) {
            core.wake_subscribers(Topic::members(self.feed.id, namespace));
        }
        // Passes in a namespace that has left find that out, which drops their problems and timers.
        moved.iter().filter(|_| self.follows).for_each(|shard| core.enqueue_backlog(&shard.keys()));
    }
}
