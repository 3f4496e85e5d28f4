//! What the watch says of the Leases. It makes handovers quick; safety never rests on it.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use k8s_openapi::api::coordination::v1::Lease;
use kube::core::Expression;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{elector::Elector, record::Record};
use crate::{
    cache::{Caches, Change, Entry, Feed, Listener, Shard, Watch},
    key::Key,
    status::{leases::Bucket, summary},
};

/// The latest version of each Lease that has changed, or none for one that was deleted.
#[derive(Default)]
pub(super) struct News {
    changed: Mutex<BTreeMap<Key, Option<Arc<Entry>>>>,
    pub bell: Notify,
}

impl News {
    /// It goes on for as long as the feed is held. It takes in unlabelled Leases too, such as client-go makes.
    pub fn follow(caches: &Caches, namespace: &str) -> (Arc<Self>, Arc<Feed>) {
        let watch = Watch::<Lease>::all().selector(Expression::DoesNotExist(summary::LABEL.into())).optional();
        let (news, feed) = (Arc::<Self>::default(), Feed::new(caches, watch.spec, vec![Some(namespace.into())]));
        feed.listen(&news);
        feed.start();
        (news, feed)
    }

    pub fn tell(&self, elector: &mut Elector, operator: &str, now: Instant) {
        let changed = std::mem::take(&mut *self.changed.lock());
        for (bucket, entry) in
            changed.into_iter().filter_map(|(key, it)| Some((Bucket::named(operator, key.name())?, it)))
        {
            match entry.and_then(|entry| entry.decode().ok()) {
                Some(lease) => elector.heard(bucket, Record::of(lease), now),
                None => elector.doubt(),
            }
        }
    }
}

impl Listener for News {
    fn changed(&self, changes: &[Change], _: bool) {
        self.changed.lock().extend(changes.iter().map(|change| (change.key().clone(), change.new.clone())));
        self.bell.notify_one();
    }

    fn settled(&self, _: &Shard) {}

    fn regrouped(&self, _: &[Arc<Shard>]) {}
}
