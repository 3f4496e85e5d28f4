//! Keeps one namespace's HierarchyConfiguration, labels and annotations.

use std::{collections::HashMap, hash::BuildHasher};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value, json};
use unwedge::{Cached, Context, Handler, Key, Outcome, Reader, Result, Setup, Watch, Writer};

use super::{
    Shared, finalizers,
    metrics::HierarchyMetrics,
    server::{Server, behind},
    view::{Indexes, View},
};
use crate::{
    api::{HIERARCHY, HierarchyConfiguration, HierarchyStatus, keys},
    forest::{Forest, Labels, Node, Nodes, Object, Trouble, conditions},
};

pub struct Hierarchies {
    view: View,
    indexes: Indexes,
    server: Server,
    /// Unlike the view's, it is woken by a change of status, which may need repair.
    own: Reader<HierarchyConfiguration>,
    hierarchies: Writer<HierarchyConfiguration>,
    namespaces: Writer<Object>,
    metrics: HierarchyMetrics,
    /// For each parent, a hash of the children that its last pass found.
    broods: Mutex<HashMap<Key, u64>>,
}

type Stored = Option<Cached<HierarchyConfiguration>>;

impl Hierarchies {
    pub fn new(c: &mut Setup, shared: &Shared) -> Self {
        let (view, own) = (View::for_passes(c, &shared.policy), c.reads(Watch::all()));
        c.follows(&view.namespaces);
        c.wakes(&own, |own| Ok(Vec::from_iter(own.key().namespace().map(Key::from))));
        Self {
            indexes: shared.indexes.clone(),
            server: Server::new(c, &shared.policy),
            hierarchies: c.writes(&own, &["create", "update"]),
            namespaces: c.writes(&view.namespaces, &["patch"]),
            metrics: shared.metrics.hierarchy.clone(),
            broods: Mutex::default(),
            view,
            own,
        }
    }

    /// A parent that gains children by the hundred is busy. Only one that is fought over is in a loop.
    fn note_children(&self, cx: &Context, children: &[String]) {
        let mut broods = self.broods.lock();
        let hash = children.first().map(|_| broods.hasher().hash_one(children));
        if broods.remove(cx.key()) != hash {
            cx.note_new_work();
        }
        broods.extend(hash.map(|hash| (cx.key().clone(), hash)));
    }

    fn stored(&self, cx: &Context) -> Result<Stored> {
        self.own.find(cx, Key::namespaced(cx.key().name(), HIERARCHY))
    }

    /// Writes what `change` makes of the stored object, if that differs.
    async fn edit(&self, cx: &Context, stored: Stored, change: impl FnOnce(&mut HierarchyConfiguration)) -> Result<()> {
        let Some(stored) = stored else { return Ok(()) };
        let before = stored.decode()?;
        let mut after = (*before).clone();
        change(&mut after);
        if after != *before {
            self.metrics.hierarchy_writes.inc();
            self.hierarchies.replace(cx, &stored, &after).await?;
        }
        Ok(())
    }

    async fn relabel(&self, cx: &Context, namespace: &Cached<Object>, changes: [Map<String, Value>; 2]) -> Result<()> {
        if changes.iter().any(|changes| !changes.is_empty()) {
            let [labels, annotations] = changes;
            self.metrics.namespace_writes.inc();
            let patch = json!({"metadata": {"labels": labels, "annotations": annotations}});
            self.namespaces.patch(cx, namespace, patch).await?;
        }
        Ok(())
    }

    async fn let_go(&self, cx: &Context, namespace: &Cached<Object>) -> Result<Outcome> {
        self.edit(cx, self.stored(cx)?, |it| {
            hold(it, false);
            it.status = HierarchyStatus::default();
        })
        .await?;
        let included = namespace.label(keys::INCLUDED).map(|_| (keys::INCLUDED.into(), Value::Null));
        self.relabel(cx, namespace, [Map::from_iter(included), Map::new()]).await.map(|()| Outcome::Done)
    }

    /// The tree is dissolving with its CRD, so labels stay as they are.
    async fn stand_by(&self, cx: &Context) -> Result<Outcome> {
        let troubles = [Trouble::deleting_crd()];
        self.edit(cx, self.stored(cx)?, |it| {
            hold(it, false);
            it.status.conditions = conditions(&troubles, &it.status.conditions, Timestamp::now());
        })
        .await?;
        Ok(outcome(&troubles))
    }

