//! Points workloads at an HTTP proxy, and mounts the CA that it signs with. Undoing that takes no code.

use std::process::ExitCode;

use k8s_openapi::api::core::v1::{ConfigMapVolumeSource, EnvVar, PodTemplateSpec, Volume, VolumeMount};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use unwedge::{
    Operator, Result,
    binding::{Binding, Subject},
};

const VOLUME: &str = "proxy-ca";

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.unwedge.dev", version = "v1", kind = "ProxyBinding", namespaced)]
#[serde(rename_all = "camelCase")]
struct ProxyBindingSpec {
    subject: Subject,
    url: String,
    /// A ConfigMap to mount at /etc/proxy-ca.
    ca_config_map: Option<String>,
}

impl Binding for ProxyBinding {
    fn subject(&self) -> &Subject {
        &self.spec.subject
    }

    fn inject(&self, pod: &mut PodTemplateSpec) -> Result<()> {
        let pod = pod.spec.get_or_insert_default();
        for container in &mut pod.containers {
            let proxy = EnvVar { name: "HTTPS_PROXY".into(), value: Some(self.spec.url.clone()), value_from: None };
            container.env.get_or_insert_default().push(proxy);
        }
        if let Some(name) = self.spec.ca_config_map.clone() {
            let config_map = Some(ConfigMapVolumeSource { name, ..Default::default() });
            pod.volumes.get_or_insert_default().push(Volume { name: VOLUME.into(), config_map, ..Default::default() });
            let mount = VolumeMount { name: VOLUME.into(), mount_path: "/etc/proxy-ca".into(), ..Default::default() };
            for container in &mut pod.containers {
                container.volume_mounts.get_or_insert_default().push(mount.clone());
            }
        }
        Ok(())
    }
}

fn main() -> ExitCode {
    let mut op = Operator::new("proxy-binding");
    op.crd::<ProxyBinding>();
    op.binding::<ProxyBinding>();
    op.main()
}
