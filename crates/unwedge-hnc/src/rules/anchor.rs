//! Changes to a SubnamespaceAnchor.

use super::{
    Verdict, check_declared, conflict, forbidden,
    hierarchy::{self, Move},
    namespace, valid_unless,
};
use crate::{
    api::{AnchorSpec, AnchorState},
    forest::{Forest, Node, Nodes, Policy, anchor_state, syntax},
};

pub fn update(policy: &Policy, name: &str, spec: &AnchorSpec) -> Verdict {
    let advice = "not a valid namespace name; use up to 63 lower-case letters, digits and inner dashes";
    let fault = (!syntax::is_namespace_name(name)).then(|| ("metadata.name".into(), advice.into()));
    valid_unless(Vec::from_iter(fault))?;
    check_declared(policy, &spec.labels, &spec.annotations)
}

/// The move is that of the orphans which the subnamespace would adopt.
pub fn create(forest: &impl Forest, parent: &str, name: &str, spec: &AnchorSpec) -> Verdict<Option<Move>> {
    update(forest.policy(), name, spec)?;
    if !forest.policy().manages(parent) {
        return forbidden(format!("cannot create a subnamespace in the unmanaged namespace {parent:?}"));
    }
    match state(forest, parent, name)? {
        AnchorState::Forbidden => {
            forbidden(format!("cannot create a subnamespace using the unmanaged namespace name {name:?}"))
        }
        AnchorState::Conflict => {
            conflict(format!("cannot create a subnamespace using an existing namespace, {name:?}"))
        }
        AnchorState::Missing => {
            namespace::check_unreserved(forest, name)?;
            hierarchy::birth(forest, Node::unborn(parent, name, spec))
        }
        AnchorState::Ok => Ok(None),
    }
}

pub fn delete(forest: &impl Forest, parent: &str, name: &str) -> Verdict {
    // To refuse would leave a terminating parent stuck. Only the anchor goes then.
    let is_held = forest.policy().manages(parent)
        && forest.node(parent)?.is_some_and(|parent| !parent.namespace.is_terminating())
        && state(forest, parent, name)? == AnchorState::Ok
        && !forest.children(name)?.is_empty()
        && forest.lineage(name)?.is_some_and(|lineage| !lineage.allows_cascading_deletion());
    match is_held {
        true => forbidden(format!(
            "subnamespace {name:?} is not a leaf and doesn't allow cascading deletion; \
             remove its children, or set allowCascadingDeletion"
        )),
        false => Ok(()),
    }
}

fn state(forest: &impl Nodes, parent: &str, name: &str) -> unwedge::Result<AnchorState> {
    let node = forest.node(name)?;
    Ok(anchor_state(forest.policy(), parent, name, node.as_ref().map(|node| &*node.namespace)))
}
