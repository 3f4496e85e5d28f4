//! One watch for each source, however many read it, for as long as any does.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::Mutex;

use super::{
    Shard,
    shard::Source,
    sync::{Common, WatchLoop},
};
use crate::{
    client::Client,
    health::{Health, Task, supervise},
    status::SubjectKind,
};

#[derive(Clone)]
pub(crate) struct Caches {
    common: Arc<Common>,
    watches: Arc<Mutex<BTreeMap<Source, Weak<Watched>>>>,
}

/// A shard and the task that fills it. The task ends with the last reference.
pub(super) struct Watched {
    pub shard: Arc<Shard>,
    common: Arc<Common>,
    task: OnceLock<Task>,
}

impl Caches {
    /// Of `managedFields`, only those of managers whose names start with `manager_prefix` are kept.
    pub fn new(client: Client, health: Arc<Health>, manager_prefix: &str) -> Self {
        let (probes, rechecks) = Default::default();
        let runtime = tokio::runtime::Handle::current();
        let common = Common { runtime, client, health, manager_prefix: manager_prefix.into(), probes, rechecks };
        Self { common: Arc::new(common), watches: Arc::default() }
    }

    pub(super) fn watch(&self, source: Source) -> Arc<Watched> {
        let mut watches = self.watches.lock();
        watches.get(&source).and_then(Weak::upgrade).unwrap_or_else(|| {
            let shard = Arc::new(Shard::new(source.clone()));
            let watched = Arc::new(Watched { shard, common: self.common.clone(), task: OnceLock::new() });
            watches.insert(source, Arc::downgrade(&watched));
            watched
        })
    }

    pub(super) fn health(&self) -> &Arc<Health> {
        &self.common.health
    }

    /// The runtime that watches and passes run on.
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.common.runtime
    }

    /// Has each watch ask the server again soon, whether it is open or broken.
    pub fn recheck(&self) {
        self.common.rechecks.send_replace(());
    }

    /// In order of resource.
    pub fn shards(&self) -> Vec<Arc<Shard>> {
        let mut watches = self.watches.lock();
        watches.retain(|_, watched| watched.strong_count() > 0);
        watches.values().filter_map(Weak::upgrade).map(|watched| watched.shard.clone()).collect()
    }
}

impl Watched {
    pub fn start(&self) {
        self.task.get_or_init(|| {
            let _inside = self.common.runtime.enter();
            let (shard, common) = (self.shard.clone(), self.common.clone());
            let flag = common.health.flag(SubjectKind::Task, None, WatchLoop::subject(&shard));
            supervise(flag, move || WatchLoop::new(shard.clone(), common.clone()).run())
        });
    }
}
