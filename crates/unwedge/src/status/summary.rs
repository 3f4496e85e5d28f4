//! The short form of a [`Status`], which each replica publishes on a Lease of its own.
//!
//! This is stored data, and other releases read it. Fields may be added within a [`VERSION`]; words are plain strings,
//! so that new ones do not trouble old readers. The label, the annotation, the Lease's name, and the fields `version`,
//! `operator` and `replica` are the same in every version.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::{Deserialize, Serialize};

use super::{Cause, ControllerStatus, Status, SubjectKind};

/// The format that this release writes and reads.
pub const VERSION: u32 = 1;
/// The label of a summary's Lease. Its value is the name of the install.
pub const LABEL: &str = "unwedge.dev/summary-of";
/// The label of the Role that lets an install publish, with the same value. It shows an install that never has.
pub const INSTALL_LABEL: &str = "unwedge.dev/operator";
/// The annotation that holds the summary, as JSON.
pub const ANNOTATION: &str = "unwedge.dev/summary";
/// The field manager that writes it. The API server stamps that manager's entry with its own clock.
pub const FIELD_MANAGER: &str = "unwedge-summary";
/// The most that the annotation holds.
pub const MAX_BYTES: usize = 4096;
/// A summary is rewritten every minute, so one that is older than this says nothing of the present.
pub const QUIET_AFTER: Duration = Duration::from_secs(90);

const NAMES_PER_CAUSE: usize = 5;

/// One replica's state in reason words, counts, times and a few names. It holds no messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Summary {
    /// The format's [`VERSION`].
    pub version: u32,
    /// The name that the operator was installed under.
    pub operator: String,
    /// This process: its host or pod name, and a random suffix.
    pub replica: String,
    /// When the process started.
    pub started: Timestamp,
    /// When this was written. All times here are by the replica's clock.
    pub written: Timestamp,
    /// What `/readyz` answers.
    pub ready: bool,
    /// What `/livez` answers.
    pub live: bool,
    /// Its `--buckets`, or none with `--leader-elect=false`. The Leases say who holds them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<u16>,
    /// Whether something was left out to fit [`MAX_BYTES`]. What is not listed is then unknown.
    pub cut: bool,
    /// All present trouble: broken parts first, then stuck objects, each oldest first.
    pub causes: Vec<CauseSummary>,
    /// Every controller, in order of name.
    pub controllers: Vec<ControllerSummary>,
}

/// The short form of a [`Cause`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct CauseSummary {
    /// The word of a [`SubjectKind`].
    pub subject: String,
    /// The controller that the subjects belong to, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub controller: Option<String>,
    /// The word of a [`State`](super::State).
    pub state: String,
    /// One word, such as `Forbidden`.
    pub reason: String,
    /// `file:line` in the operator's source, where there is one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// Since when something has been stuck for this cause, without a break.
    pub since: Timestamp,
    /// How many subjects are stuck.
    pub count: usize,
    /// Up to five of them, as `namespace/name` or `name`.
    pub names: Vec<String>,
}

/// What one controller looks after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ControllerSummary {
    /// The name that it was registered with.
    pub name: String,
    /// The types, as `PLURAL.GROUP`, whose objects are its keys.
    pub resources: Vec<String>,
    /// Whether a watch of those types is limited to a namespace or by a selector, so that it may not see every object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub narrowed: bool,
}

impl CauseSummary {
    /// Whether its subjects are objects, and not parts of the operator.
    pub fn is_about_objects(&self) -> bool {
        self.subject == SubjectKind::Object.as_str()
    }
}

impl From<&Cause> for CauseSummary {
    fn from(cause: &Cause) -> Self {
        Self {
            subject: cause.subject.as_str().into(),
            controller: cause.controller.clone(),
            state: cause.state.as_str().into(),
            reason: cause.reason.clone(),
            origin: cause.origin.clone(),
            since: cause.since,
            count: cause.count,
            names: cause.examples.iter().take(NAMES_PER_CAUSE).map(ToString::to_string).collect(),
        }
    }
}

