use std::sync::Arc;

use serde::{Serialize, de::DeserializeOwned};

use super::Reader;
use crate::{
    cache::{Cached, Entry},
    controller::{Context, reconciling::Brood},
    error::{Origin, Result},
    key::Key,
};

/// The objects that a reconciler makes for its own object. From [`Setup::owns`](crate::Setup::owns).
///
/// **A pass that ends as done prunes the children that it did not touch** with `apply`, `get` or `list`. One that
/// waits or fails prunes nothing, nor does one that went on after a read or an apply had failed. Only what this controller applied for this very object is ever deleted.
///
/// Order between children is the order of the code:
///
/// ```
/// # use k8s_openapi::api::{apps::v1::{Deployment, StatefulSet}, core::v1::Secret};
/// # use kube::core::DynamicObject;
/// # use unwedge::{Children, Context, Result};
/// # struct App { secrets: Children<Secret>, databases: Children<StatefulSet>, servers: Children<Deployment>, monitors: Children<DynamicObject> }
/// # impl App { async fn example(&self, cx: &Context, new_password: fn() -> Secret, database: StatefulSet, server: Deployment, monitor: DynamicObject) -> Result<()> {
/// if self.secrets.get(cx, "password")?.is_none() {
///     self.secrets.apply(cx, new_password()).await?;
/// }
/// // Until the database is ready, the pass ends here, and waits.
/// self.databases.apply(cx, database).await?.ready()?;
/// self.servers.apply(cx, server).await?;
/// if self.monitors.is_served(cx)? {
///     self.monitors.apply(cx, monitor).await?;
/// }
/// # Ok(()) } }
/// ```
pub struct Children<T> {
    reader: Reader<T>,
    brood: Brood,
}

impl<T> Children<T> {
    pub(in crate::controller) fn new(brood: Brood) -> Self {
        Self { reader: Reader::new(brood.feed.clone()), brood }
    }

    /// When a change cannot be made in place, as to an immutable field, deletes the child and makes it anew. That loses
    /// what it holds. Nothing is deleted for a change that would be refused for a new object too, for one that an
    /// admission policy refuses, or only to undo someone else's edit.
    ///
    /// ```
    /// # use k8s_openapi::api::batch::v1::Job;
    /// # fn example(c: &mut unwedge::Setup) {
    /// let jobs = c.owns(unwedge::Watch::<Job>::all()).replace_if_immutable();
    /// # }
    /// ```
    #[must_use]
    pub fn replace_if_immutable(mut self) -> Self {
        self.brood.may_replace = true;
        self
    }

    /// All the children of this type that the pass's object has, in order of key. They are all kept.
    #[track_caller]
    pub fn list(&self, cx: &Context) -> Result<Vec<Cached<T>>> {
        let origin = Origin::caller();
        let found = self.brood.all(cx).map_err(|error| error.at(origin))?;
        Ok(found.into_iter().map(|entry| keep(cx, entry)).collect())
    }

    /// Deletes a child now, unless it has changed since it was read. An object that is not ours is an error.
    #[track_caller]
    pub fn delete<'a>(
        &'a self,
        cx: &'a Context,
        child: &Cached<T>,
    ) -> impl Future<Output = Result<()>> + Send + use<'a, T> {
        let (brood, entry, origin) = (&self.brood, child.entry.clone(), Origin::caller());
        async move { brood.delete(cx, &entry).await.map_err(|error| error.at(origin)) }
    }

    /// See [`Reader::is_served`].
    #[track_caller]
    pub fn is_served(&self, cx: &Context) -> Result<bool> {
        self.reader.is_served(cx)
    }
}

impl<T: DeserializeOwned + Send + Sync + 'static> Children<T> {
    /// The child of this name, which is kept. An object that is not a child of the pass's object is `None`.
    #[track_caller]
    pub fn get(&self, cx: &Context, key: impl Into<Key>) -> Result<Option<Arc<T>>> {
        let origin = Origin::caller();
        match self.brood.get(cx, &key.into()).map_err(|error| error.at(origin))? {
            Some(entry) => keep(cx, entry).decode().map(Some),
            None => Ok(None),
        }
    }
}

impl<T: Serialize> Children<T> {
    /// Makes `child` so by server-side apply, unless it already is, and returns the live object.
    ///
    /// Give all the fields that you want each time: one that is left out is removed. The child goes in its owner's
    /// namespace unless it names one, and is deleted with its owner. With a `generateName` and no name, each call makes a
    /// new one. If someone changes or deletes it, the pass runs again. An object of that name that is not ours is left
    /// alone, and the pass waits with the reason `NotOurs`.
    #[track_caller]
    pub fn apply<'a>(
        &'a self,
        cx: &'a Context,
        child: T,
    ) -> impl Future<Output = Result<Cached<T>>> + Send + use<'a, T> {
        let (brood, child, origin) = (&self.brood, serde_json::to_value(child), Origin::caller());
        async move {
            cx.intent.lock().loose_ends += 1;
            let applied = brood.apply(cx, child).await.map_err(|error| error.at(origin))?;
            cx.intent.lock().loose_ends -= 1;
            Ok(keep(cx, applied))
        }
    }
}

fn keep<T>(cx: &Context, entry: Arc<Entry>) -> Cached<T> {
    cx.intent.lock().kept.insert(entry.uid().into());
    Cached::new(entry)
}
