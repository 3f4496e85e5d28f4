//! The labels and annotations that a namespace has from its place in the tree.

use super::{Labels, Lineage, Policy, syntax};
use crate::api::{KeyValue, keys};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sort {
    Label,
    Annotation,
}

impl Sort {
    pub const BOTH: [Self; 2] = [Self::Label, Self::Annotation];

    pub fn pick<T>(self, label: T, annotation: T) -> T {
        if self == Self::Label { label } else { annotation }
    }

    /// Its field, in `metadata` and in a `spec`.
    pub fn field(self) -> &'static str {
        self.pick("labels", "annotations")
    }

    /// Why a spec may not declare this.
    pub fn fault(self, policy: &Policy, KeyValue { key, value }: &KeyValue) -> Option<String> {
        let word = self.pick("label", "annotation");
        if !syntax::is_qualified_name(key) {
            Some(format!("{key:?} is not a valid key"))
        } else if !policy.manages_key(self, key) {
            Some(format!("{key:?} is not a managed {word}; an admin can allow it with --managed-namespace-{word}"))
        } else {
            let is_illegal = self == Self::Label && !syntax::is_label_value(value);
            is_illegal.then(|| format!("{value:?}, of {key:?}, is not a valid label value"))
        }
    }
}

/// All that a namespace should have, its users' own keys included.
#[derive(Clone, Debug, PartialEq)]
pub struct Metadata {
    pub labels: Labels,
    pub annotations: Labels,
}

impl Lineage {
    pub fn metadata(&self, policy: &Policy) -> Metadata {
        Metadata { labels: self.labels(policy), annotations: self.with_managed(policy, Sort::Annotation) }
    }

    /// Selectors are matched against these, and not against the stored labels, which lag behind a move.
    pub fn labels(&self, policy: &Policy) -> Labels {
        let mut labels = self.with_managed(policy, Sort::Label);
        labels.retain(|key, _| self.node().is_external() || keys::tree_label_owner(key).is_none());
        let (distance, top) = (self.sound().len() - 1, self.sound().last());
        for (key, depth) in top.iter().filter(|top| top.is_external()).flat_map(|top| &top.namespace.metadata.labels) {
            if let (Some(_), Ok(depth), 1..) = (keys::tree_label_owner(key), depth.parse::<u32>(), distance) {
                labels.insert(key.clone(), (depth as usize + distance).to_string());
            }
        }
        for (depth, node) in self.sound().iter().enumerate() {
            labels.insert(keys::tree_label(node.name()), depth.to_string());
        }
        labels.insert(keys::INCLUDED.into(), "true".into());
        labels
    }

    fn with_managed(&self, policy: &Policy, sort: Sort) -> Labels {
        let own = &self.node().namespace.metadata;
        let mut all = sort.pick(&own.labels, &own.annotations).clone();
        all.retain(|key, _| !policy.manages_key(sort, key));
        // Upward, so that the highest wins.
        for node in self.sound() {
            if node.is_external() {
                let set = sort.pick(&node.namespace.metadata.labels, &node.namespace.metadata.annotations);
                all.extend(set.clone().into_iter().filter(|(key, _)| policy.manages_key(sort, key)));
            }
            let declared = sort.pick(&node.spec.labels, &node.spec.annotations).iter();
            let legal = declared.filter(|entry| sort.fault(policy, entry).is_none());
            all.extend(legal.map(|entry| (entry.key.clone(), entry.value.clone())));
        }
        all
    }
}
