//! Two nested ledgers under API servers that race, retry and give up, recounts that miss objects, and counts
//! from caches that lag.

use proptest::prelude::*;
use serde_json::json;

use super::*;

const PODS: &str = "pods";
const NAMESPACES: usize = 4;
/// From the lowest up: the first of the namespaces that it covers, and its limit.
const LEVELS: [(usize, u32); 2] = [(2, 5), (0, 8)];

#[derive(Clone, Debug)]
enum Step {
    /// From a version of the quota that is this many changes old.
    Ask {
        namespace: usize,
        pods: u32,
        lag: usize,
    },
    /// Books one request at its next level, or stores it.
    Advance(usize),
    /// The same request once more, beside the first.
    Repeat(usize),
    Abandon(usize),
    Free {
        namespace: usize,
    },
    /// The oldest object that was admitted is stored, or fails.
    Finish {
        namespace: usize,
        is_stored: bool,
    },
    /// One that the leader has asked for.
    Recount {
        namespace: usize,
    },
    Void {
        namespace: usize,
    },
    Count {
        level: usize,
        lag: usize,
    },
}

fn step() -> impl Strategy<Value = Step> {
    let lag = || prop_oneof![3 => Just(0usize), 2 => 0..6usize];
    prop_oneof![
        5 => (0..NAMESPACES, 1..4u32, lag()).prop_map(|(namespace, pods, lag)| Step::Ask { namespace, pods, lag }),
        14 => (0..8usize).prop_map(Step::Advance),
        1 => (0..8usize).prop_map(Step::Repeat),
        1 => (0..8usize).prop_map(Step::Abandon),
        2 => (0..NAMESPACES).prop_map(|namespace| Step::Free { namespace }),
        4 => (0..NAMESPACES, any::<bool>()).prop_map(|(namespace, is_stored)| Step::Finish { namespace, is_stored }),
        3 => (0..NAMESPACES).prop_map(|namespace| Step::Recount { namespace }),
        1 => (0..NAMESPACES).prop_map(|namespace| Step::Void { namespace }),
        5 => (0..LEVELS.len(), lag()).prop_map(|(level, lag)| Step::Count { level, lag }),
    ]
}

fn pods(count: u32) -> Amounts {
    [(PODS.into(), count.to_string().parse().unwrap())].into()
}

fn limit(count: u32) -> [Limit; 1] {
    [Limit { name: "cap".into(), hard: pods(count), faults: Vec::new() }]
}

#[derive(Clone)]
struct Request {
    namespace: usize,
    pods: u32,
    update: Update,
    level: usize,
}

struct World {
    /// After each change, each quota's version, pods and recount.
    history: Vec<[(u64, u32, u64); NAMESPACES]>,
    stored: [u32; NAMESPACES],
    /// Pods that are admitted and not yet stored, with the version of the quota that their update replaced.
    admitted: [Vec<(u64, u32)>; NAMESPACES],
    ledgers: [Ledger; LEVELS.len()],
    requests: Vec<Request>,
}

impl World {
    fn new() -> Self {
        let mut world = Self {
            history: vec![[(1, 0, 0); NAMESPACES]],
            stored: [0; NAMESPACES],
            admitted: Default::default(),
            ledgers: Default::default(),
            requests: Vec::new(),
        };
        world.count_all();
        world
    }

    fn count_all(&mut self) {
        (0..LEVELS.len()).for_each(|level| self.take(&Step::Count { level, lag: 0 }));
    }

    fn ago(&self, lag: usize) -> (u64, [(u64, u32, u64); NAMESPACES]) {
        let at = (self.history.len() - 1).saturating_sub(lag);
        (at as u64 + 1, self.history[at])
    }

    fn store(&mut self, namespace: usize, change: impl FnOnce(u32) -> u32) {
        let (position, mut quotas) = self.ago(0);
        quotas[namespace] = (position + 1, change(quotas[namespace].1), quotas[namespace].2);
        self.history.push(quotas);
    }

    fn used(&self, level: usize) -> u32 {
        let first = LEVELS[level].0;
        self.stored[first..].iter().chain(self.admitted[first..].iter().flatten().map(|(_, pods)| pods)).sum()
    }

    fn advance(&mut self, mut request: Request) {
        let Some((first, hard)) = LEVELS.get(request.level) else {
            let (version, old, _) = self.ago(0).1[request.namespace];
            if version == request.update.version {
                self.admitted[request.namespace].push((version, request.pods - old));
                self.store(request.namespace, |_| request.pods);
            }
            return;
        };
        if request.namespace < *first || self.ledgers[request.level].book(&request.update, &limit(*hard)).is_ok() {
            request.level += 1;
            self.requests.push(request);
        }
    }

