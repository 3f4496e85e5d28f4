//! Server-side apply of whole files.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::Request,
    discovery::{self, Scope},
    error::DiscoveryError,
};

use super::ControlPlane;
use crate::documents;

pub(super) const MANAGER: &str = "unwedge-testkit";

/// Names one object of any type.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ObjectId {
    /// Its type.
    pub resource: ApiResource,
    /// None for a cluster-scoped type.
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
}

impl ObjectId {
    /// Names an object that was read from the server as that type.
    pub fn of(resource: &ApiResource, object: &impl ResourceExt) -> Self {
        Self { resource: resource.clone(), namespace: object.namespace(), name: object.name_any() }
    }

    /// Its type as `/statusz` spells it: `PLURAL.GROUP`, or `PLURAL` for the core group.
    pub fn type_name(&self) -> String {
        let ApiResource { plural, group, .. } = &self.resource;
        if group.is_empty() { plural.clone() } else { format!("{plural}.{group}") }
    }

    /// The API of its type, in its namespace.
    pub fn api(&self, client: Client) -> Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => Api::namespaced_with(client, namespace, &self.resource),
            None => Api::all_with(client, &self.resource),
        }
    }
}

/// The plural and the group of a [type name](ObjectId::type_name).
pub(crate) fn split_type_name(name: &str) -> (&str, &str) {
    name.split_once('.').unwrap_or((name, ""))
}

impl fmt::Display for ObjectId {
    /// Prints `Kind namespace/name`, or `Kind name`.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.resource.kind, self.name),
            None => write!(f, "{} {}", self.resource.kind, self.name),
        }
    }
}

impl ControlPlane {
    /// Applies each object of a YAML or JSON text, in order, and waits until each CRD among them is served.
    ///
    /// It is a forced server-side apply by the manager `unwedge-testkit`. An unknown field is an error, and an object
    /// that names no namespace goes into `default`.
    pub async fn apply(&self, yaml: &str) -> Result<Vec<ObjectId>> {
        self.apply_objects(&documents::parse(yaml)?).await
    }

    pub(crate) async fn apply_objects(&self, objects: &[DynamicObject]) -> Result<Vec<ObjectId>> {
        let mut applied = Vec::new();
        for object in objects {
            let kind = object.types.as_ref().map_or("", |types| &types.kind);
            let id = self.apply_object(object).await;
            applied.push(id.with_context(|| format!("cannot apply {kind} {}", object.name_any()))?);
        }
        Ok(applied)
    }

    pub(crate) async fn identify(&self, object: &DynamicObject) -> Result<ObjectId> {
        let kind = GroupVersionKind::try_from(object.types.as_ref().context("it has no apiVersion and kind")?)?;
        let (resource, scope) = self.resolve(&kind).await?;
        let namespace = object.namespace().filter(|name| !name.is_empty()).unwrap_or_else(|| "default".into());
        Ok(ObjectId { resource, namespace: (scope == Scope::Namespaced).then_some(namespace), name: object.name_any() })
    }

    async fn apply_object(&self, object: &DynamicObject) -> Result<ObjectId> {
        let id = self.identify(object).await?;
        let params = PatchParams::apply(MANAGER).force().validation_strict();
        let mut request =
            Request::new(id.api(self.client()).resource_url()).patch(&id.name, &params, &Patch::Apply(()))?;
        *request.body_mut() = unwedge::internals::as_yaml(&serde_json::to_value(object)?).into();
        self.client().request_text(request).await.map_err(plain)?;
        if id.resource == ApiResource::erase::<CustomResourceDefinition>(&()) {
            self.crd_settled(&id.name).await?;
        }
        Ok(id)
    }

    async fn resolve(&self, kind: &GroupVersionKind) -> Result<(ApiResource, Scope)> {
        self.discover(kind).await?.with_context(|| {
            let (version, kind) = (kind.api_version(), &kind.kind);
            format!("the API server has no kind {kind} in {version}; check the spelling, or install its CRD")
        })
    }

    pub(super) async fn discover(&self, kind: &GroupVersionKind) -> Result<Option<(ApiResource, Scope)>> {
        match discovery::pinned_kind(&self.client(), kind).await {
            Ok((resource, capabilities)) => Ok(Some((resource, capabilities.scope))),
            Err(kube::Error::Discovery(DiscoveryError::MissingKind(_))) => Ok(None),
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(error) => Err(plain(error)),
        }
    }
}

/// kube prints a refusal several times over.
fn plain(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => anyhow!("{}", status.message),
        other => other.into(),
    }
}
