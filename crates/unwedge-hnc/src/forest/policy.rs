//! What the admin has put into HNC's hands, and kept out of them.

use regex_lite::Regex;

use super::Sort;
use crate::api::{self, Mode, keys};

/// The server sets it on every namespace, and lets nobody change it.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Policy {
    /// A namespace to leave alone, even if it matches the regex. Repeatable
    #[arg(long = "excluded-namespace", value_name = "NAME")]
    pub excluded: Vec<String>,
    /// Manage only the namespaces whose names match [default: all]
    #[arg(long = "included-namespace-regex", value_name = "REGEX", value_parser = included)]
    included: Option<Regex>,
    /// Keys of namespace labels that a HierarchyConfiguration may set, and nothing else may. Repeatable
    #[arg(long = "managed-namespace-label", value_name = "REGEX", value_parser = key_pattern)]
    managed_labels: Vec<Regex>,
    /// The same, for annotations
    #[arg(long = "managed-namespace-annotation", value_name = "REGEX", value_parser = key_pattern)]
    managed_annotations: Vec<Regex>,
    /// A label that copies do not get. Repeatable
    #[arg(long = "unpropagated-label", value_name = "KEY")]
    unpropagated_labels: Vec<String>,
    /// The same, for an annotation
    #[arg(long = "unpropagated-annotation", value_name = "KEY")]
    unpropagated_annotations: Vec<String>,
    /// Objects with this label are never copied. Repeatable
    #[arg(long = "nopropagation-label", value_name = "KEY=VALUE", value_parser = label)]
    pub nopropagation_labels: Vec<(String, String)>,
    /// The mode of Roles, which the HNCConfiguration cannot list
    #[arg(long, value_name = "MODE", ignore_case = true, default_value = "Propagate")]
    roles_mode: Mode,
    /// The same, for RoleBindings
    #[arg(long, value_name = "MODE", ignore_case = true, default_value = "Propagate")]
    rolebindings_mode: Mode,
    /// Mark copies so that this tool neither adopts nor prunes them. Repeatable
    #[arg(long, value_name = "TOOL", ignore_case = true, value_delimiter = ',')]
    pub mark_copies_for: Vec<GitOps>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum GitOps {
    Argocd,
    Flux,
}

impl Policy {
    pub fn manages(&self, namespace: &str) -> bool {
        !self.excluded.iter().any(|excluded| excluded == namespace)
            && self.included.as_ref().is_none_or(|included| included.is_match(namespace))
    }

    /// Whether this key of a namespace is the hierarchy's to set and remove.
    pub fn manages_key(&self, sort: Sort, key: &str) -> bool {
        let patterns = sort.pick(&self.managed_labels, &self.managed_annotations);
        patterns.iter().any(|pattern| pattern.is_match(key)) && !keys::is_hncs(key) && key != NAME_LABEL
    }

    /// For `roles` or `rolebindings`.
    pub fn rbac_mode(&self, plural: &str) -> Mode {
        if plural == "roles" { self.roles_mode } else { self.rolebindings_mode }
    }

    pub fn is_unpropagated(&self, sort: Sort, key: &str) -> bool {
        sort.pick(&self.unpropagated_labels, &self.unpropagated_annotations).iter().any(|listed| listed == key)
    }
}

/// Not grouped, as in HNC: `a|b` matches what starts with `a` or ends with `b`.
fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(&format!("^{text}$")).map_err(|error| format!("it is not a regular expression: {error}"))
}

fn included(text: &str) -> Result<Regex, String> {
    pattern(if text.is_empty() { ".*" } else { text })
}

fn key_pattern(text: &str) -> Result<Regex, String> {
    let pattern = Some(pattern(text)?).filter(|pattern| !pattern.is_match(api::GROUP));
    pattern.ok_or_else(|| format!("it matches {}, whose keys are HNC's own; narrow it", api::GROUP))
}

pub fn label(text: &str) -> Result<(String, String), String> {
    let parts = text.split_once('=').filter(|(key, value)| !key.is_empty() && !value.contains('='));
    parts.map(|(key, value)| (key.into(), value.into())).ok_or_else(|| "write it as KEY=VALUE".into())
}