    /// Whether the server too has the annotation and the anchor that overrule a spec. If not, the spec may be a user's
    /// next step, and nothing would bring it back.
    async fn is_overruled(&self, cached: &Node, is_stored: bool) -> Result<bool> {
        if is_stored {
            return Ok(self.server.node(cached.name()).await?.is_some_and(|live| live.spec == cached.spec));
        }
        // Each new subnamespace comes this way, and has no lists to lose.
        let live = self.server.namespace(cached.name()).await?;
        Ok(live.is_some_and(|live| live.subnamespace_of() == cached.namespace.subnamespace_of()))
    }

    async fn keep(&self, cx: &Context, namespace: &Cached<Object>) -> Result<Outcome> {
        let (name, policy, forest) = (cx.key().name(), &*self.view.policy, self.view.indexed(&self.indexes, cx));
        // First, so that an edit that comes between the two reads fails the write, and is not undone by it.
        let (stored, has_anchors) = (self.stored(cx)?, self.view.has_anchors(cx, name)?);
        let Some(lineage) = forest.lineage(name)? else { return Ok(Outcome::Done) };
        let before = stored.as_ref().map(Cached::decode).transpose()?.unwrap_or_default();
        let troubles = lineage.troubles(policy);
        let status = HierarchyStatus {
            children: forest.children(name)?.into_iter().collect(),
            conditions: conditions(&troubles, &before.status.conditions, Timestamp::now()),
        };
        self.note_children(cx, &status.children);
        let (present, wanted) = (&lineage.node().namespace.metadata, lineage.metadata(policy));
        let changes = [changes(&present.labels, wanted.labels), changes(&present.annotations, wanted.annotations)];

        let is_newly_halted = lineage.halt().is_some() && status.conditions != before.status.conditions;
        let takes_away = changes.iter().flat_map(Map::values).any(Value::is_null);
        if (is_newly_halted || takes_away) && !self.server.confirms(&lineage).await? {
            return Ok(behind());
        }
        if lineage.node().spec != before.spec && !self.is_overruled(lineage.node(), stored.is_some()).await? {
            return Ok(behind());
        }
        let mut after = HierarchyConfiguration { spec: lineage.node().spec.clone(), status, ..Default::default() };
        if stored.is_some() {
            self.edit(cx, stored, |it| {
                (it.spec, it.status) = (after.spec, after.status);
                hold(it, has_anchors);
            })
            .await?;
        } else if after != HierarchyConfiguration::default() && !namespace.is_deleting() {
            (after.metadata.namespace, after.metadata.name) = (Some(name.into()), Some(HIERARCHY.into()));
            hold(&mut after, has_anchors);
            self.metrics.hierarchy_writes.inc();
            self.hierarchies.create(cx, &after).await?;
        }
        self.relabel(cx, namespace, changes).await?;
        Ok(outcome(&troubles))
    }
}

impl Handler for Hierarchies {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (_counted, name) = (self.metrics.passes.begin(), cx.key().name());
        let Some(namespace) = self.view.namespaces.find(cx, name)? else {
            self.note_children(cx, &[]);
            return Ok(Outcome::Done);
        };
        if !self.view.policy.manages(name) {
            return self.let_go(cx, &namespace).await;
        }
        if self.view.is_leaving(cx, HierarchyConfiguration::CRD)? {
            return self.stand_by(cx).await;
        }
        // Deleted alone, it is not held. Deleted with its namespace, it keeps the leave to cascade for the anchors.
        if let Some(deleted) = self.stored(cx)?.filter(|stored| stored.is_deleting() && !namespace.is_deleting()) {
            if self.server.namespace(name).await?.is_none_or(|live| live.is_terminating()) {
                return Ok(behind());
            }
            self.edit(cx, Some(deleted), |it| hold(it, false)).await?;
        }
        self.keep(cx, &namespace).await
    }
}

fn hold(hierarchy: &mut HierarchyConfiguration, is_held: bool) {
    hierarchy.metadata.finalizers = finalizers::holding(&hierarchy.metadata, keys::HIERARCHY_FINALIZER, is_held);
}

/// The merge patch from one to the other.
fn changes(present: &Labels, mut wanted: Labels) -> Map<String, Value> {
    let removed = present.keys().filter(|key| !wanted.contains_key(*key));
    let mut changes: Map<_, _> = removed.map(|key| (key.clone(), Value::Null)).collect();
    wanted.retain(|key, value| present.get(key) != Some(value));
    changes.extend(wanted.into_iter().map(|(key, value)| (key, value.into())));
    changes
}

#[track_caller]
pub fn outcome(troubles: &[Trouble]) -> Outcome {
    match troubles.first() {
        Some(trouble) => Outcome::waiting(trouble.reason, &trouble.message),
        None => Outcome::Done,
    }
}
