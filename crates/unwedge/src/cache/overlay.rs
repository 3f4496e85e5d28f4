//! Our own writes and deletions, which lie over the store until the watch catches up with them. No I/O.

use std::{cmp::Ordering, sync::Arc, time::Instant};

use foldhash::HashMap;

use super::{Entry, entry::compare_versions, terms::Term};
use crate::key::Key;

/// The pass that made a write: its controller's id, and its key.
pub(crate) type Author = (u64, Key);

pub(super) struct Written {
    pub entry: Arc<Entry>,
    /// None if the write took the object out of the watch's selector.
    pub terms: Option<Vec<Term>>,
    at: Instant,
    echoes: Vec<(Box<str>, Author)>,
}

/// A deletion has no version to compare, so it hides one UID for as long as the store has that.
struct Deleted {
    key: Key,
    at: Instant,
    writer: Option<Author>,
}

#[derive(Default)]
pub(super) struct Overlay {
    /// The resourceVersion that the watch has reached.
    pub position: String,
    pub written: HashMap<Key, Written>,
    deleted: HashMap<Box<str>, Deleted>,
}

impl Overlay {
    pub fn is_empty(&self) -> bool {
        self.written.is_empty() && self.deleted.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.written.keys().chain(self.deleted.values().map(|deleted| &deleted.key))
    }

    /// What a read sees, given what the watch has.
    pub fn over<'a>(&'a self, key: &Key, watched: Option<&'a Arc<Entry>>) -> Option<&'a Arc<Entry>> {
        let seen = self.written.get(key).map_or(watched, |written| written.terms.as_ref().map(|_| &written.entry));
        seen.filter(|entry| self.deleted.is_empty() || !self.deleted.contains_key(entry.uid()))
    }

    pub fn write(&mut self, entry: Arc<Entry>, terms: Option<Vec<Term>>, writer: Option<Author>, at: Instant) {
        let known = self.written.get(&entry.key).map(|known| known.entry.version());
        if is_after(entry.version(), known.unwrap_or(&self.position)) && is_after(entry.version(), &self.position) {
            let mut echoes = self.written.remove(&entry.key).map(|known| known.echoes).unwrap_or_default();
            echoes.extend(writer.map(|writer| (entry.version().into(), writer)));
            self.written.insert(entry.key.clone(), Written { entry, terms, at, echoes });
        }
    }

    pub fn delete(&mut self, entry: &Entry, writer: Option<Author>, at: Instant) {
        self.deleted.insert(entry.uid().into(), Deleted { key: entry.key.clone(), at, writer });
    }

    /// The watch has an event for this key. Returns who wrote that version, if we did.
    pub fn reach(&mut self, key: &Key, version: &str) -> Option<Author> {
        version.clone_into(&mut self.position);
        let written = self.written.get_mut(key)?;
        let echo = written.echoes.extract_if(.., |(echo, _)| **echo == *version).next();
        if !is_after(written.entry.version(), version) {
            self.written.remove(key);
        }
        echo.map(|(_, writer)| writer)
    }

    /// The watch has seen this object go. Returns who deleted it, if we did.
    pub fn bury(&mut self, entry: &Entry) -> Option<Author> {
        self.deleted.remove(entry.uid())?.writer
    }

    /// The store is current with `version`, and `watched` looks into it.
    pub fn advance<'a>(&mut self, version: &str, watched: impl Fn(&Key) -> Option<&'a Arc<Entry>>) {
        version.clone_into(&mut self.position);
        self.written.retain(|_, written| is_after(written.entry.version(), version));
        self.deleted.retain(|uid, Deleted { key, .. }| {
            self.written.contains_key(key) || watched(key).is_some_and(|entry| entry.uid() == &**uid)
        });
    }

    /// A list shows all that was done before it began, unless etcd was restored and that was undone.
    pub fn forget_before(&mut self, begun: Instant) {
        self.written.retain(|_, written| written.at > begun);
        self.deleted.retain(|_, deleted| deleted.at > begun);
    }
}

fn is_after(version: &str, other: &str) -> bool {
    compare_versions(version, other) == Some(Ordering::Greater)
}
