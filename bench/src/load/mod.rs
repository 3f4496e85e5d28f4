//! The objects that the contenders are run on. The same seed gives the same objects.

mod pods;

use fastrand::Rng;
use k8s_openapi::{
    ByteString,
    api::core::v1::{Pod, Secret},
};
use kube::Resource;
use serde_json::{Map, Value, json};
use unwedge_bench_common::{Widget, Workload};

use crate::setup::Setup;

const NAMESPACES: usize = 20;
/// Not zero, which Go cannot tell from a status that was never written.
pub const FIRST_REVISION: u64 = 1;
/// How many Widgets each contender has, in a namespace of its own, when it writes.
pub const PARENTS: usize = 100;
const WORDS: [&str; 24] = [
    "api", "audit", "auth", "billing", "cache", "cart", "catalog", "edge", "export", "feed", "gateway", "index",
    "ledger", "mail", "media", "order", "price", "queue", "report", "search", "session", "stock", "token", "worker",
];

/// What one plane holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Load {
    Pods,
    Widgets,
    /// Widgets that get children.
    Parents,
    /// Nothing: Pods are offered, and never stored.
    Admission,
    Secrets,
}

/// An object to create.
pub struct Draft {
    pub namespace: String,
    pub name: String,
    pub object: Value,
    /// The server drops the status of a new object, so it takes a request of its own.
    pub status: Option<Value>,
}

impl Load {
    pub fn of(workload: Workload) -> Self {
        match workload {
            Workload::Pods | Workload::SlimPods | Workload::OwnedPods | Workload::PodLists => Self::Pods,
            Workload::Widgets | Workload::Rounds => Self::Widgets,
            Workload::Children => Self::Parents,
            Workload::Defaulting | Workload::Validation => Self::Admission,
            Workload::Secrets => Self::Secrets,
        }
    }

    pub fn path(self, namespace: Option<&str>) -> String {
        match self {
            Self::Pods | Self::Admission => Pod::url_path(&(), namespace),
            Self::Widgets | Self::Parents => Widget::url_path(&(), namespace),
            Self::Secrets => Secret::url_path(&(), namespace),
        }
    }

    /// Its objects, for `--objects`.
    pub fn drafts(self, seed: u64, objects: usize) -> Box<dyn Iterator<Item = Draft>> {
        let mut rng = Rng::with_seed(seed);
        match self {
            Self::Pods => Box::new(pods::drafts(rng, objects)),
            Self::Widgets => Box::new((0..objects).map(move |number| widget(&mut rng, namespace(number), number))),
            Self::Secrets => Box::new((0..objects / 2).map(move |number| secret(&mut rng, number))),
            Self::Admission => Box::new(std::iter::empty()),
            Self::Parents => {
                let writers = Setup::ALL.iter().filter(|setup| setup.runs(Workload::Children));
                Box::new(writers.flat_map(move |&setup| parents(seed, setup, PARENTS)))
            }
        }
    }
}

/// The same Widgets for each set-up, in the namespace of its name.
pub fn parents(seed: u64, setup: Setup, count: usize) -> impl Iterator<Item = Draft> {
    let mut rng = Rng::with_seed(seed);
    (0..count).map(move |number| widget(&mut rng, setup.to_string(), number))
}

pub fn widget(rng: &mut Rng, namespace: String, number: usize) -> Draft {
    let endpoint =
        |index| json!({"name": format!("{}-{index}", word(rng)), "port": rng.u16(1024..), "path": phrase(rng, "/", 3)});
    let endpoints: Vec<_> = (0..2 + number % 4).map(endpoint).collect();
    let settings: Map<_, _> = (0..rng.usize(4..10)).map(|_| (phrase(rng, ".", 2), hex(rng, 16).into())).collect();
    let spec = json!({"revision": FIRST_REVISION, "image": image(rng), "replicas": rng.u8(1..10), "endpoints": endpoints, "settings": settings});
    let name = format!("widget-{number}");
    let metadata = json!({"name": name, "labels": {"app": phrase(rng, "-", 2), "tier": word(rng)}});
    let object =
        json!({"apiVersion": Widget::api_version(&()), "kind": Widget::kind(&()), "metadata": metadata, "spec": spec});
    Draft { namespace, name, object, status: None }
}

fn secret(rng: &mut Rng, number: usize) -> Draft {
    let mut bytes = |lengths| json!(ByteString((0..rng.usize(lengths)).map(|_| rng.u8(..)).collect()));
    let data = json!({"key": bytes(256..2048), "certificate": bytes(1024..4096)});
    let name = format!("{}-{number}", word(rng));
    let object = json!({"metadata": {"name": name, "labels": {"app": phrase(rng, "-", 2)}}, "data": data});
    Draft { namespace: namespace(number), name, object, status: None }
}

fn namespace(number: usize) -> String {
    format!("team-{}", number % NAMESPACES)
}

fn word(rng: &mut Rng) -> &'static str {
    WORDS[rng.usize(..WORDS.len())]
}

fn phrase(rng: &mut Rng, separator: &str, words: usize) -> String {
    (0..words).map(|_| word(rng)).collect::<Vec<_>>().join(separator)
}

fn hex(rng: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| rng.digit(16)).collect()
}

fn image(rng: &mut Rng) -> String {
    format!("images.example/{}:{}.{}.{}", phrase(rng, "/", 2), rng.u8(1..5), rng.u8(..30), rng.u8(..10))
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use unwedge_bench_common::{GROUP_LABEL, GROUP_SIZE};

    use super::*;

    #[test]
    fn the_seed_decides_the_objects_and_their_names_are_distinct() {
        for load in [Load::Pods, Load::Widgets, Load::Parents, Load::Secrets] {
            let objects = |seed| load.drafts(seed, 300).map(|draft| (draft.object, draft.status)).collect::<Vec<_>>();
            assert!(objects(1) == objects(1) && objects(1) != objects(2), "{load:?}");
            let names: BTreeSet<_> = load.drafts(1, 300).map(|draft| (draft.namespace, draft.name)).collect();
            assert_eq!(names.len(), objects(1).len(), "{load:?}");
        }
    }

    #[test]
    fn each_group_and_each_node_has_as_many_pods_as_a_list_is_to_find() {
        let mut sizes = BTreeMap::<String, usize>::new();
        for Draft { object, .. } in Load::Pods.drafts(1, 300) {
            for value in [&object["metadata"]["labels"][GROUP_LABEL], &object["spec"]["nodeName"]] {
                *sizes.entry(value.to_string()).or_default() += 1;
            }
        }
        assert_eq!(sizes.into_values().collect::<Vec<_>>(), [GROUP_SIZE; 6]);
    }
}
