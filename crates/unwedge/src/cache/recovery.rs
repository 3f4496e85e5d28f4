//! What a watch does next, and when its trouble is worth reporting. No I/O; time is passed in.

use std::time::{Duration, Instant};

use crate::{error::reason, health::Pacing};

/// A fault shorter than this is routine: a restarting server refuses everyone for a moment.
const GRACE: Duration = Duration::from_secs(1);
/// A cache that is starting up says 429 for a second or two, as after each edit of a CRD.
const THROTTLED_GRACE: Duration = Duration::from_secs(2);
/// Whatever the mix of reasons, an outage is reported before it is this old.
const REPORT_BY: Duration = Duration::from_millis(2800);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
/// A 410 is routine, unless each new list expires as well.
const EXPIRIES_TOLERATED: u32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Step {
    #[default]
    List,
    /// Ask for the server's resourceVersion, to see that history has not gone backwards.
    Check,
    Watch,
}

/// How far the failed request had come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Request,
    /// The watch was accepted, and failed at once.
    YoungWatch,
    ProvenWatch,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Failure {
    pub reason: &'static str,
    pub phase: Phase,
    pub retry_after: Option<Duration>,
    pub was_silent: bool,
    pub is_expired: bool,
}

#[derive(Debug)]
pub(super) struct Verdict {
    pub report: bool,
    pub pause: Duration,
    /// From when the same failure would be reported.
    pub report_at: Instant,
}

struct Outage {
    since: Instant,
    reason: &'static str,
    reason_since: Instant,
    last_phase: Phase,
    expiries: u32,
    is_only_throttling: bool,
}

#[derive(Default)]
pub(super) struct Recovery {
    step: Step,
    /// Since the last list there was an outage, in which etcd may have been restored. No resourceVersion reveals
    /// that once later writes have passed ours, so only a new list can vouch for the cache.
    is_doubtful: bool,
    is_reported: bool,
    outage: Option<Outage>,
    pacing: Pacing,
}

impl Recovery {
    pub fn step(&self) -> Step {
        self.step
    }

    pub fn listed(&mut self) {
        (self.step, self.is_doubtful) = (Step::Watch, false);
    }

    pub fn checked(&mut self, has_rewound: bool) {
        self.step = if has_rewound { Step::List } else { Step::Watch };
    }

    /// Whether a watch must last a while to be believed, because the last ones were accepted and then failed.
    pub fn needs_proof(&self) -> bool {
        self.is_reported && self.outage.as_ref().is_some_and(|outage| outage.last_phase == Phase::YoungWatch)
    }

    /// The server has accepted a watch. True if the cache is now good; false if that was only the probe, which is
    /// cheaper than a list and shows that one is worth making.
    pub fn opened(&mut self) -> bool {
        match self.is_doubtful {
            true => self.step = Step::List,
            false => self.is_reported = false,
        }
        !self.is_doubtful
    }

    /// The watch has delivered something, or lasted.
    pub fn proven(&mut self) {
        self.outage = None;
    }

    /// A watch from a resourceVersion in the server's future is silent, without even a bookmark, and ends cleanly.
    pub fn ended(&mut self, was_silent: bool) {
        self.step = if was_silent { Step::Check } else { Step::Watch };
    }

    pub fn failed(&mut self, failure: Failure, now: Instant) -> Verdict {
        let Failure { reason, phase, .. } = failure;
        let fresh =
            Outage { since: now, reason, reason_since: now, last_phase: phase, expiries: 0, is_only_throttling: true };
        let outage = self.outage.get_or_insert(fresh);
        if outage.reason != reason {
            (outage.reason, outage.reason_since) = (reason, now);
        }
        outage.last_phase = phase;
        // A reset connection, which often comes first, is routine.
        outage.is_only_throttling &=
            reason == reason::THROTTLED || (phase != Phase::Request && !failure.was_silent && now == outage.since);
        outage.expiries += u32::from(failure.is_expired);
        let (age, reason_age) = (now - outage.since, now - outage.reason_since);
        let is_routine_expiry = failure.is_expired && outage.expiries <= EXPIRIES_TOLERATED;

        let grace = if reason == reason::THROTTLED { THROTTLED_GRACE } else { GRACE };
        let mut pause = self.pacing.probe(age);
        if reason_age < grace {
            pause = pause.min(grace - reason_age);
        }
        pause = pause.max(if is_routine_expiry { Duration::ZERO } else { SHORTEST_PAUSE });
        pause = pause.max(failure.retry_after.map_or(Duration::ZERO, |asked| self.pacing.obey(asked)));

        let is_overdue = !self.is_reported && age + pause > REPORT_BY;
        let report = !is_routine_expiry && (failure.was_silent || reason_age >= grace || is_overdue);
        self.is_reported |= report;

        let was_down = reason == reason::UNREACHABLE && phase == Phase::Request;
        self.is_doubtful |= was_down || (self.is_reported && !outage.is_only_throttling);
        if failure.is_expired || reason == reason::TYPE_MISSING {
            self.step = Step::List;
        } else if self.step != Step::List && self.is_doubtful {
            self.step = Step::Watch;
        } else if reason == reason::UNREACHABLE && phase == Phase::ProvenWatch {
            self.step = Step::Check;
        }
        Verdict { report, pause, report_at: (outage.reason_since + grace).min(outage.since + REPORT_BY) }
    }
}

#[cfg(test)]
mod tests;
