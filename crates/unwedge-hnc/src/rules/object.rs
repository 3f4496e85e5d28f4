//! Changes to an object of a type that is propagated.

use std::sync::Arc;

use unwedge::Result;

use super::{Verdict, bad_request, conflict, forbidden, listed};
use crate::{
    api::{self, keys},
    forest::{Forest, Nodes, Object},
    objects::{Spread, check_selector, is_users},
};

/// A creation, or with `old` an update, of an object that is not and was not a copy.
pub fn check_selectors(old: Option<&Object>, new: &Object) -> Verdict {
    let is_stray = |key: &&String| {
        let prefix = key.split_once('/').and_then(|(prefix, _)| prefix.strip_suffix(api::GROUP));
        prefix.is_some_and(|word| word.ends_with('.')) && !keys::SELECTORS.contains(&key.as_str())
    };
    if let Some(key) = new.metadata.annotations.keys().find(is_stray) {
        return bad_request(format!("invalid HNC exceptions annotation {key}; use {}", keys::SELECTORS.join(", ")));
    }
    let has_changed = |key: &&str| old.and_then(|old| old.annotation(key)) != new.annotation(key);
    let changed: Vec<_> = keys::SELECTORS.into_iter().filter(has_changed).collect();
    for key in &changed {
        check_selector(key, new.annotation(key).unwrap_or_default()).or_else(bad_request)?;
    }
    let set: Vec<_> = keys::SELECTORS.into_iter().filter(|key| new.annotation(key).is_some()).collect();
    match !changed.is_empty() && set.len() > 1 {
        true => bad_request(format!("cannot have more than one selector at the same time: {}", set.join(", "))),
        false => Ok(()),
    }
}

/// `namesake_in` finds the object of the source's name in a namespace.
pub fn check_clashes(
    forest: &impl Forest,
    spread: Spread<'_>,
    namespace: &str,
    source: &Object,
    namesake_in: impl Fn(&str) -> Result<Option<Arc<Object>>>,
) -> Verdict {
    let Ok(reach) = spread.reach(source) else { return Ok(()) };
    let mut clashing = Vec::new();
    for descendant in forest.descendants(namespace)? {
        if namesake_in(&descendant)?.is_some_and(|namesake| is_users(&namesake))
            && forest.lineage(&descendant)?.is_some_and(|lineage| reach.matches(&lineage.labels(forest.policy())))
        {
            clashing.push(descendant);
        }
    }
    if clashing.is_empty() {
        return Ok(());
    }
    let (name, clashing) = (source.name(), listed(clashing, ","));
    conflict(format!(
        "{name:?} would overwrite objects in the following descendant namespace(s): {clashing}; \
         rename it, remove those, or leave them out with a selector"
    ))
}

/// A creation or an update of an object that is or was a copy.
pub fn write_copy(old: Option<&Object>, new: &Object, has_same_content: bool) -> Verdict {
    let label = keys::INHERITED_FROM;
    let Some(old) = old else { return forbidden(format!("cannot create objects with the label {label:?}")) };
    match old.inherited_from().filter(|from| new.inherited_from() == Some(from)) {
        None => forbidden(format!("cannot modify the label {label:?}")),
        Some(_) if has_same_content => Ok(()),
        Some(from) => forbidden(format!("cannot modify object propagated from namespace {from:?}; edit it there")),
    }
}

pub fn delete(forest: &impl Nodes, namespace: &str, object: &Object) -> Verdict {
    match object.inherited_from() {
        Some(from) if forest.node(namespace)?.is_none_or(|node| !node.namespace.is_terminating()) => {
            forbidden(format!("cannot delete object propagated from namespace {from:?}; delete it there"))
        }
        _ => Ok(()),
    }
}
