//! Whole replicas around one store of Leases, under delays, losses, pauses, crashes and clocks that disagree.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use fastrand::Rng;
use jiff::Timestamp;
use proptest::prelude::*;

use super::{
    Ownership, Permit, Timing,
    elector::{Elector, Step},
    record::Record,
};
use crate::{
    client::{Authority, Fence},
    health::Now,
    key::Key,
    status::leases::Bucket,
};

/// Tenths of a second.
type Tick = u32;

const TIMING: Timing = Timing { duration: Duration::from_secs(15), grace: Duration::from_millis(500) };
const PATIENCE: Tick = 40;
/// Within the margin of 5 s, less what the clocks' speeds may differ by.
const SLOWEST_WRITE: Tick = 30;
const KEYS: usize = 6;
/// Stands for 5 buckets, with all keys kept in the first.
const TOGETHER: u16 = 0;

enum Answer {
    Listed(BTreeMap<Bucket, Record>),
    Written(Vec<(Bucket, Option<Record>)>),
}

struct Call {
    id: u64,
    sent: (Tick, Instant),
    answer: Option<(Tick, Answer)>,
}

/// A write of a pass. It lands when its time comes, whatever has become of its sender.
struct Flight {
    key: usize,
    from: String,
    lands: Tick,
}

struct Replica {
    name: String,
    count: u16,
    elector: Elector,
    ownership: Ownership,
    /// Its steady clock's start and speed, and how far its wall clock is off.
    clock: (Instant, f64, i64),
    call: Option<Call>,
    events: VecDeque<(Tick, Bucket, Record)>,
    passes: BTreeMap<usize, Permit>,
    writes: Vec<(Tick, Arc<dyn Fence>, Instant, bool)>,
    is_resigning: bool,
    paused_until: Tick,
    cut_until: Tick,
    unfit_until: Tick,
    is_deaf: bool,
}

impl Replica {
    fn now(&self, tick: Tick) -> Now {
        let (start, speed, offset) = self.clock;
        let wall = Timestamp::from_millisecond(i64::from(tick) * 100 + offset).unwrap();
        Now(start + Duration::from_secs_f64(f64::from(tick) / 10.0 * speed), wall)
    }
}

struct World {
    rng: Rng,
    tick: Tick,
    is_stormy: bool,
    leases: BTreeMap<Bucket, Record>,
    version: u64,
    handovers: usize,
    replicas: Vec<Replica>,
    network: Vec<(Tick, u64, Step)>,
    keys: Vec<Key>,
    flights: Vec<Flight>,
}

impl World {
    fn new(seed: u64, counts: &[u16]) -> Self {
        let keys = (0..KEYS).map(|number| Key::from(format!("key-{number}"))).collect();
        let (tick, is_stormy, leases, version, handovers, replicas, network, flights) = Default::default();
        let rng = Rng::with_seed(seed);
        let mut world = Self { rng, tick, is_stormy, leases, version, handovers, replicas, network, keys, flights };
        counts.iter().for_each(|count| world.join(*count));
        world
    }

    fn join(&mut self, count: u16) {
        let name = format!("replica-{:08x}", self.rng.u32(..));
        let clock = (Instant::now(), 0.97 + self.rng.f64() * 0.06, self.rng.i64(0..1_000_000_000));
        let born = clock.0 + Duration::from_secs_f64(f64::from(self.tick) / 10.0 * clock.1);
        let split = if count == TOGETHER { (5, Some("together".into())) } else { (count, None) };
        let (ownership, elector) = (Ownership::new(split.0), Elector::new(&name, split, TIMING, self.rng.fork(), born));
        let (call, events, passes, writes, is_resigning, paused_until, cut_until, unfit_until, is_deaf) =
            Default::default();
        self.replicas.push(Replica {
            name,
            count,
            elector,
            ownership,
            clock,
            call,
            events,
            passes,
            writes,
            is_resigning,
            paused_until,
            cut_until,
            unfit_until,
            is_deaf,
        });
    }

