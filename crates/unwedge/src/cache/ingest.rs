//! From the server's JSON to an [`Entry`], in one pass and without building the object.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
};

use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

use super::{
    entry::{Codec, Entry},
    terms::Term,
};
use crate::{
    client::ApiType,
    json::scan::{Cursor, Result, text},
    key::Key,
};

/// Holds the UID of its owner on a child that can have no owner reference.
pub(crate) const OWNER_LABEL: &str = "unwedge.dev/owner-uid";
/// The dictionary is hashed again for each object, so a long one costs time.
const MAX_DICTIONARY_BYTES: usize = 8 << 10;

/// An object, cut into its members. Each is the JSON of its name and of its value.
#[derive(Default)]
pub(crate) struct RawObject<'a> {
    members: Vec<[&'a [u8]; 2]>,
    metadata: Vec<[&'a [u8]; 2]>,
    managed_fields: &'a [u8],
}

impl<'a> RawObject<'a> {
    pub(super) fn read(cursor: &mut Cursor<'a>) -> Result<Self> {
        let mut object = Self { metadata: Vec::with_capacity(12), ..Self::default() };
        cursor.members(|name, cursor| match name {
            br#""metadata""# => cursor.members(|name, cursor| {
                cursor.value().map(|value| match name {
                    br#""managedFields""# => object.managed_fields = value,
                    _ => object.metadata.push([name, value]),
                })
            }),
            br#""apiVersion""# | br#""kind""# => cursor.value().map(drop),
            _ => cursor.value().map(|value| object.members.push([name, value])),
        })?;
        Ok(object)
    }

    fn meta(&self, name: &str) -> &'a [u8] {
        let found = self.metadata.iter().find(|[quoted, _]| &quoted[1..quoted.len() - 1] == name.as_bytes());
        found.map_or(b"null", |[_, value]| value)
    }

    pub fn key(&self) -> Key {
        Key::namespaced(&text(self.meta("namespace")), &text(self.meta("name")))
    }

    pub fn version(&self) -> Cow<'a, str> {
        text(self.meta("resourceVersion"))
    }

    fn header(&self) -> Box<str> {
        let labels = self.meta("labels");
        let mut header = String::with_capacity(64 + labels.len());
        header.extend([&*text(self.meta("uid")), "\0", &self.version()]);
        // The server has validated them.
        let add = |name, cursor: &mut Cursor<'_>| {
            cursor.value().map(|value| header.extend(["\0", &*text(name), "\0", &text(value)]))
        };
        Cursor(labels).members(add).ok();
        header.as_str().into()
    }

    fn controller_uid(&self) -> Option<&'a str> {
        #[derive(Deserialize)]
        struct Reference<'a> {
            uid: &'a str,
            controller: Option<bool>,
        }
        let references: Vec<Reference<'a>> = serde_json::from_slice(self.meta("ownerReferences")).ok()?;
        references.iter().find(|reference| reference.controller == Some(true)).map(|reference| reference.uid)
    }
}

#[derive(Deserialize, Serialize)]
struct ManagedFields<'a> {
    #[serde(borrow, default)]
    manager: Cow<'a, str>,
    #[serde(borrow, default, skip_serializing)]
    operation: Cow<'a, str>,
    subresource: Option<&'a str>,
    #[serde(rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

/// Packs the objects of one watch.
pub(crate) struct Packer {
    api_type: ApiType,
    /// Lists leave out the type and watches do not. Each object starts with this, so that both give the same bytes.
    opening: String,
    /// The start of the names of our field managers.
    manager_prefix: Finder<'static>,
    codec: OnceLock<Arc<Codec>>,
}

