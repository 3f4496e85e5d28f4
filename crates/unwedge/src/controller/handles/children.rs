use std::{ops::Deref, sync::Arc};

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::ByteString;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Reader,
    applied::drop_nulls,
    apply::{APPLIED_HASH, Apply, Live},
};
use crate::{
    cache::{Cached, Entry, Feed},
    client::{ApiType, Client},
    controller::Context,
    error::{Error, Origin, Result, Retry, reason},
    key::Key,
};

/// All that an author may say in a child's metadata, its name and namespace aside. The rest is the server's.
const METADATA: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];

/// The objects that a reconciler makes for its own object. From [`Setup::owns`](crate::Setup::owns).
///
/// It is a [`Reader`] too. The [crate's front page](crate) has an example.
pub struct Children<T> {
    reader: Reader<T>,
    client: Client,
}

impl<T> Children<T> {
    pub(in crate::controller) fn new(reader: Reader<T>, client: Client) -> Self {
        Self { reader, client }
    }
}

impl<T> Deref for Children<T> {
    type Target = Reader<T>;

    fn deref(&self) -> &Reader<T> {
        &self.reader
    }
}

impl<T: Serialize> Children<T> {
    /// Makes `child` so by server-side apply, unless it already is, and returns the live object.
    ///
    /// Give all the fields that you want each time: one that is left out is removed. The child needs a name, goes in
    /// its owner's namespace, and is deleted with its owner. If someone changes or deletes it, the pass runs again.
    /// An object of that name that is not ours is left alone, and the pass waits with the reason `NotOurs`.
    #[track_caller]
    pub fn apply<'a>(
        &'a self,
        cx: &'a Context,
        child: T,
    ) -> impl Future<Output = Result<Cached<T>>> + Send + use<'a, T> {
        let (child, origin, feed, client) =
            (serde_json::to_value(child), Origin::caller(), &self.reader.feed, &self.client);
        async move { apply(client, feed, cx, child).await.map(Cached::new).map_err(|error| error.at(origin)) }
    }
}

async fn apply(
    client: &Client,
    feed: &Arc<Feed>,
    cx: &Context,
    child: serde_json::Result<Value>,
) -> Result<Arc<Entry>> {
    let (child, (owner, _)) = (child.map_err(Error::internal)?, cx.subject()?);
    let metadata = &child["metadata"];
    let mistake = |what: &str| Error::internal(format!("a child in {} {what}", feed.spec.resource)).permanent();
    let name =
        metadata["name"].as_str().filter(|name| !name.is_empty()).ok_or_else(|| mistake("has no metadata.name"))?;
    let key = Key::namespaced(metadata["namespace"].as_str().or(owner.key.namespace()).unwrap_or_default(), name);
    if !feed.spec.admits_labels(|label| metadata["labels"][label].as_str()) {
        return Err(mistake("lacks the labels that its Watch selects"));
    }
    let existing = cx.get(feed, &key)?;
    let shard = feed.shard(key.namespace())?;
    let api_type = &shard.api_type()?;
    if owner.key.namespace().is_some() && (!api_type.namespaced || key.namespace() != owner.key.namespace()) {
        return Err(mistake("is outside its owner's namespace, where Kubernetes allows no owner reference"));
    }

    let write = async {
        let live = existing.map(|entry| Live::read(cx, entry, None)).transpose()?;
        live.iter().try_for_each(|live| check_is_ours(live, &owner))?;
        // No object has version 1, and the server ignores it on a create. So this creates, and never takes over.
        let precondition = live.as_ref().map_or(("resourceVersion", "1"), |live| ("uid", live.entry.uid()));
        let wanted = wanted(child, api_type, &owner);
        Apply { client, shard, api_type, key: &key, subresource: None, wanted, precondition }
            .run(cx, live.as_ref())
            .await
    };
    write.await.map_err(|error| error.within(format!("cannot apply {} {key}", api_type.kind)))
}

fn check_is_ours(live: &Live, owner: &Entry) -> Result<()> {
    let mut owners = live.object["metadata"]["ownerReferences"].as_array().into_iter().flatten();
    let error = match owners.find(|reference| reference["controller"] == true) {
        _ if live.entry.is_deleting => Error::internal("it is being deleted").reason("ChildDeleting"),
        Some(controller) if controller["uid"] == owner.uid() => return Ok(()),
        other => {
            let text = |field: &str| other.and_then(|controller| controller[field].as_str()).unwrap_or_default();
            let whose =
                other.map_or("nobody".into(), |_| format!("{} {} (UID {})", text("kind"), text("name"), text("uid")));
            Error::internal(format!("it exists already, and belongs to {whose}"))
                .reason(reason::NOT_OURS)
                .fix("delete that object, or give the owner another name")
        }
    };
    Err(error.waiting().retry(Retry::OnChange))
}

/// The fields to apply.
fn wanted(mut child: Value, api_type: &ApiType, owner: &Entry) -> Value {
    drop_nulls(&mut child);
    child
        .as_object_mut()
        .into_iter()
        .for_each(|members| members.retain(|name, _| !["apiVersion", "kind", "status"].contains(&&**name)));
    let metadata = &mut child["metadata"];
    metadata.as_object_mut().into_iter().for_each(|members| members.retain(|name, _| METADATA.contains(&&**name)));
    // A child may be a copy of another.
    metadata.get_mut("annotations").and_then(Value::as_object_mut).map(|annotations| annotations.remove(APPLIED_HASH));

    let ApiType { api_version, kind, .. } = owner.api_type();
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.retain(|reference| reference["uid"] != owner.uid());
    owners.push(json!({"apiVersion": api_version, "kind": kind, "name": owner.key.name(), "uid": owner.uid(), "controller": true}));
    metadata["ownerReferences"] = owners.into();

    if api_type.is_secret() {
        // A hash would let a weak value be guessed. Values are compared instead, and only `data` is ever read back.
        let plain = child.as_object_mut().and_then(|members| members.remove("stringData")).unwrap_or_default();
        for (name, text) in plain.as_object().into_iter().flatten() {
            child["data"][name] = json!(ByteString(text.as_str().unwrap_or_default().into()));
        }
    } else {
        child.sort_all_objects();
        let hash = digest(&SHA256, child.to_string().as_bytes());
        child["metadata"]["annotations"][APPLIED_HASH] = json!(ByteString(hash.as_ref()[..18].into()));
    }
    child
}
