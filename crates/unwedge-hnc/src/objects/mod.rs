//! Which source goes where, and what a copy holds. No I/O.

mod content;
mod selector;
mod types;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use content::{copy_of, has_same_content};
pub use selector::{Selectors, check_selector};
pub use types::{Catalog, Served, Type};
use unwedge::Result;

use crate::{
    api::Mode,
    forest::{Lineage, Nodes, Object, Policy},
};

const PRIVATE_SECRETS: [&str; 2] = ["kubernetes.io/service-account-token", "helm.sh/release.v1"];
/// Other controllers put these into every namespace.
const LOCAL_CONFIG_MAPS: [&str; 2] = ["kube-root-ca.crt", "istio-ca-root-cert"];
const OPENSHIFT_MARK: &str = "openshift.io/description";

/// How the objects of one type spread.
#[derive(Clone, Copy)]
pub struct Spread<'a> {
    pub policy: &'a Policy,
    pub r#type: &'a Type,
    pub mode: Mode,
}

impl Spread<'_> {
    /// The selectors of an object that may go somewhere.
    pub fn reach(&self, object: &Object) -> Option<Selectors> {
        let meta = &object.metadata;
        let stays = object.inherited_from().is_some()
            || object.is_terminating()
            || !meta.finalizers.is_empty()
            || (self.r#type.is("", "secrets") && PRIVATE_SECRETS.iter().any(|private| object.r#type == *private))
            || (self.r#type.is("", "configmaps") && LOCAL_CONFIG_MAPS.contains(&object.name()))
            || (self.r#type.is("", "resourcequotas") && object.name() == crate::quotas::GENERATED)
            || meta.annotations.contains_key(OPENSHIFT_MARK)
            || self.policy.nopropagation_labels.iter().any(|(key, value)| meta.labels.get(key) == Some(value));
        if stays || !self.mode.propagates() {
            return None;
        }
        let selectors = Selectors::of(object).ok()?;
        (!selectors.is_none && (self.mode == Mode::Propagate || selectors.opts_in())).then_some(selectors)
    }

    /// By name, the sources of which a namespace should hold copies. `objects_in` may leave out any without reach.
    pub fn winners<S: AsRef<Object>>(
        &self,
        destination: &Lineage,
        objects_in: impl Fn(&str) -> Result<Vec<S>>,
    ) -> Result<BTreeMap<String, S>> {
        let (mut winners, labels) = (BTreeMap::new(), LazyCell::new(|| destination.labels(self.policy)));
        for ancestor in destination.sound()[1..].iter().rev() {
            for source in objects_in(ancestor.name())? {
                if self.reach(source.as_ref()).is_some_and(|reach| !reach.narrows() || reach.matches(&labels)) {
                    winners.entry(source.as_ref().name().to_owned()).or_insert(source);
                }
            }
        }
        Ok(winners)
    }

    /// The users' objects in these namespaces that copies would replace, each as a line for a message.
    pub fn clashes(
        &self,
        forest: &impl Nodes,
        namespaces: &BTreeSet<String>,
        objects_in: impl Fn(&str) -> Result<Vec<Arc<Object>>>,
    ) -> Result<Vec<String>> {
        let mut clashes = Vec::new();
        for namespace in namespaces {
            let mut own = objects_in(namespace)?;
            own.retain(|object| is_users(object));
            let Some(lineage) = (if own.is_empty() { None } else { forest.lineage(namespace)? }) else { continue };
            let winners = self.winners(&lineage, &objects_in)?;
            for (name, winner) in own.iter().filter_map(|object| winners.get_key_value(object.name())) {
                let (kind, from) = (&self.r#type.kind, &winner.metadata.namespace);
                clashes.push(format!("{kind} {namespace}/{name} (by the one in {from})"));
            }
        }
        Ok(clashes)
    }
}

/// Whether something would be lost if a copy took this object's place.
pub fn is_users(object: &Object) -> bool {
    object.inherited_from().is_none() && !object.is_terminating()
}
