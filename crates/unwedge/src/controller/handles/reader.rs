use std::{marker::PhantomData, sync::Arc};

use serde::de::DeserializeOwned;

use crate::{
    cache::{Cached, Feed, Indexer, Lookup, Query},
    controller::Context,
    error::{Origin, Result},
    key::Key,
};

/// Reads objects from the cache. From [`Setup::reads`](crate::Setup::reads).
///
/// A read is a subscription: the pass runs again when what it read changes, appears or vanishes. While the cache has
/// not synced or its watch is broken, a read never says "absent". It returns an error that makes the pass wait, and
/// the pass resumes with the watch.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use unwedge::{Context, Key, Query, Reader, Result};
/// # fn example(maps: &Reader<ConfigMap>, cx: &Context) -> Result<()> {
/// let beside_my_object = maps.get(cx, "settings")?;
/// let elsewhere = maps.get(cx, Key::namespaced("kube-public", "cluster-info"))?;
/// for map in maps.list(cx, Query::same_namespace().label("role", "template"))? {
///     tracing::info!("{} has {:?}", map.key(), map.decode()?.data);
/// }
/// # Ok(()) }
/// ```
pub struct Reader<T> {
    pub(in crate::controller) feed: Arc<Feed>,
    _type: PhantomData<fn() -> T>,
}

impl<T> Reader<T> {
    pub(in crate::controller) fn new(feed: Arc<Feed>) -> Self {
        Self { feed, _type: PhantomData }
    }

    /// One object, not yet decoded. A plain name is looked for in the namespace of the pass's key, if the type has
    /// namespaces.
    #[track_caller]
    pub fn find(&self, cx: &Context, key: impl Into<Key>) -> Result<Option<Cached<T>>> {
        let origin = Origin::caller();
        Ok(cx.get(&self.feed, &key.into()).map_err(|error| error.at(origin))?.map(Cached::new))
    }

    /// The objects that match, in order of namespace and name, and not yet decoded.
    #[track_caller]
    pub fn list(&self, cx: &Context, query: Query) -> Result<Vec<Cached<T>>> {
        self.select(cx, &query, Lookup::Labels)
    }

    /// Whether the cluster has this type, for a watch that is [optional](crate::Watch::optional). The pass runs again
    /// when that changes. While the watch has any other trouble it is unknown, and the pass waits.
    #[track_caller]
    pub fn is_served(&self, cx: &Context) -> Result<bool> {
        let origin = Origin::caller();
        cx.is_served(&self.feed).map_err(|error| error.at(origin))
    }

    /// The resourceVersion that the watch has reached: later reads show every change up to it. It is for telling
    /// whether this cache has seen what another replica has. Its advance wakes nothing.
    ///
    /// Where each namespace has a watch of its own, it is that of the pass's key.
    #[track_caller]
    pub fn resource_version(&self, cx: &Context) -> Result<String> {
        let origin = Origin::caller();
        cx.position(&self.feed).map_err(|error| error.at(origin))
    }

    #[track_caller]
    fn select(&self, cx: &Context, query: &Query, lookup: Lookup<'_>) -> Result<Vec<Cached<T>>> {
        let origin = Origin::caller();
        let found = cx.select(&self.feed, query, lookup).map_err(|error| error.at(origin))?;
        Ok(found.into_iter().map(Cached::new).collect())
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Reader<T> {
    /// [Finds](Self::find) one object, and decodes it.
    #[track_caller]
    pub fn get(&self, cx: &Context, key: impl Into<Key>) -> Result<Option<Arc<T>>> {
        match self.find(cx, key)? {
            Some(found) => found.decode().map(Some),
            None => Ok(None),
        }
    }
}

impl<T> Clone for Reader<T> {
    fn clone(&self) -> Self {
        Self::new(self.feed.clone())
    }
}

/// Finds objects by a value of your choosing, without a scan. From [`Setup::index`](crate::Setup::index).
///
/// An object that could not be indexed might belong in any answer, so lookups that cover its namespace fail, and name
/// it, until it is mended.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use unwedge::{Context, Query, Result, Setup, Watch};
/// # fn example(c: &mut Setup, cx: &Context) -> Result<()> {
/// let pods = c.reads(Watch::<Pod>::all());
/// let by_node = c.index(&pods, |pod: Pod| pod.spec.and_then(|spec| spec.node_name).into_iter().collect());
/// // In a pass:
/// let here = by_node.list(cx, cx.key().name(), Query::everywhere())?;
/// # Ok(()) }
/// ```
pub struct Index<T> {
    reader: Reader<T>,
    indexer: Arc<Indexer>,
}

impl<T> Index<T> {
    pub(in crate::controller) fn new(reader: Reader<T>, indexer: Arc<Indexer>) -> Self {
        Self { reader, indexer }
    }

    /// The objects that have `value` and match `query`. It subscribes, like [`Reader::list`].
    #[track_caller]
    pub fn list(&self, cx: &Context, value: &str, query: Query) -> Result<Vec<Cached<T>>> {
        self.reader.select(cx, &query, Lookup::Index(&self.indexer, value))
    }
}

impl<T> Clone for Index<T> {
    fn clone(&self) -> Self {
        Self::new(self.reader.clone(), self.indexer.clone())
    }
}
