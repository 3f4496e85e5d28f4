//! Writes of objects that are nobody's children.

use std::{marker::PhantomData, sync::Arc};

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};

use super::{change, check_shape, delete};
use crate::{
    cache::{Cached, Entry, Feed},
    client::Fault,
    controller::Context,
    error::{Error, Origin, Result},
};

/// Writes the objects of a [`Reader`](crate::Reader), whoever owns them. From [`Setup::writes`](crate::Setup::writes).
///
/// A change holds only for the version that was read; if the server has another, the pass has lost a race and runs
/// again. The pass reads its own writes, and their echo does not wake it. Only deleting the object that it is about, or
/// changing the one that `reconcile` was given, brings another pass. Unlike [`Children`](crate::Children), it compares
/// nothing and prunes nothing, so call it only for a difference.
///
/// ```
/// # use k8s_openapi::api::core::v1::Namespace;
/// # use unwedge::{Context, Result, Setup, Watch};
/// # async fn example(c: &mut Setup, cx: &Context) -> Result<()> {
/// let namespaces = c.reads(Watch::<Namespace>::all());
/// let writer = c.writes(&namespaces, &["patch"]);
/// // In a pass:
/// if let Some(unlabelled) = namespaces.find(cx, cx.key())?.filter(|it| it.label("tier").is_none()) {
///     writer.patch(cx, &unlabelled, serde_json::json!({"metadata": {"labels": {"tier": "free"}}})).await?;
/// }
/// # Ok(()) }
/// ```
pub struct Writer<T> {
    feed: Arc<Feed>,
    _type: PhantomData<fn() -> T>,
}

impl<T> Writer<T> {
    pub(in crate::controller) fn new(feed: Arc<Feed>) -> Self {
        Self { feed, _type: PhantomData }
    }

    /// Creates an object, in the namespace that it names. It may lack `apiVersion` and `kind`. Needs `create`.
    #[track_caller]
    pub fn create(&self, cx: &Context, object: &impl Serialize) -> impl Future<Output = Result<Cached<T>>> + Send {
        let (origin, body) = (Origin::caller(), serde_json::to_value(object));
        async move { create(cx, &self.feed, body?).await.map(Cached::new).map_err(|error| error.at(origin)) }
    }

    /// Puts a whole object in the place of `seen`. Needs `update`.
    #[track_caller]
    pub fn replace(
        &self,
        cx: &Context,
        seen: &Cached<T>,
        object: &impl Serialize,
    ) -> impl Future<Output = Result<Cached<T>>> + Send {
        self.change(cx, seen, Method::PUT, serde_json::to_value(object))
    }

    /// Applies a JSON merge patch, in which `null` removes a field, to `seen`. Needs `patch`.
    #[track_caller]
    pub fn patch(
        &self,
        cx: &Context,
        seen: &Cached<T>,
        patch: Value,
    ) -> impl Future<Output = Result<Cached<T>>> + Send {
        self.change(cx, seen, Method::PATCH, Ok(patch))
    }

    /// Deletes `seen`, unless it is gone or going. Needs `delete`.
    #[track_caller]
    pub fn delete(&self, cx: &Context, seen: &Cached<T>) -> impl Future<Output = Result<()>> + Send {
        let origin = Origin::caller();
        async move {
            let shard = self.feed.shard(seen.key().namespace())?;
            delete(cx, &shard, &seen.entry).await.map_err(|error| error.at(origin))?;
            // The clean-up and the finalizer are a later pass's work.
            if !seen.entry.is_deleting && cx.is_about(&self.feed, &seen.entry) {
                cx.core.enqueue(cx.key());
            }
            Ok(())
        }
    }

    #[track_caller]
    fn change(
        &self,
        cx: &Context,
        seen: &Cached<T>,
        method: Method,
        body: serde_json::Result<Value>,
    ) -> impl Future<Output = Result<Cached<T>>> + Send {
        let origin = Origin::caller();
        async move {
            let written =
                async { change(cx, &*self.feed.shard(seen.key().namespace())?, &seen.entry, method, body?).await }
                    .await;
            let written = written.map_err(|error| error.within(format!("cannot change {seen:?}")).at(origin))?;
            // What this pass does from here on, and its observedGeneration, are of the version before.
            let is_subject = cx.subject.get().is_some_and(|subject| subject.entry.uid() == written.uid());
            if is_subject && written.version() != seen.entry.version() {
                cx.core.enqueue(cx.key());
            }
            Ok(Cached::new(written))
        }
    }
}

impl<T> Clone for Writer<T> {
    fn clone(&self) -> Self {
        Self::new(self.feed.clone())
    }
}

async fn create(cx: &Context, feed: &Arc<Feed>, mut body: Value) -> Result<Arc<Entry>> {
    check_shape(&body)?;
    let namespace = body["metadata"]["namespace"].as_str().map(String::from);
    let shard = feed.shard(namespace.as_deref())?;
    let api_type = shard.api_type()?;
    if api_type.namespaced && namespace.is_none() {
        return Err(Error::internal(format!("the new {} names no namespace", api_type.kind)).permanent());
    }
    (body["apiVersion"], body["kind"]) = (json!(api_type.api_version), json!(api_type.kind));
    let uri = format!("{}?fieldManager={}", api_type.path(namespace.as_deref(), &[]), cx.core.field_manager);
    let answer = cx.core.client.write(Method::POST, &uri, &body).await.map_err(Fault::into_error);
    let name = body["metadata"]["name"].as_str().unwrap_or_default();
    let written =
        shard.pack(&answer.map_err(|error| error.within(format!("cannot create {} {name}", api_type.kind)))?)?;
    cx.note_write(&written, true);
    Ok(written)
}
