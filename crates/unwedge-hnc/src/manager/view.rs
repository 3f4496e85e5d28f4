//! The forest, read from the caches.

use std::sync::Arc;

use k8s_openapi::{
    api::core::v1::Namespace, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::core::PartialObjectMeta;
use unwedge::{Cached, Context, Index, Key, Query, Reader, Result, Setup, Watch};

use crate::{
    api::{AnchorSpec, HIERARCHY, HierarchyConfiguration, HierarchySpec, Specified, SubnamespaceAnchor, keys},
    forest::{Forest, Node, Nodes, Object, Policy},
};

pub type Crd = PartialObjectMeta<CustomResourceDefinition>;

/// Changes of status wake nothing that reads through it, or each new child would wake all its parent's descendants.
#[derive(Clone)]
pub struct View {
    pub policy: Arc<Policy>,
    pub namespaces: Reader<Object>,
    pub crds: Reader<Crd>,
    hierarchies: Reader<Specified<HierarchySpec>>,
    anchors: Reader<Specified<AnchorSpec>>,
    /// Whether a cluster without the type has no HierarchyConfigurations, or unknown ones.
    may_lack_hierarchies: bool,
}

impl View {
    pub fn for_passes(c: &mut Setup, policy: &Arc<Policy>) -> Self {
        Self::new(c, policy, false)
    }

    /// It goes on answering while HNC's CRDs are gone, so that an uninstall locks nobody out.
    pub fn for_admission(c: &mut Setup, policy: &Arc<Policy>) -> Self {
        Self::new(c, policy, true)
    }

    fn new(c: &mut Setup, policy: &Arc<Policy>, may_lack_hierarchies: bool) -> Self {
        let hierarchies = Watch::<HierarchyConfiguration>::all().decode_as().wake_if(|old, new| old != new);
        Self {
            policy: policy.clone(),
            namespaces: c.reads(Watch::<Namespace>::all().decode_as::<Object>().wake_if(|old, new| old != new)),
            crds: c.reads(Watch::all()),
            hierarchies: c.reads(if may_lack_hierarchies { hierarchies.optional() } else { hierarchies }),
            anchors: c.reads(Watch::<SubnamespaceAnchor>::all().decode_as().wake_if(|old, new| old != new).optional()),
            may_lack_hierarchies,
        }
    }

    pub fn at<'a>(&'a self, cx: &'a Context) -> Seen<'a, ()> {
        Seen { view: self, cx, indexes: () }
    }

    pub fn indexed<'a>(&'a self, indexes: &'a Indexes, cx: &'a Context) -> Seen<'a, &'a Indexes> {
        Seen { view: self, cx, indexes }
    }

    /// Whether a CRD is being deleted, or is gone. Its objects then vanish without anyone having meant that.
    pub fn is_leaving(&self, cx: &Context, crd: &str) -> Result<bool> {
        Ok(self.crds.find(cx, crd)?.is_none_or(|crd| crd.is_deleting()))
    }

    pub fn has_anchors(&self, cx: &Context, namespace: &str) -> Result<bool> {
        Ok(self.anchors.is_served(cx)? && !self.anchors.list(cx, Query::in_namespace(namespace))?.is_empty())
    }

    /// What a namespace's HierarchyConfiguration holds, before its annotation and its anchor overrule that.
    pub fn stored_spec(&self, cx: &Context, namespace: &str) -> Result<HierarchySpec> {
        let hierarchy = match self.has_hierarchies(cx)? {
            true => self.hierarchies.get(cx, Key::namespaced(namespace, HIERARCHY))?,
            false => None,
        };
        Ok(hierarchy.map(|hierarchy| hierarchy.spec.clone()).unwrap_or_default())
    }

    fn has_hierarchies(&self, cx: &Context) -> Result<bool> {
        Ok(!self.may_lack_hierarchies || self.hierarchies.is_served(cx)?)
    }
}

/// Each index costs something on every change, so there is one set for all controllers.
#[derive(Clone)]
pub struct Indexes {
    by_owner: Index<Object>,
    external_by_ancestor: Index<Object>,
    by_parent: Index<Specified<HierarchySpec>>,
}

/// It fits any object, since one that could not be indexed would fail every lookup.
type Claim = Specified<serde_json::Value>;

impl Indexes {
    pub fn new(c: &mut Setup, view: &View) -> Self {
        let ancestors = |namespace: Object| {
            let labels = namespace.metadata.labels.keys().filter(|_| namespace.external_manager().is_some());
            labels.filter_map(|key| keys::tree_label_owner(key)).map(String::from).collect()
        };
        let listed = |name: Option<&str>| Vec::from_iter(name.map(String::from));
        Self {
            by_owner: c.index(&view.namespaces, move |namespace: Object| listed(namespace.subnamespace_of())),
            external_by_ancestor: c.index(&view.namespaces, ancestors),
            by_parent: c.index(&view.hierarchies, move |claim: Claim| listed(claim.spec["parent"].as_str())),
        }
    }
}

/// A [`View`] during one pass or call.
pub struct Seen<'a, I> {
    view: &'a View,
    cx: &'a Context,
    indexes: I,
}

impl<I> Nodes for Seen<'_, I> {
    fn policy(&self) -> &Policy {
        &self.view.policy
    }

    fn node(&self, name: &str) -> Result<Option<Node>> {
        let Self { view, cx, .. } = self;
        let Some(namespace) = view.namespaces.get(cx, name)? else { return Ok(None) };
        let spec = view.stored_spec(cx, name)?;
        let anchor = match namespace.subnamespace_of() {
            Some(parent) if view.anchors.is_served(cx)? => view.anchors.get(cx, Key::namespaced(parent, name))?,
            _ => None,
        };
        Ok(Some(Node::new(namespace, spec, anchor.as_ref().map(|anchor| &anchor.spec))))
    }
}

impl Forest for Seen<'_, &Indexes> {
    fn annotated(&self, parent: &str) -> Result<Vec<String>> {
        self.indexes.by_owner.list(self.cx, parent, Query::everywhere()).map(names)
    }

    fn claimants(&self, parent: &str) -> Result<Vec<String>> {
        if !self.view.has_hierarchies(self.cx)? {
            return Ok(Vec::new());
        }
        let claims = self.indexes.by_parent.list(self.cx, parent, Query::everywhere())?;
        Ok(claims.iter().filter_map(|claim| claim.key().namespace()).map(String::from).collect())
    }

    fn external_below(&self, name: &str) -> Result<Vec<String>> {
        self.indexes.external_by_ancestor.list(self.cx, name, Query::everywhere()).map(names)
    }
}

fn names(namespaces: Vec<Cached<Object>>) -> Vec<String> {
    namespaces.iter().map(|namespace| namespace.key().name().to_owned()).collect()
}
