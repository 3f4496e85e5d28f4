//! Server-side apply, sent only when it would change something.

use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::{
    applied::{Compare, is_applied},
    as_race,
};
use crate::{
    cache::{Entry, Shard, Topic},
    client::{ApiType, Fault},
    controller::Context,
    error::{Error, Result},
    key::Key,
};

/// Holds a hash of what was last applied, since the server's defaults and spellings hide that.
pub(in crate::controller) const APPLIED_HASH: &str = "unwedge.dev/applied-hash";

/// A cached object as JSON, and the fields in it that this controller has applied.
pub(in crate::controller) struct Live {
    pub entry: Arc<Entry>,
    pub object: Value,
    pub owned: Value,
}

impl Live {
    pub fn read(cx: &Context, entry: Arc<Entry>, subresource: Option<&str>) -> Result<Self> {
        let unpacked = entry.unpack();
        let owned = owned_fields(cx, unpacked.applied_fields(), subresource).unwrap_or_else(|| json!({}));
        Ok(Self { object: serde_json::from_slice(unpacked.object()).map_err(Error::internal)?, owned, entry })
    }

    pub fn is_applied_by(cx: &Context, entry: &Entry) -> bool {
        owned_fields(cx, entry.unpack().applied_fields(), None).is_some()
    }

    fn has(&self, wanted: &Value) -> bool {
        let hash = |object: &Value| object["metadata"]["annotations"].get(APPLIED_HASH).cloned();
        let owns_nothing = self.owned.as_object().is_none_or(|owned| owned.is_empty());
        match hash(wanted) {
            _ if owns_nothing => wanted.as_object().is_some_and(|members| members.is_empty()),
            None => is_applied(wanted, &self.object, &self.owned, Compare::Values),
            wanted_hash => {
                wanted_hash == hash(&self.object)
                    && is_applied(wanted, &self.object, &self.owned, Compare::OwnershipOnly)
            }
        }
    }

    /// Stands for "applying `wanted` leads to these owned fields", and so lapses when another writer takes one.
    fn as_result_of(&self, wanted: &Value) -> Topic {
        Topic::of((self.entry.uid(), wanted, &self.owned))
    }
}

fn owned_fields(cx: &Context, applied: &[u8], subresource: Option<&str>) -> Option<Value> {
    let managers: Vec<Value> = serde_json::from_slice(applied).ok()?;
    let is_ours =
        |fields: &Value| fields["manager"] == *cx.core.field_manager && fields["subresource"].as_str() == subresource;
    managers.into_iter().find(is_ours).map(|mut fields| fields["fieldsV1"].take())
}

pub(in crate::controller) struct Apply<'a> {
    pub shard: &'a Shard,
    pub api_type: &'a ApiType,
    pub key: &'a Key,
    pub subresource: Option<&'a str>,
    /// Without the type, the name and the namespace, which nobody owns.
    pub wanted: Value,
}

impl Apply<'_> {
    pub async fn run(&self, cx: &Context, live: Option<&Live>) -> Result<Arc<Entry>> {
        if let Some(live) = live {
            if live.has(&self.wanted) {
                return Ok(live.entry.clone());
            }
            let known = live.as_result_of(&self.wanted);
            if cx.recalls(known) {
                cx.remember(known);
                return Ok(live.entry.clone());
            }
        }
        let result = Live::read(cx, self.shard.pack(&self.send(cx, live).await?)?, self.subresource)?;
        // If the result looks unapplied too, the server respells or drops something. The write may then have changed
        // nothing, and the version in its answer may be someone else's, which must still wake us.
        let is_recognized = result.has(&self.wanted);
        if !is_recognized {
            cx.remember(result.as_result_of(&self.wanted));
        }
        cx.note_write(&result.entry, is_recognized || live.is_none());
        Ok(result.entry)
    }

    /// Whether `error` is the server refusing a change to an object that it would accept as a new one. It validates
    /// before it looks for the name, so a trial that gets as far as "already exists" shows that.
    pub async fn is_refused_only_as_an_update(&self, cx: &Context, error: &Error) -> bool {
        if Fault::behind(error).and_then(|fault| fault.code()) != Some(422) {
            return false;
        }
        let uri = format!("{}?dryRun=All", self.api_type.path(self.key.namespace(), &[]));
        let trial = cx.core.client.write(Method::POST, &uri, &self.body()).await;
        trial.is_err_and(|fault| fault.status.is_some_and(|status| status.is_already_exists()))
    }

    async fn send(&self, cx: &Context, live: Option<&Live>) -> Result<bytes::Bytes> {
        let (guard, value) = match (live, self.subresource) {
            // No object has version 1, and the server ignores it on a create. So this creates, and never takes over.
            (None, _) => ("resourceVersion", "1"),
            (Some(live), None) => ("uid", live.entry.uid()),
            (Some(live), Some(_)) => ("resourceVersion", live.entry.version()),
        };
        let mut body = self.body();
        body["metadata"][guard] = json!(value);
        let segments: Vec<_> = [self.key.name()].into_iter().chain(self.subresource).collect();
        let path = self.api_type.path(self.key.namespace(), &segments);
        let answer = cx.core.client.apply(&path, &cx.core.field_manager, &body).await;
        answer.map_err(if live.is_some() { as_race } else { Fault::into_error })
    }

    fn body(&self) -> Value {
        let mut body = self.wanted.clone();
        (body["apiVersion"], body["kind"]) = (json!(self.api_type.api_version), json!(self.api_type.kind));
        body["metadata"]["name"] = json!(self.key.name());
        body
    }
}
