//! What each key's last pass read.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::{cache::Topic, key::Key};

#[derive(Default)]
pub(super) struct Subscriptions {
    by_topic: BTreeSet<(Topic, Key)>,
    /// Sorted.
    by_key: HashMap<Key, Box<[Topic]>>,
}

impl Subscriptions {
    pub fn is_empty(&self) -> bool {
        self.by_topic.is_empty()
    }

    /// Takes effect at once, in the middle of a pass. `keep_only` must follow when that ends.
    pub fn add(&mut self, key: &Key, topic: Topic) {
        self.by_topic.insert((topic, key.clone()));
    }

    /// Takes back what a pass has added.
    pub fn remove(&mut self, key: &Key, topics: &[Topic]) {
        for &topic in topics {
            self.by_topic.remove(&(topic, key.clone()));
        }
    }

    /// Counts what a running pass has read so far, too.
    pub fn has(&self, key: &Key, topic: Topic) -> bool {
        self.by_topic.contains(&(topic, key.clone()))
    }

    pub fn had(&self, key: &Key, topic: Topic) -> bool {
        self.by_key.get(key).is_some_and(|topics| topics.binary_search(&topic).is_ok())
    }

    /// `topics` is all that the pass added.
    pub fn keep_only(&mut self, key: &Key, mut topics: Vec<Topic>) {
        topics.sort_unstable();
        topics.dedup();
        let before = self.by_key.remove(key).unwrap_or_default();
        for &outdated in before.iter().filter(|topic| topics.binary_search(topic).is_err()) {
            self.by_topic.remove(&(outdated, key.clone()));
        }
        if !topics.is_empty() {
            self.by_key.insert(key.clone(), topics.into());
        }
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.by_key.keys()
    }

    pub fn subscribers(&self, topic: Topic) -> impl Iterator<Item = &Key> {
        self.by_topic.range((topic, Key::lowest())..).take_while(move |(other, _)| *other == topic).map(|(_, key)| key)
    }
}
