//! Replicas that follow the plan, a second at a time, each with its own clock and its own lag.

use proptest::prelude::*;

use super::*;

const LIFETIME: u64 = 400;
const SECONDS: u64 = 3 * LIFETIME;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + second).unwrap()
}

fn minted(now: Timestamp) -> Result<Pair> {
    let validity = Validity::starting(now, Duration::from_secs(LIFETIME))?;
    let issuer = Authority { der: crate::unique_id().to_be_bytes().into(), until: validity.until };
    Ok(Pair { chain: Vec::new(), key: Vec::new(), issuer, validity })
}

/// An object's versions, each with the second of its writing.
#[derive(Default)]
struct History<T>(Vec<(u64, T)>);

impl<T: Clone + Default + PartialEq> History<T> {
    fn as_of(&self, second: u64) -> (usize, T) {
        let version = self.0.partition_point(|(written, _)| *written <= second);
        (version, self.0[..version].last().map(|(_, value)| value.clone()).unwrap_or_default())
    }

    fn swap(&mut self, version: usize, value: T, second: u64) {
        if version == self.0.len() && value != self.as_of(second).1 {
            self.0.push((second, value));
        }
    }
}

#[derive(Default)]
struct Replica {
    offset: i64,
    secret_lag: u64,
    target_lag: u64,
    loaded: Stored,
    renewal: Renewal,
    /// Writes to targets that are on their way: when each lands, where, on which version, and what.
    in_flight: Vec<(u64, usize, usize, Vec<Authority>)>,
}

#[derive(Default)]
struct World {
    secret: History<Stored>,
    targets: [History<Vec<Authority>>; 2],
    /// From this second on, the last target refuses writes.
    refusing_from: Option<u64>,
}

impl World {
    fn act(&mut self, replica: &mut Replica, start: Instant, second: u64) {
        let now = at(second as i64 + replica.offset);
        let (version, stored) = self.secret.as_of(second.saturating_sub(replica.secret_lag));
        let targets = self.targets.each_ref().map(|target| target.as_of(second.saturating_sub(replica.target_lag)));

        self.secret.swap(version, stored.issued(&replica.loaded, now, || minted(now)).unwrap(), second);
        let is_published = |next: &Authority| targets.iter().all(|(_, bundle)| bundle.contains(next));
        let step =
            replica.renewal.step(&stored, (start + Duration::from_secs(second), now), is_published, || minted(now));
        if let Step::Store(renewed, _) = step.unwrap() {
            self.secret.swap(version, *renewed, second);
        }
        if stored.servable(now).is_some() {
            replica.loaded = stored.clone();
        }

        let live = self.secret.as_of(second).1;
        for (index, (version, bundle)) in targets.into_iter().enumerate() {
            if bundle != stored.trusted && stored.servable(now).is_some() && live.servable(now).is_some() {
                replica.in_flight.push((second + replica.target_lag, index, version, live.trusted.clone()));
            }
        }
        for (_, index, version, bundle) in replica.in_flight.extract_if(.., |(lands, ..)| *lands <= second) {
            if index == 0 || self.refusing_from.is_none_or(|from| second < from) {
                self.targets[index].swap(version, bundle, second);
            }
        }
    }

    fn switches(&self) -> usize {
        let mut served: Vec<_> = self.secret.0.iter().filter_map(|(_, stored)| stored.current.as_ref()).collect();
        served.dedup();
        served.len() - 1
    }
}

fn is_accepted(replica: &Replica, bundle: &[Authority], second: u64) -> bool {
    replica.loaded.servable(at(second as i64)).is_some_and(|pair| bundle.contains(&pair.issuer))
}

fn replica(lag: u64) -> impl Strategy<Value = (i64, u64, u64)> {
    (-20..=20i64, 0..=lag, 0..=lag)
}

fn replicas(prompt: (i64, u64, u64), others: Vec<(i64, u64, u64)>) -> Vec<Replica> {
    let replica = |(offset, secret_lag, target_lag)| Replica { offset, secret_lag, target_lag, ..Replica::default() };
    others.into_iter().chain([prompt]).map(replica).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

    #[test]
    fn what_any_replica_serves_is_always_valid_and_trusted(
        prompt in replica(4),
        others in prop::collection::vec(replica(40), 0..4),
        server_lag in 0..LONGEST_SETTLING.as_secs(),
        wipes in prop::collection::vec(100..SECONDS, 0..6),
    ) {
        let (mut world, mut replicas, start) = (World::default(), replicas(prompt, others), Instant::now());
        for second in 0..SECONDS {
            if wipes.contains(&second) {
                world.secret.0.push((second, Stored::default()));
            }
            replicas.iter_mut().for_each(|replica| world.act(replica, start, second));
            // By then the first certificate has reached everyone.
            for target in world.targets.iter().filter(|_| second >= 90) {
                for bundle in [target.as_of(second).1, target.as_of(second - server_lag).1] {
                    prop_assert!(replicas.iter().all(|it| is_accepted(it, &bundle, second)), "at {second} s");
                    prop_assert!(bundle.len() <= 3 + wipes.len());
                }
            }
            if second == 90 {
                prop_assert_eq!(world.secret.0.len(), 1, "those that start together settle on one CA");
            }
        }
        prop_assert!((4..=7 + wipes.len()).contains(&world.switches()), "{} switches", world.switches());
    }

    #[test]
    fn a_target_that_refuses_writes_is_waited_for_but_does_not_take_the_others_down(
        prompt in replica(4),
        others in prop::collection::vec(replica(4), 0..3),
    ) {
        let mut world = World { refusing_from: Some(20), ..World::default() };
        let (mut replicas, start) = (replicas(prompt, others), Instant::now());
        for second in 0..SECONDS {
            replicas.iter_mut().for_each(|replica| world.act(replica, start, second));
            for (target, seconds) in world.targets.iter().zip([20..SECONDS, 20..300]) {
                let is_fine = replicas.iter().all(|replica| is_accepted(replica, &target.as_of(second).1, second));
                prop_assert!(is_fine || !seconds.contains(&second), "at {second} s");
            }
        }
    }
}

fn first() -> Stored {
    Stored::default().issued(&Stored::default(), at(0), || minted(at(0))).unwrap()
}

#[test]
fn a_certificate_that_is_not_valid_now_is_replaced_at_once() {
    let old = first();
    for now in [at(LIFETIME as i64), at(-3601)] {
        let new = old.issued(&old, now, || minted(now)).unwrap();
        assert!(new.servable(now).is_some() && new.next.is_none());
    }
}

#[test]
fn endless_wipes_do_not_grow_the_bundle() {
    let (mut stored, mut renewal, start) = (first(), Renewal::default(), Instant::now());
    for round in 0..30 {
        stored = Stored::default().issued(&stored, at(1), || minted(at(1))).unwrap();
        for tick in [start + LONGEST_SETTLING * round, start + LONGEST_SETTLING * (round + 1)] {
            if let Step::Store(switched, _) = renewal.step(&stored, (tick, at(1)), |_| true, || minted(at(1))).unwrap()
            {
                stored = *switched;
            }
        }
        assert!(stored.next.is_none() && stored.trusted.contains(&stored.current.as_ref().unwrap().issuer));
    }
    assert_eq!(stored.trusted.len(), MAX_AUTHORITIES);
}
