//! The forest, read from the API server.
//!
//! Each type has a watch of its own, and one can lag behind another. So whatever cannot be taken back is checked here
//! first.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Namespace;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject, GetParams, GroupVersionKind, ListParams, PostParams},
};
use parking_lot::Mutex;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use unwedge::{Outcome, Result, Rule, Setup};

use super::view::Crd;
use crate::{
    api::{CONFIG, HIERARCHY, HierarchyConfiguration, HncConfiguration, SubnamespaceAnchor, keys},
    forest::{Lineage, Meta, Node, Nodes, Object, Policy, Snapshot, syntax},
    objects::Type,
};

/// The passes of a subtree that has moved all ask about the same ancestors, and share an answer for this long.
const RECENT: Duration = Duration::from_millis(500);
const PAGE: u32 = 500;

pub struct Server {
    pub client: Client,
    policy: Arc<Policy>,
    /// Each with the time at which it was asked for.
    ancestors: Mutex<BTreeMap<String, (Instant, Node)>>,
    /// The last survey, and when it began. Passes that wait for the lock share the next one.
    claims: tokio::sync::Mutex<Option<(Instant, Claims)>>,
}

/// By parent, the namespaces that name it, whether or not that counts.
type Claims = BTreeMap<String, BTreeSet<String>>;

#[derive(Deserialize)]
struct Page<T> {
    metadata: kube::core::ListMeta,
    items: Vec<T>,
}

/// It fits any HierarchyConfiguration, so that a broken one holds up no other tree.
#[derive(Deserialize)]
struct Claim {
    metadata: Meta,
    #[serde(default)]
    spec: Value,
}

/// The outcome of a pass that the server has contradicted.
#[track_caller]
pub fn behind() -> Outcome {
    Outcome::waiting("CacheBehind", "the API server has a change that the watches have not yet brought")
}

pub fn requests_for(r#type: &Type, namespace: Option<&str>) -> kube::core::Request {
    let kind = GroupVersionKind::gvk(&r#type.group, &r#type.version, &r#type.kind);
    let resource = ApiResource::from_gvk_with_plural(&kind, &r#type.plural);
    kube::core::Request::new(DynamicObject::url_path(&resource, namespace))
}

impl Server {
    pub fn new(c: &mut Setup, policy: &Arc<Policy>) -> Self {
        let rules = [
            Rule::of::<Namespace>(&["get", "list"]),
            Rule::of::<Crd>(&["get"]),
            Rule::of::<HierarchyConfiguration>(&["get", "list"]),
            Rule::of::<SubnamespaceAnchor>(&["get", "list"]),
            Rule::of::<HncConfiguration>(&["get"]),
        ];
        Self {
            client: c.client(rules),
            policy: policy.clone(),
            ancestors: Mutex::default(),
            claims: Default::default(),
        }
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

    pub async fn anchor_with_uid(&self, parent: &str, name: &str, uid: &str) -> Result<Option<SubnamespaceAnchor>> {
        Ok(self.anchor(parent, name).await?.filter(|anchor| anchor.metadata.uid.as_deref() == Some(uid)))
    }

    /// The subnamespaces that are being moved into a namespace.
    pub async fn arrivals(&self, parent: &str) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let note = |anchor: Object| {
            if anchor.metadata.annotations.contains_key(keys::MOVE_FROM) && !anchor.is_terminating() {
                names.push(anchor.metadata.name);
            }
        };
        match self.each::<SubnamespaceAnchor, _>(Some(parent), note).await {
            Err(_) if self.is_leaving(SubnamespaceAnchor::CRD).await? => Ok(Vec::new()),
            listed => listed.map(|()| names),
        }
    }

    /// Asks by dry run whether an object could be created once its namesake is gone.
    pub async fn would_admit(&self, r#type: &Type, namespace: &str, mut object: Value) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (json!(r#type.api_version()), json!(r#type.kind));
        let params = PostParams { dry_run: true, field_manager: None };
        let request = requests_for(r#type, Some(namespace)).create(&params, serde_json::to_vec(&object)?)?;
        match self.client.request_text(request).await {
            // Both are found after the policies have passed it. A quota still counts the namesake, so it cannot tell.
            Err(kube::Error::Api(status)) if status.code == 409 || status.message.contains("exceeded quota") => Ok(()),
            answer => Ok(answer.map(drop)?),
        }
    }

    /// Only the child records the link, and no selector finds it, so this lists all namespaces and their places.
    pub async fn has_children(&self, parent: &str) -> Result<bool> {
        let (asked, mut known) = (Instant::now(), self.claims.lock().await);
        let survey = match known.take().filter(|(began, _)| *began > asked) {
            Some(survey) => survey,
            None => (Instant::now(), self.survey().await?),
        };
        let claimants = known.insert(survey).1.get(parent).cloned().unwrap_or_default();
        drop(known);
        for claimant in claimants.iter().filter(|claimant| self.policy.manages(claimant)) {
            if self.node(claimant).await?.is_some_and(|node| node.parent() == Some(parent)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn survey(&self) -> Result<Claims> {
        let mut claims = Claims::new();
        let mut note = |parent: Option<&str>, child: &str| {
            if let Some(parent) = parent {
                claims.entry(parent.into()).or_default().insert(child.into());
            }
        };
        self.each::<Namespace, _>(None, |it: Object| note(it.subnamespace_of(), it.name())).await?;
        self.each::<HierarchyConfiguration, _>(None, |it: Claim| {
            note(it.spec["parent"].as_str(), &it.metadata.namespace)
        })
        .await?;
        Ok(claims)
    }

    async fn each<K: Resource<DynamicType = ()>, T: DeserializeOwned>(
        &self,
        namespace: Option<&str>,
        mut visit: impl FnMut(T),
    ) -> Result<()> {
        let mut params = ListParams::default().limit(PAGE);
        loop {
            let request = kube::core::Request::new(K::url_path(&(), namespace)).list(&params)?;
            let page: Page<T> = self.client.request(request).await?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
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
        self.agrees(cached, &[RECENT, Duration::ZERO]).await
    }

    /// The same with no shared answer, for what no later pass could put back.
    pub async fn confirms_afresh(&self, cached: &Lineage) -> Result<bool> {
        self.agrees(cached, &[Duration::ZERO]).await
    }

    async fn agrees(&self, cached: &Lineage, ancestors_ages: &[Duration]) -> Result<bool> {
        let is_same = |live: Lineage| {
            live.names().eq(cached.names())
                && live.halt() == cached.halt()
                && live.metadata(&self.policy) == cached.metadata(&self.policy)
        };
        for age in ancestors_ages {
            if self.walk(cached.node().name(), *age).await?.is_some_and(is_same) {
                return Ok(!self.is_leaving(HierarchyConfiguration::CRD).await?);
            }
        }
        Ok(false)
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
        let mut object: Value = match self.client.request(request).await {
            Err(kube::Error::Api(status)) if status.code == 404 => return Ok(None),
            answer => answer?,
        };
        // As in the caches. Any writer can put a time there that does not decode.
        object.get_mut("metadata").and_then(Value::as_object_mut).and_then(|it| it.remove("managedFields"));
        Ok(Some(serde_json::from_value(object)?))
    }
}
