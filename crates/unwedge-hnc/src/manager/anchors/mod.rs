//! Creates and deletes the subnamespace of one anchor.

mod moves;
mod orphans;
mod readiness;

use jiff::Timestamp;
use orphans::Homes;
use serde_json::json;
use unwedge::{Cached, Context, ErrorContext, Handler, Outcome, Reader, Result, Setup, Watch, Writer};

use super::{
    Shared, finalizers,
    propagation::is_refusal,
    quotas::Meter,
    server::{Server, behind},
    types::Registry,
    view::{Indexes, View},
};
use crate::{
    api::{AnchorState, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor, keys},
    forest::{Lineage, Node, Nodes, Object, Readiness, Trouble, anchor_state},
};

pub const CONTROLLER: &str = "anchor";

type Anchor = Cached<SubnamespaceAnchor>;

pub struct Anchors {
    view: View,
    indexes: Indexes,
    registry: Registry,
    meter: Option<Meter>,
    server: Server,
    config: Reader<HncConfiguration>,
    own: Reader<SubnamespaceAnchor>,
    anchors: Writer<SubnamespaceAnchor>,
    namespaces: Writer<Object>,
    homes: Homes,
    /// Each move holds it alone, since two at once could close a cycle. Deletions share it, so that no subnamespace
    /// arrives in one that was found to be a leaf.
    moving: tokio::sync::RwLock<()>,
}

impl Anchors {
    pub fn new(c: &mut Setup, shared: &Shared, has_quotas: bool) -> Self {
        let (view, own) = (View::for_passes(c, &shared.policy), c.reads(Watch::all()));
        c.follows(&own);
        Self {
            indexes: shared.indexes.clone(),
            registry: shared.registry.clone(),
            meter: has_quotas.then(|| Meter::new(c)),
            server: Server::new(c, &shared.policy),
            config: c.reads(Watch::<HncConfiguration>::all().wake_if(|old, new| old.spec != new.spec).optional()),
            anchors: c.writes(&own, &["patch", "delete"]),
            namespaces: c.writes(&view.namespaces, &["create", "patch", "delete"]),
            homes: Homes::default(),
            moving: Default::default(),
            view,
            own,
        }
    }

    /// Writes the status, if one is given, and the finalizer, unless they are so already.
    async fn record(
        &self,
        cx: &Context,
        anchor: Anchor,
        status: Option<(AnchorState, Readiness)>,
        is_held: bool,
    ) -> Result<Anchor> {
        let before = anchor.decode()?;
        let finalizers = finalizers::holding(&before.metadata, keys::ANCHOR_FINALIZER, is_held);
        let crd = self.view.crds.find(cx, SubnamespaceAnchor::CRD)?;
        let status =
            status.and_then(|(state, readiness)| match crd.and_then(|it| it.label(keys::HAS_CONDITIONS).map(drop)) {
                Some(()) => readiness.status(state, &before, Timestamp::now()).map(|status| json!(status)),
                // The server would drop the condition, and each pass would write it again.
                None => (before.status.status != state.to_string()).then(|| json!({"status": state.to_string()})),
            });
        let mut patch = json!({"metadata": {"finalizers": finalizers}});
        match status {
            Some(status) => patch["status"] = status,
            None if finalizers == before.metadata.finalizers => return Ok(anchor),
            None => {}
        }
        self.anchors.patch(cx, &anchor, patch).await
    }

    async fn release(&self, cx: &Context, anchor: Anchor) -> Result<Outcome> {
        self.record(cx, anchor, None, false).await.map(|_| Outcome::Done)
    }

    /// Waits, and says why on the anchor too.
    async fn wait(
        &self,
        cx: &Context,
        anchor: Anchor,
        state: AnchorState,
        reason: &'static str,
        why: &str,
    ) -> Result<Outcome> {
        let message = format!("the namespace {} {why}", cx.key().name());
        let status = Some((state, Readiness::Unready(reason, message.clone())));
        self.record(cx, anchor, status, state != AnchorState::Forbidden).await?;
        Ok(Outcome::waiting(reason, message))
    }

    async fn keep(&self, cx: &Context, anchor: Anchor, parent: &str, name: &str) -> Result<Outcome> {
        let namespace = self.view.namespaces.get(cx, name)?;
        let state = anchor_state(&self.view.policy, parent, name, namespace.as_deref());
        self.homes.note(&anchor, state, namespace.as_deref());
        let (reason, why) = match state {
            AnchorState::Ok => return self.report(cx, anchor).await,
            AnchorState::Conflict => ("Conflict", "exists, and is not this anchor's subnamespace".into()),
            AnchorState::Forbidden => ("NameUnmanaged", "is not managed by HNC".into()),
            AnchorState::Missing if self.view.at(cx).node(parent)?.is_none_or(|it| it.namespace.is_terminating()) => {
                ("ParentGoing", "is not created, since its parent is being deleted".into())
            }
            AnchorState::Missing => match self.unasked_orphans(cx, &anchor).await? {
                None => return self.create(cx, anchor, parent, name).await,
                Some(orphans) => (
                    "WouldAdoptOrphans",
                    format!(
                        "is not created, since it would adopt {orphans}; give those another parent, or have someone \
                         who administers them delete this anchor and create it again"
                    ),
                ),
            },
        };
        self.wait(cx, anchor, state, reason, &why).await
    }

