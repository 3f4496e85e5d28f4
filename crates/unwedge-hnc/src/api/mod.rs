//! The types of `hnc.x-k8s.io/v1alpha2`. None has a status subresource, and each may lack its `spec`.

pub mod keys;
mod lenient;

use std::{borrow::Cow, collections::BTreeMap, fmt};

pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

/// The API group.
pub const GROUP: &str = "hnc.x-k8s.io";
/// Its only version.
pub const VERSION: &str = "v1alpha2";
/// The name of every [`HierarchyConfiguration`].
pub const HIERARCHY: &str = "hierarchy";
/// The name of the one [`HncConfiguration`].
pub const CONFIG: &str = "config";
/// The type of an anchor's one condition.
pub const READY: &str = "Ready";

/// `kube::CustomResource` would make `spec` required, and give `status` a subresource.
macro_rules! kind {
    ($(#[$doc:meta])* $name:ident, $kind:literal, $plural:literal, $scope:ty, $spec:ty, $status:ty) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, Deserialize, PartialEq)]
        #[serde(default)]
        pub struct $name {
            pub metadata: ObjectMeta,
            pub spec: $spec,
            pub status: $status,
        }

        impl $name {
            /// The name of its CustomResourceDefinition.
            pub const CRD: &str = concat!($plural, ".hnc.x-k8s.io");
        }

        impl Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let Self { metadata, spec, status } = self;
                let api_version = <Self as kube::Resource>::api_version(&());
                serde_json::json!({
                    "apiVersion": api_version, "kind": $kind, "metadata": metadata, "spec": spec, "status": status,
                })
                .serialize(serializer)
            }
        }

        impl kube::Resource for $name {
            type DynamicType = ();
            type Scope = $scope;

            fn kind(_: &()) -> Cow<'_, str> {
                $kind.into()
            }
            fn group(_: &()) -> Cow<'_, str> {
                GROUP.into()
            }
            fn version(_: &()) -> Cow<'_, str> {
                VERSION.into()
            }
            fn plural(_: &()) -> Cow<'_, str> {
                $plural.into()
            }
            fn meta(&self) -> &ObjectMeta {
                &self.metadata
            }
            fn meta_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind! {
    /// A namespace's place in its tree. A namespace without one is a root.
    HierarchyConfiguration, "HierarchyConfiguration", "hierarchyconfigurations", NamespaceResourceScope,
    HierarchySpec, HierarchyStatus
}
kind! {
    /// Asks for a subnamespace of its own name, below the namespace that it is in.
    SubnamespaceAnchor, "SubnamespaceAnchor", "subnamespaceanchors", NamespaceResourceScope, AnchorSpec, AnchorStatus
}
kind! {
    /// Which types are propagated.
    HncConfiguration, "HNCConfiguration", "hncconfigurations", ClusterResourceScope, ConfigSpec, ConfigStatus
}
kind! {
    /// Limits for a whole subtree.
    HierarchicalResourceQuota, "HierarchicalResourceQuota", "hierarchicalresourcequotas", NamespaceResourceScope,
    QuotaSpec, QuotaStatus
}

/// Any of these kinds, for a reader that nothing but the `spec` concerns.
#[derive(Debug, Default, Deserialize, PartialEq)]
pub(crate) struct Specified<S> {
    #[serde(default)]
    pub spec: S,
}

/// A label or an annotation.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct KeyValue {
    pub key: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HierarchySpec {
    /// Empty for a root.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub parent: String,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_cascading_deletion: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<KeyValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<KeyValue>,
    /// What the names of all subnamespaces below must match. Empty for any name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subnamespace_name_pattern: String,
}

impl HierarchySpec {
    /// None for a root.
    pub fn parent(&self) -> Option<&str> {
        Some(&*self.parent).filter(|parent| !parent.is_empty())
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct HierarchyStatus {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lenient::conditions")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct AnchorSpec {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<KeyValue>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<KeyValue>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AnchorStatus {
    /// An [`AnchorState`]. The schema allows any text.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lenient::conditions")]
    pub conditions: Vec<Condition>,
}

impl SubnamespaceAnchor {
    /// Its condition [`READY`].
    pub fn ready(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.type_ == READY)
    }

    /// Whether that was true when last written.
    pub fn was_ready(&self) -> bool {
        self.ready().is_some_and(|ready| ready.status == "True")
    }

    /// The namespace and the UID in [`keys::MOVE_FROM`].
    pub fn moves_from(&self) -> Option<(&str, &str)> {
        let origin = self.metadata.annotations.as_ref()?.get(keys::MOVE_FROM)?;
        Some(origin.split_once('/').unwrap_or((origin, "")))
    }
}

/// How an anchor stands to the namespace of its name.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AnchorState {
    Missing,
    Ok,
    /// The namespace is not this anchor's.
    Conflict,
    /// The name is unmanaged.
    Forbidden,
}

impl fmt::Display for AnchorState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ConfigSpec {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<ResourceSpec>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ResourceSpec {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
}

impl ResourceSpec {
    /// Whether both spell their type alike.
    pub fn has_name_of(&self, other: &Self) -> bool {
        (&self.group, &self.resource) == (&other.group, &other.resource)
    }
}

/// What is done with the objects of a type.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Mode {
    #[default]
    Propagate,
    AllowPropagate,
    Remove,
    Ignore,
}

impl Mode {
    /// Whether any source goes anywhere.
    pub fn propagates(self) -> bool {
        matches!(self, Self::Propagate | Self::AllowPropagate)
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct ConfigStatus {
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lenient::resources")]
    pub resources: Vec<ResourceStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty", deserialize_with = "lenient::conditions")]
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceStatus {
    pub group: String,
    pub version: String,
    pub resource: String,
    pub mode: Mode,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_propagated_objects: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub num_source_objects: Option<usize>,
}

/// By the name of a resource: a string, or an integer.
pub type Quantities = BTreeMap<String, serde_json::Value>;

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaSpec {
    pub hard: Quantities,
    /// A fork of HNC has it. A quota that was stored with one is not enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope_selector: Option<serde_json::Value>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QuotaStatus {
    pub hard: Quantities,
    pub used: Quantities,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub requests_summary: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub limits_summary: String,
}
