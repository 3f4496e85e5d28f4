//! The state of one replica as a whole: is it live, is it ready, and all that `/statusz` says.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use jiff::Timestamp;
use tokio::sync::Notify;

use super::{args::RunArgs, webhooks::Webhooks};
use crate::{
    controller::Env,
    error::{Error, Result, reason},
    health::{Now, Task},
    key::Key,
    leader::{Campaign, Part, Standing, Timing},
    status::{ObjectStatus, Status, SubjectKind, WatchState},
};

const BEAT: Duration = Duration::from_secs(1);
/// Counted in beats, not seconds, so that a process that was suspended as a whole is not taken for blocked.
const BEATS_UNTIL_BLOCKED: u32 = 10;

/// A probe's check: its name, and the reason word if it fails.
pub(super) type Check = (&'static str, Option<&'static str>);

pub(super) struct Vitals {
    pub env: Arc<Env>,
    pub replica: String,
    pub campaign: Campaign,
    webhooks: Webhooks,
    started: Timestamp,
    restart_after: Option<Duration>,
    is_draining: AtomicBool,
    beat: Notify,
    unanswered_beats: AtomicU32,
    tasks: OnceLock<Vec<Task>>,
}

impl Vitals {
    pub fn new(env: Arc<Env>, webhooks: Webhooks, args: &RunArgs) -> Self {
        // In a pod this is the pod's name.
        let host =
            std::env::var("HOSTNAME").ok().filter(|host| !host.is_empty()).unwrap_or_else(|| env.install.name.clone());
        let (replica, now) = (format!("{host}_{:08x}", fastrand::u32(..)), Now::read());
        let campaign = Campaign {
            part: args.part(),
            timing: Timing { duration: args.lease_duration, grace: args.shutdown_grace },
            kept_together: env.kept_together().join(", "),
            me: replica.clone(),
            operator: env.install.name.clone(),
            namespace: env.install.namespace.clone(),
            client: env.client.apart(),
            health: env.health.clone(),
            ownership: env.ownership.clone(),
            progress: Default::default(),
        };
        let restart_after = args.restart_after;
        let (is_draining, beat, unanswered_beats, tasks) = Default::default();
        Self {
            env,
            replica,
            campaign,
            webhooks,
            started: now.wall(now.0),
            restart_after,
            is_draining,
            beat,
            unanswered_beats,
            tasks,
        }
    }

    /// Holds the operator's own tasks until the process ends.
    pub fn keep(&self, tasks: Vec<Task>) {
        self.tasks.get_or_init(|| tasks);
    }

    pub fn start_draining(&self) {
        self.is_draining.store(true, Relaxed);
        self.env.health.changed();
    }

    /// Would a restart help? In order of name.
    pub fn liveness(&self) -> Vec<Check> {
        let has_dead_task = self.tasks.get().is_some_and(|tasks| tasks.iter().any(Task::is_dead))
            || self.env.controllers().iter().any(|controller| controller.has_dead_task());
        let overdue = self.restart_after.map(|limit| {
            let broken = self.env.health.oldest_breakage().filter(|(since, _)| since.elapsed() >= limit);
            ("restart-after", broken.map(|(_, reason)| reason))
        });
        let always = [
            ("runtime", self.blockage().map(|_| reason::TIMED_OUT)),
            ("supervisor", has_dead_task.then_some(reason::PANICKED)),
        ];
        overdue.into_iter().chain(always).collect()
    }

    /// Can this replica do its job? In order of name.
    pub fn readiness(&self) -> Vec<Check> {
        let settings = self.env.lacks_settings.load(Relaxed).then_some(("settings", Some("BadSetting")));
        let mut checks = self
            .webhooks
            .readiness()
            .unwrap_or_else(|| [("watches", self.watch_trouble())].into_iter().chain(settings).collect());
        checks.push(("shutdown", self.is_draining.load(Relaxed).then_some("Draining")));
        checks.sort_unstable();
        checks
    }

