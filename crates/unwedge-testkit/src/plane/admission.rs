//! The API server's own view of the webhook configurations.

use anyhow::Result;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::{Api, api::PostParams};
use serde_json::json;

use super::ControlPlane;
use crate::until;

impl ControlPlane {
    /// Waits until the API server acts on every change that has been made to a webhook configuration.
    ///
    /// It learns of them in order, through a watch. So this adds one of each kind, waits for it to refuse a dry run,
    /// and removes it.
    pub async fn admission_settled(&self) -> Result<()> {
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            let name = format!("marker-{}.testkit.unwedge.dev", jiff::Timestamp::now().as_nanosecond());
            let labels = json!({"testkit.unwedge.dev/marker": name});
            let rule = json!({"apiGroups": ["node.k8s.io"], "apiVersions": ["v1"], "resources": ["runtimeclasses"], "operations": ["CREATE"]});
            let hook = json!({
                "name": name, "rules": [rule], "objectSelector": {"matchLabels": labels}, "sideEffects": "None",
                "admissionReviewVersions": ["v1"], "clientConfig": {"service": {"namespace": "kube-system", "name": "no-such-service"}},
            });
            let marker = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": [hook]});
            let applied = self.apply(&marker.to_string()).await?;

            let probe: RuntimeClass =
                serde_json::from_value(json!({"metadata": {"name": name, "labels": labels}, "handler": "none"}))?;
            let (classes, dry_run) =
                (Api::all(self.0.prober.clone()), PostParams { dry_run: true, ..Default::default() });
            until("the API server to take in its webhook configurations", async || {
                match classes.create(&dry_run, &probe).await {
                    Err(kube::Error::Api(status)) if status.message.contains(&format!("webhook {name:?}")) => Ok(true),
                    outcome => Ok(outcome.map(|_| false)?),
                }
            })
            .await?;
            for id in applied {
                id.api(self.client()).delete(&id.name, &Default::default()).await?;
            }
        }
        Ok(())
    }
}
