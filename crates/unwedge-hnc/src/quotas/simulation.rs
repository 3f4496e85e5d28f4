//! Two nested ledgers under API servers that race, retry and give up, and under counts from caches that lag.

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
    /// After each change, each quota's version and pods.
    history: Vec<[(u64, u32); NAMESPACES]>,
    ledgers: [Ledger; LEVELS.len()],
    requests: Vec<Request>,
}

impl World {
    fn new() -> Self {
        let mut world = Self { history: vec![[(1, 0); NAMESPACES]], ledgers: Default::default(), requests: Vec::new() };
        world.count_all();
        world
    }

    fn count_all(&mut self) {
        (0..LEVELS.len()).for_each(|level| self.take(&Step::Count { level, lag: 0 }));
    }

    fn ago(&self, lag: usize) -> (u64, [(u64, u32); NAMESPACES]) {
        let at = (self.history.len() - 1).saturating_sub(lag);
        (at as u64 + 1, self.history[at])
    }

    fn store(&mut self, namespace: usize, change: impl FnOnce(u32) -> u32) {
        let (position, mut quotas) = self.ago(0);
        quotas[namespace] = (position + 1, change(quotas[namespace].1));
        self.history.push(quotas);
    }

    fn used(&self, level: usize) -> u32 {
        self.ago(0).1[LEVELS[level].0..].iter().map(|(_, pods)| pods).sum()
    }

    fn advance(&mut self, mut request: Request) {
        let Some((first, hard)) = LEVELS.get(request.level) else {
            if self.ago(0).1[request.namespace].0 == request.update.version {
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
                let (version, old) = self.ago(lag).1[namespace];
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
            Step::Free { namespace } => self.store(namespace, |pods| pods / 2),
            Step::Void { namespace } => self.store(namespace, |pods| pods),
            Step::Count { level, lag } => {
                let (position, quotas) = self.ago(lag);
                let usage = |at: usize| Usage { version: quotas[at].0, used: pods(quotas[at].1) };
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
        (0..NAMESPACES).for_each(|namespace| world.take(&Step::Void { namespace }));
        world.count_all();
        for (level, ledger) in world.ledgers.iter().enumerate() {
            prop_assert_eq!((ledger.claims().count(), ledger.used()), (0, &pods(world.used(level))));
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
        "claims": {"a": {"version": 9, "from": {"pods": "1"}, "to": {"pods": "2"}}},
    });
    let mut ledger: Ledger = serde_json::from_value(stored.clone()).unwrap();
    let update = Update { namespace: "b".into(), version: 8, old: pods(2), new: pods(4) };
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
