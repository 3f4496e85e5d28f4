//! Faults in custom types.

use anyhow::{Context, Result, ensure};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion, CustomResourceValidation, JSONSchemaProps,
};
use kube::{
    Api,
    api::{ApiResource, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;

use super::{ControlPlane, ObjectId, apply::MANAGER};
use crate::{eventually, until};

impl ControlPlane {
    /// Deletes a CRD, named `PLURAL.GROUP`, with its objects, and waits until the type is gone.
    pub async fn delete_crd(&self, name: &str) -> Result<()> {
        let spec = self.crd(name).await?.spec;
        self.crds().delete(name, &Default::default()).await?;
        until(&format!("the CRD {name} to go"), async || {
            ensure!(self.crds().get_opt(name).await?.is_none(), "do its objects have finalizers?");
            for version in &spec.versions {
                let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
                ensure!(self.discover(&kind).await?.is_none(), "discovery lags on {}", version.name);
            }
            Ok(true)
        })
        .await
    }

    /// Stops or resumes serving one version of a CRD, and waits until that shows. Its objects are kept.
    pub async fn serve_version(&self, crd: &str, version: &str, served: bool) -> Result<()> {
        self.serve_versions(crd, &[version.into()], served).await
    }

    pub(crate) async fn serve_versions(&self, crd: &str, names: &[String], served: bool) -> Result<()> {
        let mut versions = self.crd(crd).await?.spec.versions;
        for name in names {
            let chosen = versions.iter_mut().find(|candidate| candidate.name == *name);
            chosen.with_context(|| format!("the CRD {crd} has no version {name}"))?.served = served;
        }
        self.set_versions(crd, versions).await
    }

    pub(crate) async fn served_versions(&self, crd: &str) -> Result<Vec<String>> {
        Ok(self.crd(crd).await?.spec.versions.into_iter().filter(|it| it.served).map(|it| it.name).collect())
    }

    /// Lets a CRD's objects hold anything, so that a test can store one that its operator cannot decode.
    ///
    /// The server takes a moment to follow, so retry the first such write.
    pub async fn loosen_schema(&self, crd: &str) -> Result<()> {
        let anything = JSONSchemaProps {
            type_: Some("object".into()),
            x_kubernetes_preserve_unknown_fields: Some(true),
            ..Default::default()
        };
        let mut versions = self.crd(crd).await?.spec.versions;
        for version in &mut versions {
            version.schema = Some(CustomResourceValidation { open_api_v3_schema: Some(anything.clone()) });
            version.selectable_fields = None;
        }
        self.set_versions(crd, versions).await
    }

    /// Waits until the server serves exactly those versions that the CRD says it does.
    pub(super) async fn crd_settled(&self, name: &str) -> Result<()> {
        until(&format!("the CRD {name} to take effect"), async || {
            let CustomResourceDefinition { spec, status, .. } = self.crd(name).await?;
            let conditions = status.and_then(|status| status.conditions).unwrap_or_default();
            let is_established = conditions.iter().any(|it| it.type_ == "Established" && it.status == "True");
            ensure!(is_established, "its conditions are {conditions:?}");
            for version in &spec.versions {
                let kind = GroupVersionKind::gvk(&spec.group, &version.name, &spec.names.kind);
                ensure!(self.discover(&kind).await?.is_some() == version.served, "discovery lags on {}", version.name);
            }
            Ok(true)
        })
        .await
    }

    /// The server starts a custom type's watch cache at the first request, and until that has caught up it answers a
    /// watch with 429 or 410. An operator copes, but its counts of requests would then differ from run to run.
    pub(crate) async fn warm_up_crds(&self, objects: &[ObjectId]) -> Result<()> {
        for id in objects.iter().filter(|id| id.resource == ApiResource::erase::<CustomResourceDefinition>(&())) {
            let spec = self.crd(&id.name).await?.spec;
            // Such a cache may need the operator.
            let is_converted = self.is_converted(&id.name).await?;
            for version in spec.versions.iter().filter(|version| version.served && !is_converted) {
                let path = format!("/apis/{}/{}/{}?resourceVersion=0", spec.group, version.name, spec.names.plural);
                let list = async || {
                    let request = http::Request::get(&path).body(Vec::new())?;
                    Ok(Some(self.0.prober.request_text(request).await?))
                };
                eventually(&format!("the server's cache of {}", id.name), list).await?;
            }
        }
        Ok(())
    }

    /// Whether a webhook converts between its versions.
    pub(crate) async fn is_converted(&self, crd: &str) -> Result<bool> {
        Ok(self.crd(crd).await?.spec.conversion.is_some_and(|conversion| conversion.strategy != "None"))
    }

    async fn set_versions(&self, crd: &str, versions: Vec<CustomResourceDefinitionVersion>) -> Result<()> {
        let params = PatchParams { field_manager: Some(MANAGER.into()), ..Default::default() };
        self.crds().patch(crd, &params, &Patch::Merge(json!({"spec": {"versions": versions}}))).await?;
        self.crd_settled(crd).await
    }

    async fn crd(&self, name: &str) -> Result<CustomResourceDefinition> {
        self.crds().get_opt(name).await?.with_context(|| format!("there is no CRD {name}; name it as PLURAL.GROUP"))
    }

    fn crds(&self) -> Api<CustomResourceDefinition> {
        Api::all(self.client())
    }
}