    fn run(&mut self, seconds: u32) {
        for _ in 0..seconds * 10 {
            self.tick += 1;
            let tick = self.tick;
            self.flights.retain(|flight| flight.lands > tick);
            let arrived: Vec<_> = self.network.extract_if(.., |(at, ..)| *at <= tick).collect();
            arrived.into_iter().for_each(|(_, id, step)| self.serve(id, step));
            for index in 0..self.replicas.len() {
                if self.replicas[index].paused_until <= tick {
                    // In either order: after a pause, a pass may well run before the elector does.
                    let mut halves = [Self::work, Self::campaign];
                    self.rng.shuffle(&mut halves);
                    halves.iter().for_each(|half| half(self, index));
                }
            }
            self.replicas.retain(|it| !it.is_resigning || it.call.is_some() || it.elector.holds_any());
        }
    }

    fn delay(&mut self) -> Tick {
        if self.is_stormy && self.rng.u8(..10) == 0 { self.rng.u32(..200) } else { 0 }
    }

    fn serve(&mut self, id: u64, step: Step) {
        let answer = match step {
            Step::Write(writes) => {
                Answer::Written(writes.into_iter().map(|(it, record)| (it, self.store(it, record))).collect())
            }
            _ => Answer::Listed(self.leases.clone()),
        };
        let at = self.tick + self.delay();
        if let Some(call) = self.replicas.iter_mut().flat_map(|replica| &mut replica.call).find(|call| call.id == id) {
            call.answer = Some((at, answer));
        }
    }

    fn store(&mut self, bucket: Bucket, mut record: Record) -> Option<Record> {
        let stored = self.leases.get(&bucket).cloned().unwrap_or_default();
        (stored.version == record.version).then_some(())?;
        self.version += 1;
        self.handovers += usize::from(record.holder.is_some() && record.holder != stored.holder);
        record.version = Some(self.version.to_string());
        self.leases.insert(bucket, record.clone());
        for index in 0..self.replicas.len() {
            let (at, replica) = (self.tick + self.delay(), &mut self.replicas[index]);
            replica
                .events
                .extend((replica.cut_until <= self.tick && !replica.is_deaf).then(|| (at, bucket, record.clone())));
        }
        Some(record)
    }

    fn campaign(&mut self, index: usize) {
        let (tick, delay, id) = (self.tick, self.delay(), self.rng.u64(..));
        let replica = &mut self.replicas[index];
        let now = replica.now(tick);
        let Replica { elector, ownership, call, events, .. } = replica;
        elector.set_fit(replica.unfit_until <= tick, now.0);
        let is_over =
            |call: &mut Call| call.sent.0 + PATIENCE <= tick || call.answer.as_ref().is_some_and(|it| it.0 <= tick);
        if let Some(Call { sent, answer, .. }) = call.take_if(is_over) {
            match answer.filter(|(at, _)| *at <= tick) {
                Some((_, Answer::Listed(found))) => elector.listed(found, now.0),
                Some((_, Answer::Written(results))) => results.into_iter().for_each(|result| match result {
                    (bucket, Some(record)) => elector.written(bucket, record, sent.1, now.0),
                    (_, None) => elector.doubt(),
                }),
                None => elector.doubt(),
            }
        }
        while let Some((_, bucket, record)) = events.pop_front_if(|(at, ..)| *at <= tick && call.is_none()) {
            elector.heard(bucket, record, now.0);
        }
        ownership.update(|bucket| elector.claim(bucket), TIMING, now.0);
        if call.is_none()
            && let step @ (Step::List | Step::Write(_)) = elector.next(now, |it| ownership.is_busy(it, TIMING, now.0))
        {
            *call = Some(Call { id, sent: (tick, now.0), answer: None });
            self.network.extend((replica.cut_until <= tick).then_some((tick + delay, id, step)));
        }
    }

