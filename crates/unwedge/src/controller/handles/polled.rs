//! Reads of the world outside the cluster, which wake a pass as reads of the cache do.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::{StreamExt, future::BoxFuture, stream};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::MissedTickBehavior};

use crate::{
    cache::Topic,
    client::note_doubt,
    controller::{Context, core::Core},
    error::{Error, Origin, Result, Retry, reason},
    health::within_deadline,
    key::Key,
};

const FETCHES_AT_ONCE: usize = 16;
const SHORTEST_LOOK: Duration = Duration::from_secs(5);
const SOON: Duration = Duration::from_millis(50);

/// What one poll for all keys last found. From [`Setup::poll_all`](crate::Setup::poll_all).
///
/// ```
/// # use std::{collections::HashMap, time::Duration};
/// # use unwedge::{Context, Key, Result, Setup};
/// # async fn list_buckets() -> Result<HashMap<Key, u64>> { Ok(HashMap::new()) }
/// # fn example(c: &mut Setup, cx: &Context) -> Result<()> {
/// let sizes = c.poll_all("buckets", Duration::from_secs(60), list_buckets);
/// // In a pass:
/// let size: Option<u64> = sizes.get(cx)?;
/// # Ok(()) }
/// ```
pub struct PolledAll<V>(Arc<Snapshot<V>>);

struct Snapshot<V> {
    name: String,
    topic: Topic,
    /// The last good result, and whether it is the last result.
    state: Mutex<(HashMap<Key, V>, bool)>,
    readers: Mutex<HashMap<Key, Recheck>>,
}

/// A key whose pass has read a value is owed one more pass, after a poll that began once that pass had ended.
#[derive(PartialEq)]
enum Recheck {
    Owed,
    AfterThisPoll,
    Due,
}

impl<V: Clone + PartialEq> PolledAll<V> {
    pub(in crate::controller) fn new(name: &str) -> Self {
        Self(Arc::new(Snapshot {
            name: name.into(),
            topic: Topic::of(crate::unique_id()),
            state: Mutex::default(),
            readers: Mutex::default(),
        }))
    }

    /// The value for the pass's own key. Until a poll has succeeded, and while they fail, the pass waits.
    ///
    /// It is as old as the last poll, so it does not show what the pass itself has done since. What it did may
    /// even be undone before the next poll, which then finds no change; so the key gets one more pass after that poll.
    #[track_caller]
    pub fn get(&self, cx: &Context) -> Result<Option<V>> {
        let (values, is_current) = &*self.0.state.lock();
        if *is_current {
            let mut readers = self.0.readers.lock();
            if cx.is_pass() && readers.remove(cx.key()) != Some(Recheck::Due) {
                readers.insert(cx.key().clone(), Recheck::Owed);
            }
            return Ok(values.get(cx.key()).cloned());
        }
        cx.subscribe(self.0.topic);
        note_doubt();
        let error = Error::new(format!("the poller {} has no current result", self.0.name));
        Err(error.reason(reason::NOT_SYNCED).waiting().retry(Retry::OnChange))
    }

    pub(in crate::controller) async fn poll(
        self,
        core: Weak<Core>,
        fetch: impl Future<Output = Result<HashMap<Key, V>>>,
    ) -> Result<()> {
        /// A poll may also end by a panic, or at its deadline.
        struct Doubt<'a, V>(&'a Snapshot<V>);
        impl<V> Drop for Doubt<'_, V> {
            fn drop(&mut self) {
                self.0.state.lock().1 = false;
            }
        }
        let doubt = Doubt(&self.0);
        let is_busy = |key: &Key| core.upgrade().is_some_and(|core| core.state.lock().schedule.is_busy(key));
        self.0
            .readers
            .lock()
            .retain(|key, recheck| is_busy(key) || std::mem::replace(recheck, Recheck::AfterThisPoll) != Recheck::Due);
        let new = fetch.await?;
        std::mem::forget(doubt);

        let mut state = self.0.state.lock();
        let changed = new.keys().chain(state.0.keys()).filter(|key| new.get(key) != state.0.get(key));
        let changed: Vec<_> = changed.cloned().collect();
        *state = (new, true);
        drop(state);
        let mut readers = self.0.readers.lock();
        // A pass for a new value is no mere recheck: it may act, and is then owed one itself.
        for key in &changed {
            readers.remove(key);
        }
        let mut owed = Vec::new();
        for (key, recheck) in readers.iter_mut().filter(|(_, recheck)| **recheck == Recheck::AfterThisPoll) {
            *recheck = Recheck::Due;
            owed.push(key.clone());
        }
        drop(readers);
        if let Some(core) = core.upgrade() {
            core.enqueue_backlog(&owed);
            changed.iter().for_each(|key| core.enqueue(key));
            core.wake_subscribers(self.0.topic);
        }
        Ok(())
    }
}