    fn take(&mut self, step: &Step) {
        let waiting = self.requests.len();
        match *step {
            Step::Ask { namespace, pods: more, lag } => {
                let (version, old, _) = self.ago(lag).1[namespace];
                let update =
                    Update { namespace: namespace.to_string(), version, old: pods(old), new: pods(old + more) };
                self.requests.push(Request { namespace, pods: old + more, update, level: 0 });
            }
            Step::Advance(_) | Step::Repeat(_) | Step::Abandon(_) if waiting == 0 => {}
            Step::Advance(at) => {
                let request = self.requests.remove(at % waiting);
                self.advance(request);
            }
            Step::Repeat(at) => self.requests.push(Request { level: 0, ..self.requests[at % waiting].clone() }),
            Step::Abandon(at) => drop(self.requests.remove(at % waiting)),
            Step::Free { namespace } => {
                let left = self.stored[namespace] / 2;
                self.stored[namespace] = left;
                self.store(namespace, |_| left);
            }
            Step::Finish { namespace, .. } if self.admitted[namespace].is_empty() => {}
            Step::Finish { namespace, is_stored } => {
                self.stored[namespace] += self.admitted[namespace].remove(0).1 * u32::from(is_stored);
            }
            Step::Recount { namespace } => {
                let safe = self.admitted[namespace].first().map_or(self.ago(0).1[namespace].0, |it| it.0);
                let stored = self.stored[namespace];
                self.store(namespace, |_| stored);
                self.history.last_mut().unwrap()[namespace].2 = safe;
            }
            Step::Void { namespace } => self.store(namespace, |pods| pods),
            Step::Count { level, lag } => {
                let (position, quotas) = self.ago(lag);
                let usage =
                    |at: usize| Usage { version: quotas[at].0, used: pods(quotas[at].1), recounted: quotas[at].2 };
                let members = (LEVELS[level].0..NAMESPACES).map(|at| (at.to_string(), Some(usage(at)))).collect();
                let count = Count { namespace_uid: "uid".into(), position, resources: [PODS.into()].into(), members };
                if let Some(settled) = self.ledgers[level].settled(&count) {
                    self.ledgers[level] = serde_json::from_value(json!(settled)).unwrap();
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(crate::model::seeded())]

    #[test]
    fn a_limit_is_never_exceeded_and_can_always_be_reached(steps in prop::collection::vec(step(), 0..200)) {
        let mut world = World::new();
        for step in &steps {
            world.take(step);
            for (level, (_, hard)) in LEVELS.into_iter().enumerate() {
                prop_assert!(world.used(level) <= hard);
            }
        }
        world.requests.clear();
        for namespace in 0..NAMESPACES {
            world.admitted[namespace].clear();
            world.take(&Step::Void { namespace });
            world.take(&Step::Recount { namespace });
        }
        world.count_all();
        for (level, ledger) in world.ledgers.iter().enumerate() {
            prop_assert_eq!((ledger.rises().count(), ledger.used()), (0, &pods(world.used(level))));
        }
        // With no further count, and each request sent twice.
        for namespace in (0..NAMESPACES).rev().cycle().take(8 * NAMESPACES) {
            world.take(&Step::Ask { namespace, pods: 1, lag: 0 });
            world.take(&Step::Repeat(0));
            while !world.requests.is_empty() {
                world.take(&Step::Advance(0));
            }
        }
        prop_assert_eq!(world.used(1), LEVELS[1].1);
    }
}

#[test]
fn the_stored_format_holds_still() {
    let stored = json!({
        "namespaceUid": "uid", "asOf": 7, "used": {"pods": "3"},
        "claims": {"a": {
            "version": 9, "from": {"pods": "1"}, "to": {"pods": "2"}, "floor": {"pods": "2"}, "sealed": [9, {"pods": "2"}],
        }},
    });
    let mut ledger: Ledger = serde_json::from_value(stored.clone()).unwrap();
    let update = Update { namespace: "b".into(), version: 7, old: pods(2), new: pods(4) };
    let figures = "requested: pods=2, used: pods=4, limited: pods=5";
    assert_eq!(ledger.book(&update, &limit(5)), Err(Refusal::Exceeded("cap".into(), figures.into())));
    assert_eq!(json!(ledger), stored);

    let count = |uid: &str, position| Count {
        namespace_uid: uid.into(),
        position,
        resources: [PODS.into()].into(),
        members: [("a".into(), None)].into(),
    };
    let claims_left = |count| ledger.settled(&count).map(|ledger| ledger.claims().count());
    let counts = [count("uid", 6), count("uid", 8), count("uid", 9), count("restored", 6)];
    assert_eq!(counts.map(claims_left), [None, Some(1), Some(0), Some(0)]);
}

#[test]
fn a_fall_that_is_not_counted_yet_is_waited_for() {
    let count = |version, used| Count {
        namespace_uid: "uid".into(),
        position: version,
        resources: [PODS.into()].into(),
        members: [("a".into(), Some(Usage { version, used: pods(used), recounted: 0 }))].into(),
    };
    let mut full = Ledger::default().settled(&count(5, 4)).unwrap();
    let update = Update { namespace: "a".into(), version: 6, old: pods(3), new: pods(4) };
    assert_eq!(full.book(&update, &limit(4)), Err(Refusal::Uncounted));
    assert_eq!(full.settled(&count(6, 3)).unwrap().book(&update, &limit(4)), Ok(()));
}

#[test]
fn the_highest_limits_get_room_first_and_each_level_is_in_the_hash() {
    let hard = (0..MOST_RESOURCES).map(|n| (format!("a/r{n}"), Quantity::default())).chain(pods(2)).collect();
    let level = |name: &str, count| (name.to_owned(), limit(count).to_vec());
    let levels = [("team".to_owned(), vec![Limit { hard, ..Limit::default() }]), level("org", 5)];
    let (least, cut) = measured(&levels);
    assert_eq!((least.len(), least[PODS], cut), (MOST_RESOURCES, pods(2)[PODS], vec!["team"]));

    let known = hash(&[level("team", 2), level("org", 5)]);
    assert_eq!(known, hash(&[level("team", 2), ("between".into(), Vec::new()), level("org", 5)]));
    for above in [vec![], vec![level("org", 6)], vec![level("other", 5)]] {
        assert_ne!(known, hash(&[vec![level("team", 2)], above].concat()));
    }
}
