//! Changes to a Namespace.

use super::{Question, Verdict, conflict, forbidden, listed};
use crate::{
    api::keys,
    forest::{Forest, Labels, Lineage, Object, Policy},
};

/// A creation, or with `old` an update.
pub fn write(forest: &impl Forest, old: Option<&Object>, new: &Object) -> Verdict<Vec<Question>> {
    let (name, none) = (new.name(), Labels::new());
    let (before, after) = (old.map_or(&none, |old| &old.metadata.labels), &new.metadata.labels);
    if before.get(keys::INCLUDED) != after.get(keys::INCLUDED) {
        check_included(forest.policy(), new)?;
    }
    if old.is_none() {
        check_unreserved(forest, name)?;
    }
    if let Some(manager) = new.external_manager() {
        let node = if old.is_some() && forest.policy().manages(name) { forest.node(name)? } else { None };
        return match node.as_ref().and_then(|node| node.parent()) {
            Some(parent) => forbidden(format!(
                "namespace {name:?} is a child of {parent:?}, so {manager:?} cannot manage it; make it a root first"
            )),
            // Any that it has from a time in a tree would now stay for good, so they count as new.
            None if old.is_some_and(|old| old.external_manager().is_none()) => claimed_ancestors(forest, &none, new),
            None => claimed_ancestors(forest, before, new),
        };
    }
    let is_tree_label = |key: &&String| keys::tree_label_owner(key).is_some();
    if let Some(key) = after.keys().filter(is_tree_label).find(|key| before.get(*key) != after.get(*key)) {
        return forbidden(format!("cannot set or modify tree label {key:?} in namespace {name:?}; HNC keeps those"));
    }
    match before.keys().filter(is_tree_label).find(|key| !after.contains_key(*key)) {
        Some(key) => forbidden(format!("cannot remove tree label {key:?} in namespace {name:?}; HNC keeps those")),
        None => Ok(Vec::new()),
    }
}

/// An external root's tree labels are its manager's to set. But policies select by them, so one that names a namespace
/// takes the right that joining its subtree would.
fn claimed_ancestors(forest: &impl Forest, before: &Labels, new: &Object) -> Verdict<Vec<Question>> {
    let changed = new.metadata.labels.iter().filter(|(key, value)| before.get(*key) != Some(value));
    let named = changed.filter_map(|(key, _)| keys::tree_label_owner(key)).filter(|name| *name != new.name());
    let ask = |name: &str| match forest.node(name)? {
        Some(_) => Ok(Question::Administers(name.into(), "ancestor that a tree label names")),
        None => Ok(Question::IsAbsent(name.into())),
    };
    named.map(ask).collect()
}

/// Without the finalizer `kubernetes`, a deleted namespace keeps its contents, and loses its copies to anyone there.
pub fn drop_finalizer(lineage: &Lineage) -> Vec<Question> {
    Vec::from_iter(lineage.names().last().map(|root| Question::Administers(root.into(), "current root ancestor")))
}

/// For a deletion, given the subnamespaces that are being moved into the namespace.
pub fn check_no_arrivals(name: &str, arrivals: Vec<String>) -> Verdict {
    if arrivals.is_empty() {
        return Ok(());
    }
    let names = listed(arrivals, ", ");
    forbidden(format!(
        "subnamespaces are being moved into {name:?} ({names}); delete their anchors there to call that off"
    ))
}

/// For the name of a new namespace.
pub fn check_unreserved(forest: &impl Forest, name: &str) -> Verdict {
    let Some(external) = forest.external_below(name)?.into_iter().find(|it| it != name) else { return Ok(()) };
    conflict(format!("the name {name:?} is reserved by the external hierarchy manager of {external:?}"))
}

fn check_included(policy: &Policy, namespace: &Object) -> Verdict {
    let (name, label) = (namespace.name(), keys::INCLUDED);
    match (policy.manages(name), namespace.metadata.labels.get(label)) {
        (false, Some(_)) => forbidden(format!("the unmanaged namespace {name:?} cannot have the label {label}")),
        (true, value) if value.is_none_or(|value| value != "true") => {
            forbidden(format!("the managed namespace {name:?} must have the label {label}=true"))
        }
        _ => Ok(()),
    }
}

pub fn delete(forest: &impl Forest, namespace: &Object) -> Verdict {
    let name = namespace.name();
    let Some(lineage) = (if namespace.is_terminating() { None } else { forest.lineage(name)? }) else { return Ok(()) };
    // The annotation is the request's, since it may have been removed a moment ago.
    if let Some(parent) = namespace.subnamespace_of().filter(|_| lineage.node().has_anchor) {
        return forbidden(format!("namespace {name:?} is a subnamespace; delete its anchor in {parent:?} instead"));
    }
    let subnamespaces = forest.subnamespaces(name)?;
    if subnamespaces.is_empty() || lineage.allows_cascading_deletion() {
        return Ok(());
    }
    let names = listed(subnamespaces, ", ");
    forbidden(format!(
        "namespace {name:?} contains subnamespaces ({names}); delete them, or set allowCascadingDeletion"
    ))
}
