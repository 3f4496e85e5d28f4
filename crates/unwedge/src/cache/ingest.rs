//! From the server's JSON to an [`Entry`], in one pass and without building the object.

use std::{borrow::Cow, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{
    entry::{Codec, Entry},
    terms::Term,
};
use crate::{client::ApiType, key::Key};

/// Holds the UID of its owner on a child that can have no owner reference.
pub(crate) const OWNER_LABEL: &str = "unwedge.dev/owner-uid";
/// The dictionary is hashed again for each object, so a long one costs time.
const MAX_DICTIONARY_BYTES: usize = 8 << 10;

#[derive(Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Text<'a>(#[serde(borrow)] pub Cow<'a, str>);

/// The members of a JSON object, unparsed but for the one that `N` names.
pub(crate) struct Members<'a, N> {
    plain: Vec<(Text<'a>, &'a RawValue)>,
    nested: Option<N>,
}

pub(crate) trait Nested {
    const NAME: &str;
}

pub(crate) type RawObject<'a> = Members<'a, Metadata<'a>>;
pub(crate) type Metadata<'a> = Members<'a, Vec<ManagedFields<'a>>>;

impl Nested for Metadata<'_> {
    const NAME: &'static str = "metadata";
}

impl Nested for Vec<ManagedFields<'_>> {
    const NAME: &'static str = "managedFields";
}

#[derive(Deserialize, Serialize)]
pub(crate) struct ManagedFields<'a> {
    #[serde(borrow)]
    manager: Option<Text<'a>>,
    #[serde(borrow, skip_serializing)]
    operation: Option<Text<'a>>,
    #[serde(borrow)]
    subresource: Option<Text<'a>>,
    #[serde(borrow, rename = "fieldsV1")]
    fields: Option<&'a RawValue>,
}

#[derive(Deserialize)]
struct OwnerReference<'a> {
    #[serde(borrow)]
    uid: Text<'a>,
    controller: Option<bool>,
}

impl<'de: 'a, 'a, N: Nested + Deserialize<'de>> Deserialize<'de> for Members<'a, N> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self { plain: Vec::with_capacity(12), nested: None })
    }
}

impl<'de: 'a, 'a, N: Nested + Deserialize<'de>> Visitor<'de> for Members<'a, N> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(name) = map.next_key::<Text<'a>>()? {
            match name.0 == N::NAME {
                true => self.nested = map.next_value()?,
                false => self.plain.push((name, map.next_value()?)),
            }
        }
        Ok(self)
    }
}

impl<'a, N> Members<'a, N> {
    fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.plain.iter().find(|member| member.0.0 == name)?.1.get()).ok()
    }

    /// Writes `"name":value,` for each member that `keep` accepts.
    fn write(&self, json: &mut Vec<u8>, keep: impl Fn(&str) -> bool) {
        for (name, value) in self.plain.iter().filter(|member| keep(&member.0.0)) {
            write_json(json, name);
            json.push(b':');
            json.extend_from_slice(value.get().as_bytes());
            json.push(b',');
        }
    }
}

impl<'a> RawObject<'a> {
    fn meta(&self, name: &str) -> Cow<'a, str> {
        self.nested.as_ref().and_then(|metadata| metadata.get::<Text<'a>>(name)).map(|text| text.0).unwrap_or_default()
    }

    pub fn key(&self) -> Key {
        Key::namespaced(&self.meta("namespace"), &self.meta("name"))
    }

    pub fn version(&self) -> Cow<'a, str> {
        self.meta("resourceVersion")
    }
}

/// Packs the objects of one watch.
pub(crate) struct Packer {
    api_type: ApiType,
    /// The start of the names of our field managers.
    manager_prefix: Arc<str>,
    codec: std::sync::OnceLock<Arc<Codec>>,
}

impl Packer {
    pub fn new(api_type: ApiType, manager_prefix: Arc<str>) -> Self {
        Self { api_type, manager_prefix, codec: Default::default() }
    }

