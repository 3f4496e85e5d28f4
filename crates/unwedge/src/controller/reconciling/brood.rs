//! One type of children: which objects are ours, and making, replacing and pruning them.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{
    cache::{Entry, Feed, Lookup, OWNER_LABEL, Query, Shard},
    client::ApiType,
    controller::{
        Context,
        writes::{self, APPLIED_HASH, Apply, Live, drop_nulls},
    },
    error::{Error, Result, Retry, reason},
    key::Key,
};

/// Names the owner, for people, on a child that can have no owner reference.
const OWNER_ANNOTATION: &str = "unwedge.dev/owner";
/// All that an author may say in a child's metadata, its name and namespace aside. The rest is the server's.
const METADATA: [&str; 4] = ["labels", "annotations", "finalizers", "ownerReferences"];
/// The server's own alphabet for generated names, which spells no words.
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 8;

#[derive(Clone)]
pub(in crate::controller) struct Brood {
    pub feed: Arc<Feed>,
    /// Children may be where no owner reference reaches, and the owner has our finalizer for their sake.
    pub is_anywhere: bool,
    pub may_replace: bool,
}

impl Brood {
    pub fn get(&self, cx: &Context, key: &Key) -> Result<Option<Arc<Entry>>> {
        let owner = &cx.subject()?.entry;
        let Some(entry) = cx.get(&self.feed, key)? else { return Ok(None) };
        Ok(foreign_owner(&entry.unpack().only(&["metadata"])?, owner).is_none().then_some(entry))
    }

    /// What names the pass's object as its owner, and was applied by this controller. Both, because another controller
    /// may make children for the same object, and a person may copy one with its labels.
    pub fn all(&self, cx: &Context) -> Result<Vec<Arc<Entry>>> {
        let owner = &cx.subject()?.entry;
        let query = match owner.key.namespace().filter(|_| !self.is_anywhere) {
            Some(home) if self.feed.spec.changing.is_none() && !self.feed.covers(Some(home)) => return Ok(Vec::new()),
            Some(_) => Query::same_namespace(),
            None => Query::everywhere(),
        };
        if self.feed.spec.is_optional && !cx.is_served(&self.feed)? {
            return Ok(Vec::new());
        }
        let mut found = cx.select(&self.feed, &query, Lookup::Owner(owner.uid()))?;
        let intent = cx.intent.lock();
        found.retain(|entry| intent.kept.contains(entry.uid()) || Live::is_applied_by(cx, entry));
        Ok(found)
    }

    pub async fn delete(&self, cx: &Context, entry: &Arc<Entry>) -> Result<()> {
        if let Some(whose) = foreign_owner(&entry.unpack().only(&["metadata"])?, &cx.subject()?.entry) {
            let message = format!("{} {} is not deleted: it belongs to {whose}", entry.api_type().kind, entry.key);
            return Err(Error::internal(message).reason(reason::NOT_OURS).permanent());
        }
        writes::delete(cx, &*self.feed.shard(entry.key.namespace())?, entry).await
    }

    /// Deletes the children that the pass did not keep.
    pub async fn prune(&self, cx: &Context) -> Result<()> {
        let mut unwanted = self.all(cx)?;
        unwanted.retain(|entry| !cx.intent.lock().kept.contains(entry.uid()));
        for entry in unwanted {
            self.delete(cx, &entry).await?;
        }
        Ok(())
    }

    /// Deletes the children that the garbage collector will not, and waits until they are gone.
    pub async fn clean_up(&self, cx: &Context) -> Result<()> {
        for entry in self.remote(cx)? {
            self.delete(cx, &entry).await?;
        }
        self.remote(cx)?.first().map_or(Ok(()), |entry| Err(being_deleted(entry)))
    }

