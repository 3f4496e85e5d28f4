//! The objects of one watch, and their indexes. No I/O.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Instant,
};

use foldhash::{HashMap, HashSet};

use super::{
    Entry,
    overlay::{Author, Overlay},
    terms::{Indexer, Term},
};
use crate::{
    error::{Error, Result},
    health,
    key::Key,
};

pub(crate) struct Change {
    pub old: Option<Arc<Entry>>,
    pub new: Option<Arc<Entry>>,
    /// The index terms of both.
    pub terms: Vec<Term>,
    /// Who wrote this version, if we did. That pass needs no waking for it.
    pub echo_of: Option<Author>,
}

impl Change {
    pub fn versions(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.old.iter().chain(&self.new)
    }

    pub fn key(&self) -> &Key {
        &self.versions().next().expect("a change has an old or a new version").key
    }
}

#[derive(Default)]
pub(crate) struct Store {
    objects: BTreeMap<Key, Arc<Entry>>,
    /// Reads go through it, so that `objects` is changed only by the watch.
    overlay: Overlay,
    indexed_labels: HashSet<String>,
    indexers: Vec<Weak<Indexer>>,
    postings: BTreeMap<(Term, Key), Arc<Entry>>,
    terms: HashMap<Key, Box<[Term]>>,
}

impl Store {
    pub fn len(&self) -> usize {
        self.objects.len()
    }

    /// The resourceVersion that the watch has reached.
    pub fn position(&self) -> &str {
        &self.overlay.position
    }

    /// As the watch last saw it.
    pub fn watched(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.objects.get(key)
    }