impl<V> Clone for PolledAll<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Fetches one thing for a pass, and goes on polling it for that key. From [`Setup::poll_each`](crate::Setup::poll_each).
///
/// ```
/// # use std::{path::PathBuf, time::Duration};
/// # use unwedge::{Context, Result, Setup};
/// # async fn example(c: &mut Setup, cx: &Context) -> Result<()> {
/// let files = c.poll_each("files", Duration::from_secs(5), |path: PathBuf| async { Ok(tokio::fs::try_exists(path).await?) });
/// // In a pass:
/// let exists = files.get(cx, "/srv/ready".into()).await?;
/// # Ok(()) }
/// ```
pub struct PolledEach<A, V>(Arc<Polls<A, V>>);

struct Polls<A, V> {
    id: u64,
    fetch: Box<dyn Fn(A) -> BoxFuture<'static, Result<V>> + Send + Sync>,
    seen: Mutex<HashMap<(Key, A), Seen<V>>>,
    /// What passes have read since the last look.
    fresh: Mutex<Vec<(Key, A)>>,
    has_fresh: Notify,
}

struct Seen<V> {
    value: V,
    /// The look right after the last pass woke it. The next waits for its turn, or a value that always differs would spin.
    was_woken_early: bool,
}

impl<A, V> PolledEach<A, V>
where
    A: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + PartialEq + Send + 'static,
{
    pub(in crate::controller) fn new(fetch: Box<dyn Fn(A) -> BoxFuture<'static, Result<V>> + Send + Sync>) -> Self {
        let (seen, fresh, has_fresh) = Default::default();
        Self(Arc::new(Polls { id: crate::unique_id(), fetch, seen, fresh, has_fresh }))
    }

    /// Fetches now. The pass runs again when a poll finds another value or fails, and the polling ends with the first
    /// pass that does not ask. The first poll follows the pass at once, since the pass may have changed the thing.
    /// Only a pass that such a poll has caused gets none; ask again at its end if it may have changed the thing too.
    #[track_caller]
    pub fn get<'a>(&'a self, cx: &'a Context, what: A) -> impl Future<Output = Result<V>> + Send + use<'a, A, V> {
        let (polls, origin) = (&self.0, Origin::caller());
        async move {
            let value =
                (polls.fetch)(what.clone()).await.map_err(|error| error.or_at(origin)).inspect_err(|_| note_doubt())?;
            if !cx.is_pass() {
                return Ok(value);
            }
            cx.remember(Topic::of((polls.id, &what)));
            let entry = (cx.key().clone(), what);
            let before = polls.seen.lock().insert(entry.clone(), Seen { value: value.clone(), was_woken_early: false });
            if !before.is_some_and(|before| before.was_woken_early) {
                polls.fresh.lock().push(entry);
                polls.has_fresh.notify_one();
            }
            Ok(value)
        }
    }

    pub(in crate::controller) async fn keep_polling(self, core: Arc<Core>, every: Duration) -> Result<()> {
        let (polls, mut turns) = (&*self.0, tokio::time::interval(every));
        turns.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let is_running = |key: &Key| core.state.lock().running.contains_key(key);
        loop {
            let is_early = tokio::select! {
                _ = turns.tick() => false,
                () = polls.has_fresh.notified() => true,
            };
            let due: Vec<_> = if is_early {
                tokio::time::sleep(SOON).await;
                let mut fresh = polls.fresh.lock();
                let due = fresh.extract_if(.., |(key, _)| !is_running(key)).collect();
                if !fresh.is_empty() {
                    polls.has_fresh.notify_one();
                }
                due
            } else {
                let is_wanted =
                    |key: &Key, what: &A| core.state.lock().subscriptions.had(key, Topic::of((polls.id, what)));
                let mut seen = polls.seen.lock();
                seen.retain(|(key, what), _| is_running(key) || is_wanted(key, what));
                seen.keys().cloned().collect()
            };
            // A fetch that hangs holds up this turn, so it is soon left to the pass, which has the whole deadline.
            let deadline = core.state.lock().deadline.min(every.max(SHORTEST_LOOK));
            let look = |entry: (Key, A)| {
                let core = &core;
                async move {
                    let found = within_deadline(deadline, async { (polls.fetch)(entry.1.clone()).await }).await.ok();
                    let mut seen = polls.seen.lock();
                    // A failure is left for the pass to meet again, and to show as its own.
                    if let Some(seen) = seen.get_mut(&entry).filter(|seen| found.as_ref() != Some(&seen.value)) {
                        seen.was_woken_early = is_early;
                        core.enqueue(&entry.0);
                    }
                }
            };
            stream::iter(due).for_each_concurrent(FETCHES_AT_ONCE, look).await;
        }
    }
}

impl<A, V> Clone for PolledEach<A, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