    /// Starts passes, which write whenever they are let, and end only now and then.
    fn work(&mut self, index: usize) {
        let (tick, replica) = (self.tick, &mut self.replicas[index]);
        let now = replica.now(tick).0;
        for (_, fence, begun, is_settled) in replica.writes.extract_if(.., |(ends, ..)| *ends <= tick) {
            fence.end_write(begun, is_settled);
        }
        let (key, tenures) = (self.rng.usize(..KEYS), replica.ownership.tenures().borrow().clone());
        if self.rng.u8(..4) == 0 || !replica.passes.contains_key(&key) {
            let tenure = tenures[Bucket::of(&self.keys[key], replica.count).index()].as_ref();
            replica.passes.remove(&key);
            replica.passes.extend(tenure.and_then(|tenure| tenure.admit(now)).map(|permit| (key, permit)));
        }
        replica.passes.retain(|_, permit| permit.is_valid(now) || self.rng.bool());
        for (&key, permit) in &replica.passes {
            let Authority::Leased(fence) = permit.authority() else { unreachable!() };
            if !fence.begin_write(now) {
                continue;
            }
            let rival = self.flights.iter().find(|flight| flight.key == key && flight.from != replica.name);
            assert!(rival.is_none(), "at tick {tick}, {} writes key {key} beside another", replica.name);
            let is_slow = self.is_stormy && self.rng.u8(..20) == 0;
            let lands = tick + if is_slow { self.rng.u32(1..=SLOWEST_WRITE) } else { 1 };
            let is_settled = !is_slow || self.rng.bool();
            replica.writes.push((if is_settled { lands } else { tick }, fence, now, is_settled));
            self.flights.push(Flight { key, from: replica.name.clone(), lands });
        }
    }

    fn strike(&mut self, counts: &[u16]) {
        let (index, until) = (self.rng.usize(..self.replicas.len().max(1)), self.tick + self.rng.u32(..250));
        let is_crowded = self.replicas.len() >= 4;
        match (self.rng.u8(..8), self.replicas.get_mut(index)) {
            (0, Some(replica)) => replica.paused_until = until,
            (1, Some(replica)) => replica.cut_until = until,
            (2, Some(replica)) => replica.unfit_until = until,
            (3, Some(_)) => self.resign(index),
            (4, Some(_)) => drop(self.replicas.remove(index)),
            _ if !is_crowded => {
                let count = counts[self.rng.usize(..counts.len())];
                self.join(count);
            }
            _ => {}
        }
    }

    fn resign(&mut self, index: usize) {
        self.replicas[index].is_resigning = true;
        self.replicas[index].elector.resign();
    }

    fn shares(&self) -> Vec<usize> {
        self.replicas.iter().map(|replica| replica.ownership.owned().len()).collect()
    }

