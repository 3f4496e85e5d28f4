//! The log lines that show the record.

use jiff::Timestamp;

use super::record::{CauseId, Summary, Text};
use crate::{
    key::Key,
    status::{Cause, Healed, State},
};

/// `tracing` needs each level spelled out. These lines belong to no pass's span: they name their own subject.
macro_rules! by_state {
    ($state:expr, $loud:expr, $($fields:tt)*) => {
        match ($loud, $state) {
            (false, _) => tracing::debug!(parent: None, $($fields)*),
            (true, State::Waiting) => tracing::warn!(parent: None, $($fields)*),
            (true, State::Failing | State::Failed) => tracing::error!(parent: None, $($fields)*),
        }
    };
}

/// One failure in full. Those that the record holds back are there at debug level.
pub(super) fn problem(cause: &CauseId, key: &Key, text: &Text, pass: Option<&str>, loud: bool) {
    by_state!(
        cause.state,
        loud,
        subject = cause.subject.as_str(),
        controller = cause.controller.as_deref(),
        namespace = key.namespace(),
        name = key.name(),
        pass,
        reason = cause.reason,
        error = text.message,
        origin = cause.origin.as_ref().map(ToString::to_string),
        fix = text.fix,
        "{}",
        if cause.state == State::Failed {
            "failed, and not retried until something changes"
        } else {
            cause.state.as_str()
        },
    );
}

pub(super) fn summary(summary: &Summary, now: Timestamp) {
    let (cause, age, message) = match summary {
        Summary::Lasting(cause) => (cause, Some(age(cause.since, now)), format!("still {}", cause.state.as_str())),
        Summary::Flickering(cause, spells) => {
            (cause, None, format!("was {} and recovered, {spells} times in the last minute", cause.state.as_str()))
        }
    };
    let first = cause.examples.first();
    by_state!(
        cause.state,
        true,
        subject = cause.subject.as_str(),
        controller = cause.controller,
        reason = cause.reason,
        count = cause.count,
        age,
        examples = examples(cause),
        error = first.map(|problem| &problem.message),
        origin = cause.origin,
        fix = first.and_then(|problem| problem.fix.as_ref()),
        "{message}",
    );
}

pub(super) fn healed(Healed { cause, until }: &Healed) {
    tracing::info!(
        parent: None,
        subject = cause.subject.as_str(),
        controller = cause.controller,
        reason = cause.reason,
        count = cause.count,
        age = age(cause.since, *until),
        examples = examples(cause),
        origin = cause.origin,
        "no longer {} for this reason",
        cause.state.as_str(),
    );
}

fn examples(cause: &Cause) -> String {
    cause.examples.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

fn age(since: Timestamp, until: Timestamp) -> String {
    format!("{:#}", jiff::SignedDuration::from_secs(until.duration_since(since).as_secs()))
}
