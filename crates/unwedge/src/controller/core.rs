//! One controller's shared state: its schedule behind a lock, and the wake-ups of its workers and its clock.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::{
    Env,
    router::Router,
    schedule::{Ending, Lane, Overheated, Schedule},
    share::Share,
    subscriptions::Subscriptions,
};
use crate::{
    cache::{Change, Entry, Feed, Shard, Topic},
    client::Client,
    error::{Error, Result, Retry},
    health::{ControllerMetrics, Flag, Health, Task},
    key::Key,
    leader::Ownership,
    status::{SubjectKind, WatchState},
};

/// Losing a race is routine. Losing more than this many in a row is reported.
pub(super) const QUIET_CONFLICTS: u32 = 3;
/// Past this many changes during one pass, they are no longer told from the echoes of its writes.
const MAX_STAMPS: usize = 4096;

pub(crate) struct Core {
    pub id: u64,
    pub name: Arc<str>,
    pub(super) field_manager: String,
    pub(super) finalizer: String,
    pub(super) env: std::sync::Weak<Env>,
    pub(super) client: Client,
    pub(super) metrics: ControllerMetrics,
    pub(super) health: Arc<Health>,
    pub(super) ownership: Arc<Ownership>,
    pub(super) state: Mutex<State>,
    /// Apart from `state`, since raising one may write to the log. Never lock `state` while holding it.
    pub(super) flags: Mutex<Flags>,
    /// By feed.
    pub(super) routers: Mutex<HashMap<u64, Arc<Router>>>,
    pub(super) tasks: Mutex<Vec<Task>>,
    pub(super) has_work: Notify,
    clock_is_late: Notify,
    pub(super) is_idle: Notify,
}

#[derive(Default)]
pub(super) struct Flags {
    pub stuck: HashMap<Key, Flag>,
    pub hot: HashMap<Key, Flag>,
    /// Write conflicts in a row.
    pub conflicts: HashMap<Key, u32>,
}

