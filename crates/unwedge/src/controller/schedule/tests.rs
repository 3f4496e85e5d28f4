use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;

use super::*;
use crate::status::{State, SubjectKind};

const PASS: Duration = Duration::from_millis(10);
const DONE: Ending = Ending::Done { again: None };

fn key(number: usize) -> Key {
    number.to_string().into()
}

fn stuck(reason: &'static str, retry: Retry) -> Ending {
    let cause = CauseId { subject: SubjectKind::Object, controller: None, state: State::Failing, reason, origin: None };
    Ending::Stuck { cause: Arc::new(cause), retry }
}

/// Four workers whose passes each take 10 ms.
struct Simulation {
    schedule: Schedule,
    start: Instant,
    age: Duration,
    passes: Vec<(Duration, Key)>,
    overheated: Vec<Duration>,
    cooled: Vec<Duration>,
}

impl Simulation {
    fn new(seed: u64, keys: usize) -> Self {
        let (mut schedule, start) = (Schedule { pacing: Pacing::seeded(seed), ..Default::default() }, Instant::now());
        schedule.set_workers(4);
        (0..keys).for_each(|number| schedule.wake(&key(number), Lane::Backlog, start));
        Self { schedule, start, age: Duration::ZERO, passes: Vec::new(), overheated: Vec::new(), cooled: Vec::new() }
    }

    /// `pass` returns its ending, and whether it wrote something that wakes its own key.
    fn run(&mut self, seconds: u64, mut pass: impl FnMut(&Key) -> (Ending, bool)) {
        let end = self.age + Duration::from_secs(seconds);
        while self.age < end {
            self.cooled.extend(self.schedule.tick(self.start + self.age).iter().map(|_| self.age));
            let running: Vec<_> =
                (0..4).map_while(|_| self.schedule.start(self.start + self.age)).map(|(key, _)| key).collect();
            self.passes.extend(running.iter().map(|key| (self.age, key.clone())));
            self.age = match running.is_empty() {
                true => self.schedule.next_tick().map_or(end, |at| end.min(at - self.start)),
                false => self.age + PASS,
            };
            for key in running {
                let ((ending, wrote), now) = (pass(&key), self.start + self.age);
                if wrote {
                    self.schedule.wake(&key, Lane::Change, now);
                }
                self.overheated.extend(self.schedule.finish(&key, ending, wrote, now).map(|_| self.age));
            }
        }
    }

