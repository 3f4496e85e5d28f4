//! What an admin may change while the operator runs, in the ConfigMap `tomcat-operator-settings`.

use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub struct Settings {
    /// Where the servers' image comes from. A Tomcat's version is its tag.
    #[schemars(length(min = 1))]
    pub image_repository: String,
    /// How the servers are exposed.
    pub service_type: ServiceType,
}

#[derive(Serialize, Deserialize, schemars::JsonSchema)]
pub enum ServiceType {
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

impl Default for Settings {
    fn default() -> Self {
        Self { image_repository: "tomcat".into(), service_type: ServiceType::NodePort }
    }
}

#[test]
fn the_example_reads_as_the_defaults() -> anyhow::Result<()> {
    unwedge_testkit::checks::settings::generated_example::<Settings>()
}
