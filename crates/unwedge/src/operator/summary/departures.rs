//! Which replicas have left for good. No I/O; time is passed in.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use jiff::Timestamp;

use crate::health::Now;

/// A silent replica may only be cut off, so it shows as quiet for this long.
const KEPT_FOR: Duration = Duration::from_secs(30 * 60);
/// The least time between two lists.
pub(super) const SOONEST_LOOK: Duration = Duration::from_secs(120);

/// One version of another replica's Lease.
#[derive(Clone, Debug)]
pub(super) struct Sighting {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// When it was written, by the API server's clock.
    pub stored: Option<Timestamp>,
    /// When it was written, by its replica's clock.
    pub renewed: Option<Timestamp>,
}

/// When each version was first seen.
#[derive(Default)]
pub(super) struct Departures(HashMap<(String, String), Instant>);

impl Departures {
    /// The Leases to delete, and how long until another can be due.
    ///
    /// Having seen a Lease stay the same is proof that needs no wall clock. But a replica in a crash loop never lives
    /// long enough for that, so timestamps count too, if the server's clock and the replicas' clocks agree.
    pub fn judge(&mut self, seen: Vec<Sighting>, server: Option<Timestamp>, now: Now) -> (Vec<Sighting>, Duration) {
        let age = |then: Option<Timestamp>, now: Option<Timestamp>| {
            then.zip(now).and_then(|(then, now)| now.duration_since(then).try_into().ok()).unwrap_or(Duration::ZERO)
        };
        let earlier = std::mem::take(&mut self.0);
        let (mut departed, mut next_look) = (Vec::new(), KEPT_FOR);
        for lease in seen {
            let version = (lease.uid.clone(), lease.resource_version.clone());
            let first_seen = earlier.get(&version).copied().unwrap_or(now.0);
            self.0.insert(version, first_seen);
            let by_clocks = age(lease.stored, server).min(age(lease.renewed, Some(now.1)));
            match KEPT_FOR.saturating_sub(by_clocks.max(now.0 - first_seen)) {
                Duration::ZERO => departed.push(lease),
                left => next_look = next_look.min(left),
            }
        }
        (departed, next_look.max(SOONEST_LOOK))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// How many seconds each clock is ahead.
    #[derive(Clone, Copy, Debug)]
    struct Skew {
        ours: i64,
        theirs: i64,
        storing_server: i64,
        listing_server: i64,
    }

    fn skew() -> impl Strategy<Value = Skew> {
        let offset = || prop_oneof![Just(0), -100_000i64..100_000];
        (offset(), offset(), offset(), offset()).prop_map(|(ours, theirs, storing_server, listing_server)| Skew {
            ours,
            theirs,
            storing_server,
            listing_server,
        })
    }

    fn time(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    /// The second at which a replica that starts at `start` deletes a Lease that is renewed each minute until `last`.
    fn deletion(skew: Skew, start: i64, last: i64) -> (i64, usize) {
        let (mut departures, origin, mut second) = (Departures::default(), Instant::now(), start);
        for lists in 1.. {
            let written = (second - second % 60).min(last);
            let lease = Sighting {
                name: "lease".into(),
                uid: "uid".into(),
                resource_version: written.to_string(),
                stored: Some(time(written + skew.storing_server)),
                renewed: Some(time(written + skew.theirs)),
            };
            let now = Now(origin + Duration::from_secs(second as u64), time(second + skew.ours));
            let (departed, pause) = departures.judge(vec![lease], Some(time(second + skew.listing_server)), now);
            if !departed.is_empty() {
                return (second, lists);
            }
            second += pause.as_secs() as i64;
        }
        unreachable!()
    }

    const KEPT: i64 = KEPT_FOR.as_secs() as i64;
    const NO_SKEW: Skew = Skew { ours: 0, theirs: 0, storing_server: 0, listing_server: 0 };

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn skew_among_replicas_or_among_servers_deletes_nothing_early(skew in skew(), last in 0i64..20_000) {
            let among_replicas = Skew { listing_server: skew.storing_server, ..skew };
            let among_servers = Skew { theirs: skew.ours, ..skew };
            for skew in [among_replicas, among_servers] {
                prop_assert!(deletion(skew, 0, last).0 >= last + KEPT);
            }
        }

        #[test]
        fn whatever_the_clocks_say_a_departed_lease_goes(skew in skew(), last in 0i64..20_000) {
            prop_assert!(deletion(skew, 0, last).0 <= last + 3 * KEPT);
        }

        #[test]
        fn with_good_clocks_it_goes_on_time_and_for_few_lists(last in 0i64..20_000) {
            let (second, lists) = deletion(NO_SKEW, 0, last);
            prop_assert!(second <= last + KEPT + SOONEST_LOOK.as_secs() as i64);
            prop_assert!(lists as i64 <= second / KEPT + 4);
        }
    }

    #[test]
    fn a_replica_in_a_crash_loop_clears_up_at_its_first_look() {
        assert_eq!(deletion(NO_SKEW, KEPT, 0), (KEPT, 1));
    }
}
