//! The names of a type, and where the server keeps it.

use std::{any::TypeId, fmt};

use k8s_openapi::{
    ClusterResourceScope,
    apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Client, Fault};
use crate::error::reason;

const PATH_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A type in any version, as RBAC names it. Prints as `PLURAL.GROUP`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Resource {
    pub group: String,
    pub plural: String,
}

impl Resource {
    pub fn new(group: &str, plural: &str) -> Self {
        Self { group: group.into(), plural: plural.into() }
    }

    pub fn of<T: kube::Resource<DynamicType = ()>>() -> Self {
        Self::new(&T::group(&()), &T::plural(&()))
    }

    pub fn with_subresource(&self, subresource: &str) -> String {
        if subresource.is_empty() { self.to_string() } else { format!("{self}/{subresource}") }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.plural)?;
        if self.group.is_empty() { Ok(()) } else { write!(f, ".{}", self.group) }
    }
}

pub(crate) fn is_namespaced<T: kube::Resource + 'static>() -> bool {
    TypeId::of::<T::Scope>() != TypeId::of::<ClusterResourceScope>()
}

/// A type in one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct ApiType {
    pub resource: Resource,
    pub api_version: String,
    pub kind: String,
    pub namespaced: bool,
}

impl ApiType {
    pub fn of<T: kube::Resource<DynamicType = ()> + 'static>() -> Self {
        Self {
            resource: Resource::of::<T>(),
            api_version: T::api_version(&()).into(),
            kind: T::kind(&()).into(),
            namespaced: is_namespaced::<T>(),
        }
    }

    pub fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.kind == "Secret"
    }

    /// The path of the collection, or of what `rest` names below it.
    pub fn path(&self, namespace: Option<&str>, rest: &[&str]) -> String {
        let namespace = namespace.filter(|_| self.namespaced).map(|namespace| ["namespaces", namespace]);
        let segments = namespace.into_iter().flatten().chain([&*self.resource.plural]).chain(rest.iter().copied());
        path(&self.api_version, segments)
    }

    /// Finds the version that the server prefers, of those that have the resource.
    pub async fn discover(client: &Client, resource: &Resource) -> Result<Option<Self>, Fault> {
        let mut versions = vec!["v1".to_owned()];
        if !resource.group.is_empty() {
            let group = format!("/apis/{}", utf8_percent_encode(&resource.group, PATH_SEGMENT));
            let group: APIGroup = if_served(client.get(&group).await)?.unwrap_or_default();
            versions = group.preferred_version.into_iter().chain(group.versions).map(|v| v.group_version).collect();
            versions.dedup();
        }
        for api_version in versions {
            if let Some(found) = Self::look_up(client, resource, &api_version).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    pub async fn look_up(client: &Client, resource: &Resource, api_version: &str) -> Result<Option<Self>, Fault> {
        let list: Option<APIResourceList> = if_served(client.get(&path(api_version, [])).await)?;
        let found = list.into_iter().flat_map(|list| list.resources).find(|found| found.name == resource.plural);
        Ok(found.map(|found| Self {
            resource: resource.clone(),
            api_version: api_version.into(),
            kind: found.kind,
            namespaced: found.namespaced,
        }))
    }
}

fn path<'a>(api_version: &'a str, segments: impl IntoIterator<Item = &'a str>) -> String {
    let mut path = String::from(if api_version.contains('/') { "/apis" } else { "/api" });
    for segment in api_version.split('/').chain(segments) {
        path.push('/');
        path.extend(utf8_percent_encode(segment, PATH_SEGMENT));
    }
    path
}

fn if_served<T>(answer: Result<T, Fault>) -> Result<Option<T>, Fault> {
    match answer {
        Err(fault) if fault.reason == reason::TYPE_MISSING => Ok(None),
        answer => answer.map(Some),
    }
}
