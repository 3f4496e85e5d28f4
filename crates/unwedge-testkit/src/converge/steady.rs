//! Takes out of an object what differs between any two runs. No I/O.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, RandomState},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use serde_json::Value;

use super::Field;

/// The library generates names itself, with this many of the server's letters.
const SUFFIX_LENGTH: usize = 8;
const SUFFIX_LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const BOOKKEEPING: [&str; 2] = ["managedFields", "generation"];
const NUMBERED_BY_THE_SERVER: [&str; 3] = ["resourceVersion", "nodePort", "healthCheckNodePort"];
/// The first follows from the rest of the object, and the second may hold a Secret's values.
const DERIVED: [&str; 2] = ["unwedge.dev/applied-hash", "kubectl.kubernetes.io/last-applied-configuration"];
const UNORDERED: [&str; 3] = ["conditions", "finalizers", "ownerReferences"];

static FLEETING: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"(?<uid>[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})",
        r"(?<time>[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9:]{8}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{5})?)",
        // The plane's range for Services.
        r"(?<ip>127\.96\.[0-9]+\.[0-9]+)",
        // Plain, and in base64.
        r"(?<pem>-----BEGIN [A-Z ]+-----[^-]+-----END [A-Z ]+-----|LS0tLS1CRUdJTi[A-Za-z0-9+/=]+)",
    ];
    Regex::new(&patterns.join("|")).expect("the pattern is valid")
});

/// The names that were generated in one run, each with its prefix.
#[derive(Clone, Default)]
pub(super) struct Names(BTreeMap<String, String>);

impl Names {
    pub fn learn(&mut self, metadata: &Value) {
        let Some(name) = metadata["name"].as_str() else { return };
        let parts = name.len().checked_sub(SUFFIX_LENGTH).and_then(|length| name.split_at_checked(length));
        // The end of a UID may have those letters by chance.
        let ends_with_uid = FLEETING.find_iter(name).any(|found| found.end() == name.len());
        let is_random = |suffix: &str| !ends_with_uid && suffix.bytes().all(|letter| SUFFIX_LETTERS.contains(&letter));
        let guessed = parts.filter(|(_, suffix)| is_random(suffix));
        if let Some(prefix) = metadata["generateName"].as_str().or(guessed.map(|(prefix, _)| prefix)) {
            self.0.insert(name.into(), format!("{prefix}*"));
        }
    }

    /// The text as it would be in any run.
    pub fn steady(&self, text: &str) -> String {
        self.steady_among(text, &HashMap::new())
    }

    fn steady_among(&self, text: &str, titles: &HashMap<String, String>) -> String {
        // Backwards, so that a name goes before another that it starts with.
        let names = self.0.iter().rev().filter(|(name, _)| text.contains(*name));
        let text = names.fold(text.to_owned(), |text, (name, prefix)| text.replace(name, prefix));
        let stand_in = |found: &Captures<'_>| match titles.get(&found[0]) {
            Some(title) => format!("<uid of {title}>"),
            None => {
                format!("<{}>", FLEETING.capture_names().flatten().find(|it| found.name(it).is_some()).unwrap_or(""))
            }
        };
        FLEETING.replace_all(&text, stand_in).into_owned()
    }
}

pub(super) struct Steadier<'a> {
    pub names: &'a Names,
    /// The objects that exist, by UID. A reference to one that is gone thus differs from one to its successor.
    pub titles: &'a HashMap<String, String>,
    pub ignored: &'a [Field],
}

