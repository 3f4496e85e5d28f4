//! What stands behind one handle: the shards that its [`Watch`](super::Watch) covers, read as one.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use super::{
    Caches, Change, Entry, Indexer, Query, Shard, Topic, WatchSpec, registry::Watched, shard::Source, terms::Term,
};
use crate::{
    error::{Error, Result},
    key::Key,
};

pub(crate) struct Feed {
    pub id: u64,
    pub spec: WatchSpec,
    /// One for all namespaces, or one for each in order.
    watches: Vec<Arc<Watched>>,
}

impl Drop for Feed {
    fn drop(&mut self) {
        for shard in self.shards() {
            shard.required_by.fetch_sub(usize::from(!self.spec.is_optional), Relaxed);
        }
    }
}

impl Feed {
    /// `namespaces` is sorted; `[None]` stands for all.
    pub fn new(caches: &Caches, spec: WatchSpec, namespaces: &[Option<String>]) -> Self {
        let watch = |namespace: &Option<String>| {
            let watched = caches.watch(Source { namespace: namespace.clone(), ..spec.source() });
            watched.shard.required_by.fetch_add(usize::from(!spec.is_optional), Relaxed);
            watched
        };
        Self { id: crate::unique_id(), watches: namespaces.iter().map(watch).collect(), spec }
    }

    pub fn start(&self) {
        self.watches.iter().for_each(|watched| watched.start());
    }

    pub fn shards(&self) -> impl Iterator<Item = &Arc<Shard>> {
        self.watches.iter().map(|watched| &watched.shard)
    }

    pub fn add_indexer(&self, indexer: &Arc<Indexer>) {
        self.shards().for_each(|shard| shard.edit(|contents| contents.store.add_indexer(indexer)));
    }

    /// The shard that covers a namespace. Of one that is not watched nothing is known, which is not "empty".
    pub fn shard(&self, namespace: Option<&str>) -> Result<&Arc<Shard>> {
        let covers = |watched: &Arc<Watched>| match &watched.shard.source.namespace {
            None => std::cmp::Ordering::Equal,
            Some(watched) => Some(&**watched).cmp(&namespace),
        };
        self.watches.binary_search_by(covers).map(|at| &self.watches[at].shard).map_err(|_| match namespace {
            None => self.needs_namespace(),
            Some(namespace) => {
                Error::internal(format!("{} are not watched in namespace {namespace}", self.spec.resource))
                    .fix("add it to --watch-namespaces, or to the handle's Watch")
                    .permanent()
            }
        })
    }

    /// A key with no namespace, of a namespaced type, is looked for in `home`.
    ///
    /// Subscribing happens under the shard's lock, so no change falls between it and the read.
    pub fn get(&self, key: &Key, home: Option<&str>, subscribe: &mut dyn FnMut(Topic)) -> Result<Option<Arc<Entry>>> {
        if self.spec.name.as_ref().is_some_and(|name| name != key.name()) {
            return Err(
                Error::internal(format!("{} {key} is not the one that is watched", self.spec.resource)).permanent()
            );
        }
        let namespace = key.namespace().or(home);
        let contents = self.shard(namespace)?.read(subscribe)?;
        let namespace = match contents.is_namespaced() {
            true => Some(namespace.ok_or_else(|| self.needs_namespace())?),
            false => None,
        };
        let moved = (namespace != key.namespace()).then(|| Key::namespaced(namespace.unwrap_or_default(), key.name()));
        let key = moved.as_ref().unwrap_or(key);
        subscribe(Topic::object(self.id, key));
        Ok(contents.store.get(key).cloned())
    }

    /// What matches `query`, and has `indexed` if that is given, in order of key.
    pub fn select(
        &self,
        query: &Query,
        indexed: Option<(&Indexer, &str)>,
        home: Option<&str>,
        subscribe: &mut dyn FnMut(Topic),
    ) -> Result<Vec<Arc<Entry>>> {
        let namespace = query.namespace(home)?;
        let label = query.equality().filter(|_| indexed.is_none());
        let term = match (indexed, label) {
            (Some((indexer, value)), _) => indexer.term(value),
            (None, Some((key, value))) => Term::label(key, value),
            (None, None) => Term::ANY,
        };
        let shards = match namespace {
            Some(_) => vec![self.shard(namespace)?],
            None => self.shards().collect(),
        };
        let mut found = Vec::new();
        for shard in shards {
            if let Some((key, _)) =
                label.filter(|(key, _)| !shard.peek(|contents| contents.store.is_label_indexed(key)))
            {
                shard.edit(|contents| contents.store.index_label(key));
            }
            let contents = shard.read(subscribe)?;
            let namespace = namespace.filter(|_| contents.is_namespaced());
            subscribe(Topic::term(self.id, term, namespace));
            if let Some((indexer, _)) = indexed {
                subscribe(Topic::term(self.id, indexer.unknown(), namespace));
                contents.store.check_index(indexer, namespace)?;
            }
            found.append(&mut contents.store.select(term, namespace));
        }
        if query.conditions() > usize::from(label.is_some()) {
            found.retain(|entry| query.matches(entry));
        }
        Ok(found)
    }

    /// All that a pass may have subscribed to, if it is to be woken by this change.
    pub fn topics<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = Topic> + 'a {
        let namespaces = [None].into_iter().chain(change.key().namespace().map(Some));
        let terms = namespaces.flat_map(move |namespace| {
            [&Term::ANY].into_iter().chain(&change.terms).map(move |&term| Topic::term(self.id, term, namespace))
        });
        terms.chain([Topic::object(self.id, change.key())])
    }

    fn needs_namespace(&self) -> Error {
        let message =
            format!("{} are namespaced, and neither the name nor the pass's key has a namespace", self.spec.resource);
        Error::internal(message).fix("name it with Key::namespaced").permanent()
    }
}
