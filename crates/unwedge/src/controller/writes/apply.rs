//! Server-side apply, sent only when it would change something.

use std::sync::{Arc, OnceLock};

use http::Method;
use serde_json::{Value, json};

use super::{
    applied::{Compare, is_applied},
    as_race,
};
use crate::{
    cache::{Entry, Shard, Topic, Unpacked},
    client::{ApiType, Fault},
    controller::Context,
    error::{Error, Result},
    key::Key,
};

/// Holds a hash of what was last applied, since the server's defaults and spellings hide that.
pub(in crate::controller) const APPLIED_HASH: &str = "unwedge.dev/applied-hash";

/// A cached object, as far as an apply needs to know it.
pub(in crate::controller) struct Live<'a> {
    pub entry: Arc<Entry>,
    /// Its metadata, and whatever is compared by value.
    pub object: Value,
    unpacked: Unpacked,
    manager: (&'a str, Option<&'a str>),
    owned: OnceLock<Value>,
}

impl<'a> Live<'a> {
    pub fn read(cx: &'a Context, entry: Arc<Entry>, subresource: Option<&'a str>) -> Result<Self> {
        let members: &[&str] = match subresource {
            Some(_) => &["status"],
            None if entry.api_type().is_secret() => &["metadata", "data", "type", "immutable"],
            None => &["metadata"],
        };
        let (unpacked, manager) = (entry.unpack(), (&*cx.core.field_manager, subresource));
        Ok(Self { object: unpacked.only(members)?, entry, unpacked, manager, owned: OnceLock::new() })
    }

    pub fn is_applied_by(cx: &Context, entry: &Entry) -> bool {
        owned_fields(entry.unpack().applied_fields(), (&cx.core.field_manager, None)).is_some()
    }

    /// The fields that this controller has applied.
    pub fn owned(&self) -> &Value {
        self.owned
            .get_or_init(|| owned_fields(self.unpacked.applied_fields(), self.manager).unwrap_or_else(|| json!({})))
    }

    /// Whether what stands in the way of `wanted` is someone else's doing: an edit, or the sealing of a Secret.
    pub fn differs_by_others(&self, wanted: &Value) -> bool {
        self.has_hash_of(wanted) || (self.object["immutable"] == true && self.owned()["f:immutable"].is_null())
    }

    /// Whether `wanted` is what was applied last.
    fn has_hash_of(&self, wanted: &Value) -> bool {
        hash(wanted).is_some() && hash(wanted) == hash(&self.object)
    }

    fn has(&self, wanted: &Value) -> bool {
        match self.owned().as_object().is_none_or(|owned| owned.is_empty()) {
            true => wanted.as_object().is_some_and(|members| members.is_empty()),
            false if hash(wanted).is_some() => is_applied(wanted, &self.object, self.owned(), Compare::OwnershipOnly),
            false => is_applied(wanted, &self.object, self.owned(), Compare::Values),
        }
    }

    /// Stands for "applying `wanted` leads to these owned fields", and so lapses when another writer takes one.
    fn as_result_of(&self, wanted: &Value) -> Topic {
        Topic::of((self.entry.uid(), wanted, self.owned()))
    }
}

fn hash(object: &Value) -> Option<&Value> {
    object["metadata"]["annotations"].get(APPLIED_HASH)
}

fn owned_fields(applied: &[u8], (manager, subresource): (&str, Option<&str>)) -> Option<Value> {
    let managers: Vec<Value> = serde_json::from_slice(applied).ok()?;
    let is_ours = |fields: &Value| fields["manager"] == manager && fields["subresource"].as_str() == subresource;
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
    pub async fn run(&self, cx: &Context, live: Option<&Live<'_>>) -> Result<Arc<Entry>> {
        // With another hash, the write is sure to change something.
        let compared = live.filter(|live| hash(&self.wanted).is_none() || live.has_hash_of(&self.wanted));
        if let Some(live) = compared
            && (live.has(&self.wanted) || cx.still_recalls(live.as_result_of(&self.wanted)))
        {
            return Ok(live.entry.clone());
        }
        let written = self.shard.pack(&self.send(cx, live).await?)?;
        let is_change =
            compared.is_none_or(|live| self.subresource.is_some() && written.version() != live.entry.version()) || {
                // If the result looks unapplied too, the server respells or drops something. The write may then have
                // changed nothing, and the version in its answer may be someone else's, which must still wake us.
                let result = Live::read(cx, written.clone(), self.subresource)?;
                let is_recognized = result.has(&self.wanted);
                if !is_recognized {
                    cx.remember(result.as_result_of(&self.wanted));
                }
                is_recognized
            };
        cx.note_write(&written, is_change);
        Ok(written)
    }

    /// Whether `error` is the server refusing a change to an object that it would accept as a new one. It validates
    /// before it looks for the name, so a trial that gets as far as "already exists" shows that.
    pub async fn is_refused_only_as_an_update(&self, cx: &Context, error: &Error) -> bool {
        // An admission policy refuses with 422 too, but names no field. Deleting would be a way around it.
        let refusal = Fault::behind(error).and_then(|fault| fault.status).filter(|status| status.code == 422);
        if !refusal
            .and_then(|status| status.details)
            .is_some_and(|it| it.causes.iter().any(|cause| !cause.field.is_empty()))
        {
            return false;
        }
        let uri = format!("{}?dryRun=All", self.api_type.path(self.key.namespace(), &[]));
        let trial = cx.core.client.write(Method::POST, &uri, &self.body()).await;
        trial.is_err_and(|fault| fault.status.is_some_and(|status| status.is_already_exists()))
    }

    async fn send(&self, cx: &Context, live: Option<&Live<'_>>) -> Result<bytes::Bytes> {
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
