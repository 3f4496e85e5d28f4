//! Asks the server for its types, in two requests. Servers answer in this form since Kubernetes 1.30.

use serde::Deserialize;
use unwedge::{ErrorContext, Result};

use crate::objects::{Catalog, Served, Type};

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
struct Resource {
    resource: String,
    singular_resource: String,
    scope: String,
    response_kind: Option<Kind>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

pub async fn catalog(client: &kube::Client) -> Result<Catalog> {
    let mut catalog = Catalog::default();
    for path in ["/api", "/apis"] {
        let request = http::Request::get(path).header(http::header::ACCEPT, AGGREGATED).body(Vec::new())?;
        let groups: Groups = client.request(request).await.context("cannot discover the server's types")?;
        for Group { metadata, versions } in groups.items {
            let group = metadata.name.unwrap_or_default();
            for Version { version, freshness, resources } in versions {
                catalog.stale_groups.extend((freshness == "Stale").then(|| group.clone()));
                catalog.served.extend(resources.into_iter().filter_map(|it| {
                    let (group, version, kind) = (group.clone(), version.clone(), it.response_kind?.kind);
                    let singular = if it.singular_resource.is_empty() { kind.clone() } else { it.singular_resource };
                    let r#type = Type { group, version, plural: it.resource, kind };
                    Some(Served { r#type, singular, is_namespaced: it.scope == "Namespaced" })
                }));
            }
        }
    }
    Ok(catalog)
}
