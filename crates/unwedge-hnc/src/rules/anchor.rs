//! Changes to a SubnamespaceAnchor.

use super::{
    Verdict, check_declared, conflict, forbidden,
    hierarchy::{self, Move},
    namespace, valid_unless,
};
use crate::{
    api::{AnchorSpec, AnchorState, SubnamespaceAnchor, keys},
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
    check_parent(forest.policy(), parent)?;
    match state(forest, parent, name)? {
        AnchorState::Forbidden => {
            forbidden(format!("cannot create a subnamespace using the unmanaged namespace name {name:?}"))
        }
        AnchorState::Conflict => {
            conflict(format!("cannot create a subnamespace using an existing namespace, {name:?}"))
        }
        // The anchor would create one that is terminating anew, and anyone there may annotate it unasked.
        AnchorState::Ok if forest.node(name)?.is_some_and(|it| !it.namespace.is_terminating()) => Ok(None),
        AnchorState::Missing | AnchorState::Ok => {
            namespace::check_unreserved(forest, name)?;
            hierarchy::birth(forest, Node::unborn(parent, name, spec))
        }
    }
}

fn check_parent(policy: &Policy, parent: &str) -> Verdict {
    match policy.manages(parent) {
        true => Ok(()),
        false => forbidden(format!("cannot create a subnamespace in the unmanaged namespace {parent:?}")),
    }
}

/// An anchor in `parent` that gets [`keys::MOVE_FROM`], given its namespace and the anchor that this names.
pub fn take_over(
    forest: &impl Forest,
    parent: &str,
    node: Option<Node>,
    origin: Option<&SubnamespaceAnchor>,
) -> Verdict<Option<Move>> {
    check_parent(forest.policy(), parent)?;
    let settled = origin.filter(|it| it.metadata.deletion_timestamp.is_none() && it.moves_from().is_none());
    let from = settled.and_then(|it| it.metadata.namespace.as_deref()).filter(|from| *from != parent);
    match node
        .filter(|it| forest.policy().manages(it.name()) && from.is_some() && it.namespace.subnamespace_of() == from)
    {
        Some(node) => hierarchy::by_annotation(forest, node.clone(), node.moved_below(parent)),
        None => conflict(format!(
            "{} must be PARENT/UID of the subnamespace's present anchor, which must be in another namespace and \
             neither moving nor being deleted",
            keys::MOVE_FROM
        )),
    }
}

/// Whether deleting an anchor is checked as the deletion of its namespace.
pub fn guards_namespace(forest: &impl Nodes, parent: &str, name: &str) -> unwedge::Result<bool> {
    // To refuse would leave a terminating parent stuck. Only the anchor goes then.
    Ok(forest.policy().manages(parent)
        && forest.node(parent)?.is_some_and(|parent| !parent.namespace.is_terminating())
        && state(forest, parent, name)? == AnchorState::Ok)
}

pub fn delete(forest: &impl Forest, parent: &str, name: &str) -> Verdict {
    let is_held = guards_namespace(forest, parent, name)?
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
