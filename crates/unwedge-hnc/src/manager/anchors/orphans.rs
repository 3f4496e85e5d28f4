//! A new namespace adopts the orphans that still name it. Admission asks their admins when an anchor is created, but
//! an anchor can be older than the orphans.

use std::collections::HashMap;

use jiff::SignedDuration;
use parking_lot::Mutex;
use unwedge::{Context, Key, Result};

use super::{Anchor, Anchors};
use crate::{
    api::{AnchorState, Condition},
    forest::{Forest, Object},
    rules::listed,
};

/// An orphan gets its condition a moment late, and both times are cut to the second.
const SLACK: SignedDuration = SignedDuration::from_secs(2);

/// The UIDs of the anchors whose namespace was theirs when it was last seen alive. An anchor's status cannot tell that,
/// since its tenant may write it.
#[derive(Default)]
pub struct Homes(Mutex<HashMap<Key, String>>);

impl Homes {
    pub fn note(&self, anchor: &Anchor, state: AnchorState, namespace: Option<&Object>) {
        if state == AnchorState::Conflict {
            self.forget(anchor.key());
        } else if state == AnchorState::Ok && namespace.is_some_and(|it| !it.is_terminating()) {
            self.0.lock().insert(anchor.key().clone(), anchor.uid().into());
        }
    }

    pub fn forget(&self, anchor: &Key) {
        self.0.lock().remove(anchor);
    }
}

impl Anchors {
    /// The names of the orphans that would come into a tree where they were not before, and that nobody was asked about.
    pub(super) async fn unasked_orphans(&self, cx: &Context, anchor: &Anchor) -> Result<Option<String>> {
        if self.homes.0.lock().get(anchor.key()).is_some_and(|uid| uid == anchor.uid()) {
            return Ok(None);
        }
        let (created, mut unasked) = (anchor.decode()?.metadata.creation_timestamp.clone(), Vec::new());
        let came_first = |it: &Condition| {
            let is_in_time = |created: &jiff::Timestamp| it.last_transition_time.0.duration_since(*created) <= SLACK;
            it.reason == "ParentMissing" && created.as_ref().is_some_and(|created| is_in_time(&created.0))
        };
        for orphan in self.view.indexed(&self.indexes, cx).children(cx.key().name())? {
            if !self.server.hierarchy(&orphan).await?.unwrap_or_default().status.conditions.iter().any(came_first) {
                unasked.push(orphan);
            }
        }
        Ok((!unasked.is_empty()).then(|| listed(unasked, ", ")))
    }
}
