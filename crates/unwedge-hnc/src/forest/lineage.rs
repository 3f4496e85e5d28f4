//! A namespace and its ancestors, and what halts them.

use std::collections::HashMap;

use unwedge::Result;

use super::{ACTIVITIES_HALTED, Node, Nodes, Trouble};

#[derive(Clone, Debug)]
pub struct Lineage {
    /// The namespace, its parent, and so on upward; each once.
    nodes: Vec<Node>,
    /// The nearest of them that is itself halted, and why.
    halt: Option<(usize, Halt)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Halt {
    ParentMissing,
    IllegalParent,
    InCycle,
}

impl Lineage {
    pub fn of(node: Node, forest: &(impl Nodes + ?Sized)) -> Result<Self> {
        let (mut nodes, mut depths) = (vec![node], HashMap::new());
        let halt = loop {
            let top = nodes.len() - 1;
            let Some(parent) = nodes[top].parent() else { break None };
            depths.insert(nodes[top].name().to_owned(), top);
            if let Some(&first_member) = depths.get(parent) {
                break Some((first_member, Halt::InCycle));
            }
            if !forest.policy().manages(parent) {
                break Some((top, Halt::IllegalParent));
            }
            match forest.node(parent)? {
                Some(parent) => nodes.push(parent),
                None => break Some((top, Halt::ParentMissing)),
            }
        };
        Ok(Self { nodes, halt })
    }

    pub fn node(&self) -> &Node {
        &self.nodes[0]
    }

    /// From the namespace itself upward, once round any cycle.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(Node::name)
    }

    /// From the namespace itself up to the root, or to the first that is itself halted.
    pub fn sound(&self) -> &[Node] {
        self.halt.map_or(&self.nodes, |(depth, _)| &self.nodes[..=depth])
    }

    pub fn allows_cascading_deletion(&self) -> bool {
        self.nodes.iter().any(|node| node.spec.allow_cascading_deletion)
    }

    pub fn is_in_cycle(&self) -> bool {
        self.halt == Some((0, Halt::InCycle))
    }

    pub fn halted_ancestor(&self) -> Option<&str> {
        self.halt.filter(|(depth, _)| *depth > 0).map(|(depth, _)| self.nodes[depth].name())
    }

    /// Why no copy in the namespace may be touched.
    pub fn halt(&self) -> Option<Trouble> {
        let (name, parent) = (self.node().name(), &self.node().spec.parent);
        let (reason, message) = match self.halt? {
            (0, Halt::ParentMissing) => ("ParentMissing", format!("Parent {parent:?} does not exist")),
            (0, Halt::IllegalParent) => ("IllegalParent", format!("Parent {parent:?} is an unmanaged namespace")),
            (0, Halt::InCycle) => {
                let downward: Vec<_> = [name].into_iter().chain(self.nodes.iter().rev().map(Node::name)).collect();
                ("InCycle", format!("Namespace is a member of the cycle: {}", downward.join(" <- ")))
            }
            (depth, _) => {
                let ancestor = self.nodes[depth].name();
                // The same for all its descendants, which then share a footnote.
                let message = format!("Propagation paused in the subtree of {ancestor:?}, which is halted");
                ("AncestorHaltActivities", message)
            }
        };
        Some(Trouble { r#type: ACTIVITIES_HALTED, reason, message })
    }
}