    fn keys_since(&self, second: u64) -> Vec<&Key> {
        self.passes.iter().filter(|(at, _)| *at >= Duration::from_secs(second)).map(|(_, key)| key).collect()
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

    #[test]
    fn no_key_runs_twice_at_once_and_no_wake_or_failure_is_lost(seed: u64) {
        let (mut rng, mut now) = (fastrand::Rng::with_seed(seed), Instant::now());
        let mut schedule = Simulation::new(seed, 0).schedule;
        let (mut running, mut owed) = (BTreeSet::new(), BTreeSet::new());
        for step in 0..3000 {
            let is_winding_down = step > 2000;
            now += Duration::from_millis(if is_winding_down { 1000 } else { rng.u64(..40) });
            schedule.tick(now);
            let chosen = key(rng.usize(..12));
            match rng.u8(..8) {
                0 | 1 if !is_winding_down => {
                    schedule.wake(&chosen, [Lane::Change, Lane::Backlog][rng.usize(..2)], now);
                    owed.insert(chosen);
                }
                2 if !is_winding_down => schedule.forget(&chosen, now),
                3..=5 => if let Some((started, _)) = schedule.start(now) {
                    owed.remove(&started);
                    prop_assert!(running.insert(started));
                },
                _ => if let Some(ended) = running.pop_first() {
                    let ending = match rng.u8(..if is_winding_down { 1 } else { 5 }) {
                        0 => DONE,
                        1 => Ending::Done { again: Some(Duration::from_secs(1)) },
                        2 => Ending::Repeat(PASS),
                        _ => stuck(["Failed", "Unreachable"][rng.usize(..2)], Retry::Paced),
                    };
                    if !matches!(ending, Ending::Done { again: None }) {
                        owed.insert(ended.clone());
                    }
                    schedule.finish(&ended, ending, rng.bool(), now);
                },
            }
        }
        prop_assert_eq!((owed.len(), running.len(), schedule.due().0, schedule.next_tick()), (0, 0, 0, None));
    }

    #[test]
    fn keys_that_fail_for_one_cause_cost_little_and_heal_together(seed: u64, reason in "Failed|Unreachable") {
        let reason = if reason == "Failed" { "Failed" } else { "Unreachable" };
        let mut simulation = Simulation::new(seed, 200);
        simulation.run(180, |_| (stuck(reason, Retry::Paced), false));
        // Doubling from 5 ms for each key makes 16 passes a key in that time.
        let most_each = if reason == "Failed" { 6 } else { 2 };
        prop_assert!(simulation.passes.len() < 200 * most_each);
        simulation.run(9, |_| (DONE, false));
        prop_assert_eq!(simulation.keys_since(180).into_iter().collect::<BTreeSet<_>>().len(), 200);
        prop_assert_eq!((simulation.schedule.due().0, simulation.schedule.next_tick()), (0, None));
    }

    #[test]
    fn a_key_among_hopeless_ones_still_retries_soon(seed: u64) {
        let mut simulation = Simulation::new(seed, 300);
        simulation.run(600, |_| (stuck("Failed", Retry::Paced), false));
        simulation.schedule.wake(&key(1000), Lane::Change, simulation.start + simulation.age);
        let mut tries = 0;
        simulation.run(2, |key| {
            tries += usize::from(key.name() == "1000");
            (if key.name() == "1000" && tries > 1 { DONE } else { stuck("Failed", Retry::Paced) }, false)
        });
        prop_assert_eq!(tries, 2);
        prop_assert!(simulation.keys_since(600).len() < 40);
    }

    #[test]
    fn causes_that_alternate_make_no_storm(seed: u64, keys in 1usize..100) {
        let (mut simulation, mut rng) = (Simulation::new(seed, keys), fastrand::Rng::with_seed(seed));
        simulation.run(120, |_| (stuck(["A", "B"][rng.usize(..2)], Retry::Paced), false));
        prop_assert!(simulation.keys_since(60).len() <= keys + 120);
    }

    #[test]
    fn a_bound_holds_for_each_failing_key_and_costs_no_more(seed: u64, reason in prop::sample::select(&["Failed", "Unreachable"][..])) {
        let (mut simulation, bound) = (Simulation::new(seed, 20), Duration::from_secs(10));
        simulation.schedule.retry_within(bound);
        simulation.run(900, |_| (stuck(reason, Retry::Paced), false));
        let mut last = BTreeMap::new();
        for (at, key) in &simulation.passes {
            prop_assert!(*at - last.insert(key, *at).unwrap_or_default() <= bound);
        }
        prop_assert!(last.values().all(|at| simulation.age - *at <= bound));
        prop_assert!(simulation.keys_since(800).len() < 20 * 15);
    }

    #[test]
    fn an_old_refusal_ends_soon_after_a_grant_that_is_announced(seed: u64) {
        let mut simulation = Simulation::new(seed, 50);
        simulation.run(3600, |_| (stuck("Forbidden", Retry::Paced), false));
        simulation.schedule.probe_access_anew(simulation.start + simulation.age);
        // The authorizer lags.
        simulation.run(1, |_| (stuck("Forbidden", Retry::Paced), false));
        simulation.run(2, |_| (DONE, false));
        prop_assert_eq!((simulation.schedule.due().0, simulation.schedule.next_tick()), (0, None));
    }

    #[test]
    fn a_planned_pass_outlasts_those_that_do_not_finish(seed: u64, seconds in 10u64..3000, how in 0..4usize) {
        let (mut simulation, planned) = (Simulation::new(seed, 1), Duration::from_secs(seconds));
        simulation.run(5, |_| (Ending::Done { again: Some(planned) }, false));
        simulation.schedule.wake(&key(0), Lane::Change, simulation.start + simulation.age);
        let retry = [Retry::OnChange, Retry::Paced, Retry::OnChangeOr(planned * 2), Retry::OnChange][how];
        simulation.run(seconds, |_| (if how == 3 { DONE } else { stuck("Failed", retry) }, false));
        let is_kept = simulation.passes.iter().any(|(at, _)| (planned..=planned + PASS * 2).contains(at));
        prop_assert_eq!(is_kept, how != 3);
        prop_assert!(simulation.schedule.planned.is_empty());
    }

    #[test]
    fn retry_after_is_obeyed(seed: u64, seconds in 1u64..40) {
        let mut simulation = Simulation::new(seed, 1);
        simulation.schedule.retry_within(Duration::from_secs(10));
        simulation.run(200, |_| (stuck("Throttled", Retry::After(Duration::from_secs(seconds))), false));
        prop_assert!(simulation.passes.len() > 3);
        prop_assert!(simulation.passes.windows(2).all(|pair| pair[1].0 - pair[0].0 >= Duration::from_secs(seconds)));
    }
}

#[test]
fn a_change_overtakes_the_backlog_and_neither_starves() {
    let Simulation { mut schedule, start, .. } = Simulation::new(1, 5000);
    let mut served = BTreeMap::<bool, usize>::new();
    for number in 0..500 {
        schedule.wake(&key(10_000 + 2 * number), Lane::Change, start);
        schedule.wake(&key(10_001 + 2 * number), Lane::Change, start);
        let (started, _) = schedule.start(start).unwrap();
        assert!(number > 0 || started == key(10_000));
        *served.entry(started.name().len() == 5).or_default() += 1;
        schedule.finish(&started, DONE, false, start);
    }
    assert_eq!((served[&true], served[&false]), (400, 100));
}

#[test]
fn a_loop_is_slowed_within_five_seconds_and_freed_when_it_ends() {
    let mut simulation = Simulation::new(1, 2);
    simulation.run(20, |key| (DONE, key.name() == "0"));
    assert!(matches!(simulation.overheated[..], [at] if at < Duration::from_secs(5)));
    assert!((14..=15).contains(&simulation.keys_since(5).len()));
    assert!(simulation.cooled.is_empty());
    simulation.run(5, |_| (DONE, false));
    assert_eq!(simulation.cooled.len(), 1);
}

#[test]
fn a_busy_key_that_writes_nothing_is_not_a_loop() {
    let Simulation { mut schedule, start, .. } = Simulation::new(1, 0);
    for step in 0..1000 {
        let now = start + PASS * step;
        schedule.wake(&key(0), Lane::Change, now);
        assert!(schedule.start(now).is_some());
        assert!(schedule.finish(&key(0), DONE, false, now).is_none());
    }
}

#[test]
fn retries_leave_half_of_the_workers_free() {
    let mut simulation = Simulation::new(1, 8);
    simulation.run(1, |_| (Ending::Repeat(Duration::from_secs(2)), false));
    simulation.schedule.tick(simulation.start + Duration::from_secs(3));
    assert_eq!(std::iter::from_fn(|| simulation.schedule.start(simulation.start)).count(), 2);
    simulation.schedule.wake(&key(100), Lane::Backlog, simulation.start);
    assert_eq!(simulation.schedule.start(simulation.start).map(|(key, _)| key), Some(key(100)));
}

#[test]
fn a_rate_limit_delays_passes_and_drops_none() {
    let mut simulation = Simulation::new(1, 100);
    simulation.schedule.rate_limit = Some(Budget::new(Duration::from_millis(100), 10));
    simulation.run(5, |_| (DONE, false));
    assert_eq!(simulation.passes.len(), 10 + 49);
    simulation.run(5, |_| (DONE, false));
    assert_eq!((simulation.passes.len(), simulation.schedule.next_tick()), (100, None));
}
