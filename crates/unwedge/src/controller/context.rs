use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use foldhash::HashSet;
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    core::{Core, Stamp, Trace},
    handles::Mark,
    schedule::LONGEST_TIMER,
};
use crate::{
    cache::{Entry, Feed, Lookup, Query, Shard, Topic, tolerating},
    client::note_doubt,
    error::{Error, Result},
    key::Key,
};

/// One pass. Handles take it, so that what the pass reads wakes it again and what it writes does not.
///
/// A [webhook](crate::webhook) gets one for each call. Its reads wake nothing.
pub struct Context {
    pub(super) core: Arc<Core>,
    key: Key,
    pub(super) trace: Mutex<Trace>,
    pub(super) subject: OnceLock<Subject>,
    pub(super) intent: Mutex<Intent>,
    /// The settings, once they have been read.
    pub(super) snapshot: OnceLock<Arc<dyn std::any::Any + Send + Sync>>,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Pass,
    /// It may read a cache whose watch is broken, up to this age.
    Call {
        tolerated: Option<Duration>,
    },
}

/// A reconciler's object, in the version that the pass was given.
pub(super) struct Subject {
    pub entry: Arc<Entry>,
    pub shard: Arc<Shard>,
}

/// What the framework does for a reconciler once its pass has ended.
#[derive(Default)]
pub(super) struct Intent {
    pub status: Option<serde_json::Result<Value>>,
    pub marks: Vec<Mark>,
    /// The UIDs of the children that are not to be pruned.
    pub kept: HashSet<Box<str>>,
    /// Reasons to prune nothing: applies that failed or were cancelled, and the author's word.
    pub loose_ends: usize,
    /// The object is being deleted, and is no longer ours to write.
    pub is_released: bool,
}

impl Context {
    pub(super) fn new(core: Arc<Core>, key: Key) -> Self {
        Self {
            core,
            key,
            trace: Mutex::default(),
            subject: OnceLock::new(),
            intent: Mutex::default(),
            snapshot: OnceLock::new(),
            purpose: Purpose::Pass,
        }
    }

    pub(super) fn for_call(core: Arc<Core>, key: Key, tolerated: Option<Duration>) -> Self {
        Self { purpose: Purpose::Call { tolerated }, ..Self::new(core, key) }
    }

    /// What this pass works on. For a [`Reconciler`](crate::Reconciler), its object's namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// Has this pass prune no children. Call it before ending early as done, as for an object that is paused.
    ///
    /// ```
    /// # fn example(cx: &unwedge::Context, is_paused: bool) -> unwedge::Result<unwedge::Outcome> {
    /// if is_paused {
    ///     cx.keep_children();
    ///     return Ok(unwedge::Outcome::Done);
    /// }
    /// # Ok(unwedge::Outcome::Done) }
    /// ```
    pub fn keep_children(&self) {
        self.intent.lock().loose_ends += 1;
    }

    /// Has this key run again within this time, however the pass ends. It is for a deadline that holds even while the
    /// pass waits or fails, so call it before all that can. A time of zero has come already, and is ignored.
    ///
    /// ```
    /// # fn example(cx: &unwedge::Context, until_expiry: std::time::Duration) {
    /// cx.wake_within(until_expiry);
    /// # }
    /// ```
    pub fn wake_within(&self, time: Duration) {
        if time.is_zero() {
            return;
        }
        let (at, alarm) = (Instant::now() + time.min(LONGEST_TIMER), &mut self.trace.lock().alarm);
        *alarm = Some(alarm.map_or(at, |earlier| earlier.min(at)));
    }

    /// Says that this pass has new work, and is not doing the last one's again, so its writes do not count towards a
    /// `HotLoop`. It is for a key that sums up many objects, which may well arrive by the hundred.
    ///
    /// ```
    /// # fn example(cx: &unwedge::Context, members: &[String], at_the_last_pass: &[String]) {
    /// if members != at_the_last_pass {
    ///     cx.note_new_work();
    /// }
    /// # }
    /// ```
    pub fn note_new_work(&self) {
        crate::client::note_news();
    }

