//! Asks the server for its types, in two requests. Servers answer in this form since Kubernetes 1.30.

use serde::Deserialize;
use unwedge::{ErrorContext, Result};

use crate::{
    listing,
    objects::{Catalog, Served, Type},
};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: kube::core::ObjectMeta,
    /// The preferred one first.
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    freshness: String,
    resources: Vec<Resource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resource {
    resource: String,
    pub singular_resource: String,
    pub short_names: Vec<String>,
    pub scope: String,
    pub verbs: Vec<String>,
    response_kind: Option<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

pub async fn catalog(client: &kube::Client) -> Result<Catalog> {
    let (resources, stale_groups) = resources(client).await?;
    let served = resources.into_iter().map(|(r#type, it)| {
        let singular = if it.singular_resource.is_empty() { r#type.kind.clone() } else { it.singular_resource };
        Served { r#type, singular, is_namespaced: it.scope == "Namespaced" }
    });
    Ok(Catalog { served: served.collect(), stale_groups })
}

/// Each version of each type, the preferred one first; and the groups whose servers do not answer.
pub async fn resources(client: &kube::Client) -> Result<(Vec<(Type, Resource)>, Vec<String>)> {
    let (mut found, mut stale_groups) = (Vec::new(), Vec::new());
    for path in ["/api", "/apis"] {
        let request = http::Request::get(path).header(http::header::ACCEPT, AGGREGATED).body(Vec::new())?;
        let groups: Groups = client.request(request).await.context("cannot discover the server's types")?;
        for Group { metadata, versions } in groups.items {
            let group = metadata.name.unwrap_or_default();
            // The subtree listing only shows the other groups' types again.
            for Version { version, freshness, resources } in versions.into_iter().filter(|_| group != listing::GROUP) {
                stale_groups.extend((freshness == "Stale").then(|| group.clone()));
                found.extend(resources.into_iter().filter_map(|mut it| {
                    let (group, version, kind) = (group.clone(), version.clone(), it.response_kind.take()?.kind);
                    Some((Type { group, version, plural: it.resource.clone(), kind }, it))
                }));
            }
        }
    }
    Ok((found, stale_groups))
}
