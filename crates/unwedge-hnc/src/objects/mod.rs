//! Which source goes where, and what a copy holds. No I/O.

mod assigned;
mod content;
mod gitops;
mod selector;
mod types;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

pub use assigned::{is_shielded, keep_assigned, must_be_recreated};
pub use content::{copy_of, has_same_content, is_copy_of};
pub use gitops::is_tracking;
pub use selector::{Selectors, check_selector};
pub use types::{Catalog, Served, Type};
use unwedge::Result;

use crate::{
    api::{Mode, keys},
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

/// Why an object goes nowhere.
#[derive(Debug, PartialEq)]
pub enum Stay<'a> {
    Because(&'static str),
    Label(&'a (String, String)),
    Mode(Mode),
    Malformed(String),
}

impl fmt::Display for Stay<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Because(why) => f.write_str(why),
            Self::Label((key, value)) => write!(f, "objects with the label {key}={value} are never copied"),
            Self::Mode(Mode::AllowPropagate) => {
                write!(f, "the mode AllowPropagate copies only objects with a selector, such as {}=true", keys::ALL)
            }
            Self::Mode(mode) => write!(f, "its type has the mode {mode:?}"),
            Self::Malformed(why) => f.write_str(why),
        }
    }
}

impl<'a> Spread<'a> {
    /// The selectors of an object that may go somewhere.
    pub fn reach(&self, object: &Object) -> Result<Selectors, Stay<'a>> {
        let meta = &object.metadata;
        let is_private = self.r#type.is("", "secrets") && PRIVATE_SECRETS.iter().any(|it| object.r#type == *it);
        let is_local = self.r#type.is("", "configmaps") && LOCAL_CONFIG_MAPS.contains(&object.name());
        let is_generated = self.r#type.is("", "resourcequotas") && object.name() == crate::quotas::GENERATED;
        let bars = [
            (object.inherited_from().is_some(), "it is a copy, and copies are not passed on"),
            (object.is_terminating(), "it is being deleted"),
            (!meta.finalizers.is_empty(), "objects with finalizers are never copied"),
            (is_private, "ServiceAccount tokens and Helm's releases are never copied"),
            (is_local, "each namespace gets its own ConfigMap of that name"),
            (is_generated, "each namespace under a hierarchical quota gets its own"),
            (meta.annotations.contains_key(OPENSHIFT_MARK), "OpenShift's own objects are never copied"),
        ];
        if let Some((_, why)) = bars.into_iter().find(|(holds, _)| *holds) {
            return Err(Stay::Because(why));
        }
        let mut barred = self.policy.nopropagation_labels.iter();
        if let Some(label) = barred.find(|(key, value)| meta.labels.get(key) == Some(value)) {
            return Err(Stay::Label(label));
        }
        match Selectors::of(object).map_err(Stay::Malformed)? {
            _ if !self.mode.propagates() => Err(Stay::Mode(self.mode)),
            selectors if selectors.is_none => Err(Stay::Because("it has the annotation propagate.hnc.x-k8s.io/none")),
            selectors if self.mode == Mode::Propagate || selectors.opts_in() => Ok(selectors),
            _ => Err(Stay::Mode(self.mode)),
        }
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
                if self.reach(source.as_ref()).is_ok_and(|reach| !reach.narrows() || reach.matches(&labels)) {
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
