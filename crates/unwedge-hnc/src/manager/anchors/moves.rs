//! Moves a subnamespace to the anchor that has `hnc.x-k8s.io/move-from`, which admission has authorized as a move.
//!
//! 1. The new anchor gets the old one's labels, annotations and spec, but for the keys by which GitOps tools prune.
//! 2. The namespace's annotation changes, so the old anchor no longer governs it.
//! 3. The old anchor is deleted.
//! 4. The new one loses `move-from`. Until then, deleting it calls the move off and never deletes the namespace.
//!
//! Each pass finds its step from the server's state, so a move goes on after any interruption.

use kube::ResourceExt;
use serde_json::json;
use unwedge::{Cached, Context, Key, Outcome, Result};

use super::{Anchor, Anchors};
use crate::{
    api::{AnchorState, keys},
    forest::{Labels, Object, Readiness, Sort, anchor_state},
    manager::{propagation::is_refusal, server::behind},
    objects::is_tracking,
};

impl Anchors {
    pub(super) async fn take_over(
        &self,
        cx: &Context,
        anchor: Anchor,
        parent: &str,
        origin: (&str, &str),
    ) -> Result<Outcome> {
        let outcome = self.next_steps(cx, anchor, parent, origin).await;
        if let Some(error) = outcome.as_ref().err().filter(|error| is_refusal(error))
            && let Some(anchor) = self.own.find(cx, cx.key())?
        {
            let name = cx.key().name();
            let state = anchor_state(&self.view.policy, parent, name, self.view.namespaces.get(cx, name)?.as_deref());
            self.record(cx, anchor, Some((state, Readiness::Unready("MoveRefused", error.to_string()))), true).await?;
        }
        outcome
    }

    async fn next_steps(
        &self,
        cx: &Context,
        anchor: Anchor,
        parent: &str,
        (from, uid): (&str, &str),
    ) -> Result<Outcome> {
        let (_turn, name) = (self.moving.write().await, cx.key().name());
        let old = self.own.find(cx, Key::namespaced(from, name))?.filter(|old| old.uid() == uid && from != parent);
        let namespace = self.view.namespaces.find(cx, name)?;
        let (live, live_old) =
            (self.server.namespace(name).await?, self.server.anchor_with_uid(from, name, uid).await?);
        let version = old.as_ref().map(Cached::decode).transpose()?.and_then(|old| old.resource_version());
        if namespace.as_ref().map(Cached::decode).transpose()?.as_deref() != live.as_ref()
            || version != live_old.filter(|_| from != parent).and_then(|old| old.resource_version())
        {
            return Ok(behind());
        }
        let (owner, old) = (live.as_ref().and_then(Object::subnamespace_of), old.filter(|old| !old.is_deleting()));
        let has_arrived = owner == Some(parent);
        if anchor.is_deleting() {
            // If it cannot go back, it stays where it is, with no anchor.
            if let Some(namespace) = namespace.filter(|_| has_arrived && old.is_some())
                && self.can_receive(from, name).await?
            {
                self.hand(cx, &namespace, from).await?;
            }
            return self.release(cx, anchor).await;
        }
        let can_leave = owner == Some(from) && old.is_some() && self.view.policy.manages(name);
        let goes_on = has_arrived || (can_leave && self.can_receive(parent, name).await?);
        if !goes_on {
            return self.call_off(cx, &anchor).await;
        }
        let mut anchor = self.record(cx, anchor, None, true).await?;
        if let Some(old) = &old {
            anchor = self.inherit(cx, anchor, old).await?;
            if let Some(namespace) = namespace.filter(|_| !has_arrived) {
                tracing::info!(from, "moving the subnamespace");
                self.hand(cx, &namespace, parent).await?;
            }
        }
        // From here there is no way back, and a parent that is being deleted would take the namespace with it.
        if !self.can_receive(parent, name).await? {
            return self.call_off(cx, &anchor).await;
        }
        if let Some(old) = old {
            self.anchors.delete(cx, &old).await?;
        }
        // First, or a plain anchor in conflict is what the user would see for a moment.
        let anchor = self.record(cx, anchor, Some((AnchorState::Ok, Readiness::Pending)), true).await?;
        let anchor =
            self.anchors.patch(cx, &anchor, json!({"metadata": {"annotations": {keys::MOVE_FROM: null}}})).await?;
        self.keep(cx, anchor, parent, name).await
    }

    /// Left there, the anchor could take the namespace long after it was authorized, or create it anew.
    async fn call_off(&self, cx: &Context, anchor: &Anchor) -> Result<Outcome> {
        tracing::warn!("calling the move off, since the subnamespace or one of its parents has changed");
        self.anchors.delete(cx, anchor).await.map(|()| Outcome::Done)
    }

    async fn can_receive(&self, parent: &str, name: &str) -> Result<bool> {
        let lineage = self.server.lineage(parent).await?;
        Ok(lineage.is_some_and(|it| !it.node().namespace.is_terminating() && it.names().all(|above| above != name)))
    }

    async fn hand(&self, cx: &Context, namespace: &Cached<Object>, to: &str) -> Result<()> {
        let patch = json!({"metadata": {"annotations": {keys::SUBNAMESPACE_OF: to}}});
        self.namespaces.patch(cx, namespace, patch).await.map(drop)
    }

    async fn inherit(&self, cx: &Context, anchor: Anchor, old: &Anchor) -> Result<Anchor> {
        let (new, old) = (anchor.decode()?, old.decode()?);
        let lacking = |sort, new: &Labels, old: &Labels| {
            let mut lacking = old.clone();
            lacking
                .retain(|key, value| key != keys::MOVE_FROM && !is_tracking(sort, key) && new.get(key) != Some(value));
            lacking
        };
        let (labels, annotations) = (
            lacking(Sort::Label, new.labels(), old.labels()),
            lacking(Sort::Annotation, new.annotations(), old.annotations()),
        );
        if labels.is_empty() && annotations.is_empty() && new.spec == old.spec {
            return Ok(anchor);
        }
        let [spec_labels, spec_annotations] =
            [&old.spec.labels, &old.spec.annotations].map(|list| Some(list).filter(|list| !list.is_empty()));
        let patch = json!({
            "metadata": {"labels": labels, "annotations": annotations},
            "spec": {"labels": spec_labels, "annotations": spec_annotations},
        });
        self.anchors.patch(cx, &anchor, patch).await
    }
}