impl Flags {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.stuck.keys().chain(self.hot.keys()).chain(self.conflicts.keys())
    }

    /// The key is no longer ours, so its problems have neither healed nor lasted.
    pub fn forget(&mut self, key: &Key) {
        self.stuck.remove(key);
        self.hot.remove(key);
        self.conflicts.remove(key);
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Gate {
    #[default]
    Unstarted,
    /// Until each cache has synced or broken, a pass would only be told to wait.
    Syncing,
    Open,
    Closed,
}

#[derive(Default)]
pub(super) struct State {
    pub gate: Gate,
    pub share: Share,
    /// What a stuck key is reported as, if not as an object.
    pub subject: Option<SubjectKind>,
    pub workers: usize,
    pub deadline: Duration,
    pub schedule: Schedule,
    pub subscriptions: Subscriptions,
    pub running: HashMap<Key, Running>,
    pub passes: u64,
    /// When the clock wakes next.
    alarm: Option<Instant>,
}

pub(super) struct Running {
    pub since: Instant,
    /// When its present stage is cancelled.
    pub deadline: Instant,
    /// The changes that came during the pass. The echo of a write can come before its answer.
    stamps: Vec<Stamp>,
}

impl Running {
    pub fn new(since: Instant, deadline: Instant) -> Self {
        Self { since, deadline, stamps: Vec::new() }
    }
}

/// One version of one object.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Stamp(Topic);

impl Stamp {
    pub fn of(entry: &Entry) -> Self {
        Self(Topic::of((entry.uid(), entry.version())))
    }

    pub fn gone(entry: &Entry) -> Self {
        Self(Topic::of(entry.uid()))
    }
}

/// What a pass read and wrote.
#[derive(Default)]
pub(super) struct Trace {
    pub topics: Vec<Topic>,
    pub writes: HashSet<Stamp>,
    /// From [`Context::wake_within`](super::Context::wake_within).
    pub alarm: Option<Instant>,
    /// The key turned out not to be ours.
    pub is_void: bool,
}

impl State {
    pub fn is_open(&self) -> bool {
        self.gate == Gate::Open && !self.share.is_shifting
    }

    /// Wakes a key for a change, unless that turns out to be the running pass's own write.
    pub fn wake_for(&mut self, key: &Key, change: &Change, lane: Lane, now: Instant) {
        match self.running.get_mut(key).filter(|running| running.stamps.len() < MAX_STAMPS) {
            Some(running) => {
                running.stamps.extend(change.new.as_deref().map(Stamp::of).or(change.old.as_deref().map(Stamp::gone)))
            }
            None => self.schedule.wake(key, lane, now),
        }
    }
}

impl Core {
    pub(super) fn new(env: &Arc<Env>, name: &str) -> Arc<Self> {
        let (state, flags, routers, tasks, has_work, clock_is_late, is_idle) = Default::default();
        Arc::new(Self {
            id: crate::unique_id(),
            name: name.into(),
            field_manager: env.install.field_manager(name),
            finalizer: format!("{}.unwedge.dev/{name}", env.install.name),
            env: Arc::downgrade(env),
            client: env.client.clone(),
            metrics: env.health.metrics.controller(name),
            health: env.health.clone(),
            ownership: env.ownership.clone(),
            state,
            flags,
            routers,
            tasks,
            has_work,
            clock_is_late,
            is_idle,
        })
    }

    pub(super) fn flag(&self, subject: SubjectKind, key: Key) -> Flag {
        self.health.flag(subject, Some(&self.name), key)
    }

    /// Changes the state, then wakes whoever must act on that.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State, Instant) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state, Instant::now());
        self.release(state);
        result
    }

    fn release(&self, mut state: MutexGuard<'_, State>) {
        let has_work = state.is_open() && state.schedule.can_start();
        let next_tick = state.schedule.next_tick().filter(|at| state.alarm.is_none_or(|alarm| *at < alarm));
        state.alarm = next_tick.or(state.alarm);
        let added = std::mem::take(&mut state.schedule.added);
        drop(state);
        self.metrics.adds.inc_by(added);
        if has_work {
            self.has_work.notify_one();
        }
        if next_tick.is_some() {
            self.clock_is_late.notify_one();
        }
    }

    /// Makes sure that this controller hears of a feed's changes, even if another one declared it.
    pub(super) fn listen_to(self: &Arc<Self>, feed: &Arc<Feed>) {
        if !self.routers.lock().contains_key(&feed.id) {
            let mut router = Router::new(feed.clone());
            router.is_borrowed = true;
            self.attach(router);
        }
    }

    /// Stops keeping a removed controller's watches alive. A pass that still reads one takes it up again.
    pub(super) fn give_back(&self, feeds: &[Arc<Feed>]) {
        let is_theirs = |id: &u64, it: &mut Arc<Router>| it.is_borrowed && feeds.iter().any(|feed| feed.id == *id);
        if self.routers.lock().extract_if(is_theirs).count() > 0 {
            let running: Vec<_> = self.state.lock().running.keys().cloned().collect();
            self.enqueue_backlog(&running);
            self.enqueue_all();
        }
    }

    pub(super) fn attach(self: &Arc<Self>, router: Router) {
        let router = Arc::new(router.for_core(Arc::downgrade(self)));
        router.feed.listen(&router);
        // Entered last, so that whoever finds it there is sure to be woken.
        self.routers.lock().entry(router.feed.id).or_insert(router);
    }

    pub(super) fn open_if_settled(&self) {
        if self.state.lock().gate != Gate::Syncing {
            return;
        }
        if !self.feeds(|_| true).iter().flat_map(|feed| feed.shards()).any(|shard| shard.state() == WatchState::Syncing)
        {
            self.update(|state, _| state.gate = if state.gate == Gate::Syncing { Gate::Open } else { state.gate });
        }
    }

    pub(super) fn finish(
        &self,
        key: &Key,
        mut ending: Ending,
        mut trace: Trace,
        had_effect: bool,
    ) -> Option<Overheated> {
        // A followed object wakes its key anyway, and a subscription would outlast it for ever.
        let mut needless = Vec::new();
        if matches!(ending, Ending::Done { .. }) && !trace.topics.is_empty() {
            needless.extend(self.feeds(|router| router.follows).iter().map(|feed| Topic::object(feed.id, key)));
            trace.topics.retain(|topic| !needless.contains(topic));
        }
        self.update(|state, now| {
            state.passes += u64::from(!trace.is_void);
            let stamps = state.running.remove(key).map(|running| running.stamps).unwrap_or_default();
            if stamps.iter().any(|stamp| !trace.writes.contains(stamp)) {
                state.schedule.wake(key, Lane::Change, now);
            }
            state.subscriptions.remove(key, &needless);
            state.subscriptions.keep_only(key, trace.topics);
            if state.gate == Gate::Closed && state.running.is_empty() {
                self.is_idle.notify_one();
            }
            if let Some(left) = trace.alarm.filter(|_| !trace.is_void).map(|at| at.saturating_duration_since(now)) {
                match &mut ending {
                    Ending::Done { again } => *again = Some(again.map_or(left, |again| again.min(left))),
                    _ => state.schedule.plan(key, left, now),
                }
            }
            state.schedule.finish(key, ending, had_effect, now)
        })
    }

    /// Runs the timers and probes.
    pub(super) async fn keep_time(self: Arc<Self>) -> Result<()> {
        loop {
            let (cooled, alarm) = self.update(|state, now| {
                let cooled = state.schedule.tick(now);
                state.alarm = state.schedule.next_tick();
                (cooled, state.alarm)
            });
            for key in cooled {
                self.flags.lock().hot.remove(&key).iter_mut().for_each(Flag::clear);
            }
            match alarm {
                Some(at) => drop(tokio::time::timeout_at(at.into(), self.clock_is_late.notified()).await),
                None => self.clock_is_late.notified().await,
            }
        }
    }

    pub(super) fn enqueue(&self, key: &Key) {
        self.update(|state, now| {
            state.share.standing.extend((state.gate == Gate::Unstarted).then(|| key.clone()));
            state.schedule.wake(key, Lane::Change, now);
        });
    }

    pub(super) fn enqueue_backlog(&self, keys: &[Key]) {
        self.update(|state, now| keys.iter().for_each(|key| state.schedule.wake(key, Lane::Backlog, now)));
    }

    pub(super) fn enqueue_all(&self) {
        let mut keys: Vec<_> = self.state.lock().subscriptions.keys().cloned().collect();
        keys.extend(self.keys_from_caches());
        self.enqueue_backlog(&keys);
    }

    pub(super) fn wake_subscribers(&self, topic: Topic) {
        let keys: Vec<_> = self.state.lock().subscriptions.subscribers(topic).cloned().collect();
        self.enqueue_backlog(&keys);
    }

    pub(super) fn feeds(&self, fits: impl Fn(&Router) -> bool) -> Vec<Arc<Feed>> {
        self.routers.lock().values().filter(|router| fits(router)).map(|router| router.feed.clone()).collect()
    }

    /// Visits each cache through which this controller could read the object.
    pub(super) fn each_shard_of(&self, entry: &Entry, visit: impl FnMut(&Arc<Shard>)) {
        let feeds = self.feeds(|router| router.feed.spec.resource == entry.api_type().resource);
        let mut shards: Vec<_> = feeds.iter().filter_map(|feed| feed.shard(entry.key.namespace()).ok()).collect();
        shards.sort_by_key(|shard| shard.id);
        shards.dedup_by_key(|shard| shard.id);
        shards.iter().filter(|shard| shard.is_for(entry)).for_each(visit);
    }

    pub(super) fn is_routine_race(&self, key: &Key, error: &Error) -> bool {
        error.0.retry == Retry::Conflict
            && self.flags.lock().conflicts.get(key).is_none_or(|&lost| lost < QUIET_CONFLICTS)
    }

    /// Whether the key is in a namespace that this controller no longer looks after.
    pub(super) fn has_let_go(&self, key: &Key) -> bool {
        let followed = self.feeds(|router| router.follows);
        key.namespace().is_some() && !followed.is_empty() && !followed.iter().any(|feed| feed.covers(key.namespace()))
    }

    /// Starts no more passes, gives those under way until `deadline`, and then ends all of the controller's tasks.
    pub async fn stop(&self, deadline: Instant) {
        let is_idle = self.update(|state, _| {
            state.gate = Gate::Closed;
            state.running.is_empty()
        });
        if !is_idle && tokio::time::timeout_at(deadline.into(), self.is_idle.notified()).await.is_err() {
            let cancelled = self.state.lock().running.len();
            tracing::warn!(parent: None, controller = &*self.name, count = cancelled, "cancelling passes that are still running");
        }
        let tasks = std::mem::take(&mut *self.tasks.lock());
        futures::future::join_all(tasks.into_iter().map(Task::stop)).await;
    }

    /// Ends the tasks, whose references would otherwise keep the controller, and so its watches, for ever.
    pub(super) fn abandon(&self) {
        self.state.lock().gate = Gate::Closed;
        drop(std::mem::take(&mut *self.tasks.lock()));
    }
}
