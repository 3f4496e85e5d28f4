//! The names that subnamespaces may have.

use std::collections::BTreeSet;

use super::{Verdict, forbidden, listed, valid_unless};
use crate::{
    api::HierarchySpec,
    forest::{Lineage, Node, Nodes, Supposing, name_pattern},
};

pub fn check_pattern(namespace: &str, old: &HierarchySpec, new: &HierarchySpec) -> Verdict {
    let changed = Some(&new.subnamespace_name_pattern).filter(|it| **it != old.subnamespace_name_pattern);
    let fault = changed.and_then(|text| name_pattern(text, namespace).err());
    valid_unless(Vec::from_iter(fault.map(|why| ("spec.subnamespaceNamePattern".into(), why))))
}

/// For a namespace that is created, moved or made a subnamespace. A name may go on breaking a pattern that came after it.
pub fn check(forest: &impl Nodes, node: &Node, descendants: &BTreeSet<String>) -> Verdict {
    if Lineage::of(node.clone(), forest)?.namers().next().is_none() {
        return Ok(());
    }
    let (after, mut faults) = (Supposing(forest, node), Vec::new());
    let faults_of = |lineage: Option<Lineage>| lineage.map(|it| it.name_faults()).unwrap_or_default();
    for name in [node.name()].into_iter().chain(descendants.iter().map(String::as_str)) {
        let tolerated = faults_of(forest.lineage(name)?);
        faults.extend(faults_of(after.lineage(name)?).into_iter().filter(|fault| !tolerated.contains(fault)));
    }
    match faults.is_empty() {
        true => Ok(()),
        false => forbidden(format!("illegal name for a subnamespace: {}", listed(faults, "; "))),
    }
}
