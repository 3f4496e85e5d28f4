//! When a watch asks the server again, because rights or types may have changed.

use std::time::{Duration, Instant};

use tokio::sync::watch;

use crate::health::sleep_until;

/// Changes come in bursts, and the server's authorizer hears of them no sooner than we do.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// How far the authorizer may lag. Checks go on until one has come this long after the last change.
const LAG: Duration = Duration::from_millis(1500);
const SPACING: Duration = Duration::from_secs(2);

/// No I/O; time is passed in.
#[derive(Default)]
struct Plan {
    due: Option<Instant>,
    until: Option<Instant>,
}

impl Plan {
    fn asked(&mut self, now: Instant) {
        self.due.get_or_insert(now + FIRST_PAUSE);
        self.until = Some(now + LAG);
    }

    fn checked(&mut self, now: Instant) {
        self.due = self.until.filter(|until| now < *until).map(|_| now + SPACING);
    }
}

pub(super) struct Rechecks {
    requests: watch::Receiver<()>,
    plan: Plan,
}

impl Rechecks {
    pub fn new(requests: &watch::Sender<()>) -> Self {
        Self { requests: requests.subscribe(), plan: Plan::default() }
    }

    /// Ends when a check is due. Nothing is lost if this is cancelled.
    pub async fn due(&mut self) {
        loop {
            let due = self.plan.due;
            tokio::select! {
                Ok(()) = self.requests.changed() => self.plan.asked(Instant::now()),
                () = sleep_until(due) => return self.plan.checked(Instant::now()),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn each_request_is_served_soon_and_after_the_lag_and_a_flood_costs_little(
            gaps in prop::collection::vec(0u64..3000, 1..40),
        ) {
            let (mut plan, mut now, mut asks, mut checks) = (Plan::default(), Instant::now(), Vec::new(), Vec::new());
            for gap in gaps.into_iter().map(Some).chain([None]) {
                now += Duration::from_millis(gap.unwrap_or(60_000));
                while let Some(due) = plan.due.filter(|due| *due <= now) {
                    plan.checked(due);
                    checks.push(due);
                }
                if gap.is_some() {
                    plan.asked(now);
                    asks.push(now);
                }
            }
            prop_assert!(plan.due.is_none() && checks.len() <= 2 * asks.len());
            for ask in asks {
                prop_assert!(checks.iter().any(|check| (ask..=ask + SPACING).contains(check)));
                prop_assert!(checks.iter().any(|check| (ask + LAG..=ask + LAG + SPACING).contains(check)));
            }
            prop_assert!(checks.windows(3).all(|three| three[2] - three[0] >= SPACING));
        }
    }
}