impl From<&Status> for Summary {
    /// The whole summary, however long.
    fn from(status: &Status) -> Self {
        let controller = |ControllerStatus { name, resources, .. }: &ControllerStatus| {
            let mut watches = status.watches.iter().filter(|watch| resources.contains(&watch.resource));
            let narrowed = watches.any(|watch| watch.namespace.is_some() || watch.selector.is_some());
            ControllerSummary { name: name.clone(), resources: resources.clone(), narrowed }
        };
        Self {
            version: VERSION,
            operator: status.operator.clone(),
            replica: status.replica.clone(),
            started: status.started,
            written: status.now,
            ready: status.ready,
            live: status.live,
            buckets: status.buckets,
            cut: false,
            causes: status.causes.iter().map(Into::into).collect(),
            controllers: status.controllers.iter().map(controller).collect(),
        }
    }
}

impl Summary {
    /// Leaves out what matters least until the JSON fits: names, then controllers, then the last causes.
    pub(crate) fn cut_to_fit(&mut self) -> serde_json::Result<()> {
        while serde_json::to_vec(self)?.len() > MAX_BYTES {
            self.cut = true;
            let most_named = self.causes.iter_mut().max_by_key(|cause| cause.names.len());
            let has_shrunk = most_named.and_then(|cause| cause.names.pop()).is_some()
                || self.controllers.pop().is_some()
                || self.causes.pop().is_some();
            if !has_shrunk {
                return Err(serde::ser::Error::custom("the replica's name alone is too long for a summary"));
            }
        }
        Ok(())
    }

    /// Times do not count: they are worked out from two clocks, and so differ a little at each reading.
    pub(crate) fn says_the_same_as(&self, other: &Self) -> bool {
        let timeless = |summary: &Self| {
            let mut summary = Self { written: Timestamp::UNIX_EPOCH, ..summary.clone() };
            summary.causes.iter_mut().for_each(|cause| cause.since = Timestamp::UNIX_EPOCH);
            summary
        };
        timeless(self) == timeless(other)
    }
}

/// The name of a replica's Lease: `OPERATOR-summary-SUFFIX`, with the replica's random suffix.
pub fn lease_name(operator: &str, replica: &str) -> String {
    format!("{operator}-summary-{}", replica.rsplit('_').next().unwrap_or_default())
}

/// A summary as it is found in a cluster. Whoever may write Leases may have written its text.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Published {
    /// The name of the install.
    pub operator: String,
    /// The process that wrote it.
    pub replica: String,
    /// When it was last written, by the API server's clock.
    pub stored: Option<Timestamp>,
    /// When it was last written, by the replica's clock.
    pub renewed: Option<Timestamp>,
    /// The summary, or why this release cannot read it.
    pub summary: Result<Summary, String>,
}

impl Published {
    /// None unless the Lease's name, label, holder and annotation all agree on whose summary it is.
    pub fn on(lease: &Lease) -> Option<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
            operator: String,
            replica: String,
        }

        let (metadata, spec) = (&lease.metadata, lease.spec.as_ref()?);
        let json = metadata.annotations.as_ref()?.get(ANNOTATION)?;
        let Header { version, operator, replica } = serde_json::from_str(json).ok()?;
        let agrees = *metadata.labels.as_ref()?.get(LABEL)? == operator
            && *spec.holder_identity.as_ref()? == replica
            && *metadata.name.as_ref()? == lease_name(&operator, &replica);
        let summary = match version {
            VERSION if json.len() > MAX_BYTES => Err(format!("it is longer than {MAX_BYTES} bytes")),
            VERSION => serde_json::from_str(json).map_err(|error| format!("it is malformed: {error}")),
            _ => Err(format!("it has format {version}, and this release of unwedge reads format {VERSION}")),
        };
        let entry = metadata.managed_fields.iter().flatten().find(|it| it.manager.as_deref() == Some(FIELD_MANAGER));
        let stored = entry.and_then(|entry| Some(entry.time.as_ref()?.0));
        agrees.then(|| Self {
            operator,
            replica,
            stored,
            renewed: spec.renew_time.as_ref().map(|time| time.0),
            summary,
        })
    }
}

/// The API server's clock, from the `Date` header of one of its answers: what to compare [`Published::stored`] with.
pub fn server_time(headers: &http::HeaderMap) -> Option<Timestamp> {
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(headers.get(http::header::DATE)?.as_bytes()).ok()
}

#[cfg(test)]
mod tests;
