//! Changes to a HierarchyConfiguration, and all else that moves a namespace.

use std::collections::BTreeSet;

use super::{Question, Refusal, Verdict, check_declared, conflict, forbidden, listed, naming};
use crate::{
    api::{HierarchyConfiguration, HierarchySpec},
    forest::{Forest, Lineage, Node, Nodes, Supposing},
};

const PROPOSED: &str = "proposed parent";

/// A change of parent that the shape of the forest allows.
pub struct Move {
    /// The namespace, with its new parent.
    pub node: Node,
    /// It and its descendants, if they get other ancestors.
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
    naming::check_pattern(name, old, new)?;
    let Some(mut node) = forest.node(name)? else {
        return Err(not_seen_yet(name));
    };
    // The request knows the present parent better than the cache does.
    node.spec.parent = node.namespace.subnamespace_of().unwrap_or(&old.parent).into();
    let before = Lineage::of(node.clone(), forest)?;
    check_ancestors(&before)?;
    if let Some(manager) = node.namespace.external_manager().filter(|_| new.parent().is_some()) {
        return forbidden(format!("namespace {name:?} is managed by {manager:?}, so it cannot have a parent in HNC"));
    }
    if new.parent() == node.parent() || new.parent == old.parent {
        return Ok(None);
    }
    if let Some(owner) = node.namespace.subnamespace_of() {
        let asked = &new.parent;
        return conflict(format!(
            "illegal parent: cannot set the parent of {name:?} to {asked:?} because it's a subnamespace of {owner:?}; \
             use `kubectl hns move`"
        ));
    }
    let proposed = new.parent().map(|parent| proposed_parent(forest, name, parent)).transpose()?;
    let questions = questions(forest, &before, proposed.as_ref());
    node.spec = new.clone();
    Move::new(forest, node, questions).map(Some)
}

/// For a full namespace it is a move to the root, or an admin of only that one could shed what it inherits.
///
/// A subnamespace stays where it is, but takes the same right: its annotation may be removed at the same moment, by a
/// request that is allowed because this object still names the parent.
pub fn delete(forest: &impl Forest, name: &str, old: &HierarchySpec) -> Verdict<Option<Move>> {
    if old.parent().is_none() || !forest.policy().manages(name) {
        return Ok(None);
    }
    match forest.node(name)? {
        Some(node) if node.namespace.is_terminating() => Ok(None),
        Some(node) if node.namespace.subnamespace_of().is_some() => {
            let questions = questions(forest, &Lineage::of(node.clone(), forest)?, None);
            Ok(Some(Move { node, subtree: BTreeSet::new(), questions }))
        }
        _ => write(forest, name, old, &HierarchySpec::default()),
    }
}

/// For a deletion that is a move. The garbage collector passes every review, whoever has named the owner.
pub fn check_unowned(name: &str, hierarchy: &HierarchyConfiguration) -> Verdict {
    if owners(hierarchy).is_empty() {
        return Ok(());
    }
    forbidden(format!("deleting it could take {name:?} out of its tree; remove its ownerReferences first"))
}

/// A new owner can have it deleted later.
pub fn gains_owner(old: &HierarchyConfiguration, new: &HierarchyConfiguration) -> bool {
    !owners(new).is_subset(&owners(old))
}

fn owners(hierarchy: &HierarchyConfiguration) -> BTreeSet<&str> {
    hierarchy.metadata.owner_references.iter().flatten().map(|owner| &*owner.uid).collect()
}

/// For a write that is a move. Whoever holds its last finalizer could undo that, unasked.
pub fn check_lasting(name: &str, hierarchy: &HierarchyConfiguration) -> Verdict {
    if hierarchy.metadata.deletion_timestamp.is_none() || hierarchy.spec.parent().is_none() {
        return Ok(());
    }
    conflict(format!("the HierarchyConfiguration of {name:?} is being deleted; set the parent once it is gone"))
}

/// An edit of a Namespace's annotations, which overrule its HierarchyConfiguration. None if nothing moves.
pub fn by_annotation(forest: &impl Forest, before: Node, after: Node) -> Verdict<Option<Move>> {
    if before.parent() == after.parent() {
        return naming::check(forest, &after, &BTreeSet::new()).map(|()| None);
    }
    let before = Lineage::of(before, forest)?;
    check_ancestors(&before)?;
    let proposed = after.parent().map(|parent| forest.lineage(parent)).transpose()?.flatten();
    let mut questions = questions(forest, &before, proposed.as_ref());
    // A restore may bring the parent later.
    let absent = after.parent().filter(|_| proposed.is_none());
    questions.extend(absent.map(|parent| Question::Administers(parent.into(), PROPOSED)));
    Move::new(forest, after, questions).map(Some)
}

/// A new subnamespace, which brings along the orphans that still name it. None if there is nothing to ask.
pub fn birth(forest: &impl Forest, node: Node) -> Verdict<Option<Move>> {
    // To create an anchor is all the right that its subnamespace takes.
    let parent = node.parent().filter(|_| !node.has_anchor).map(|it| Question::Administers(it.into(), PROPOSED));
    let orphans = forest.children(node.name())?.into_iter();
    let orphans = orphans.map(|orphan| Question::Administers(orphan, "orphan that would be adopted"));
    let questions: Vec<_> = parent.into_iter().chain(orphans).collect();
    match questions.is_empty() {
        true => naming::check(forest, &node, &BTreeSet::new()).map(|()| None),
        false => Move::new(forest, node, questions).map(Some),
    }
}

fn check_ancestors(lineage: &Lineage) -> Verdict {
    let (name, Some(ancestor)) = (lineage.node().name(), lineage.halted_ancestor()) else { return Ok(()) };
    forbidden(format!("the ancestor {ancestor:?} of {name:?} has a critical condition; mend that first"))
}

pub fn not_seen_yet(name: &str) -> Refusal {
    Refusal::Denied(503, format!("HNC has not reconciled namespace {name:?} yet; try again"))
}

impl Move {
    fn new(forest: &impl Forest, node: Node, questions: Vec<Question>) -> Verdict<Self> {
        let (name, parent) = (node.name(), &node.spec.parent);
        if Lineage::of(node.clone(), forest)?.is_in_cycle() {
            return conflict(format!("illegal parent: cycle when making {parent:?} the parent of {name:?}"));
        }
        let mut subtree = forest.descendants(name)?;
        naming::check(forest, &node, &subtree)?;
        subtree.insert(name.into());
        Ok(Self { node, subtree, questions })
    }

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
    leaving.into_iter().chain(proposed.map(|it| administers(it.node().name(), PROPOSED))).collect()
}
