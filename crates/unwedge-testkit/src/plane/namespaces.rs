//! Does the namespace controller's work early: that waits 5 s before it empties a deleted namespace.

use anyhow::Result;
use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Discovery, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject},
    discovery::{Scope, verbs},
};

use super::ControlPlane;

impl ControlPlane {
    /// The types that a namespace may hold.
    pub(crate) async fn namespaced_types(&self) -> Result<Vec<ApiResource>> {
        let discovery = Discovery::new(self.client()).run().await?;
        let types = discovery.groups().flat_map(|group| group.resources_by_stability());
        let types =
            types.filter(|(_, it)| it.scope == Scope::Namespaced && it.supports_operation(verbs::DELETE_COLLECTION));
        Ok(types.map(|(resource, _)| resource).collect())
    }

    /// Empties the namespaces that are being deleted, and lets go of those that are then empty. True if one went.
    pub(crate) async fn hurry_namespaces(&self, types: &[ApiResource]) -> Result<bool> {
        let mut has_finished_one = false;
        for mut namespace in Api::<Namespace>::all(self.client()).list(&Default::default()).await? {
            let finalizers = namespace.spec.as_mut().and_then(|spec| spec.finalizers.as_mut());
            let was_held = finalizers.is_some_and(|all| all.extract_if(.., |it| it == "kubernetes").count() > 0);
            if namespace.metadata.deletion_timestamp.is_none() || !was_held {
                continue;
            }
            let name = namespace.name_any();
            let keys = self.keys_in(&name).await?;
            for resource in types.iter().filter(|it| keys.iter().any(|key| key.contains(&format!("/{}/", it.plural)))) {
                let objects = Api::<DynamicObject>::namespaced_with(self.client(), &name, resource);
                // What a webhook refuses for now is tried again, here or by the controller.
                objects.delete_collection(&DeleteParams::background(), &Default::default()).await.ok();
            }
            if self.keys_in(&name).await?.is_empty() {
                let request = http::Request::put(format!("/api/v1/namespaces/{name}/finalize"))
                    .header(http::header::CONTENT_TYPE, "application/json");
                self.client().request_text(request.body(serde_json::to_vec(&namespace)?)?).await.ok();
                has_finished_one = true;
            }
        }
        Ok(has_finished_one)
    }

    /// etcd tells in one call what would take a list of every type.
    async fn keys_in(&self, namespace: &str) -> Result<Vec<String>> {
        let keys = self.stored(false).await?.into_iter().map(|stored| stored.key());
        Ok(keys.filter(|key| key.matches('/').count() > 3 && key.rsplit('/').nth(1) == Some(namespace)).collect())
    }
}
