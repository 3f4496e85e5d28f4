//! The hashes under which objects are indexed, and to which passes subscribe.

use std::{
    hash::{BuildHasher, Hash, RandomState},
    sync::{Arc, LazyLock},
};

use super::Entry;
use crate::{error::Result, key::Key};

/// One value of one index. The hash is keyed and 64 bits wide, so nobody can make two values meet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Term(u64);

impl Term {
    /// Every object has it.
    pub const ANY: Self = Self(0);

    pub fn label(key: &str, value: &str) -> Self {
        Self::of((0u8, key, value))
    }

    pub fn owner(uid: &str) -> Self {
        Self::of((3u8, uid))
    }

    fn of(parts: impl Hash) -> Self {
        static KEYED: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self(KEYED.hash_one(parts))
    }
}

type Extract = dyn Fn(&Entry) -> Result<Vec<String>> + Send + Sync;

/// An author's index function.
pub(crate) struct Indexer {
    id: u64,
    pub(super) extract: Box<Extract>,
}

impl Indexer {
    pub fn new(extract: Box<Extract>) -> Arc<Self> {
        Arc::new(Self { id: crate::unique_id(), extract })
    }

    pub(super) fn term(&self, value: &str) -> Term {
        Term::of((1u8, self.id, value))
    }

    /// Held by the objects on which the function failed.
    pub(super) fn unknown(&self) -> Term {
        Term::of((2u8, self.id))
    }
}

/// Something that a pass read and is woken for. Two that collided would only cause a needless pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Topic(u64);

impl Topic {
    pub fn object(feed: u64, key: &Key) -> Self {
        Self::of((0u8, feed, key))
    }

    pub fn term(feed: u64, term: Term, namespace: Option<&str>) -> Self {
        Self::of((1u8, feed, term, namespace))
    }

    /// The shard coming into sync, or breaking.
    pub fn recovery(shard: u64) -> Self {
        Self::of((2u8, shard))
    }

    /// This namespace, or any, joining or leaving the feed.
    pub fn members(feed: u64, namespace: Option<&str>) -> Self {
        Self::of((3u8, feed, namespace))
    }

    pub fn of(parts: impl Hash) -> Self {
        Self(foldhash::quality::FixedState::default().hash_one(parts))
    }
}
