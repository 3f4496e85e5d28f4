use std::sync::{Arc, OnceLock, Weak};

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
/// let listed = Namespaces::default();
/// let pods = Watch::<Pod>::all().in_changing_namespaces(&listed);
/// // At any time, as from a pass that has read a list:
/// listed.replace(["shop", "billing"]);
/// ```
#[derive(Clone, Default)]
pub struct Namespaces(Arc<Set>);

#[derive(Default)]
struct Set {
    selector: Option<WatchSpec>,
    /// The watch of the Namespaces that the selector matches.
    driver: OnceLock<Arc<Feed>>,
    members: Mutex<Members>,
}

#[derive(Default)]
struct Members {
    listed: Vec<String>,
    /// None until the driver has synced.
    matched: Option<Vec<String>>,
    feeds: Vec<Weak<Feed>>,
}

impl Namespaces {
    /// The namespaces whose labels match. The operator is granted `list` and `watch` on Namespaces.
    pub fn matching(selector: impl Into<Selector>) -> Self {
        let selector = Some(Watch::<PartialObjectMeta<Namespace>>::all().selector(selector).spec);
        Self(Arc::new(Set { selector, ..Default::default() }))
    }

    /// Makes these the members, beside any that a selector matches.
    pub fn replace(&self, names: impl IntoIterator<Item = impl Into<String>>) {
        self.0.update(|members| members.listed = names.into_iter().map(Into::into).collect());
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

impl Set {
    fn update(&self, change: impl FnOnce(&mut Members)) {
        let mut members = self.members.lock();
        change(&mut members);
        members.feeds.retain(|feed| feed.strong_count() > 0);
        if self.selector.is_none() || members.matched.is_some() {
            let mut names: Vec<_> = members.listed.iter().chain(members.matched.iter().flatten()).cloned().collect();
            names.sort();
            names.dedup();
            members.feeds.iter().filter_map(Weak::upgrade).for_each(|feed| feed.regroup(&names));
        }
    }

    fn follow_driver(&self) {
        // Read under the set's lock, so that an older reading never replaces a newer one.
        self.update(|members| {
            for shard in self.driver.get().into_iter().flat_map(|driver| driver.shards()) {
                if let Ok(contents) = shard.read(&mut |_| {}) {
                    members.matched = Some(contents.store.all_watched().map(|entry| entry.key.name().into()).collect());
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
    }

    fn regrouped(&self, _: &[Arc<Shard>]) {}
}
