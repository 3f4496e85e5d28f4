//! How long to wait before trying again.

use std::time::{Duration, Instant};

const FIRST_PROBE: Duration = Duration::from_millis(50);
const USUAL_PROBE: Duration = Duration::from_secs(2);
const SLOWEST_PROBE: Duration = Duration::from_secs(30);
const SLOWEST_RETRY: Duration = Duration::from_secs(300);

/// Jittered delays. The randomness is its own, so that a seed repeats a run.
#[derive(Debug, Default)]
pub(crate) struct Pacing(fastrand::Rng);

impl Pacing {
    #[cfg(test)]
    pub fn seeded(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// The pause between two probes of an outage of this age.
    ///
    /// It grows with the age up to 2 s, then stays within a twentieth of the age, and within 30 s. The jitter leaves
    /// a quarter of that bound for the probe itself.
    pub fn probe(&mut self, age: Duration) -> Duration {
        let bound = (age / 20).clamp(USUAL_PROBE, SLOWEST_PROBE);
        (age * 2).clamp(FIRST_PROBE, bound).mul_f64(self.between(0.6, 0.75))
    }

    /// A key's own backoff after its `attempts`th failure. It is slow, since the probe of its cause is quick; it is
    /// there for keys that only seem to share a cause.
    pub fn backoff(&mut self, attempts: u32) -> Duration {
        let seconds = 4u64.saturating_pow(attempts.saturating_sub(1));
        Duration::from_secs(seconds).min(SLOWEST_RETRY).mul_f64(self.between(0.75, 1.0))
    }

    /// A little less than `longest`, which leaves time for the queue and spreads keys that failed together.
    pub fn within(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.between(0.75, 0.9))
    }

    /// What a server asked for, and a little more so that its clients do not return together.
    pub fn obey(&mut self, retry_after: Duration) -> Duration {
        retry_after + Duration::from_millis(self.0.u64(..200))
    }

    fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }
}

/// Paces the tries of one thing by how long it has been failing.
#[derive(Default)]
pub(crate) struct Streak {
    pacing: Pacing,
    since: Option<Instant>,
}

impl Streak {
    /// Returns the pause before the next try.
    pub fn failed(&mut self) -> Duration {
        self.pacing.probe(self.since.get_or_insert_with(Instant::now).elapsed())
    }

    pub fn end(&mut self) {
        self.since = None;
    }
}

/// With no time, it never ends.
pub(crate) async fn sleep_until(time: Option<Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn probes_keep_their_bound(seed: u64, millis in 0u64..100_000_000) {
            let age = Duration::from_millis(millis);
            let pause = Pacing::seeded(seed).probe(age);
            prop_assert!(pause <= (age / 20).max(Duration::from_secs(2)).min(Duration::from_secs(30)));
            prop_assert!(pause >= age.clamp(Duration::from_millis(30), Duration::from_secs(1)));
        }

        #[test]
        fn backoff_is_never_hasty_and_never_gives_up(seed: u64, attempts: u32) {
            let pause = Pacing::seeded(seed).backoff(attempts);
            prop_assert!((Duration::from_millis(750)..=SLOWEST_RETRY).contains(&pause));
        }
    }
}
