//! One namespace, with its three objects read as one.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use serde_json::Value;

use super::Policy;
use crate::api::{self, AnchorSpec, AnchorState, HierarchySpec, keys};

pub type Labels = BTreeMap<String, String>;

/// As much of any object as decides where it, or a copy of it, belongs.
#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Meta,
    /// A Secret's. Other kinds may have anything here.
    pub r#type: Value,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub deletion_timestamp: Option<String>,
}

impl Object {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// None if it is empty, too.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.get(key).map(|value| &**value).filter(|value| !value.is_empty())
    }

    /// For a copy, its source's namespace.
    pub fn inherited_from(&self) -> Option<&str> {
        self.metadata.labels.get(keys::INHERITED_FROM).map(|value| &**value)
    }

    /// For a namespace, the other tool that keeps its ancestry.
    pub fn external_manager(&self) -> Option<&str> {
        self.annotation(keys::EXTERNAL_MANAGER).filter(|manager| *manager != api::GROUP)
    }

    /// For a namespace, the parent that its annotation gives it.
    pub fn subnamespace_of(&self) -> Option<&str> {
        self.annotation(keys::SUBNAMESPACE_OF).filter(|_| !self.is_terminating() && self.external_manager().is_none())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub namespace: Arc<Object>,
    /// What its HierarchyConfiguration should hold: for a subnamespace, the annotation and the anchor overrule it.
    pub spec: HierarchySpec,
    pub has_anchor: bool,
}

impl Node {
    /// `anchor` is the one in [`Object::subnamespace_of`].
    pub fn new(namespace: Arc<Object>, mut spec: HierarchySpec, anchor: Option<&AnchorSpec>) -> Self {
        if let Some(parent) = namespace.subnamespace_of() {
            spec.parent = parent.into();
        }
        if let Some(anchor) = anchor {
            (spec.labels, spec.annotations) = (anchor.labels.clone(), anchor.annotations.clone());
        }
        Self { namespace, spec, has_anchor: anchor.is_some() }
    }

    /// The subnamespace that an anchor asks for.
    pub fn unborn(parent: &str, name: &str, anchor: &AnchorSpec) -> Self {
        let annotations = [(keys::SUBNAMESPACE_OF.into(), parent.into())].into();
        let metadata = Meta { name: name.into(), annotations, ..Meta::default() };
        Self::new(Arc::new(Object { metadata, ..Object::default() }), HierarchySpec::default(), Some(anchor))
    }

    /// The same namespace, as a subnamespace of `parent`.
    pub fn moved_below(&self, parent: &str) -> Self {
        let mut moved = self.clone();
        Arc::make_mut(&mut moved.namespace).metadata.annotations.insert(keys::SUBNAMESPACE_OF.into(), parent.into());
        moved.spec.parent = parent.into();
        moved
    }

    pub fn name(&self) -> &str {
        self.namespace.name()
    }

    pub fn is_external(&self) -> bool {
        self.namespace.external_manager().is_some()
    }

    pub fn parent(&self) -> Option<&str> {
        self.spec.parent().filter(|_| !self.is_external())
    }
}

/// The state of the anchor `name` in `parent`, given the namespace of that name.
pub fn anchor_state(policy: &Policy, parent: &str, name: &str, namespace: Option<&Object>) -> AnchorState {
    match namespace {
        _ if !policy.manages(name) => AnchorState::Forbidden,
        None => AnchorState::Missing,
        Some(namespace) if namespace.annotation(keys::SUBNAMESPACE_OF) == Some(parent) => AnchorState::Ok,
        Some(_) => AnchorState::Conflict,
    }
}
