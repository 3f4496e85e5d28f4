//! The document that `/statusz` serves: what is wrong, since when, and why.
//!
//! Tools deserialize it; an operator's own code gets it in the callback for changes of health.

pub(crate) mod leases;
pub(crate) mod summary;
pub(crate) mod words;

use std::fmt;

use jiff::Timestamp;
pub use leases::{Bucket, LeaseStatus};
use serde::{Deserialize, Serialize};

/// One replica's whole state.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    /// The name that the operator was installed under.
    pub operator: String,
    /// This process: its host or pod name, and a random suffix.
    pub replica: String,
    /// When the process started.
    pub started: Timestamp,
    /// The replica's clock, so that ages need no second clock.
    pub now: Timestamp,
    /// False while anything but an object has a problem. `/statusz` then answers 503.
    pub healthy: bool,
    /// What `/readyz` answers.
    pub ready: bool,
    /// What `/livez` answers.
    pub live: bool,
    /// All present trouble: broken parts first, then stuck objects, each oldest first.
    pub causes: Vec<Cause>,
    /// The last few causes that went away, newest first.
    pub healed: Vec<Healed>,
    /// Its `--buckets`, or none with `--leader-elect=false`.
    pub buckets: Option<u16>,
    /// Each bucket, and any of another `--buckets` that is still held. Empty with `--leader-elect=false`.
    pub leases: Vec<LeaseStatus>,
    /// Every watch, in order of name.
    pub watches: Vec<WatchStatus>,
    /// Every controller, in order of name.
    pub controllers: Vec<ControllerStatus>,
    /// For `/statusz?resource=PLURAL.GROUP&namespace=NS&name=NAME`: that object, as each controller of its type sees it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub object: Vec<ObjectStatus>,
}

/// The sort of thing that has a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum SubjectKind {
    /// The list and watch behind a cache.
    Watch,
    /// A background task, or the runtime itself.
    Task,
    /// One of the author's own checks.
    Check,
    /// A Lease: a bucket's, or that of this replica's summary.
    Lease,
    /// A certificate that the operator issues, serves or publishes.
    Certificate,
    /// The settings ConfigMap.
    Settings,
    /// A webhook whose calls fail.
    Webhook,
    /// One key of one controller.
    Object,
}

impl SubjectKind {
    /// The word used in JSON, logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Watch => "watch",
            Self::Task => "task",
            Self::Check => "check",
            Self::Lease => "lease",
            Self::Certificate => "certificate",
            Self::Settings => "settings",
            Self::Webhook => "webhook",
            Self::Object => "object",
        }
    }
}

/// How a subject is stuck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// It needs something that is not there yet.
    Waiting,
    /// It fails, and is retried.
    Failing,
    /// It failed in a way that only a change can mend, and is not retried until there is one.
    Failed,
}

impl State {
    /// The word used in JSON, logs and metric labels.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Failing => "failing",
            Self::Failed => "failed",
        }
    }
}

/// Problems that have the same reason and arose at the same place.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cause {
    /// The sort of thing that is stuck.
    pub subject: SubjectKind,
    /// The controller that the subjects belong to, if any.
    pub controller: Option<String>,
    /// How they are stuck.
    pub state: State,
    /// One word, such as `Forbidden`.
    pub reason: String,
    /// `file:line` in the operator's source, where there is one.
    pub origin: Option<String>,
    /// Since when something has been stuck for this cause, without a break.
    pub since: Timestamp,
    /// How many subjects are stuck.
    pub count: usize,
    /// Up to 20 of them.
    pub examples: Vec<Problem>,
}

/// One stuck subject.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Problem {
    /// The namespace of the object or watch, if it has one.
    pub namespace: Option<String>,
    /// The name of the object, task or check; for a watch, `PLURAL.GROUP`.
    pub name: String,
    /// The error with its chain of causes, or what is awaited. It may hold users' text.
    pub message: String,
    /// What to do about it, where that is known.
    pub fix: Option<String>,
    /// Since when it has been stuck for this cause.
    pub since: Timestamp,
    /// How often it has been tried since then.
    pub attempts: u32,
}

impl fmt::Display for Problem {
    /// Prints the subject: `namespace/name`, or `name`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{namespace}/{}", self.name),
            None => f.write_str(&self.name),
        }
    }
}

/// A cause that went away.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Healed {
    /// The cause, with the last subject that healed as its example, and the most that were stuck at once as its count.
    #[serde(flatten)]
    pub cause: Cause,
    /// When it went away.
    pub until: Timestamp,
}

/// Whether a cache can be trusted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WatchState {
    /// The first list has not finished.
    Syncing,
    /// It follows the server.
    Synced,
    /// It does not follow the server; a cause says why.
    Broken,
    /// It is optional, and the cluster does not have its type. That is no problem unless a pass needs it.
    Absent,
}

impl WatchState {
    /// As it is serialized.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Syncing => "syncing",
            Self::Synced => "synced",
            Self::Broken => "broken",
            Self::Absent => "absent",
        }
    }
}

/// One list and watch.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WatchStatus {
    /// `PLURAL.GROUP`, or `PLURAL` for the core group.
    pub resource: String,
    /// The one namespace that it covers, if it does not cover all.
    pub namespace: Option<String>,
    /// Its label and field selectors, if any.
    pub selector: Option<String>,
    /// Whether its cache can be trusted.
    pub state: WatchState,
    /// Whether readiness depends on it.
    pub required: bool,
    /// How many objects are cached.
    pub objects: usize,
}

/// One controller's queue.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerStatus {
    /// The name that it was registered with.
    pub name: String,
    /// The types, as `PLURAL.GROUP`, whose objects are its keys.
    pub resources: Vec<String>,
    /// How many passes may run at once.
    pub workers: usize,
    /// Keys that are due and wait for a worker.
    pub queued: usize,
    /// Since when the oldest of those has been due.
    pub queued_since: Option<Timestamp>,
    /// When the first key that asked to run again at a certain time is due. Retries do not count.
    pub next_planned: Option<Timestamp>,
    /// Passes finished since the start.
    pub passes: u64,
    /// Passes under way, oldest first.
    pub running: Vec<RunningPass>,
}

/// A pass under way.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct RunningPass {
    /// `namespace/name`, or `name`.
    pub key: String,
    /// When it began.
    pub since: Timestamp,
}

/// One object, as one controller sees it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ObjectStatus {
    /// The controller's name.
    pub controller: String,
    /// The version in the cache, or none if the cache does not hold the object.
    pub resource_version: Option<String>,
    /// Whether this replica works on it. If not, it cannot tell how the object stands.
    pub owned: bool,
    /// The replica that holds the Lease of its bucket, if any.
    pub holder: Option<String>,
    /// Whether a pass is due or under way. An object that is owned, cached, not busy and without a cause is done.
    pub busy: bool,
    /// The latest time at which it will be looked at again, if nothing wakes it before.
    pub next_try: Option<Timestamp>,
    /// Why it is stuck. Each cause has this object as its one example.
    pub causes: Vec<Cause>,
}
