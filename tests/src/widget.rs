use std::path::PathBuf;

use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "test.unwedge.dev", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
#[serde(default)]
pub struct WidgetSpec {
    /// What its pass does.
    pub act: String,
    pub text: String,
    pub size: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
pub struct WidgetStatus {
    pub text: Option<String>,
}

/// A fault outside the cluster, which a test raises by making this file in the folder `SWITCHES`.
pub fn is_on(switch: &str) -> bool {
    path(switch).exists()
}

pub fn path(switch: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("SWITCHES").unwrap_or_default()).join(switch)
}
