//! The kinds of workload that this replica watches, and why it does not watch the others.

use std::{collections::BTreeMap, time::Instant};

use parking_lot::RwLock;
use serde_json::Value;

use crate::{
    binding::subject::Kind,
    client::Resource,
    controller::{Index, Reader},
    error::{Error, Result, reason},
};

/// Stands for every binding in [`Watched::carriers`].
pub(super) const ANY: &str = "*";

#[derive(Default)]
pub(super) struct Registry(pub RwLock<BTreeMap<Kind, Result<Watched, Unwatched>>>);

pub(super) struct Watched {
    pub resource: Resource,
    pub workloads: Reader<Value>,
    /// By the names of the bindings whose additions they hold.
    pub carriers: Index<Value>,
    /// Whether it has ever been read. None until its first list has come or been refused.
    pub is_readable: Option<bool>,
    pub unused_since: Option<Instant>,
}

#[derive(PartialEq)]
pub(super) struct Unwatched {
    pub reason: &'static str,
    pub message: String,
    pub fix: Option<String>,
}

/// Whether a kind is really not to be had. Any other failure leaves that open.
pub(super) fn is_refusal(reason: &str) -> bool {
    matches!(reason, reason::FORBIDDEN | reason::TYPE_MISSING)
}

impl Registry {
    /// The handles are lent and never given away, so that a read cannot keep a watch going that has been stopped.
    pub fn read<T>(&self, kind: &Kind, read: impl FnOnce(&Watched) -> Result<T>) -> Result<T> {
        match self.0.read().get(kind) {
            Some(Ok(watched)) => read(watched),
            Some(Err(Unwatched { reason, message, fix })) => {
                Err(fix.iter().fold(Error::internal(message.clone()).reason(reason).waiting(), Error::fix))
            }
            None => Err(Error::internal(format!("{kind} is not watched yet")).reason(reason::NOT_SYNCED).waiting()),
        }
    }
}
