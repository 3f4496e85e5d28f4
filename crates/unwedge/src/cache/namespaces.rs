use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock, Weak},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::{PartialObjectMeta, Selector};
use parking_lot::Mutex;

use super::{Caches, Change, Feed, Listener, Shard, Watch, WatchSpec};

/// A set of namespaces that changes while the operator runs. Give it to [`Watch::in_changing_namespaces`].
///
/// Watches start and stop as namespaces join and leave. The objects of one that leaves are no longer looked after:
/// they get no more passes, and are not taken for deleted. A read there makes a pass wait, as `NotWatched`.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use unwedge::{Namespaces, Watch};
///
/// let labelled = Namespaces::matching(kube::core::Expression::Equal("mesh".into(), "on".into()));
/// let pods = Watch::<Pod>::all().in_changing_namespaces(&labelled);
///
/// let (listed, list) = Namespaces::listed();
/// let pods = Watch::<Pod>::all().in_changing_namespaces(&listed);
/// // At any time, as from a pass that has read the names:
/// list.replace(["shop", "billing"]);
/// ```
#[derive(Clone)]
pub struct Namespaces(Arc<Set>);

/// Says which namespaces a set has. From [`Namespaces::listed`].
#[derive(Clone)]
pub struct NamespaceList(Arc<Set>);

#[derive(Default)]
struct Set {
    selector: Option<WatchSpec>,
    /// The watch of the Namespaces that the selector matches.
    driver: OnceLock<Arc<Feed>>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    /// Sorted. None until the driver has synced, or the list is given.
    names: Option<Vec<String>>,
    feeds: Vec<Weak<Feed>>,
}

impl Namespaces {
    /// The namespaces whose labels match. The operator is granted `list` and `watch` on Namespaces.
    pub fn matching(selector: impl Into<Selector>) -> Self {
        let selector = Some(Watch::<PartialObjectMeta<Namespace>>::all().selector(selector).spec);
        Self(Arc::new(Set { selector, ..Default::default() }))
    }

    /// A set that the operator fills itself. Until it first does, the set is unknown, not empty: reads wait, and the
    /// watches are reported as waiting.
    pub fn listed() -> (Self, NamespaceList) {
        let set = Arc::<Set>::default();
        (Self(set.clone()), NamespaceList(set))
    }

    pub(crate) fn selector(&self) -> Option<&WatchSpec> {
        self.0.selector.as_ref()
    }

    pub(super) fn driver(&self) -> Option<&Arc<Feed>> {
        self.0.driver.get()
    }

    /// Keeps a feed's namespaces current from now on.
    pub(super) fn govern(&self, feed: &Arc<Feed>, caches: &Caches) {
        if let Some(selector) = &self.0.selector {
            let mut is_new = false;
            let driver = self.0.driver.get_or_init(|| {
                is_new = true;
                Feed::new(caches, selector.clone(), vec![None])
            });
            if is_new {
                driver.listen(&self.0);
                self.0.follow_driver();
            }
        }
        self.0.update(|members| members.feeds.push(Arc::downgrade(feed)));
    }
}

impl NamespaceList {
    /// Makes these the members.
    pub fn replace(&self, names: impl IntoIterator<Item = impl Into<String>>) {
        let names: BTreeSet<String> = names.into_iter().map(Into::into).collect();
        self.0.update(|members| members.names = Some(names.into_iter().collect()));
    }
}

impl Set {
    fn update(&self, change: impl FnOnce(&mut Members)) {
        let mut members = self.members.lock();
        change(&mut members);
        members.feeds.retain(|feed| feed.strong_count() > 0);
        if let Some(names) = &members.names {
            members.feeds.iter().filter_map(Weak::upgrade).for_each(|feed| feed.regroup(names));
        }
    }

    fn follow_driver(&self) {
        // Read under the set's lock, so that an older reading never replaces a newer one.
        self.update(|members| {
            for shard in self.driver.get().into_iter().flat_map(|driver| driver.shards()) {
                if let Ok(contents) = shard.read(&mut |_| {}) {
                    members.names = Some(contents.store.all_watched().map(|entry| entry.key.name().into()).collect());
                }
            }
        });
    }
}

impl Listener for Set {
    fn changed(&self, changes: &[Change], _: bool) {
        if changes.iter().any(|change| change.old.is_none() || change.new.is_none()) {
            self.follow_driver();
        }
    }

    fn settled(&self, _: &Shard) {
        self.follow_driver();
        self.members.lock().feeds.iter().filter_map(Weak::upgrade).for_each(|feed| feed.announce());
    }

    fn regrouped(&self, _: &[Arc<Shard>]) {}
}
