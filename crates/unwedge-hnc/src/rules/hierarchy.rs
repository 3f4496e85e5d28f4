//! Changes to a HierarchyConfiguration, and so moves.

use std::collections::BTreeSet;

use super::{Question, Refusal, Verdict, check_declared, conflict, forbidden, listed};
use crate::{
    api::HierarchySpec,
    forest::{Forest, Lineage, Node, Nodes, Supposing},
};

/// A change of parent that the shape of the forest allows.
pub struct Move {
    /// The namespace, with its new parent.
    pub node: Node,
    /// It, and its descendants.
    pub subtree: BTreeSet<String>,
    pub questions: Vec<Question>,
}

/// A creation, whose `old` is the default, or an update. None if nothing moves.
pub fn write(forest: &impl Forest, name: &str, old: &HierarchySpec, new: &HierarchySpec) -> Verdict<Option<Move>> {
    let policy = forest.policy();
    if let Some(unmanaged) = [name].into_iter().chain(new.parent()).find(|name| !policy.manages(name)) {
        return forbidden(format!("namespace {unmanaged:?} is not managed by HNC, so it cannot be part of a tree"));
    }
    check_declared(policy, &new.labels, &new.annotations)?;
    let Some(mut node) = forest.node(name)? else {
        return Err(not_seen_yet(name));
    };
    // The request knows the present parent better than the cache does.
    node.spec.parent = node.namespace.subnamespace_of().unwrap_or(&old.parent).into();
    let before = Lineage::of(node.clone(), forest)?;
    if let Some(ancestor) = before.halted_ancestor() {
        return forbidden(format!("the ancestor {ancestor:?} of {name:?} has a critical condition; mend that first"));
    }
    if let Some(manager) = node.namespace.external_manager().filter(|_| new.parent().is_some()) {
        return forbidden(format!("namespace {name:?} is managed by {manager:?}, so it cannot have a parent in HNC"));
    }
    if new.parent() == node.parent() || new.parent == old.parent {
        return Ok(None);
    }
    if let Some(owner) = node.namespace.subnamespace_of() {
        let asked = &new.parent;
        return conflict(format!(
            "illegal parent: cannot set the parent of {name:?} to {asked:?} because it's a subnamespace of {owner:?}"
        ));
    }
    let proposed = new.parent().map(|parent| proposed_parent(forest, name, parent)).transpose()?;
    let questions = questions(forest, &before, proposed.as_ref());
    let mut subtree = forest.descendants(name)?;
    subtree.insert(name.into());
    node.spec = new.clone();
    Ok(Some(Move { node, subtree, questions }))
}

/// For a full namespace it is a move to the root, or an admin of only that one could shed what it inherits.
pub fn delete(forest: &impl Forest, name: &str, old: &HierarchySpec) -> Verdict<Option<Move>> {
    let keeps_its_place = |node: Node| node.namespace.is_terminating() || node.namespace.subnamespace_of().is_some();
    if old.parent().is_none() || !forest.policy().manages(name) || forest.node(name)?.is_some_and(keeps_its_place) {
        return Ok(None);
    }
    write(forest, name, old, &HierarchySpec::default())
}

pub fn not_seen_yet(name: &str) -> Refusal {
    Refusal::Denied(503, format!("HNC has not reconciled namespace {name:?} yet; try again"))
}

impl Move {
    pub fn forest_after<'a, N: Nodes>(&'a self, forest: &'a N) -> Supposing<'a, N> {
        Supposing(forest, &self.node)
    }

    /// Given the clashes of all types in [that forest](Self::forest_after).
    pub fn check_clashes(&self, clashes: Vec<String>) -> Verdict {
        if clashes.is_empty() {
            return Ok(());
        }
        let (name, clashes) = (self.node.name(), listed(clashes, ", "));
        conflict(format!("moving {name:?} would overwrite the following object(s): {clashes}; rename or remove them"))
    }
}

fn proposed_parent(forest: &impl Nodes, name: &str, parent: &str) -> Verdict<Lineage> {
    let Some(lineage) = forest.lineage(parent)? else {
        return forbidden(format!("requested parent {parent:?} does not exist"));
    };
    if parent == name {
        return conflict(format!("illegal parent: {name:?} cannot be set as its own parent"));
    }
    if lineage.names().any(|ancestor| ancestor == name) {
        return conflict(format!("illegal parent: cycle when making {parent:?} the parent of {name:?}"));
    }
    Ok(lineage)
}

fn questions(forest: &impl Nodes, before: &Lineage, proposed: Option<&Lineage>) -> Vec<Question> {
    let administers = |name: &str, role| Question::Administers(name.into(), role);
    let old_ancestors: Vec<_> = before.names().skip(1).collect();
    if let Some(common) = proposed.iter().flat_map(|it| it.names()).find(|name| old_ancestors.contains(name)) {
        return vec![administers(common, "most recent common ancestor")];
    }
    let old_parent = before.node().parent().filter(|parent| forest.policy().manages(parent));
    // A cycle has no root, and its members answer to their parents.
    let old_root = if before.is_in_cycle() { old_parent } else { old_ancestors.last().copied() };
    let leaving = match old_root {
        Some(root) => Some(administers(root, "current root ancestor")),
        None => old_parent.map(|missing| Question::IsAbsent(missing.into())),
    };
    leaving.into_iter().chain(proposed.map(|it| administers(it.node().name(), "proposed parent"))).collect()
}