    /// Lets those children outlive their owner.
    pub async fn orphan(&self, cx: &Context) -> Result<()> {
        for entry in self.remote(cx)? {
            let metadata = json!({"labels": {OWNER_LABEL: null}, "annotations": {OWNER_ANNOTATION: null}});
            writes::edit_metadata(cx, &*self.feed.shard(entry.key.namespace())?, &entry, metadata).await?;
        }
        Ok(())
    }

    fn remote(&self, cx: &Context) -> Result<Vec<Arc<Entry>>> {
        Ok(self.all(cx)?.into_iter().filter(|entry| entry.label(OWNER_LABEL).is_some()).collect())
    }

    pub async fn apply(&self, cx: &Context, child: serde_json::Result<Value>) -> Result<Arc<Entry>> {
        let (child, owner, feed) = (child.map_err(Error::internal)?, &cx.subject()?.entry, &self.feed);
        let metadata = &child["metadata"];
        let mistake = |what: &str| Error::internal(format!("a child in {} {what}", feed.spec.resource)).permanent();
        let text = |field: &str| metadata[field].as_str().filter(|text| !text.is_empty());
        let name = text("name").map(Into::into).or_else(|| text("generateName").map(generate_name));
        let name = name.ok_or_else(|| mistake("has no metadata.name"))?;
        if !feed.spec.admits_labels(|label| metadata["labels"][label].as_str()) {
            return Err(mistake("lacks the labels that its Watch selects"));
        }
        let mut key = Key::namespaced(text("namespace").or(owner.key.namespace()).unwrap_or_default(), &name);
        let existing = cx.get(feed, &key)?;
        let shard = feed.shard(key.namespace())?;
        let api_type = shard.api_type()?;
        if !api_type.namespaced {
            key = name.into();
        }
        let is_remote = owner.key.namespace().is_some() && key.namespace() != owner.key.namespace();
        if is_remote && !self.is_anywhere {
            return Err(mistake("is outside its owner's namespace").fix("declare it with Setup::owns_anywhere"));
        }
        let wanted = wanted(child, &api_type, owner, is_remote);
        let apply = Apply { shard: &shard, api_type: &api_type, key: &key, subresource: None, wanted };
        let written = self.write(cx, &shard, &apply, existing).await;
        written.map_err(|error| error.within(format!("cannot apply {} {key}", api_type.kind)))
    }

    async fn write(
        &self,
        cx: &Context,
        shard: &Shard,
        apply: &Apply<'_>,
        existing: Option<Arc<Entry>>,
    ) -> Result<Arc<Entry>> {
        // An object that the selector hides sends no event when it changes, so waiting for it takes retries.
        let (entry, retry) = match existing {
            Some(entry) => (entry, Retry::OnChange),
            None => match apply.run(cx, None).await {
                Err(error) if error.0.retry == Retry::Conflict && self.feed.spec.has_selector() => {
                    (writes::look_up(cx, shard, apply.api_type, apply.key).await?.ok_or(error)?, Retry::Paced)
                }
                created => return created,
            },
        };
        let live = Live::read(cx, entry, None)?;
        if live.entry.is_deleting {
            return Err(being_deleted(&live.entry).retry(retry));
        }
        if let Some(whose) = foreign_owner(&live.object, &cx.subject()?.entry) {
            let error = Error::internal(format!("it exists already, and belongs to {whose}")).reason(reason::NOT_OURS);
            return Err(error.fix("delete that object, or give the owner another name").waiting().retry(retry));
        }
        match apply.run(cx, Some(&live)).await {
            Err(error)
                if self.may_replace
                    && !live.differs_by_others(&apply.wanted)
                    && apply.is_refused_only_as_an_update(cx, &error).await =>
            {
                tracing::info!(error = error.to_string(), "replacing {} {}", apply.api_type.kind, apply.key);
                writes::delete(cx, shard, &live.entry).await?;
                match cx.get(&self.feed, apply.key)? {
                    Some(lingering) => Err(being_deleted(&lingering)),
                    None => apply.run(cx, None).await,
                }
            }
            applied => applied,
        }
    }
}

