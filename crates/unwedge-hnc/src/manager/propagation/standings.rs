//! What one type's controller tells the anchors: whether a subnamespace has its copies.

use std::{collections::HashMap, hash::BuildHasher};

use parking_lot::Mutex;
use unwedge::{Key, Setup, Trigger};

use crate::{
    api::{Mode, keys},
    forest::{Labels, Object, Readiness},
    manager::anchors,
};

/// All but the sources that decides which copies a namespace should have. Its labels name its ancestors.
pub struct Place<'a> {
    pub uid: &'a str,
    pub labels: &'a Labels,
    pub mode: Mode,
}

pub struct Standings {
    anchors: Trigger,
    /// By subnamespace, how its last pass ended, and a hash of the place that this was for.
    found: Mutex<HashMap<String, (u64, Readiness)>>,
}

impl Standings {
    pub fn new(c: &mut Setup) -> Self {
        Self { anchors: c.trigger(anchors::CONTROLLER), found: Mutex::default() }
    }

    fn hash(&self, Place { uid, labels, mode }: &Place<'_>) -> u64 {
        self.found.lock().hasher().hash_one((uid, labels, *mode as u8))
    }

    pub fn of(&self, namespace: &str, place: &Place<'_>) -> Readiness {
        let place = self.hash(place);
        let found = self.found.lock().get(namespace).filter(|(known, _)| *known == place).cloned();
        found.map_or(Readiness::Pending, |(_, readiness)| readiness)
    }

    /// Wakes the anchor only for a change, so a source that arrives everywhere costs the anchors nothing.
    pub fn note(&self, namespace: &Object, place: &Place<'_>, readiness: Readiness) {
        let name = namespace.name();
        let Some(parent) = namespace.annotation(keys::SUBNAMESPACE_OF) else { return self.forget(name) };
        let standing = (self.hash(place), readiness);
        if self.found.lock().insert(name.into(), standing.clone()) != Some(standing) {
            self.anchors.enqueue(Key::namespaced(parent, name));
        }
    }

    pub fn forget(&self, namespace: &str) {
        self.found.lock().remove(namespace);
    }
}

/// The anchors that waited for this type need not any more.
impl Drop for Standings {
    fn drop(&mut self) {
        self.anchors.enqueue_all();
    }
}
