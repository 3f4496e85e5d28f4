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
pub(super) async fn edit_metadata(cx: &Context, shard: &Shard, entry: &Entry, mut metadata: Value) -> Result<()> {
    metadata["resourceVersion"] = json!(entry.version());
    let uri = format!("{}?fieldManager={}", path_of(entry), cx.core.field_manager);
    let answer = cx.core.client.write(Method::PATCH, &uri, &json!({"metadata": metadata})).await;
    let written = shard.pack(&answer.map_err(as_race)?)?;
    // Taking the last finalizer off deletes the object, and the answer then still has the old version.
    match written.version() == entry.version() && entry.is_deleting {
        true => cx.note_deletion(entry, true),
        false => cx.note_write(&written, true),
    }
    Ok(())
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
