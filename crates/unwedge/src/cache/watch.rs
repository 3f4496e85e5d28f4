use std::{marker::PhantomData, sync::Arc};

use kube::core::{DynamicObject, Expression, Selector};
use serde::de::DeserializeOwned;

use super::{Entry, Namespaces, query, shard::Source};
use crate::{
    bounds::ObjectType,
    client::{ApiType, Resource, Rule, Scope},
    error::{Error, Result},
};

type Filter = dyn Fn(&Arc<Entry>, &Arc<Entry>) -> Result<bool> + Send + Sync;

/// Which objects a handle watches, and the type `T` that it reads them as.
///
/// Handles that watch the same objects share one watch and one cache, whatever type each reads them as.
///
/// ```
/// use k8s_openapi::api::core::v1::{Node, Pod, Secret};
/// use kube::core::PartialObjectMeta;
/// use unwedge::Watch;
///
/// #[derive(serde::Deserialize)]
/// struct Placed {
///     spec: Placement,
/// }
/// #[derive(serde::Deserialize)]
/// struct Placement {
///     #[serde(rename = "nodeName")]
///     node: Option<String>,
/// }
///
/// let nodes = Watch::<Node>::all().wake_if(|old, new| old.spec != new.spec);
/// let pods = Watch::<Pod>::all().label("app", "shop").decode_as::<Placed>();
/// let secret_names = Watch::<PartialObjectMeta<Secret>>::all().in_namespaces(["shop", "billing"]);
/// let routes = Watch::run_time("gateway.networking.k8s.io", "httproutes").optional();
/// ```
#[must_use]
pub struct Watch<T> {
    pub(crate) spec: WatchSpec,
    _type: PhantomData<fn() -> T>,
}

#[derive(Clone)]
pub(crate) struct WatchSpec {
    pub resource: Resource,
    pub api_type: Option<ApiType>,
    pub scope: Scope,
    pub changing: Option<Namespaces>,
    pub name: Option<String>,
    labels: Vec<Expression>,
    fields: Vec<(String, String)>,
    pub is_metadata_only: bool,
    pub is_optional: bool,
    pub filter: Option<Arc<Filter>>,
}

impl<T> Watch<T> {
    /// Every `T` wherever the operator watches: in the namespaces of `--watch-namespaces`, or else in all.
    ///
    /// With `PartialObjectMeta<T>`, only metadata is fetched and kept.
    pub fn all() -> Self
    where
        T: ObjectType,
    {
        let api_type = ApiType::of::<T>();
        let mut watch = Self::new(api_type.resource.clone(), Scope::usual(api_type.namespaced));
        (watch.spec.api_type, watch.spec.is_metadata_only) = (Some(api_type), T::metadata_api());
        watch
    }
}

impl Watch<DynamicObject> {
    /// A type that is known only at run time. It follows whichever version the server prefers. The core group is `""`.
    ///
    /// If it may be cluster-scoped and the operator may run with `--watch-namespaces`, add [`Watch::everywhere`].
    pub fn run_time(group: &str, plural: &str) -> Self {
        Self::new(Resource::new(group, plural), Scope::Watched)
    }
}

impl<T> Watch<T> {
    fn new(resource: Resource, scope: Scope) -> Self {
        let (api_type, changing, name, labels, fields, is_metadata_only, is_optional, filter) = Default::default();
        let spec = WatchSpec {
            resource,
            api_type,
            scope,
            changing,
            name,
            labels,
            fields,
            is_metadata_only,
            is_optional,
            filter,
        };
        Self { spec, _type: PhantomData }
    }

