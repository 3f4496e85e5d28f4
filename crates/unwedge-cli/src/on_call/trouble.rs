//! Verdicts and causes, as both commands show them.

use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
pub use unwedge::internals::counted;
use unwedge::{
    internals::summary::CauseSummary,
    status::{Cause, State},
};

/// From best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    #[default]
    Fine,
    Waiting,
    Unknown,
    /// Objects fail.
    Failing,
    /// A part of the operator fails.
    Broken,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// One cause, over all replicas that report it.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trouble {
    #[serde(flatten)]
    pub cause: CauseSummary,
    pub age_seconds: u64,
    pub replicas: Vec<String>,
    /// Only quiet replicas reported it, so it may be over.
    pub stale: bool,
    /// Of the first subject. Only `/statusz` has messages and fixes.
    pub message: Option<String>,
    pub fix: Option<String>,
}

impl Trouble {
    pub fn summarized(cause: &CauseSummary, replica: &str, age_seconds: u64, stale: bool) -> Self {
        Self { cause: cause.clone(), age_seconds, replicas: vec![replica.into()], stale, message: None, fix: None }
    }

    pub fn in_full(cause: &Cause, replica: &str, now: Timestamp) -> Self {
        let first = cause.examples.first();
        Self {
            message: first.map(|problem| problem.message.clone()),
            fix: first.and_then(|problem| problem.fix.clone()),
            ..Self::summarized(&cause.into(), replica, seconds_between(cause.since, now), false)
        }
    }

    pub fn verdict(&self) -> Verdict {
        match self.cause.is_about_objects() {
            _ if self.stale => Verdict::Unknown,
            true if self.cause.state == State::Waiting.as_str() => Verdict::Waiting,
            true => Verdict::Failing,
            false => Verdict::Broken,
        }
    }

    /// Joins what several replicas say of one cause. The worst comes first, then the oldest.
    pub fn merge(mut all: Vec<Self>) -> Vec<Self> {
        let identity = |it: &Self| {
            let CauseSummary { subject, controller, state, reason, origin, .. } = it.cause.clone();
            (it.stale, subject, controller, state, reason, origin)
        };
        all.sort_by_cached_key(identity);
        all.dedup_by(|other, kept| {
            let is_same = identity(other) == identity(kept);
            if is_same {
                kept.absorb(other);
            }
            is_same
        });
        all.sort_by_key(|it| (it.stale, std::cmp::Reverse((it.verdict(), it.age_seconds))));
        all
    }

    /// Replicas may mean the same subjects, so counts are not added up.
    fn absorb(&mut self, other: &mut Self) {
        self.cause.names.append(&mut other.cause.names);
        self.cause.names.sort();
        self.cause.names.dedup();
        self.cause.count = self.cause.count.max(other.cause.count).max(self.cause.names.len());
        self.cause.since = self.cause.since.min(other.cause.since);
        self.age_seconds = self.age_seconds.max(other.age_seconds);
        self.replicas.append(&mut other.replicas);
    }

    pub fn lines(&self) -> Vec<String> {
        let CauseSummary { subject, controller, state, reason, origin, count, names, .. } = &self.cause;
        let earlier = if self.stale { " (when last heard)" } else { "" };
        let mut lines =
            vec![format!("{reason}: {} {state} for {}{earlier}", counted(*count, subject), span(self.age_seconds))];
        let details = [
            ("which", Some(some_of(names, *count)).filter(|_| !names.is_empty())),
            ("controller", controller.clone()),
            ("code", origin.clone()),
            ("replicas", Some(some_of(&self.replicas, self.replicas.len()))),
            ("message", self.message.clone()),
            ("fix", self.fix.clone()),
        ];
        lines.extend(details.into_iter().filter_map(|(label, text)| Some(format!("  {label:<10}  {}", text?))));
        lines
    }
}

fn some_of(names: &[String], count: usize) -> String {
    let shown = &names[..names.len().min(5)];
    match count.saturating_sub(shown.len()) {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

pub fn seconds_between(earlier: Timestamp, later: Timestamp) -> u64 {
    later.duration_since(earlier).as_secs().try_into().unwrap_or(0)
}

/// Such as `3m 20s`. Past an hour, seconds are noise.
pub fn span(seconds: u64) -> String {
    let rounded = if seconds < 3600 { seconds } else { seconds - seconds % 60 };
    format!("{:#}", SignedDuration::from_secs(rounded.try_into().unwrap_or(i64::MAX)))
}

pub fn indented(lines: impl IntoIterator<Item = String>) -> impl Iterator<Item = String> {
    lines.into_iter().map(|line| format!("  {line}"))
}