    fn leader(&self) -> Option<usize> {
        self.shares().iter().position(|share| *share > 0)
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn no_key_has_two_writers_in_a_storm_and_all_is_shared_out_evenly_after_it(
        seed: u64,
        counts in prop::collection::vec(prop::sample::select(&[1u16, 1, 2, 5, 5, TOGETHER, 12][..]), 1..3),
    ) {
        let mut world = World::new(seed, &counts);
        world.is_stormy = true;
        for _ in 0..50 {
            world.strike(&counts);
            world.run(3);
        }
        world.is_stormy = false;
        world.replicas.retain(|replica| replica.count == counts[0]);
        world.join(counts[0]);
        world.run(70);

        let (shares, handovers) = (world.shares(), world.handovers);
        prop_assert_eq!(shares.iter().sum::<usize>(), world.replicas[0].ownership.buckets().count(), "{:?}", shares);
        prop_assert!(shares.iter().max().unwrap() - shares.iter().min().unwrap() <= 1, "{:?}", shares);
        world.run(20);
        prop_assert_eq!((world.shares(), world.handovers), (shares, handovers));
    }

    #[test]
    fn a_standby_takes_over_soon_after_a_resignation_and_one_duration_after_a_crash(seed: u64) {
        let mut world = World::new(seed, &[1, 1, 1]);
        world.run(10);
        world.resign(world.leader().unwrap());
        // Each message takes a tick here.
        world.run(2);
        prop_assert_eq!((world.replicas.len(), world.shares().iter().sum::<usize>()), (2, 1));

        world.replicas.remove(world.leader().unwrap());
        world.run(12);
        prop_assert_eq!(world.leader(), None);
        prop_assert!(world.replicas[0].elector.silent().is_some());
        world.run(4);
        prop_assert_eq!(world.leader(), Some(0));
    }

    #[test]
    fn one_renewal_that_is_lost_costs_nothing(seed: u64, phase in 0u32..14) {
        let mut world = World::new(seed, &[1, 1]);
        world.run(10);
        let leader = world.leader().unwrap();
        let tenures = world.replicas[leader].ownership.tenures();
        world.replicas[leader].cut_until = world.tick + phase + 25;
        world.run(30);
        prop_assert!(!tenures.has_changed().unwrap());
    }

    #[test]
    fn an_unfit_leader_yields_to_a_fit_replica_and_to_no_other(seed: u64, head_start in 0u32..30) {
        let mut world = World::new(seed, &[1, 1]);
        world.run(10);
        let (leader, handovers) = (world.leader().unwrap(), world.handovers);
        world.replicas[leader].unfit_until = world.tick + 600;
        world.run(2);
        world.replicas[1 - leader].unfit_until = world.tick + 580 - head_start;
        world.run(70);
        prop_assert_eq!(world.handovers, handovers);

        world.replicas[leader].unfit_until = world.tick + 200;
        world.run(8);
        prop_assert_eq!(world.leader(), Some(1 - leader));
        world.run(40);
        prop_assert_eq!(world.handovers, handovers + 1);
    }

    #[test]
    fn a_replica_whose_watch_of_leases_is_broken_gets_its_share_and_nothing_bounces(seed: u64) {
        let mut world = World::new(seed, &[4]);
        world.run(5);
        world.join(4);
        world.replicas[1].is_deaf = true;
        world.run(60);
        prop_assert_eq!((world.shares(), world.handovers), (vec![2, 2], 6));
    }

    #[test]
    fn replicas_that_place_keys_differently_take_turns(seed: u64) {
        let mut world = World::new(seed, &[5]);
        world.run(5);
        world.join(TOGETHER);
        world.run(20);
        prop_assert_eq!(world.shares(), [5, 0]);
        world.resign(0);
        world.run(3);
        prop_assert_eq!(world.shares(), [5]);
    }

    #[test]
    fn a_rollout_to_another_count_ends_with_all_buckets_held(seed: u64, old in 1u16..6, new in 6u16..12) {
        let mut world = World::new(seed, &[old, old]);
        for _ in 0..2 {
            world.run(5);
            world.join(new);
            world.run(5);
            world.resign(0);
        }
        world.run(5);
        prop_assert_eq!(world.shares().iter().sum::<usize>(), usize::from(new));
    }
}

#[test]
fn the_holder_of_a_deleted_lease_gets_its_full_time() {
    let (start, bucket) = (Instant::now(), Bucket { count: 1, number: 1 });
    let at = |seconds| Now(start + Duration::from_secs(seconds), Timestamp::UNIX_EPOCH);
    let mut held = Record::default().taken("other", None, TIMING.duration, Timestamp::UNIX_EPOCH);
    held.version = Some("1".into());
    let mut elector = Elector::new("me", (1, None), TIMING, Rng::with_seed(1), start);
    elector.set_fit(true, start);
    elector.listed([(bucket, held)].into(), start);
    [5, 19].into_iter().for_each(|seconds| elector.listed(BTreeMap::new(), at(seconds).0));
    assert!(matches!(elector.next(at(19), |_| false), Step::Wait(Some(until)) if until == at(20).0));
    assert!(matches!(elector.next(at(20), |_| false), Step::Write(writes) if writes[0].1.version.is_none()));
}
