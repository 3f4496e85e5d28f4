//! Problems, the supervisor, and the pace of retries.

mod budget;
mod log;
mod metrics;
mod outage;
mod pacing;
mod panics;
mod record;
mod supervisor;

use std::{sync::Arc, time::Instant};

pub(crate) use budget::Budget;
pub(crate) use metrics::{ControllerMetrics, Metrics};
pub(crate) use outage::Outage;
pub(crate) use pacing::{Pacing, Streak, sleep_until};
pub(crate) use panics::{catch, catch_async, within_deadline};
use parking_lot::Mutex;
pub(crate) use record::{CauseId, Now};
use record::{Cleared, Record, Text, Ticket};
pub(crate) use supervisor::{Task, supervise};
use tokio::sync::watch;

use crate::{
    error::Error,
    key::Key,
    status::{Cause, Healed, SubjectKind},
};

/// The record of trouble of one operator. Logs, metrics and endpoints are views of it.
#[derive(Default)]
pub(crate) struct Health {
    record: Mutex<Record>,
    changes: watch::Sender<()>,
    pub metrics: Metrics,
}

impl Health {
    /// The means to report on one subject.
    pub fn flag(self: &Arc<Self>, subject: SubjectKind, controller: Option<&Arc<str>>, key: Key) -> Flag {
        Flag { health: self.clone(), subject, controller: controller.cloned(), key, ticket: None }
    }

    pub fn causes(&self, now: Now) -> (Vec<Cause>, Vec<Healed>) {
        let record = self.record.lock();
        (record.causes(now), record.healed())
    }

    pub fn oldest_breakage(&self) -> Option<(Instant, &'static str)> {
        self.record.lock().oldest_breakage()
    }

    /// Logs the summaries that are due.
    pub fn summarize(&self) {
        let now = Now::read();
        let due = self.record.lock().summarize(now);
        due.iter().for_each(|summary| log::summary(summary, now.1));
    }

    /// Fires when a cause comes or goes, a part breaks or heals, or readiness or liveness may have changed.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub fn changed(&self) {
        self.changes.send_replace(());
    }
}

/// One subject's entry in the record. Dropping it withdraws the problem, so none outlives what it is about.
pub(crate) struct Flag {
    health: Arc<Health>,
    subject: SubjectKind,
    controller: Option<Arc<str>>,
    key: Key,
    ticket: Option<Ticket>,
}

impl Flag {
    /// Says that the subject is stuck for this error, in place of whatever it was stuck for.
    pub fn raise(&mut self, error: &Error) {
        self.raise_in_pass(error, None);
    }

    pub fn raise_in_pass(&mut self, error: &Error, pass: Option<&str>) {
        let (cause, text) = (self.cause_of(error), Text::of(error));
        // The new cause is entered before the old one leaves, so that no view sees a moment of health in between.
        let outdated = self.ticket.take_if(|ticket| *ticket.cause != cause);
        let raised = self.health.record.lock().raise(&mut self.ticket, cause.clone(), &self.key, &text, Instant::now());
        if raised.is_new {
            self.health.metrics.count_problem(&cause);
        }
        self.leave(outdated, true);
        log::problem(&cause, &self.key, &text, pass, raised.log_in_full);
        if raised.is_first || (raised.is_new && self.subject != SubjectKind::Object) {
            self.health.changed();
        }
    }

    /// Says that the subject has recovered.
    pub fn clear(&mut self) {
        let ticket = self.ticket.take();
        self.leave(ticket, true);
    }

    pub fn cause_of(&self, error: &Error) -> CauseId {
        CauseId {
            subject: self.subject,
            controller: self.controller.clone(),
            state: error.0.state,
            reason: error.reason_word(),
            origin: error.0.origin.clone(),
        }
    }

    pub fn cause(&self) -> Option<&Arc<CauseId>> {
        self.ticket.as_ref().map(|ticket| &ticket.cause)
    }

    pub fn describe(&self, now: Now) -> Option<Cause> {
        self.health.record.lock().describe(self.ticket.as_ref()?, now)
    }

    fn leave(&self, ticket: Option<Ticket>, healed: bool) {
        let Some(ticket) = ticket else { return };
        let cleared = self.health.record.lock().clear(ticket, healed, Now::read());
        if let Cleared::Last(Some(healed)) = &cleared {
            log::healed(healed);
        }
        if matches!(cleared, Cleared::Last(_)) || self.subject != SubjectKind::Object {
            self.health.changed();
        }
    }
}

impl Drop for Flag {
    fn drop(&mut self) {
        let ticket = self.ticket.take();
        self.leave(ticket, false);
    }
}
