//! The types that can be listed. They are asked for when they are needed, so they follow the server with no watch.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tokio::sync::Mutex;
use unwedge::Result;

use crate::{
    api::VERSION,
    discovery::{self, Resource},
    listing::{GROUP, resource_name},
    objects::Type,
};

/// The API server's checks come five at once.
const FRESH: Duration = Duration::from_secs(1);

/// By their names here.
type Listable = BTreeMap<String, (Type, Resource)>;

pub struct Types {
    client: kube::Client,
    known: Mutex<Option<(Instant, Arc<Listable>)>>,
}

impl Types {
    pub fn new(client: kube::Client) -> Self {
        Self { client, known: Mutex::default() }
    }

    async fn all(&self) -> Result<Arc<Listable>> {
        let mut known = self.known.lock().await;
        if let Some((_, all)) = known.as_ref().filter(|(asked, _)| asked.elapsed() < FRESH) {
            return Ok(all.clone());
        }
        let mut all = Listable::new();
        for (r#type, resource) in discovery::resources(&self.client).await?.0 {
            if resource.scope == "Namespaced" && resource.verbs.iter().any(|it| it == "list") {
                // The preferred version comes first.
                all.entry(resource_name(&r#type.group, &r#type.plural)).or_insert((r#type, resource));
            }
        }
        Ok(known.insert((Instant::now(), Arc::new(all))).1.clone())
    }

    pub async fn find(&self, name: &str) -> Result<Option<Type>> {
        Ok(self.all().await?.get(name).map(|(r#type, _)| r#type.clone()))
    }

    pub async fn discovery(&self) -> Result<Value> {
        let entry = |(name, (r#type, resource)): (&String, &(Type, Resource))| {
            let verbs = Vec::from_iter(resource.verbs.iter().filter(|verb| ["list", "watch"].contains(&verb.as_str())));
            let singular = Some(&resource.singular_resource).filter(|it| !it.is_empty());
            json!({
                "name": name, "singularName": singular.map(|it| resource_name(&r#type.group, it)).unwrap_or_default(),
                "namespaced": true, "kind": r#type.kind, "verbs": verbs, "shortNames": resource.short_names,
            })
        };
        let (resources, version) = (Vec::from_iter(self.all().await?.iter().map(entry)), format!("{GROUP}/{VERSION}"));
        Ok(json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": version, "resources": resources}))
    }
}
