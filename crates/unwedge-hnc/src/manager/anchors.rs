//! Creates and deletes the subnamespace of one anchor.

use serde_json::json;
use unwedge::{Cached, Context, ErrorContext, Handler, Outcome, Reader, Result, Setup, Watch, Writer};

use super::{
    Shared, finalizers,
    server::{Server, behind},
    view::View,
};
use crate::{
    api::{AnchorState, HierarchyConfiguration, SubnamespaceAnchor, keys},
    forest::{Lineage, Node, Nodes, Object, Trouble, anchor_state},
};

type Anchor = Cached<SubnamespaceAnchor>;

pub struct Anchors {
    view: View,
    server: Server,
    own: Reader<SubnamespaceAnchor>,
    anchors: Writer<SubnamespaceAnchor>,
    namespaces: Writer<Object>,
}

impl Anchors {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        let (view, own) = (View::for_passes(c, &shared.policy), c.reads(Watch::all()));
        c.follows(&own);
        Self {
            server: Server::new(c, &shared.policy),
            anchors: c.writes(&own, &["patch"]),
            namespaces: c.writes(&view.namespaces, &["create", "delete"]),
            view,
            own,
        }
    }

    /// Writes the state, if one is given, and the finalizer, unless they are so already.
    async fn record(&self, cx: &Context, anchor: Anchor, state: Option<AnchorState>, is_held: bool) -> Result<Anchor> {
        let before = anchor.decode()?;
        let finalizers = finalizers::holding(&before.metadata, keys::ANCHOR_FINALIZER, is_held);
        let state = state.map(|state| state.to_string()).filter(|state| *state != before.status.status);
        let mut patch = json!({"metadata": {"finalizers": finalizers}});
        match state {
            Some(state) => patch["status"] = json!({"status": state}),
            None if finalizers == before.metadata.finalizers => return Ok(anchor),
            None => {}
        }
        self.anchors.patch(cx, &anchor, patch).await
    }

    async fn release(&self, cx: &Context, anchor: Anchor) -> Result<Outcome> {
        self.record(cx, anchor, None, false).await.map(|_| Outcome::Done)
    }

    async fn keep(&self, cx: &Context, anchor: Anchor, parent: &str, name: &str) -> Result<Outcome> {
        let (policy, forest) = (&*self.view.policy, self.view.at(cx));
        let state = anchor_state(policy, parent, name, self.view.namespaces.get(cx, name)?.as_deref());
        // The finalizer comes before the namespace, so that a crash between them cannot leave that behind.
        let anchor = self.record(cx, anchor, Some(state), state != AnchorState::Forbidden).await?;
        let (reason, why) = match state {
            AnchorState::Ok => return Ok(Outcome::Done),
            AnchorState::Conflict => ("Conflict", "exists, and is not this anchor's subnamespace"),
            AnchorState::Forbidden => ("NameUnmanaged", "is not managed by HNC"),
            AnchorState::Missing if forest.node(parent)?.is_none_or(|it| it.namespace.is_terminating()) => {
                ("ParentGoing", "is not created, since its parent is being deleted")
            }
            AnchorState::Missing => {
                // With its labels, so that no policy that selects by them misses it for a moment.
                let wanted = Lineage::of(Node::unborn(parent, name, &anchor.decode()?.spec), &forest)?.metadata(policy);
                let metadata = json!({"name": name, "labels": wanted.labels, "annotations": wanted.annotations});
                self.namespaces.create(cx, &json!({"metadata": metadata})).await?;
                return self.record(cx, anchor, Some(AnchorState::Ok), true).await.map(|_| Outcome::Done);
            }
        };
        Ok(Outcome::waiting(reason, format!("the namespace {name} {why}")))
    }

    /// It goes by the server alone, since neither deleting the namespace nor letting it go can be taken back.
    async fn finalize(&self, cx: &Context, anchor: Anchor, parent: &str, name: &str) -> Result<Outcome> {
        let is_ours =
            |namespace: &Object| anchor_state(&self.view.policy, parent, name, Some(namespace)) == AnchorState::Ok;
        let terminating = Outcome::waiting("SubnamespaceTerminating", format!("the namespace {name} is not gone yet"));
        let cached = self.view.namespaces.find(cx, name)?;
        let seen = cached.as_ref().map(Cached::decode).transpose()?;
        if seen.as_deref().is_some_and(|seen| is_ours(seen) && seen.is_terminating()) {
            return Ok(terminating);
        }
        let Some(live) = self.server.namespace(name).await?.filter(is_ours) else {
            return self.release(cx, anchor).await;
        };
        let Some(namespace) = cached.filter(|_| seen.as_deref() == Some(&live)) else { return Ok(behind()) };
        if self.view.is_leaving(cx, HierarchyConfiguration::CRD)? {
            let message = "without the HierarchyConfiguration CRD, it is not known whether the namespace has children";
            return Ok(Outcome::waiting(Trouble::deleting_crd().reason, message));
        }
        let may_cascade = self.server.lineage(name).await?.is_some_and(|it| it.allows_cascading_deletion());
        if !may_cascade && self.server.has_children(name).await? {
            tracing::warn!("keeping the subnamespace, which has children and does not allow cascading deletion");
            return self.release(cx, anchor).await;
        }
        let is_meant = self.server.anchor(parent, name).await?.is_some_and(|live| {
            live.metadata.uid.as_deref() == Some(anchor.uid()) && live.metadata.deletion_timestamp.is_some()
        }) && !self.server.is_leaving(SubnamespaceAnchor::CRD).await?
            && !self.server.is_leaving(HierarchyConfiguration::CRD).await?;
        if !is_meant {
            return Ok(behind());
        }
        tracing::info!("deleting the subnamespace");
        self.namespaces.delete(cx, &namespace).await.map(|()| terminating)
    }
}

impl Handler for Anchors {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (parent, name) = (cx.key().namespace().context("an anchor has a namespace")?, cx.key().name());
        let Some(anchor) = self.own.find(cx, cx.key())? else { return Ok(Outcome::Done) };
        let is_uninstalling = self.view.crds.find(cx, SubnamespaceAnchor::CRD)?.is_some_and(|crd| crd.is_deleting());
        if is_uninstalling || !self.view.policy.manages(parent) {
            self.release(cx, anchor).await
        } else if !anchor.is_deleting() {
            self.keep(cx, anchor, parent, name).await
        } else if finalizers::has(&anchor.decode()?.metadata, keys::ANCHOR_FINALIZER) {
            self.finalize(cx, anchor, parent, name).await
        } else {
            Ok(Outcome::Done)
        }
    }
}
