//! The requests that change an object. Each is guarded, and its answer is put before the cache's readers.

mod applied;
mod apply;
mod writer;

use std::sync::Arc;

pub(super) use applied::{drop_nulls, owned_part};
pub(super) use apply::{APPLIED_HASH, Apply, Live};
use http::Method;
use serde_json::{Value, json};
pub use writer::Writer;

use super::Context;
use crate::{
    cache::{Entry, Shard, field_selector},
    client::{ApiType, Fault},
    error::{Error, Result, Retry},
    key::Key,
};

pub(super) fn path_of(entry: &Entry) -> String {
    entry.api_type().path(entry.key.namespace(), &[entry.key.name()])
}

/// An object that was deleted under us is a lost race like any other: the watch is about to say so.
pub(super) fn as_race(fault: Fault) -> Error {
    let is_gone = fault.code() == Some(404);
    let error = fault.into_error();
    if is_gone { error.retry(Retry::Conflict) } else { error }
}

/// Deletes exactly this version: one that has changed since may no longer be ours.
pub(super) async fn delete(cx: &Context, shard: &Shard, entry: &Arc<Entry>) -> Result<()> {
    if entry.is_deleting {
        return Ok(());
    }
    let preconditions = json!({"uid": entry.uid(), "resourceVersion": entry.version()});
    let options = json!({"preconditions": preconditions, "propagationPolicy": "Background"});
    match cx.core.client.write(Method::DELETE, &path_of(entry), &options).await {
        // The answer is a Status, or the object. If that is only marked for deletion, it is still there.
        Ok(answer) => match shard.pack(&answer)? {
            lingering if lingering.is_deleting => cx.note_write(&lingering, true),
            _ => cx.note_deletion(entry, true),
        },
        Err(fault) if fault.code() == Some(404) => cx.note_deletion(entry, false),
        Err(fault) => {
            return Err(fault.into_error().within(format!("cannot delete {} {}", entry.api_type().kind, entry.key)));
        }
    }
    Ok(())
}

/// Merges `metadata` into exactly this version, so that nobody else's entry in a list is lost or brought back.
pub(super) async fn edit_metadata(cx: &Context, shard: &Shard, entry: &Entry, metadata: Value) -> Result<()> {
    change(cx, shard, entry, Method::PATCH, json!({"metadata": metadata})).await.map(drop)
}

/// Replaces or patches exactly the version that was `seen`.
pub(super) async fn change(
    cx: &Context,
    shard: &Shard,
    seen: &Entry,
    method: Method,
    mut body: Value,
) -> Result<Arc<Entry>> {
    check_shape(&body)?;
    body["metadata"]["resourceVersion"] = json!(seen.version());
    if method == Method::PUT {
        // Without the UID, some types would create an object that is gone.
        (body["metadata"]["name"], body["metadata"]["uid"]) = (json!(seen.key.name()), json!(seen.uid()));
        (body["apiVersion"], body["kind"]) = (json!(seen.api_type().api_version), json!(seen.api_type().kind));
    }
    let uri = format!("{}?fieldManager={}", path_of(seen), cx.core.field_manager);
    let written = shard.pack(&cx.core.client.write(method, &uri, &body).await.map_err(as_race)?)?;
    let is_held =
        |entry: &Entry| entry.unpack().only(&["metadata"]).map(|it| it["metadata"]["finalizers"].get(0).is_some());
    let is_new_version = written.version() != seen.version();
    // Taking the last finalizer off deletes the object, and the answer then still has the old version.
    match !is_new_version && seen.is_deleting && is_held(seen)? && !is_held(&written)? {
        true => cx.note_deletion(seen, true),
        false => cx.note_write(&written, is_new_version),
    }
    Ok(written)
}

/// Asks the server for an object that the cache cannot see. It is a list, since that needs no further right.
pub(super) async fn look_up(cx: &Context, shard: &Shard, api_type: &ApiType, key: &Key) -> Result<Option<Arc<Entry>>> {
    let selector = field_selector([("metadata.name", key.name())]);
    let query = form_urlencoded::Serializer::new(String::new()).append_pair("fieldSelector", &selector).finish();
    let list: Value = cx
        .core
        .client
        .get(&format!("{}?{query}", api_type.path(key.namespace(), &[])))
        .await
        .map_err(Fault::into_error)?;
    list["items"].get(0).map(|object| shard.pack(object.to_string().as_bytes())).transpose()
}

fn check_shape(body: &Value) -> Result<()> {
    let is_object = body.is_object() && (body["metadata"].is_object() || body["metadata"].is_null());
    is_object.then_some(()).ok_or_else(|| Error::internal("what is written must be an object").permanent())
}
