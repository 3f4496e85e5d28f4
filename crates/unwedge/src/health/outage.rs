//! When trouble with a Lease is worth reporting, and when to try again. No I/O; time is passed in.

use std::time::{Duration, Instant};

use super::Pacing;

/// A fault shorter than this is routine: a restarting server refuses or throttles everyone for a moment.
const GRACE: Duration = Duration::from_secs(2);
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);

/// A run of failed calls.
#[derive(Default)]
pub(crate) struct Outage {
    since: Option<Instant>,
    pacing: Pacing,
}

impl Outage {
    /// Whether to report it, and the pause before the next try.
    pub fn failed(&mut self, retry_after: Option<Duration>, now: Instant) -> (bool, Duration) {
        let age = now - *self.since.get_or_insert(now);
        let mut pause = self.pacing.probe(age);
        if age < GRACE {
            pause = pause.min(GRACE - age);
        }
        let asked = retry_after.map_or(Duration::ZERO, |asked| self.pacing.obey(asked));
        (age >= GRACE || age + asked > GRACE * 2, pause.max(SHORTEST_PAUSE).max(asked))
    }

    /// True if there was one.
    pub fn end(&mut self) -> bool {
        self.since.take().is_some()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_blip_is_not_reported_and_an_outage_is_within_three_seconds(seed: u64) {
            let (mut outage, start) = (Outage { since: None, pacing: Pacing::seeded(seed) }, Instant::now());
            let (mut age, mut first_report) = (Duration::ZERO, None);
            while age < Duration::from_secs(60) {
                let (report, pause) = outage.failed(None, start + age);
                first_report = first_report.or(report.then_some(age));
                prop_assert!((SHORTEST_PAUSE..Duration::from_secs(3)).contains(&pause));
                age += pause;
            }
            prop_assert!((GRACE..Duration::from_secs(3)).contains(&first_report.unwrap()));
        }
    }

    #[test]
    fn a_long_retry_after_is_obeyed_and_reported_at_once() {
        let (report, pause) = Outage::default().failed(Some(Duration::from_secs(8)), Instant::now());
        assert!(report && pause >= Duration::from_secs(8));
    }
}
