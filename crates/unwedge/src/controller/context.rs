use std::sync::Arc;

use parking_lot::Mutex;

use super::core::{Core, Stamp, Trace};
use crate::{
    cache::{Entry, Feed, Indexer, Query, Shard, Topic},
    error::{Error, Result},
    key::Key,
};

/// One pass. Handles take it, so that what the pass reads wakes it again and what it writes does not.
pub struct Context {
    pub(super) core: Arc<Core>,
    key: Key,
    pub(super) trace: Mutex<Trace>,
    /// A reconciler's object, as of the pass's last write to it, and its shard.
    subject: Mutex<Option<(Arc<Entry>, Arc<Shard>)>>,
}

impl Context {
    pub(super) fn new(core: Arc<Core>, key: Key) -> Self {
        Self { core, key, trace: Mutex::default(), subject: Mutex::default() }
    }

    /// What this pass works on. For a [`Reconciler`](crate::Reconciler), its object's namespace and name.
    pub fn key(&self) -> &Key {
        &self.key
    }

    pub(super) fn get(&self, feed: &Arc<Feed>, key: &Key) -> Result<Option<Arc<Entry>>> {
        self.core.listen_to(feed);
        feed.get(key, self.key.namespace(), &mut |topic| self.subscribe(topic))
    }

    pub(super) fn select(
        &self,
        feed: &Arc<Feed>,
        query: &Query,
        indexed: Option<(&Indexer, &str)>,
    ) -> Result<Vec<Arc<Entry>>> {
        self.core.listen_to(feed);
        feed.select(query, indexed, self.key.namespace(), &mut |topic| self.subscribe(topic))
    }

    /// Reads the object of the pass's own key from a feed that the controller follows, and makes it the subject.
    pub(super) fn load_subject(&self, feed: &Feed) -> Result<Option<Arc<Entry>>> {
        // It wakes its own key anyway.
        let needless = Topic::object(feed.id, &self.key);
        let entry = feed.get(&self.key, None, &mut |topic| {
            if topic != needless {
                self.subscribe(topic)
            }
        })?;
        *self.subject.lock() = entry.clone().zip(Some(feed.shard(self.key.namespace())?.clone()));
        Ok(entry)
    }

    pub(super) fn subject(&self) -> Result<(Arc<Entry>, Arc<Shard>)> {
        self.subject.lock().clone().ok_or_else(|| {
            let error = Error::internal("children and status belong to an object, and a Handler's pass has none");
            error.fix("implement Reconciler, or write through Setup::client").permanent()
        })
    }

    /// Makes one of this pass's writes visible to reads. If it `is_change` of ours, its echo wakes others only.
    pub(super) fn note_write(&self, shard: &Shard, entry: &Arc<Entry>, is_change: bool) {
        if is_change {
            self.trace.lock().writes.insert(Stamp::of(entry));
        }
        shard.note_write(entry, is_change.then(|| (self.core.id, self.key.clone())));
        if let Some((subject, _)) = self.subject.lock().as_mut().filter(|(subject, _)| subject.uid() == entry.uid()) {
            *subject = entry.clone();
        }
    }

    /// Keeps a fact for this key's next pass. It lasts as long as each pass keeps it again.
    pub(super) fn remember(&self, fact: Topic) {
        self.trace.lock().topics.push(fact);
    }

    pub(super) fn recalls(&self, fact: Topic) -> bool {
        self.core.state.lock().subscriptions.had(&self.key, fact)
    }

    fn subscribe(&self, topic: Topic) {
        self.core.state.lock().subscriptions.add(&self.key, topic);
        self.trace.lock().topics.push(topic);
    }
}
