//! The custom resources. What their schemas refuse never reaches a reconciler.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "tomcatoperator.io",
    version = "v1",
    kind = "Tomcat",
    shortname = "tc",
    namespaced,
    status = "TomcatStatus"
)]
#[kube(printcolumn(name = "Pods", type_ = "integer", json_path = ".status.readyReplicas"))]
pub struct TomcatSpec {
    /// The major version, which is the tag of the `tomcat` image.
    #[schemars(range(min = 1))]
    pub version: i32,
    /// How many pods to run.
    #[schemars(range(min = 0))]
    pub replicas: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TomcatStatus {
    /// How many pods are ready.
    pub ready_replicas: i32,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "tomcatoperator.io", version = "v1", kind = "Webapp", namespaced, status = "WebappStatus")]
#[kube(printcolumn(name = "Tomcat", type_ = "string", json_path = ".spec.tomcat"))]
#[serde(rename_all = "camelCase")]
pub struct WebappSpec {
    /// Where to download the WAR file, over HTTP or HTTPS.
    #[schemars(regex(pattern = r"^https?://\S+$"), length(max = 2048))]
    pub url: String,
    /// The path to serve it under, such as `store`, `/api/v2`, or `/` for the root.
    #[schemars(regex(pattern = r"^/?([A-Za-z0-9_][A-Za-z0-9_.-]*(/|$))*$"), length(max = 200))]
    pub context_path: String,
    /// The name of a Tomcat in the same namespace.
    pub tomcat: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebappStatus {
    /// The URL that all pods were started with, while all are ready.
    pub deployed_artifact: Option<String>,
    /// `<deployment>:<state>`.
    #[serde(default)]
    pub deployment_status: Vec<String>,
}

impl WebappSpec {
    /// Tomcat takes the context path from the file's name.
    pub fn war_file(&self) -> String {
        match self.context_path.trim_matches('/') {
            "" => "ROOT.war".into(),
            path => format!("{}.war", path.replace('/', "#")),
        }
    }
}