    fn watch_trouble(&self) -> Option<&'static str> {
        let shards = self.env.caches.shards();
        let troubles = shards.iter().filter(|shard| shard.is_required()).filter_map(|shard| shard.trouble());
        let is_unplaced = self.env.controllers().iter().any(|controller| controller.awaits_namespaces());
        troubles.chain(is_unplaced.then_some(reason::NOT_SYNCED)).min_by_key(|&trouble| trouble == reason::NOT_SYNCED)
    }

    /// Runs on the admin thread.
    pub async fn compete(self: Arc<Self>) -> Result<()> {
        let standing = || Standing {
            is_fit: self.watch_trouble().is_none()
                && !self.env.lacks_settings.load(Relaxed)
                && passes(&self.liveness()),
            broken_watches: self.env.caches.shards().iter().filter(|it| it.state() == WatchState::Broken).count(),
        };
        self.campaign.run(&self.env.caches, standing).await
    }

    pub fn status(&self) -> Status {
        let now = Now::read();
        let (causes, healed) = self.env.health.causes(now);
        Status {
            operator: self.env.install.name.clone(),
            replica: self.replica.clone(),
            started: self.started,
            now: now.wall(now.0),
            healthy: causes.iter().all(|cause| cause.subject == SubjectKind::Object),
            ready: passes(&self.readiness()),
            live: passes(&self.liveness()),
            causes,
            healed,
            buckets: (self.campaign.part != Part::Sole).then_some(self.env.install.buckets),
            leases: self.campaign.status(),
            watches: self.env.caches.shards().iter().map(|shard| shard.status()).collect(),
            controllers: self.env.controllers().iter().map(|controller| controller.status(now)).collect(),
            object: Vec::new(),
        }
    }

    pub fn object(&self, resource: &str, key: &Key) -> Vec<ObjectStatus> {
        let (leases, now) = (self.campaign.status(), Now::read());
        self.env.controllers().iter().filter_map(|it| it.object_status(resource, key, &leases, now)).collect()
    }

    /// Runs on the admin thread: writes the log's summaries, and sees that the other threads still move.
    ///
    /// Its beat also wakes a parked worker, which takes over the timers and sockets from one that a pass blocks.
    pub async fn watch_over(self: Arc<Self>) -> Result<()> {
        let health = &self.env.health;
        let (mut flag, mut was_live, mut was_ready) =
            (health.flag(SubjectKind::Task, None, "runtime".into()), true, false);
        loop {
            tokio::time::sleep(BEAT).await;
            health.summarize();
            match self.blockage() {
                Some(blockage) => flag.raise(&blockage),
                None => flag.clear(),
            }
            let (is_live, is_ready) = (passes(&self.liveness()), passes(&self.readiness()));
            if std::mem::replace(&mut was_live, is_live) != is_live {
                health.changed();
            }
            if is_ready && !std::mem::replace(&mut was_ready, true) {
                tracing::info!("ready");
            }
            self.unanswered_beats.fetch_add(1, Relaxed);
            self.beat.notify_one();
        }
    }

    /// Runs beside the passes.
    pub async fn answer_watchdog(self: Arc<Self>) -> Result<()> {
        loop {
            self.unanswered_beats.store(0, Relaxed);
            self.beat.notified().await;
        }
    }

    fn blockage(&self) -> Option<Error> {
        let controllers = self.env.controllers();
        let blocked = controllers.iter().flat_map(|controller| {
            controller.blocked_keys().into_iter().map(|key| format!("{key} of controller {}", controller.name))
        });
        let message = match blocked.collect::<Vec<_>>().join(", ") {
            keys if !keys.is_empty() => format!("the pass for {keys} is past its deadline and blocks its thread"),
            _ if self.unanswered_beats.load(Relaxed) >= BEATS_UNTIL_BLOCKED => {
                "all threads of the runtime are blocked".into()
            }
            _ => return None,
        };
        let fix = "restart the operator; in its code, move blocking calls into tokio::task::spawn_blocking";
        Some(Error::internal(message).reason(reason::TIMED_OUT).fix(fix))
    }
}

fn passes(checks: &[Check]) -> bool {
    checks.iter().all(|(_, failure)| failure.is_none())
}