    /// Only in these namespaces. Each has its own watch, so trouble in one does not touch the others.
    pub fn in_namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spec.scope = Scope::Namespaces(namespaces.into_iter().map(Into::into).collect());
        self
    }

    /// Only in a set of namespaces that changes while the operator runs. Its rights still cover all that it may watch.
    pub fn in_changing_namespaces(mut self, namespaces: &Namespaces) -> Self {
        self.spec.changing = Some(namespaces.clone());
        self
    }

    /// Only in the namespace where the operator lives.
    pub fn in_own_namespace(mut self) -> Self {
        self.spec.scope = Scope::Own;
        self
    }

    /// In the whole cluster, whatever `--watch-namespaces` says.
    pub fn everywhere(mut self) -> Self {
        self.spec.scope = Scope::Cluster;
        self
    }

    /// Only objects of this name. The operator's rights are narrowed to that name too.
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.spec.name = Some(name.into());
        self
    }

    /// Only objects with this label. To the handle, all others are absent.
    pub fn label(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.selector(Expression::Equal(key.into(), value.into()))
    }

    /// Only objects that this selector matches. To the handle, all others are absent.
    pub fn selector(mut self, selector: impl Into<Selector>) -> Self {
        self.spec.labels.extend(selector.into());
        self
    }

    /// Only objects whose field, such as `spec.nodeName`, has this value. The server must support that field.
    pub fn field(mut self, path: impl Into<String>, value: impl Into<String>) -> Self {
        self.spec.fields.push((path.into(), value.into()));
        self
    }

    /// Lets the operator be ready without this watch. Its trouble is still reported, unless it is only that the cluster
    /// lacks the type. Reads of it still wait, so ask [`is_served`](crate::Reader::is_served) first.
    pub fn optional(mut self) -> Self {
        self.spec.is_optional = true;
        self
    }

    /// Reads the objects as another type, such as a struct with only the fields that are needed.
    pub fn decode_as<U: DeserializeOwned>(self) -> Watch<U> {
        Watch { spec: self.spec, _type: PhantomData }
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Watch<T> {
    /// Lets an update wake passes only if `matters(old, new)`. The cache stays current either way.
    ///
    /// It never hides a creation, a deletion or the start of one, an update on which it panics, or an update of something that
    /// a stuck pass has read.
    pub fn wake_if(mut self, matters: impl Fn(&T, &T) -> bool + Send + Sync + 'static) -> Self {
        self.spec.filter = Some(Arc::new(move |old, new| Ok(matters(&*old.decode_shared()?, &*new.decode_shared()?))));
        self
    }
}

impl WatchSpec {
    pub fn rule(&self, verbs: &[&str]) -> Rule {
        Rule { name: self.name.clone(), ..Rule::new(self.resource.clone(), verbs, self.scope.clone()) }
    }

    /// Whether an object can leave the watch without being deleted.
    pub fn has_selector(&self) -> bool {
        !self.labels.is_empty() || self.has_field_selector()
    }

    pub fn has_field_selector(&self) -> bool {
        !self.fields.is_empty()
    }

    pub fn admits_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        query::matches(&self.labels, label)
    }

    /// Label selectors have no escapes, so text that would be read as syntax is refused.
    pub fn validate(&self) -> Result<()> {
        let mut texts: Vec<&String> = self.fields.iter().map(|(path, _)| path).collect();
        for condition in &self.labels {
            match condition {
                Expression::Equal(key, value) | Expression::NotEqual(key, value) => texts.extend([key, value]),
                Expression::In(key, values) | Expression::NotIn(key, values) => {
                    texts.extend(values.iter().chain([key]))
                }
                Expression::Exists(key) | Expression::DoesNotExist(key) => texts.push(key),
            }
        }
        let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
        if let Some(text) = texts.into_iter().find(|text| !is_plain(text)) {
            let error = Error::internal(format!("the selector for {} holds {text:?}", self.resource));
            return Err(error.fix("use only letters, digits, '-', '_', '.' and '/'"));
        }
        let is_cluster_scoped = self.api_type.as_ref().is_some_and(|api_type| !api_type.namespaced);
        match is_cluster_scoped && (!matches!(self.scope, Scope::Cluster) || self.changing.is_some()) {
            true => Err(Error::internal(format!("{} are not namespaced", self.resource))
                .fix("watch them with Watch::all alone")),
            false => Ok(()),
        }
    }

    pub(super) fn source(&self) -> Source {
        let mut labels = self.labels.clone();
        labels.sort();
        let name = self.name.iter().map(|name| ("metadata.name", &**name));
        let fields = name.chain(self.fields.iter().map(|(path, value)| (&**path, &**value)));
        Source {
            resource: self.resource.clone(),
            namespace: None,
            api_type: self.api_type.clone(),
            labels,
            fields: field_selector(fields),
            is_metadata_only: self.is_metadata_only,
        }
    }
}

pub(crate) fn field_selector<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let escape = |value: &str| value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
    fields.into_iter().map(|(path, value)| format!("{path}={}", escape(value))).collect::<Vec<_>>().join(",")
}
