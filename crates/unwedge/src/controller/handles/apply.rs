//! Server-side apply, sent only when it would change something.

use std::sync::Arc;

use http::{Request, header};
use serde_json::{Value, json};

use super::applied::{Compare, is_applied};
use crate::{
    cache::{Entry, Shard, Topic},
    client::{ApiType, Client, Fault},
    controller::Context,
    error::{Error, Result, Retry},
    key::Key,
};

/// Holds a hash of what was last applied, since the server's defaults and spellings hide that.
pub(super) const APPLIED_HASH: &str = "unwedge.dev/applied-hash";

/// A cached object as JSON, and the fields in it that this controller has applied.
pub(super) struct Live {
    pub entry: Arc<Entry>,
    pub object: Value,
    owned: Value,
}

impl Live {
    pub fn read(cx: &Context, entry: Arc<Entry>, subresource: Option<&str>) -> Result<Self> {
        let unpacked = entry.unpack();
        let managers: Vec<Value> = serde_json::from_slice(unpacked.applied_fields()).unwrap_or_default();
        let is_ours = |fields: &Value| {
            fields["manager"] == *cx.core.field_manager && fields["subresource"].as_str() == subresource
        };
        let owned =
            managers.into_iter().find(is_ours).map_or_else(|| json!({}), |mut fields| fields["fieldsV1"].take());
        Ok(Self { object: serde_json::from_slice(unpacked.object()).map_err(Error::internal)?, owned, entry })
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

pub(super) struct Apply<'a> {
    pub client: &'a Client,
    pub shard: &'a Shard,
    pub api_type: &'a ApiType,
    pub key: &'a Key,
    pub subresource: Option<&'a str>,
    /// Without the type, the name and the namespace, which nobody owns.
    pub wanted: Value,
    /// The field of the metadata that the server must find to have this value.
    pub precondition: (&'a str, &'a str),
}

impl Apply<'_> {
    pub async fn run(self, cx: &Context, live: Option<&Live>) -> Result<Arc<Entry>> {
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
        let result = Live::read(cx, self.shard.pack(&self.send(cx).await?)?, self.subresource)?;
        // If the result looks unapplied too, the server respells or drops something. The write may then have changed
        // nothing, and the version in its answer may be someone else's, which must still wake us.
        let is_recognized = result.has(&self.wanted);
        if !is_recognized {
            cx.remember(result.as_result_of(&self.wanted));
        }
        cx.note_write(self.shard, &result.entry, is_recognized || live.is_none());
        Ok(result.entry)
    }

    async fn send(&self, cx: &Context) -> Result<bytes::Bytes> {
        let Self { api_type, key, precondition: (guard, guard_value), .. } = *self;
        let mut body = self.wanted.clone();
        (body["apiVersion"], body["kind"]) = (json!(api_type.api_version), json!(api_type.kind));
        (body["metadata"]["name"], body["metadata"][guard]) = (json!(key.name()), json!(guard_value));

        let segments: Vec<_> = [key.name()].into_iter().chain(self.subresource).collect();
        let uri =
            format!("{}?fieldManager={}&force=true", api_type.path(key.namespace(), &segments), cx.core.field_manager);
        let request = Request::patch(uri).header(header::CONTENT_TYPE, "application/apply-patch+yaml");
        let request = request.body(as_yaml(&body).into_bytes()).map_err(Error::internal)?;
        self.client.bytes(request).await.map_err(|fault: Fault| {
            // The object was deleted under us, and the watch is about to say so.
            let is_gone = self.subresource.is_some() && fault.code() == Some(404);
            let error = fault.into_error();
            if is_gone { error.retry(Retry::Conflict) } else { error }
        })
    }
}

/// The server reads the body as YAML, which refuses or folds some characters that JSON leaves bare in strings.
fn as_yaml(body: &Value) -> String {
    let json = body.to_string();
    let is_unsafe =
        |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_unsafe) {
        return json;
    }
    json.chars().map(|c| if is_unsafe(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}
