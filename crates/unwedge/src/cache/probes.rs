//! Watches that fail for one cause take turns to probe it, and one success resumes all.

use std::{
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{client::Fault, error::reason};

/// Trouble that has nothing to do with what a watch asks for.
#[derive(Clone, Debug, Eq, Hash, PartialEq)]
pub(super) enum SharedCause {
    Server,
    /// A full priority level. The more requests it turns away, the longer it makes its `Retry-After`.
    NoRoom(Arc<str>),
}

impl SharedCause {
    pub fn of(fault: &Fault) -> Option<Self> {
        let is_the_server =
            fault.reason == reason::UNAUTHORIZED || (fault.reason == reason::UNREACHABLE && fault.status.is_none());
        if is_the_server { Some(Self::Server) } else { fault.full_level.clone().map(Self::NoRoom) }
    }

    /// A gateway's error does not show that the server is back.
    pub fn explains(&self, fault: &Fault) -> bool {
        match self {
            Self::Server => matches!(fault.reason, reason::UNREACHABLE | reason::UNAUTHORIZED),
            Self::NoRoom(level) => fault.full_level.as_ref() == Some(level),
        }
    }
}

#[derive(Default)]
pub(super) struct Probes(Mutex<HashMap<SharedCause, Weak<Probe>>>);

/// The probe of one outage.
pub(super) struct Probe {
    pub cause: SharedCause,
    turn: tokio::sync::Mutex<()>,
    /// None once the cause is gone.
    due: watch::Sender<Option<Instant>>,
}

impl Probes {
    /// The latest failure decides when the cause is probed next.
    pub fn failed(&self, cause: SharedCause, pause: Duration) -> Arc<Probe> {
        let (mut all, due) = (self.0.lock(), Instant::now() + pause);
        all.retain(|_, probe| probe.strong_count() > 0);
        if let Some(probe) = all.get(&cause).and_then(Weak::upgrade).filter(|probe| probe.move_to(due)) {
            return probe;
        }
        let probe =
            Arc::new(Probe { cause: cause.clone(), turn: Default::default(), due: watch::Sender::new(Some(due)) });
        all.insert(cause, Arc::downgrade(&probe));
        probe
    }
}

impl Probe {
    /// Ends when the caller may ask the server. If it then hears nothing, the next one asks after `pause`.
    pub async fn turn(&self, pause: Duration) {
        let _turn = self.turn.lock().await;
        let mut changes = self.due.subscribe();
        loop {
            let Some(due) = *changes.borrow_and_update() else { return };
            if tokio::time::timeout_at(due.into(), changes.changed()).await.is_err() {
                self.move_to(Instant::now() + pause);
                return;
            }
        }
    }

    pub fn succeeded(&self) {
        self.due.send_replace(None);
    }

    pub fn has_succeeded(&self) -> bool {
        self.due.borrow().is_none()
    }

    /// False if the outage is over.
    fn move_to(&self, time: Instant) -> bool {
        self.due.send_if_modified(|due| due.as_mut().map(|due| *due = time).is_some())
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test]
    async fn one_probes_at_the_pace_of_the_latest_failure_and_its_success_frees_only_its_own_cause() {
        let (probes, level) = (Probes::default(), || SharedCause::NoRoom("a".into()));
        let (first, other) = (probes.failed(level(), HOUR), probes.failed(SharedCause::Server, HOUR));
        let mut first_turn = Box::pin(first.turn(HOUR));
        assert!((&mut first_turn).now_or_never().is_none());

        let second = probes.failed(level(), Duration::ZERO);
        tokio::time::timeout(Duration::from_secs(60), first_turn).await.unwrap();
        assert!(second.turn(HOUR).now_or_never().is_none());

        first.succeeded();
        let relapse = probes.failed(level(), HOUR);
        assert!(second.turn(HOUR).now_or_never().is_some());
        assert!(relapse.turn(HOUR).now_or_never().is_none() && other.turn(HOUR).now_or_never().is_none());
    }
}
