//! A binding that injects whatever its spec says.

use k8s_openapi::api::core::v1::{EnvVar, PodTemplateSpec};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use unwedge::{
    Operator, Result,
    binding::{Binding, Subject},
    webhook::Hook,
};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.unwedge.dev", version = "v1", kind = "Extra", namespaced)]
struct ExtraSpec {
    subject: Subject,
    /// The value of a variable that has the binding's name.
    value: String,
}

impl Binding for Extra {
    fn subject(&self) -> &Subject {
        &self.spec.subject
    }

    fn inject(&self, pod: &mut PodTemplateSpec) -> Result<()> {
        let (name, value) = (self.metadata.name.clone().unwrap_or_default(), self.spec.value.clone());
        let pod = pod.spec.get_or_insert_default();
        match &*value {
            "panic" => panic!("it was told to"),
            // The server respells or fills in each of these.
            "sidecar" => {
                pod.service_account_name = Some("bound".into());
                pod.containers[0].liveness_probe = serde_json::from_value(json!({"httpGet": {"port": 80}}))?;
                let (resources, ports) = (json!({"limits": {"cpu": "0.5"}}), json!([{"containerPort": 81}]));
                let sidecar = json!({"name": "side", "image": "side", "resources": resources, "ports": ports});
                pod.containers.push(serde_json::from_value(sidecar)?);
                let volume = json!({"name": "keys", "secret": {"secretName": "keys", "items": []}});
                pod.volumes.get_or_insert_default().push(serde_json::from_value(volume)?);
            }
            _ => pod.containers[0].env.get_or_insert_default().push(EnvVar {
                name,
                value: Some(value),
                value_from: None,
            }),
        }
        Ok(())
    }

    fn hook(hook: Hook) -> Hook {
        hook.timeout_seconds(30)
    }
}

pub fn add(op: &mut Operator) {
    op.crd::<Extra>();
    op.binding::<Extra>();
}