impl Packer {
    pub fn new(api_type: ApiType, manager_prefix: Arc<str>) -> Self {
        let opening =
            format!(r#"{{"apiVersion":{},"kind":{},"metadata":{{"#, json!(api_type.api_version), json!(api_type.kind));
        Self { api_type, opening, manager_prefix: Finder::new(&*manager_prefix).into_owned(), codec: OnceLock::new() }
    }

    pub fn api_type(&self) -> &ApiType {
        &self.api_type
    }

    pub fn pack(&self, object: &RawObject<'_>) -> Entry {
        let mut json = self.without_managed_fields(object);
        let (object_len, applied) = (json.len(), self.applied(object.managed_fields));
        if !applied.is_empty() {
            serde_json::to_writer(&mut json, &applied).expect("strings and raw JSON always serialize");
        }
        let codec = self.codec.get_or_init(|| {
            let dictionary = json[..json.len().min(MAX_DICTIONARY_BYTES)].into();
            Arc::new(Codec { api_type: self.api_type.clone(), dictionary })
        });
        let mut entry = Entry {
            key: object.key(),
            header: object.header(),
            is_deleting: object.meta("deletionTimestamp") != b"null",
            owner: None,
            packed: compress(&json, &codec.dictionary),
            object_len: object_len as u32,
            unpacked_len: json.len() as u32,
            codec: codec.clone(),
            decoded: Default::default(),
        };
        if applied.iter().any(|fields| fields.subresource.is_none()) {
            entry.owner = object.controller_uid().or_else(|| entry.label(OWNER_LABEL)).map(Term::owner);
        }
        entry
    }

    fn without_managed_fields(&self, object: &RawObject<'_>) -> Vec<u8> {
        let size: usize = object.members.iter().chain(&object.metadata).flatten().map(|part| part.len() + 1).sum();
        let mut json = Vec::with_capacity(self.opening.len() + size + 2);
        json.extend_from_slice(self.opening.as_bytes());
        for (members, closing) in [(&object.metadata, &b"},"[..]), (&object.members, b"}")] {
            for [name, value] in members {
                [*name, b":", value, b","].into_iter().for_each(|part| json.extend_from_slice(part));
            }
            json.pop_if(|last| *last == b',');
            json.extend_from_slice(closing);
        }
        json
    }

    /// Our own entries. Most objects have none, which shows without parsing.
    fn applied<'a>(&self, managed_fields: &'a [u8]) -> Vec<ManagedFields<'a>> {
        let parsed = self.manager_prefix.find(managed_fields).and_then(|_| serde_json::from_slice(managed_fields).ok());
        let mut entries: Vec<ManagedFields<'a>> = parsed.unwrap_or_default();
        entries.retain(|it| it.operation == "Apply" && it.manager.as_bytes().starts_with(self.manager_prefix.needle()));
        entries
    }
}

/// The result is copied out, since shrinking the buffer in place would leave a hole beside each entry.
fn compress(json: &[u8], dictionary: &[u8]) -> Box<[u8]> {
    let mut buffer = vec![0; lz4_flex::block::get_maximum_output_size(json.len())];
    let len = lz4_flex::block::compress_into_with_dict(json, &mut buffer, dictionary);
    buffer[..len.expect("the buffer has the maximum size")].into()
}

#[cfg(test)]
pub(super) mod tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Secret};
    use serde_json::{Value, json};

    use super::*;

    pub fn packer() -> Packer {
        Packer::new(ApiType::of::<ConfigMap>(), "us/".into())
    }

    pub fn pack(packer: &Packer, object: &Value) -> Entry {
        packer.pack(&RawObject::read(&mut Cursor(object.to_string().as_bytes())).unwrap())
    }

    #[test]
    fn an_object_comes_back_whole_but_for_its_managed_fields() {
        let mut object = json!({
            "apiVersion": "v1", "kind": "ConfigMap", "data": {"a\"\n": "é\u{1F600}"}, "odd\\key": [1.5, null],
            "metadata": {"name": "n", "namespace": "s", "uid": "u", "resourceVersion": "7", "labels": {"k": "", "l": "v"}},
        });
        let plain = object.clone();
        object["metadata"]["managedFields"] = json!([
            {"manager": "kubectl", "operation": "Apply", "fieldsV1": {"f:theirs": {}}},
            {"manager": "us/one", "operation": "Update", "fieldsV1": {"f:updated": {}}},
            {"manager": "us/one", "operation": "Apply", "fieldsV1": {"f:data": {}}},
        ]);
        let entry = pack(&packer(), &object);
        assert_eq!(entry.decode::<Value>().unwrap(), plain);
        assert_eq!((entry.key.to_string(), entry.uid(), entry.version()), ("s/n".into(), "u", "7"));
        assert_eq!(entry.labels().collect::<Vec<_>>(), [("k", ""), ("l", "v")]);
        let applied: Value = serde_json::from_slice(entry.unpack().applied_fields()).unwrap();
        assert_eq!(applied, json!([{"manager": "us/one", "subresource": null, "fieldsV1": {"f:data": {}}}]));
    }

    #[test]
    fn a_list_item_and_a_watch_event_pack_alike() {
        let packer = packer();
        let item = pack(&packer, &json!({"metadata": {"name": "n"}}));
        let event = pack(&packer, &json!({"kind": "ConfigMap", "apiVersion": "v1", "metadata": {"name": "n"}}));
        assert!(item.is_same(&event));
    }

    #[test]
    fn a_decode_error_names_the_field_and_not_the_value() {
        let object = json!({"metadata": {"name": "n"}, "immutable": "hunter2"});
        let error = pack(&packer(), &object).decode::<ConfigMap>().unwrap_err();
        assert_eq!(error.to_string(), "cannot decode ConfigMap n at immutable: invalid type, expected a boolean");
        let secrets = Packer::new(ApiType::of::<Secret>(), "us/".into());
        let error = pack(&secrets, &object).decode::<Secret>().unwrap_err();
        assert_eq!(error.to_string(), "cannot decode Secret n at immutable: it does not fit the operator's type");
    }
}