    pub fn api_type(&self) -> &ApiType {
        &self.api_type
    }

    pub fn pack(&self, object: &RawObject<'_>) -> Entry {
        let metadata = object.nested.as_ref();
        let size = |members: &[(Text<'_>, &RawValue)]| members.iter().map(|m| m.0.0.len() + m.1.get().len() + 4).sum();
        let mut json = Vec::with_capacity(256 + size(&object.plain) + metadata.map_or(0, |m| size(&m.plain)));
        self.write_object(&mut json, object);
        let object_len = json.len();
        let managed = metadata.iter().flat_map(|metadata| metadata.nested.iter().flatten());
        let applied: Vec<_> = managed.filter(|fields| self.is_ours(fields)).collect();
        if !applied.is_empty() {
            write_json(&mut json, &applied);
        }

        let codec = self.codec.get_or_init(|| {
            let dictionary = json[..json.len().min(MAX_DICTIONARY_BYTES)].into();
            Arc::new(Codec { api_type: self.api_type.clone(), dictionary })
        });
        let labels: Option<std::collections::BTreeMap<Text<'_>, Text<'_>>> = metadata.and_then(|m| m.get("labels"));
        let owner = applied.iter().any(|fields| fields.subresource.is_none()).then(|| {
            let references: Vec<OwnerReference<'_>> =
                metadata.and_then(|m| m.get("ownerReferences")).unwrap_or_default();
            let controller = references.iter().find(|reference| reference.controller == Some(true));
            controller
                .map(|it| &it.uid)
                .or_else(|| labels.as_ref()?.get(&Text(OWNER_LABEL.into())))
                .map(|uid| Term::owner(&uid.0))
        });
        let (uid, version) = (object.meta("uid"), object.version());
        let labels = labels.iter().flatten().flat_map(|(key, value)| [&*key.0, &*value.0]);
        let header = [&*uid, &*version].into_iter().chain(labels).collect::<Vec<_>>().join("\0");
        Entry {
            key: object.key(),
            header: header.into(),
            is_deleting: !object.meta("deletionTimestamp").is_empty(),
            owner: owner.flatten(),
            packed: compress(&json, &codec.dictionary),
            object_len: object_len as u32,
            unpacked_len: json.len() as u32,
            codec: codec.clone(),
            decoded: Default::default(),
        }
    }

    /// Lists leave out the type and watches do not. It is written here, so that both give the same bytes.
    fn write_object(&self, json: &mut Vec<u8>, object: &RawObject<'_>) {
        json.extend_from_slice(br#"{"apiVersion":"#);
        write_json(json, &self.api_type.api_version);
        json.extend_from_slice(br#","kind":"#);
        write_json(json, &self.api_type.kind);
        json.extend_from_slice(br#","metadata":{"#);
        object.nested.iter().for_each(|metadata| metadata.write(json, |_| true));
        json.pop_if(|last| *last == b',');
        json.extend_from_slice(b"},");
        object.write(json, |name| !matches!(name, "apiVersion" | "kind"));
        json.pop();
        json.push(b'}');
    }

    fn is_ours(&self, fields: &ManagedFields<'_>) -> bool {
        fields.operation.as_ref().is_some_and(|operation| operation.0 == "Apply")
            && fields.manager.as_ref().is_some_and(|manager| manager.0.starts_with(&*self.manager_prefix))
    }
}

/// The result is copied out, since shrinking the buffer in place would leave a hole beside each entry.
fn compress(json: &[u8], dictionary: &[u8]) -> Box<[u8]> {
    let mut buffer = vec![0; lz4_flex::block::get_maximum_output_size(json.len())];
    let len = lz4_flex::block::compress_into_with_dict(json, &mut buffer, dictionary);
    buffer[..len.expect("the buffer has the maximum size")].into()
}

fn write_json(json: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(json, value).expect("strings and raw JSON always serialize");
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
        packer.pack(&serde_json::from_str(&object.to_string()).unwrap())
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
