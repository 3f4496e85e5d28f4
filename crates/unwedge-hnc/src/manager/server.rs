//! The forest, read from the API server.
//!
//! Each type has a watch of its own, and one can lag behind another. So whatever cannot be taken back is checked here
//! first.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Resource, api::GetParams};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use unwedge::{Outcome, Result, Rule, Setup};

use super::view::Crd;
use crate::{
    api::{CONFIG, HIERARCHY, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor},
    forest::{Lineage, Node, Nodes, Object, Policy, Snapshot, syntax},
};

/// The passes of a subtree that has moved all ask about the same ancestors, and share an answer for this long.
const RECENT: Duration = Duration::from_millis(500);

pub struct Server {
    pub client: Client,
    policy: Arc<Policy>,
    /// Each with the time at which it was asked for.
    ancestors: Mutex<BTreeMap<String, (Instant, Node)>>,
}

/// The outcome of a pass that the server has contradicted.
#[track_caller]
pub fn behind() -> Outcome {
    Outcome::waiting("CacheBehind", "the API server has a change that the watches have not yet brought")
}

impl Server {
    pub fn new(c: &mut Setup, policy: &Arc<Policy>) -> Self {
        let rules = [
            Rule::on::<Namespace>(&["get"]),
            Rule::on::<Crd>(&["get"]),
            Rule::on::<HierarchyConfiguration>(&["get"]),
            Rule::on::<SubnamespaceAnchor>(&["get", "list"]),
            Rule::on::<HncConfiguration>(&["get"]),
        ];
        Self { client: c.client(rules), policy: policy.clone(), ancestors: Mutex::default() }
    }

    pub async fn namespace(&self, name: &str) -> Result<Option<Object>> {
        self.get::<Namespace, _>(None, name).await
    }

    pub async fn hierarchy(&self, namespace: &str) -> Result<Option<HierarchyConfiguration>> {
        self.get::<HierarchyConfiguration, _>(Some(namespace), HIERARCHY).await
    }

    pub async fn anchor(&self, parent: &str, name: &str) -> Result<Option<SubnamespaceAnchor>> {
        self.get::<SubnamespaceAnchor, _>(Some(parent), name).await
    }

    pub async fn anchors_in(&self, namespace: &str) -> Result<Vec<String>> {
        let anchors = Api::<SubnamespaceAnchor>::namespaced(self.client.clone(), namespace);
        Ok(anchors.list_metadata(&Default::default()).await?.into_iter().filter_map(|it| it.metadata.name).collect())
    }

    pub async fn config(&self) -> Result<Option<HncConfiguration>> {
        self.get::<HncConfiguration, _>(None, CONFIG).await
    }

    /// Ask after reading its objects: if one was gone because of this, it shows by then.
    pub async fn is_leaving(&self, crd: &str) -> Result<bool> {
        let crd = Api::<Crd>::all(self.client.clone()).get_metadata_opt(crd).await?;
        Ok(crd.is_none_or(|crd| crd.metadata.deletion_timestamp.is_some()))
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        let Some(namespace) = self.namespace(name).await? else { return Ok(None) };
        let spec = self.hierarchy(name).await?.unwrap_or_default().spec;
        let anchor = match namespace.subnamespace_of() {
            Some(parent) => match self.anchor(parent, name).await {
                Err(_) if self.is_leaving(SubnamespaceAnchor::CRD).await? => None,
                found => found?,
            },
            None => None,
        };
        Ok(Some(Node::new(Arc::new(namespace), spec, anchor.as_ref().map(|anchor| &anchor.spec))))
    }

    pub async fn lineage(&self, name: &str) -> Result<Option<Lineage>> {
        self.walk(name, Duration::ZERO).await
    }

    /// Whether the ancestors, the halt and the labels that follow from `cached` are the server's too.
    pub async fn confirms(&self, cached: &Lineage) -> Result<bool> {
        let is_same = |live: Lineage| {
            live.names().eq(cached.names())
                && live.halt() == cached.halt()
                && live.metadata(&self.policy) == cached.metadata(&self.policy)
        };
        let name = cached.node().name();
        let agrees =
            self.walk(name, RECENT).await?.is_some_and(is_same) || self.lineage(name).await?.is_some_and(is_same);
        Ok(agrees && !self.is_leaving(HierarchyConfiguration::CRD).await?)
    }

    async fn walk(&self, start: &str, ancestors_age: Duration) -> Result<Option<Lineage>> {
        self.ancestors.lock().retain(|_, (asked, _)| asked.elapsed() < RECENT);
        let (mut nodes, mut next) = (BTreeMap::new(), Some(start.to_owned()));
        while let Some(name) = next.take().filter(|name| self.policy.manages(name) && !nodes.contains_key(name)) {
            let known = self.ancestors.lock().get(&name).cloned();
            let (asked, node) = match known.filter(|(asked, _)| name != start && asked.elapsed() < ancestors_age) {
                Some((asked, node)) => (asked, Some(node)),
                None => (Instant::now(), self.node(&name).await?),
            };
            let Some(node) = node else { break };
            if name != start {
                self.ancestors.lock().insert(name.clone(), (asked, node.clone()));
            }
            next = node.parent().map(String::from);
            nodes.insert(name, node);
        }
        Snapshot { policy: &self.policy, nodes }.lineage(start)
    }

    async fn get<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<Option<T>> {
        // A parent's name is a user's text, and must not become part of a path.
        if !namespace.into_iter().chain([name]).all(|name| name.split('.').all(syntax::is_namespace_name)) {
            return Ok(None);
        }
        let request = kube::core::Request::new(K::url_path(&(), namespace)).get(name, &GetParams::default())?;
        match self.client.request(request).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }
}
