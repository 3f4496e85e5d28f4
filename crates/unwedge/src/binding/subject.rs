//! Which workloads a binding is for. No I/O.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Error, Result},
    names::is_dns_subdomain,
};

/// Workloads in the binding's own namespace: one by name, or all that a selector matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": "give either a name or a selector"}
]))]
pub struct Subject {
    /// Such as apps/v1. Only the group matters.
    pub api_version: String,
    /// Such as Deployment: any kind that has a pod template.
    pub kind: String,
    /// The name of one workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The workloads' own labels, not those of their pods. An empty selector matches all.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
}

/// A kind in any version, as `kind.group` in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind(pub String);

pub(super) enum Choice<'a> {
    Named(&'a str),
    Selected(Selector),
}

impl Subject {
    pub(super) fn resolve(&self) -> Result<(Kind, Choice<'_>)> {
        let bad = |what: String, fix: &str| Error::internal(what).reason("BadSubject").fix(fix).permanent();
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        let kind = Kind::new(group, &self.kind);
        if self.kind.contains('.') || !kind.is_well_formed() {
            let what = format!("{:?} of {:?} is no kind", self.kind, self.api_version);
            return Err(bad(what, "give the workload's apiVersion and kind, such as apps/v1 and Deployment"));
        }
        let choice = match (self.name.as_deref().filter(|name| !name.is_empty()), &self.selector) {
            (Some(name), None) => Choice::Named(name),
            (None, Some(selector)) => Choice::Selected(selector.clone().try_into().map_err(|error| {
                let fix = "use In or NotIn with values, or Exists or DoesNotExist";
                bad(format!("the subject's selector cannot be read: {error}"), fix)
            })?),
            _ => return Err(bad("the subject is ambiguous".into(), "give either a name or a selector")),
        };
        Ok((kind, choice))
    }
}

impl Kind {
    pub fn new(group: &str, kind: &str) -> Self {
        Self(if group.is_empty() { kind.to_lowercase() } else { format!("{kind}.{group}").to_lowercase() })
    }

    pub fn is_well_formed(&self) -> bool {
        is_dns_subdomain(&self.0)
    }

    pub fn group(&self) -> &str {
        self.0.split_once('.').map_or("", |(_, group)| group)
    }

    /// Kubernetes lets nobody change a Job's containers, so one is bound when it is created, and stays so.
    pub fn is_immutable(&self) -> bool {
        self.0 == "job.batch"
    }

    pub fn is_built_in(&self) -> bool {
        matches!(self.group(), "" | "apps" | "batch")
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