    pub fn all_watched(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.objects.values()
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Entry>> {
        self.overlay.over(key, self.objects.get(key))
    }

    /// The objects that have `term`, in order of key.
    pub fn select(&self, term: Term, namespace: Option<&str>) -> Vec<Arc<Entry>> {
        let first = namespace.map_or_else(Key::lowest, |namespace| Key::namespaced(namespace, ""));
        let is_inside = |entry: &&Arc<Entry>| namespace.is_none() || entry.key.namespace() == namespace;
        let mut found: Vec<_> = if term == Term::ANY {
            self.objects.range(first..).map(|(_, entry)| entry).take_while(is_inside).cloned().collect()
        } else {
            let postings = self.postings.range((term, first)..).take_while(|((other, _), _)| *other == term);
            postings.map(|(_, entry)| entry).take_while(is_inside).cloned().collect()
        };
        if !self.overlay.is_empty() {
            found.retain(|entry| !self.overlay.written.contains_key(&entry.key));
            let has_term = |terms: &Vec<Term>| term == Term::ANY || terms.contains(&term);
            let written = self.overlay.written.values().filter(|written| written.terms.as_ref().is_some_and(has_term));
            found.extend(written.map(|written| &written.entry).filter(is_inside).cloned());
            found.retain(|entry| self.overlay.over(&entry.key, Some(entry)).is_some());
            found.sort_by(|left, right| left.key.cmp(&right.key));
        }
        found
    }

    /// Fails if the index function failed on an object in `namespace`, since that object may belong in any answer.
    pub fn check_index(&self, indexer: &Indexer, namespace: Option<&str>) -> Result<()> {
        let Some(entry) = self.select(indexer.unknown(), namespace).into_iter().next() else { return Ok(()) };
        let error = health::catch(|| (indexer.extract)(&entry)).err();
        let error = error.unwrap_or_else(|| Error::internal("the index function failed on it"));
        Err(error.within(format!("cannot index {} {}", entry.api_type().kind, entry.key)))
    }

    pub fn is_label_indexed(&self, key: &str) -> bool {
        self.indexed_labels.contains(key)
    }

    pub fn index_label(&mut self, key: &str) {
        if self.indexed_labels.insert(key.into()) {
            self.add_terms(|entry| entry.label(key).map(|value| Term::label(key, value)).into_iter().collect());
        }
    }

    pub fn add_indexer(&mut self, indexer: &Arc<Indexer>) {
        self.indexers.retain(|indexer| indexer.strong_count() > 0);
        self.indexers.push(Arc::downgrade(indexer));
        self.add_terms(|entry| indexed(indexer, entry));
    }

    /// An added or modified object.
    pub fn put(&mut self, entry: Arc<Entry>) -> Option<Change> {
        let echo_of = self.overlay.reach(&entry.key, entry.version());
        self.set(&entry.key.clone(), Some(entry)).map(|change| Change { echo_of, ..change })
    }

    pub fn remove(&mut self, key: &Key, version: &str) -> Option<Change> {
        self.overlay.reach(key, version);
        let change = self.set(key, None)?;
        Some(Change { echo_of: change.old.as_ref().and_then(|old| self.overlay.bury(old)), ..change })
    }

    pub fn advance(&mut self, version: &str) {
        self.overlay.advance(version, |key| self.objects.get(key));
    }

    /// A complete list, begun at `begun`. Its version may be lower than ours, if etcd was restored.
    pub fn replace(&mut self, mut entries: Vec<Arc<Entry>>, version: &str, begun: Instant) -> Vec<Change> {
        let shown: Vec<_> = self.overlay.keys().map(|key| (key.clone(), self.get(key).cloned())).collect();
        entries.sort_by(|left, right| left.key.cmp(&right.key));
        let is_gone = |key: &&Key| entries.binary_search_by(|entry| entry.key.cmp(key)).is_err();
        let gone: Vec<_> = self.objects.keys().filter(is_gone).cloned().collect();
        let mut changes: Vec<_> = gone.iter().filter_map(|key| self.set(key, None)).collect();
        changes.extend(entries.into_iter().filter_map(|entry| self.set(&entry.key.clone(), Some(entry))));
        self.overlay.forget_before(begun);
        self.advance(version);
        // A write of ours that was undone before the watch saw it is a change to whoever has read it.
        for (key, old) in shown {
            let new = self.get(&key).cloned();
            if old.as_ref().zip(new.as_ref()).map_or(old.is_some() != new.is_some(), |(old, new)| !old.is_same(new)) {
                let terms = old.iter().chain(&new).flat_map(|entry| self.terms_of(entry)).collect();
                changes.push(Change { old, new, terms, echo_of: None });
            }
        }
        changes
    }

    /// The server's answer to one of our writes. With `writer`, that pass is not woken by the echo.
    pub fn note_write(&mut self, entry: Arc<Entry>, is_selected: bool, writer: Option<Author>, now: Instant) {
        if is_selected || self.get(&entry.key).is_some() {
            let terms = is_selected.then(|| self.terms_of(&entry));
            self.overlay.write(entry, terms, writer, now);
        }
    }

    pub fn note_deletion(&mut self, entry: &Entry, writer: Option<Author>, now: Instant) {
        if self.get(&entry.key).is_some_and(|seen| seen.uid() == entry.uid()) {
            self.overlay.delete(entry, writer, now);
        }
    }

    fn set(&mut self, key: &Key, mut new: Option<Arc<Entry>>) -> Option<Change> {
        let old = match &mut new {
            Some(new) => match self.objects.get_mut(key) {
                Some(old) if old.is_same(new) => return None,
                Some(old) => {
                    // All versions of an object, and the queues, then share one copy of its key.
                    Arc::get_mut(new).into_iter().for_each(|new| new.key = old.key.clone());
                    Some(std::mem::replace(old, new.clone()))
                }
                None => self.objects.insert(key.clone(), new.clone()),
            },
            None => Some(self.objects.remove(key)?),
        };
        let mut terms = self.terms.remove(key).unwrap_or_default().into_vec();
        for &term in &terms {
            self.postings.remove(&(term, key.clone()));
        }
        if let Some(new) = &new {
            let added = self.terms_of(new);
            terms.extend(&added);
            self.post(new, added);
        }
        terms.sort_unstable();
        terms.dedup();
        Some(Change { old, new, terms, echo_of: None })
    }

    fn terms_of(&self, entry: &Entry) -> Vec<Term> {
        let mut terms = Vec::from_iter(entry.owner);
        if !self.indexed_labels.is_empty() {
            let labels = entry.labels().filter(|(key, _)| self.is_label_indexed(key));
            terms.extend(labels.map(|(key, value)| Term::label(key, value)));
        }
        terms.extend(self.indexers.iter().filter_map(Weak::upgrade).flat_map(|indexer| indexed(&indexer, entry)));
        terms
    }

    fn add_terms(&mut self, terms_of: impl Fn(&Entry) -> Vec<Term>) {
        for entry in self.objects.values().cloned().collect::<Vec<_>>() {
            self.post(&entry, terms_of(&entry));
        }
        for written in self.overlay.written.values_mut() {
            written.terms.iter_mut().for_each(|terms| terms.extend(terms_of(&written.entry)));
        }
    }

    fn post(&mut self, entry: &Arc<Entry>, mut terms: Vec<Term>) {
        if !terms.is_empty() {
            self.postings.extend(terms.iter().map(|&term| ((term, entry.key.clone()), entry.clone())));
            let known = self.terms.entry(entry.key.clone()).or_default();
            terms.extend(&**known);
            *known = terms.into();
        }
    }
}

fn indexed(indexer: &Indexer, entry: &Entry) -> Vec<Term> {
    match health::catch(|| (indexer.extract)(entry)) {
        Ok(values) => values.iter().map(|value| indexer.term(value)).collect(),
        Err(_) => vec![indexer.unknown()],
    }
}

#[cfg(test)]
mod tests;