    async fn create(&self, cx: &Context, anchor: Anchor, parent: &str, name: &str) -> Result<Outcome> {
        // The finalizer comes before the namespace, so that a crash between them cannot leave that behind.
        let anchor = self.record(cx, anchor, Some((AnchorState::Missing, Readiness::Pending)), true).await?;
        // With its labels, so that no policy that selects by them misses it for a moment.
        let lineage = Lineage::of(Node::unborn(parent, name, &anchor.decode()?.spec), &self.view.at(cx))?;
        let wanted = lineage.metadata(&self.view.policy);
        let metadata = json!({"name": name, "labels": wanted.labels, "annotations": wanted.annotations});
        match self.namespaces.create(cx, &json!({"metadata": metadata})).await {
            Ok(created) => {
                self.homes.note(&anchor, AnchorState::Ok, Some(&*created.decode()?));
                self.report(cx, anchor).await
            }
            Err(error) if is_refusal(&error) => {
                let refused = Readiness::Unready("NamespaceRefused", error.to_string());
                self.record(cx, anchor, Some((AnchorState::Missing, refused)), true).await?;
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    /// It goes by the server alone, since neither deleting the namespace nor letting it go can be taken back.
    async fn finalize(&self, cx: &Context, anchor: Anchor, parent: &str, name: &str) -> Result<Outcome> {
        let is_ours =
            |namespace: &Object| anchor_state(&self.view.policy, parent, name, Some(namespace)) == AnchorState::Ok;
        let terminating = |anchor| self.wait(cx, anchor, AnchorState::Ok, readiness::TERMINATING, "is not gone yet");
        let cached = self.view.namespaces.find(cx, name)?;
        let seen = cached.as_ref().map(Cached::decode).transpose()?;
        if seen.as_deref().is_some_and(|seen| is_ours(seen) && seen.is_terminating()) {
            return terminating(anchor).await;
        }
        let Some(live) = self.server.namespace(name).await?.filter(is_ours) else {
            return self.release(cx, anchor).await;
        };
        let Some(namespace) = cached.filter(|_| seen.as_deref() == Some(&live)) else { return Ok(behind()) };
        if self.view.is_leaving(cx, HierarchyConfiguration::CRD)? {
            let message = "without the HierarchyConfiguration CRD, it is not known whether the namespace has children";
            return Ok(Outcome::waiting(Trouble::deleting_crd().reason, message));
        }
        let _no_moves = self.moving.read().await;
        let may_cascade = self.server.lineage(name).await?.is_some_and(|it| it.allows_cascading_deletion());
        if !may_cascade && self.server.has_children(name).await? {
            tracing::warn!("keeping the subnamespace, which has children and does not allow cascading deletion");
            return self.release(cx, anchor).await;
        }
        let live = self.server.anchor_with_uid(parent, name, anchor.uid()).await?;
        let is_meant = live.is_some_and(|live| live.metadata.deletion_timestamp.is_some())
            && !self.server.is_leaving(SubnamespaceAnchor::CRD).await?
            && !self.server.is_leaving(HierarchyConfiguration::CRD).await?;
        if !is_meant {
            return Ok(behind());
        }
        tracing::info!("deleting the subnamespace");
        self.namespaces.delete(cx, &namespace).await?;
        terminating(anchor).await
    }
}

impl Handler for Anchors {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (parent, name) = (cx.key().namespace().context("an anchor has a namespace")?, cx.key().name());
        let Some(anchor) = self.own.find(cx, cx.key())? else {
            self.homes.forget(cx.key());
            return Ok(Outcome::Done);
        };
        let is_uninstalling = self.view.crds.find(cx, SubnamespaceAnchor::CRD)?.is_some_and(|crd| crd.is_deleting());
        if is_uninstalling || !self.view.policy.manages(parent) {
            self.release(cx, anchor).await
        } else if let Some(origin) = anchor.decode()?.moves_from() {
            self.take_over(cx, anchor, parent, origin).await
        } else if !anchor.is_deleting() {
            self.keep(cx, anchor, parent, name).await
        } else if finalizers::has(&anchor.decode()?.metadata, keys::ANCHOR_FINALIZER) {
            self.finalize(cx, anchor, parent, name).await
        } else {
            Ok(Outcome::Done)
        }
    }
}
