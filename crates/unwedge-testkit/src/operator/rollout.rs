//! Stands in for the kubelet that a test plane lacks.

use anyhow::Result;
use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    Api,
    api::{ApiResource, Patch},
};
use serde_json::json;

use super::TestOperator;
use crate::ObjectId;

impl TestOperator {
    /// Gives each Deployment, but the operator's own, the status of a finished rollout. Returns those that lacked it.
    pub async fn roll_out_deployments(&self) -> Result<Vec<ObjectId>> {
        let (resource, mut marked) = (ApiResource::erase::<Deployment>(&()), Vec::new());
        for deployment in Api::<Deployment>::all(self.client()).list(&Default::default()).await? {
            let (id, generation) = (ObjectId::of(&resource, &deployment), deployment.metadata.generation);
            let is_marked = deployment.status.is_some_and(|status| status.observed_generation == generation);
            if is_marked || self.installed().contains(&id) {
                continue;
            }
            let replicas = deployment.spec.and_then(|spec| spec.replicas).unwrap_or(1);
            let now = format!("{:.0}", jiff::Timestamp::now());
            let conditions = [("Available", "MinimumReplicasAvailable"), ("Progressing", "NewReplicaSetAvailable")];
            let conditions = conditions.map(|(kind, reason)| {
                let message = "marked as rolled out by unwedge-testkit; no Pod runs";
                json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
            });
            let patch = json!({
                "metadata": {"resourceVersion": deployment.metadata.resource_version},
                "status": {
                    "observedGeneration": generation,
                    "replicas": replicas,
                    "updatedReplicas": replicas,
                    "readyReplicas": replicas,
                    "availableReplicas": replicas,
                    "conditions": conditions,
                },
            });
            match id.api(self.client()).patch_status(&id.name, &Default::default(), &Patch::Merge(patch)).await {
                // It changed meanwhile, and the next call sees how. Either way, things have not settled.
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
                outcome => drop(outcome?),
            }
            marked.push(id);
        }
        Ok(marked)
    }
}