    pub(super) fn get(&self, feed: &Arc<Feed>, key: &Key) -> Result<Option<Arc<Entry>>> {
        self.read(feed, || feed.get(key, self.key.namespace(), &mut |topic| self.subscribe(topic)))
    }

    pub(super) fn select(&self, feed: &Arc<Feed>, query: &Query, lookup: Lookup<'_>) -> Result<Vec<Arc<Entry>>> {
        self.read(feed, || feed.select(query, lookup, self.key.namespace(), &mut |topic| self.subscribe(topic)))
    }

    pub(super) fn is_served(&self, feed: &Arc<Feed>) -> Result<bool> {
        self.read(feed, || feed.is_served(self.key.namespace(), &mut |topic| self.subscribe(topic)))
    }

    pub(super) fn position(&self, feed: &Arc<Feed>) -> Result<String> {
        self.read(feed, || feed.position(self.key.namespace(), &mut |topic| self.subscribe(topic)))
    }

    /// Whether this is the object that gave the pass its key.
    pub(super) fn is_about(&self, feed: &Feed, entry: &Entry) -> bool {
        let is_followed = || self.core.feeds(|it| it.follows).iter().any(|it| it.spec.resource == feed.spec.resource);
        entry.key == self.key && is_followed()
    }

    pub(super) fn is_pass(&self) -> bool {
        self.purpose == Purpose::Pass
    }

    fn read<T>(&self, feed: &Arc<Feed>, read: impl FnOnce() -> Result<T>) -> Result<T> {
        match self.purpose {
            Purpose::Call { tolerated } => tolerating(tolerated, read),
            Purpose::Pass => {
                self.core.listen_to(feed);
                read().inspect_err(|_| note_doubt())
            }
        }
    }

    /// Reads the object of the pass's own key from a feed that the controller follows, and makes it the subject.
    pub(super) fn load_subject(&self, feed: &Feed) -> Result<Option<&Subject>> {
        // It wakes its own key anyway.
        let needless = Topic::object(feed.id, &self.key);
        let entry = feed.get(&self.key, None, &mut |topic| {
            if topic != needless {
                self.subscribe(topic)
            }
        })?;
        let shard = feed.shard(self.key.namespace())?;
        Ok(entry.map(|entry| self.subject.get_or_init(|| Subject { entry, shard })))
    }

    pub(super) fn subject(&self) -> Result<&Subject> {
        self.subject.get().ok_or_else(|| {
            let error = Error::internal("children belong to an object, and a Handler's pass has none");
            error.fix("implement Reconciler, or write through Setup::client").permanent()
        })
    }

    /// Makes one of this pass's writes visible to reads. If it `is_change` of ours, its echo wakes others only.
    pub(super) fn note_write(&self, entry: &Arc<Entry>, is_change: bool) {
        let writer = self.expect_echo(Stamp::of(entry), is_change);
        self.core.each_shard_of(entry, |shard| shard.note_write(entry, writer.clone()));
    }

    /// The same, for an object that is gone.
    pub(super) fn note_deletion(&self, entry: &Entry, is_change: bool) {
        let writer = self.expect_echo(Stamp::gone(entry), is_change);
        self.core.each_shard_of(entry, |shard| shard.note_deletion(entry, writer.clone()));
    }

    fn expect_echo(&self, stamp: Stamp, is_change: bool) -> Option<(u64, Key)> {
        is_change.then(|| {
            self.trace.lock().writes.insert(stamp);
            (self.core.id, self.key.clone())
        })
    }

    /// Keeps a fact for this key's next pass. It lasts as long as each pass keeps it again.
    pub(super) fn remember(&self, fact: Topic) {
        self.trace.lock().topics.push(fact);
    }

    /// Whether the last pass kept this fact. If so, this one does too.
    pub(super) fn still_recalls(&self, fact: Topic) -> bool {
        let is_recalled = self.core.state.lock().subscriptions.had(&self.key, fact);
        self.trace.lock().topics.extend(is_recalled.then_some(fact));
        is_recalled
    }

    pub(super) fn subscribe(&self, topic: Topic) {
        if self.is_pass() {
            self.core.state.lock().subscriptions.add(&self.key, topic);
            self.trace.lock().topics.push(topic);
        }
    }
}