fn being_deleted(entry: &Entry) -> Error {
    let message = format!("{} {} is still being deleted", entry.api_type().kind, entry.key);
    Error::internal(message).reason(reason::CHILD_DELETING).waiting().retry(Retry::OnChange)
}

/// Whose the object is, unless it is `owner`'s.
fn foreign_owner(object: &Value, owner: &Entry) -> Option<String> {
    let metadata = &object["metadata"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let controller = metadata["ownerReferences"].as_array().into_iter().flatten().find(|it| it["controller"] == true);
    let (uid, name) = match controller {
        Some(it) => (&it["uid"], format!("{} {}", text(&it["kind"]), text(&it["name"]))),
        None => (&metadata["labels"][OWNER_LABEL], text(&metadata["annotations"][OWNER_ANNOTATION])),
    };
    match uid.as_str() {
        Some(uid) if uid == owner.uid() => None,
        Some(uid) => Some(format!("{name} (UID {uid})")),
        None => Some("nobody".into()),
    }
}

/// Made here, since an apply needs its name.
fn generate_name(prefix: &str) -> String {
    let suffix = std::iter::repeat_with(|| char::from(SUFFIX_LETTERS[fastrand::usize(..SUFFIX_LETTERS.len())]));
    prefix.chars().take(63 - SUFFIX_LENGTH).chain(suffix.take(SUFFIX_LENGTH)).collect()
}

/// The fields to apply.
fn wanted(mut child: Value, api_type: &ApiType, owner: &Entry, is_remote: bool) -> Value {
    fn retain(object: Option<&mut Value>, keep: impl Fn(&str) -> bool) {
        object.and_then(Value::as_object_mut).into_iter().for_each(|members| members.retain(|name, _| keep(name)));
    }
    drop_nulls(&mut child);
    retain(Some(&mut child), |name| !["apiVersion", "kind", "status"].contains(&name));
    let metadata = &mut child["metadata"];
    retain(Some(metadata), |name| METADATA.contains(&name));
    // A child may be a copy of another.
    retain(metadata.get_mut("annotations"), |name| name != APPLIED_HASH && name != OWNER_ANNOTATION);
    retain(metadata.get_mut("labels"), |name| name != OWNER_LABEL);

    let ApiType { api_version, kind, .. } = owner.api_type();
    let mut owners = metadata["ownerReferences"].as_array().cloned().unwrap_or_default();
    owners.retain(|reference| reference["uid"] != owner.uid() && reference["controller"] != true);
    if is_remote {
        metadata["labels"][OWNER_LABEL] = json!(owner.uid());
        metadata["annotations"][OWNER_ANNOTATION] = json!(format!("{kind} {}", owner.key));
    } else {
        let (name, uid) = (owner.key.name(), owner.uid());
        owners.push(json!({"apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true}));
    }
    retain(Some(metadata), |name| name != "ownerReferences");
    if !owners.is_empty() {
        metadata["ownerReferences"] = owners.into();
    }

    if api_type.is_secret() {
        // A hash would let a weak value be guessed. Values are compared instead, and only `data` is ever read back.
        let plain = child.as_object_mut().and_then(|members| members.remove("stringData")).unwrap_or_default();
        for (name, text) in plain.as_object().into_iter().flatten() {
            child["data"][name] = json!(ByteString(text.as_str().unwrap_or_default().into()));
        }
    } else {
        child["metadata"]["annotations"][APPLIED_HASH] = applied_hash(&mut child);
    }
    child
}

fn applied_hash(child: &mut Value) -> Value {
    child.sort_all_objects();
    json!(ByteString(digest(&SHA256, child.to_string().as_bytes()).as_ref()[..18].into()))
}

/// Another hash would have an upgrade write every child again.
#[test]
fn the_stored_hash_does_not_drift() {
    assert_eq!(applied_hash(&mut json!({"metadata": {}, "data": {"b": "2", "a": "é"}})), "8LNM4sper8Wrsbbb0HSAnl1x");
}
