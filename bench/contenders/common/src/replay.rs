//! Lists and watches of any length, made from objects that a real server sent.

use anyhow::{Context, Result, ensure};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const PAGE_OBJECTS: usize = 500;
/// The size in which a list's bytes are handed over: that of a TLS record.
pub const CHUNK_BYTES: usize = 16 << 10;

/// What the cache alone cost, at one size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub sync_micros_per_object: f64,
    pub kib_per_object: f64,
    pub micros_per_event: f64,
    /// After each round of churn.
    pub rss_mib: Vec<f64>,
}

/// Object number `n` is a recorded one under a name, UID and resourceVersion of its own.
pub struct Replay(Vec<Recorded>);

struct Recorded {
    json: String,
    namespace: String,
    name: String,
    uid: String,
    version: String,
}

impl Replay {
    /// `list` is the server's answer to a list of namespaced objects.
    pub fn new(list: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct List<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
        }
        #[derive(Deserialize)]
        struct Item {
            metadata: ObjectMeta,
        }
        let record = |item: &RawValue| {
            let meta = serde_json::from_str::<Item>(item.get()).ok()?.metadata;
            let (namespace, name, uid, version) = (meta.namespace?, meta.name?, meta.uid?, meta.resource_version?);
            Some(Recorded { json: item.get().into(), namespace, name, uid, version })
        };
        let items = serde_json::from_str::<List<'_>>(list).context("the recording is not a list")?.items;
        ensure!(!items.is_empty(), "the recording is empty");
        items.into_iter().map(record).collect::<Option<_>>().map(Self).context("a recorded object lacks metadata")
    }

    /// The namespace and name of an object.
    pub fn name(&self, number: usize) -> (&str, String) {
        let recorded = self.recorded(number);
        (&recorded.namespace, format!("{}-{number}", recorded.name))
    }

    /// The pages of a list of objects `0..objects`, at version 1.
    pub fn pages(&self, objects: usize) -> impl Iterator<Item = String> {
        (0..objects).step_by(PAGE_OBJECTS).map(move |first| {
            let end = objects.min(first + PAGE_OBJECTS);
            let items: Vec<_> = (first..end).map(|number| self.object(number, 1)).collect();
            let token = if end < objects { "more" } else { "" };
            format!(r#"{{"metadata":{{"resourceVersion":"1","continue":"{token}"}},"items":[{}]}}"#, items.join(","))
        })
    }

    /// One line of a watch. `kind` is `ADDED`, `MODIFIED` or `DELETED`.
    pub fn event(&self, kind: &str, number: usize, version: usize) -> String {
        format!("{{\"type\":\"{kind}\",\"object\":{}}}\n", self.object(number, version))
    }

    fn recorded(&self, number: usize) -> &Recorded {
        &self.0[number % self.0.len()]
    }

    fn object(&self, number: usize, version: usize) -> String {
        let recorded = self.recorded(number);
        let uid = format!("{number:08x}{}", recorded.uid.get(8..).unwrap_or_default());
        let mut json = recorded.json.clone();
        for (field, old, new) in [
            ("name", &recorded.name, self.name(number).1),
            ("uid", &recorded.uid, uid),
            ("resourceVersion", &recorded.version, version.to_string()),
        ] {
            let old = format!(r#""{field}":"{old}""#);
            if let Some(at) = json.find(&old) {
                json.replace_range(at..at + old.len(), &format!(r#""{field}":"{new}""#));
            }
        }
        json
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;

    fn replay() -> Replay {
        let metadata = json!({"namespace": "s", "name": "n", "uid": "aaaaaaaa-b", "resourceVersion": "7"});
        Replay::new(&json!({"items": [{"metadata": metadata}]}).to_string()).unwrap()
    }

    #[test]
    fn a_list_has_distinct_objects_and_only_its_last_page_ends_it() {
        let pages: Vec<Value> = replay().pages(1001).map(|page| serde_json::from_str(&page).unwrap()).collect();
        let tokens: Vec<_> = pages.iter().map(|page| &page["metadata"]["continue"]).collect();
        assert_eq!(tokens, ["more", "more", ""]);
        for field in ["name", "uid"] {
            let items = pages.iter().flat_map(|page| page["items"].as_array().unwrap());
            assert_eq!(items.map(|item| item["metadata"][field].as_str()).collect::<BTreeSet<_>>().len(), 1001);
        }
    }

    #[test]
    fn an_event_carries_its_object_at_its_version() {
        let event: Value = serde_json::from_str(&replay().event("DELETED", 17, 42)).unwrap();
        let metadata = json!({"namespace": "s", "name": "n-17", "uid": "00000011-b", "resourceVersion": "42"});
        assert_eq!(event, json!({"type": "DELETED", "object": {"metadata": metadata}}));
    }
}