impl Steadier<'_> {
    pub fn steady(&self, mut object: Value) -> Value {
        let generation = object["metadata"]["generation"].clone();
        for (place, keys) in [("/metadata", BOOKKEEPING), ("/metadata/annotations", DERIVED)] {
            let members = object.pointer_mut(place).and_then(Value::as_object_mut);
            members.into_iter().for_each(|members| members.retain(|key, _| !keys.contains(&key.as_str())));
        }
        if object["kind"] == "Secret" {
            object
                .get_mut("data")
                .and_then(Value::as_object_mut)
                .into_iter()
                .flatten()
                .for_each(|(_, it)| self.hide(it));
        }
        self.walk(&mut object, &generation);
        self.ignored.iter().for_each(|field| field.blank(&mut object));
        object.sort_all_objects();
        object
    }

    /// The hash has a key that never leaves this process, so it tells only whether two values are equal.
    fn hide(&self, value: &mut Value) {
        static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        let bytes = serde_json::from_value::<k8s_openapi::ByteString>(value.take()).unwrap_or_default().0;
        let hash = match str::from_utf8(&bytes) {
            Ok(text) => KEY.hash_one(self.names.steady_among(text, self.titles)),
            Err(_) => KEY.hash_one(&bytes),
        };
        *value = format!("<hidden {:08x}>", hash >> 32).into();
    }

    fn walk(&self, value: &mut Value, generation: &Value) {
        match value {
            Value::String(text) => *text = self.names.steady_among(text, self.titles),
            Value::Array(items) => items.iter_mut().for_each(|item| self.walk(item, generation)),
            Value::Object(members) => {
                for (key, mut member) in std::mem::take(members) {
                    match key.as_str() {
                        "observedGeneration" if member == *generation => member = "<current>".into(),
                        "observedGeneration" => member = "<not current>".into(),
                        key if NUMBERED_BY_THE_SERVER.contains(&key) => member = "<number>".into(),
                        _ => self.walk(&mut member, generation),
                    }
                    if let Some(items) = member.as_array_mut().filter(|_| UNORDERED.contains(&key.as_str())) {
                        items.sort_by_cached_key(|item| (item["type"].to_string(), item.to_string()));
                    }
                    members.insert(self.names.steady_among(&key, self.titles), member);
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    fn uid(n: u8) -> String {
        format!("0000000{n}-aaaa-bbbb-cccc-dddddddddddd")
    }

    fn steady(object: Value, living: u8) -> Value {
        let mut names = Names::default();
        names.learn(&object["metadata"]);
        Steadier { names: &names, titles: &[(uid(living), "widgets a".into())].into(), ignored: &[] }.steady(object)
    }

    fn secret(n: u8) -> Value {
        let pem = format!("-----BEGIN CERTIFICATE-----\nAB{n}\n-----END CERTIFICATE-----\n");
        let mut conditions = [json!({"type": "A", "observedGeneration": n}), json!({"type": "B"})];
        conditions.rotate_left(usize::from(n % 2));
        json!({
            "kind": "Secret",
            "metadata": {"name": format!("job-bcdfghj{n}"), "generation": n, "resourceVersion": n, "ownerReferences": [{"uid": uid(n)}]},
            "data": {"tls.crt": ByteString(pem.clone().into()), "word": ByteString("sesame".into())},
            "spec": {"caBundle": ByteString(pem.into()), "url": format!("http://127.96.0.{n}/job-bcdfghj{n}"), "nodePort": n},
            "status": {"conditions": conditions, "message": format!("since 2031-01-0{n}T10:00:00.{n}Z")},
        })
    }

    #[test]
    fn what_differs_by_nature_is_taken_out() {
        assert_eq!(steady(secret(4), 4), steady(secret(5), 5));
    }

    #[test]
    fn a_name_that_ends_with_a_uid_is_never_taken_for_a_generated_one() {
        let named = |uid: &str| steady(json!({"metadata": {"name": format!("grant-{uid}")}}), 1);
        assert_eq!(named(&uid(2)), named("00000003-aaaa-bbbb-cccc-aaaaaaaaaaaa"));
    }

    #[test]
    fn what_matters_is_kept_and_no_secret_shows() {
        let clean = steady(secret(4), 4);
        assert!(!clean.to_string().contains("c2VzYW1l") && !clean.to_string().contains("sesame"), "{clean}");
        assert_ne!(steady(secret(4), 5), clean, "the owner is gone");
        for (pointer, value) in [("/data/word", json!("b3Blbg==")), ("/metadata/generation", json!(9))] {
            let mut changed = secret(4);
            *changed.pointer_mut(pointer).unwrap() = value;
            assert_ne!(steady(changed, 4), clean, "{pointer}");
        }
    }
}
