//! For the CLI, the test kit and the benchmark, which are released with this crate. It is not part of the API.

use std::{sync::Arc, time::Instant};

use serde::de::DeserializeOwned;

use crate::{
    Key, Result,
    cache::{
        Entry,
        ingest::{Packer, RawObject},
        store::Store,
        wire::{Event, EventType, Lines, Page},
    },
    client::ApiType,
    controller::schedule::{self, Lane},
};
pub use crate::{
    client::as_yaml,
    settings::example::{CHECKSUM_ANNOTATION, EXAMPLE_KEY, example_checksum, example_faults},
    settings::scalars::duration,
    status::words::counted,
};

/// The Leases of the election.
pub mod leases {
    pub use crate::status::leases::{LABEL, describe};
}

/// The summary that each replica publishes.
pub mod summary {
    pub use crate::status::summary::*;
}

/// The cache of one watch, fed by hand.
pub struct Cache {
    packer: Packer,
    store: Store,
    listed: Vec<Arc<Entry>>,
    lines: Lines,
}

impl Cache {
    /// An empty cache for objects of type `K`.
    pub fn of<K: kube::Resource<DynamicType = ()> + 'static>() -> Self {
        let (store, listed, lines) = Default::default();
        Self { packer: Packer::new(ApiType::of::<K>(), "bench/".into()), store, listed, lines }
    }

    /// Takes one page of a list, in chunks cut anywhere. The page with no `continue` token replaces the contents.
    pub fn feed_page<'a>(&mut self, chunks: impl IntoIterator<Item = &'a [u8]>) -> Result<()> {
        let mut keep = |object: RawObject<'_>| self.listed.push(Arc::new(self.packer.pack(&object)));
        let mut page = Page::default();
        chunks.into_iter().try_for_each(|chunk| page.feed(chunk, &mut keep))?;
        let meta = page.finish(&mut keep)?;
        if meta.r#continue.is_empty() {
            self.store.replace(std::mem::take(&mut self.listed), &meta.resource_version, Instant::now());
        }
        Ok(())
    }

    /// Takes bytes of a watch, cut anywhere.
    pub fn feed_events(&mut self, bytes: &[u8]) -> Result<()> {
        self.lines.feed(bytes)?;
        while let Some(line) = self.lines.peek() {
            let Event { r#type, object } = Event::read(line)?;
            match r#type {
                EventType::Put => drop(self.store.put(Arc::new(self.packer.pack(&object)))),
                EventType::Deleted => drop(self.store.remove(&object.key(), &object.version())),
                EventType::Bookmark | EventType::Error => self.store.advance(&object.version()),
            }
            self.lines.advance();
        }
        Ok(())
    }

    /// Keeps an index on a label from now on, as a query for it would.
    pub fn index_label(&mut self, key: &str) {
        self.store.index_label(key);
    }

    /// How many objects it holds.
    pub fn objects(&self) -> usize {
        self.store.len()
    }

    /// Decodes an object afresh, as a reconciler's own object is.
    pub fn decode<T: DeserializeOwned>(&self, key: &Key) -> Result<Option<T>> {
        self.store.get(key).map(|entry| entry.decode()).transpose()
    }

    /// Reads an object through the cache of decoded ones, as a `Reader` does.
    pub fn get<T: DeserializeOwned + Send + Sync + 'static>(&self, key: &Key) -> Result<Option<Arc<T>>> {
        self.store.get(key).map(|entry| entry.decode_shared()).transpose()
    }
}

/// One controller's queue.
#[derive(Default)]
pub struct Queue(schedule::Queue);

impl Queue {
    /// Makes a key due, for a change or as part of a backlog.
    pub fn wake(&mut self, key: &Key, is_backlog: bool, now: Instant) {
        self.0.wake(key, if is_backlog { Lane::Backlog } else { Lane::Change }, now);
    }

    /// Starts and ends the next pass, and returns its key.
    pub fn pass(&mut self) -> Option<Key> {
        let (key, ..) = self.0.start(usize::MAX)?;
        self.0.finish(&key);
        Some(key)
    }
}
