//! The trees of namespaces, as functions over whatever can look a namespace up. It keeps no state and does no I/O, so
//! passes and admission share it, and a pass depends on exactly the namespaces that it has looked at.

mod conditions;
mod lineage;
mod metadata;
mod naming;
mod node;
mod policy;
mod readiness;
pub mod syntax;

use std::collections::{BTreeMap, BTreeSet};

pub use conditions::{ACTIVITIES_HALTED, BAD_CONFIGURATION, Trouble, conditions};
pub use lineage::Lineage;
pub use metadata::Sort;
pub use naming::name_pattern;
pub use node::{Labels, Meta, Node, Object, anchor_state};
pub use policy::{GitOps, Policy, label};
pub use readiness::Readiness;
use unwedge::Result;

/// Looks upward. A lookup fails while its answer is unknown.
pub trait Nodes {
    fn policy(&self) -> &Policy;

    /// None if the namespace does not exist.
    fn node(&self, name: &str) -> Result<Option<Node>>;

    /// None if the namespace does not exist, or is unmanaged.
    fn lineage(&self, name: &str) -> Result<Option<Lineage>> {
        let node = if self.policy().manages(name) { self.node(name)? } else { None };
        node.map(|node| Lineage::of(node, self)).transpose()
    }
}

/// Looks downward too.
pub trait Forest: Nodes {
    /// The namespaces whose [`Object::subnamespace_of`] is `parent`.
    fn annotated(&self, parent: &str) -> Result<Vec<String>>;

    /// The namespaces whose HierarchyConfiguration names `parent`, whether or not that counts.
    fn claimants(&self, parent: &str) -> Result<Vec<String>>;

    /// The external namespaces that have the tree label of `name`.
    fn external_below(&self, name: &str) -> Result<Vec<String>>;

    fn subnamespaces(&self, parent: &str) -> Result<BTreeSet<String>> {
        Ok(self.annotated(parent)?.into_iter().filter(|name| self.policy().manages(name)).collect())
    }

    fn children(&self, parent: &str) -> Result<BTreeSet<String>> {
        let mut children = self.subnamespaces(parent)?;
        for name in self.claimants(parent)? {
            if !children.contains(&name)
                && self.policy().manages(&name)
                && self.node(&name)?.is_some_and(|node| node.parent() == Some(parent))
            {
                children.insert(name);
            }
        }
        Ok(children)
    }

    /// Never `name` itself, even in a cycle.
    fn descendants(&self, name: &str) -> Result<BTreeSet<String>> {
        let (mut found, mut unvisited) = (BTreeSet::new(), vec![name.to_owned()]);
        while let Some(parent) = unvisited.pop() {
            let children = self.children(&parent)?.into_iter();
            unvisited.extend(children.filter(|child| child != name && found.insert(child.clone())));
        }
        Ok(found)
    }
}

/// Some namespaces, held in memory.
pub struct Snapshot<'a> {
    pub policy: &'a Policy,
    pub nodes: BTreeMap<String, Node>,
}

impl Nodes for Snapshot<'_> {
    fn policy(&self) -> &Policy {
        self.policy
    }

    fn node(&self, name: &str) -> Result<Option<Node>> {
        Ok(self.nodes.get(name).cloned())
    }
}

/// The forest as it would be with one namespace changed.
pub struct Supposing<'a, N>(pub &'a N, pub &'a Node);

impl<N: Nodes> Nodes for Supposing<'_, N> {
    fn policy(&self) -> &Policy {
        self.0.policy()
    }

    fn node(&self, name: &str) -> Result<Option<Node>> {
        if name == self.1.name() { Ok(Some(self.1.clone())) } else { self.0.node(name) }
    }
}
