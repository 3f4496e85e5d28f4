//! Changes to a Namespace.

use super::{Verdict, conflict, forbidden, listed};
use crate::{
    api::keys,
    forest::{Forest, Labels, Object, Policy},
};

/// A creation, or with `old` an update.
pub fn write(forest: &impl Forest, old: Option<&Object>, new: &Object) -> Verdict {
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
            // Its tree labels are its manager's to set.
            None => Ok(()),
        };
    }
    let is_tree_label = |key: &&String| keys::tree_label_owner(key).is_some();
    if let Some(key) = after.keys().filter(is_tree_label).find(|key| before.get(*key) != after.get(*key)) {
        return forbidden(format!("cannot set or modify tree label {key:?} in namespace {name:?}; HNC keeps those"));
    }
    match before.keys().filter(is_tree_label).find(|key| !after.contains_key(*key)) {
        Some(key) => forbidden(format!("cannot remove tree label {key:?} in namespace {name:?}; HNC keeps those")),
        None => Ok(()),
    }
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
