use std::{collections::BTreeMap, fmt::Debug};

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{CustomResource, Resource, api::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A pass that meets this label reports its value.
pub const MARK_LABEL: &str = "bench/mark";
/// Each value of this label is on [`GROUP_SIZE`] Pods.
pub const GROUP_LABEL: &str = "bench/group";
/// How many Pods share a group, and how many share a node.
pub const GROUP_SIZE: usize = 100;

/// A type whose objects get passes.
pub trait Subject: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static {
    /// The length of the field that a pass reads.
    fn one_field(&self) -> Option<usize>;
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.unwedge.dev", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub struct WidgetSpec {
    pub revision: i64,
    pub image: String,
    pub replicas: i32,
    pub endpoints: Vec<Endpoint>,
    pub settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Endpoint {
    pub name: String,
    pub port: i32,
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WidgetStatus {
    /// The revision that the child has been brought to.
    pub revision: i64,
}

impl Widget {
    /// Its child as it should be, less the owner reference.
    pub fn child(&self) -> ConfigMap {
        let data = [("image".into(), self.spec.image.clone()), ("revision".into(), self.spec.revision.to_string())];
        let metadata = ObjectMeta { name: self.metadata.name.clone(), ..Default::default() };
        ConfigMap { metadata, data: Some(data.into()), ..Default::default() }
    }

    /// Its status as it should be, once the child is.
    pub fn settled_status(&self) -> WidgetStatus {
        WidgetStatus { revision: self.spec.revision }
    }

    pub fn is_settled(&self) -> bool {
        self.status == Some(self.settled_status())
    }
}

/// A Pod's metadata and node.
#[derive(Resource, Clone, Debug, Deserialize)]
#[resource(inherit = Pod)]
pub struct SlimPod {
    pub metadata: ObjectMeta,
    pub spec: Placement,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node_name: Option<String>,
}

impl Subject for Pod {
    fn one_field(&self) -> Option<usize> {
        self.spec.as_ref()?.node_name.as_ref().map(String::len)
    }
}

impl Subject for SlimPod {
    fn one_field(&self) -> Option<usize> {
        self.spec.node_name.as_ref().map(String::len)
    }
}

impl Subject for Secret {
    fn one_field(&self) -> Option<usize> {
        self.data.as_ref().map(BTreeMap::len)
    }
}

impl Subject for Widget {
    fn one_field(&self) -> Option<usize> {
        Some(self.spec.image.len())
    }
}
