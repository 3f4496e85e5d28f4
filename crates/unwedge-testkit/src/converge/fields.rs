//! Fields that an author leaves out of the comparison.

use std::{collections::BTreeSet, str::FromStr};

use anyhow::{Context, Error, Result};
use serde_json::Value;

/// A field of all objects of one kind, parsed from `KIND:/JSON/POINTER`, such as `Secret:/data/password`.
///
/// In the pointer, `*` stands for any key or index, `~1` for a slash in a key, and `~0` for a tilde. The field must
/// still be there; only its value is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    kind: String,
    path: Vec<String>,
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_whole = |(kind, pointer): &(&str, &str)| {
            !kind.is_empty() && kind.chars().all(|it| it.is_ascii_alphanumeric()) && !pointer.is_empty()
        };
        let parts = text.trim().split_once(":/").filter(is_whole);
        let (kind, pointer) = parts.context("write a field as KIND:/JSON/POINTER, such as Secret:/data/password")?;
        let path = pointer.trim_end_matches('/').split('/').map(|key| key.replace("~1", "/").replace("~0", "~"));
        Ok(Self { kind: kind.into(), path: path.collect() })
    }
}

impl Field {
    pub(super) fn blank(&self, object: &mut Value) {
        if object["kind"].as_str().is_some_and(|kind| kind.eq_ignore_ascii_case(&self.kind)) {
            blank(object, &self.path);
        }
    }
}

fn blank(value: &mut Value, path: &[String]) {
    let Some((first, rest)) = path.split_first() else { return *value = "<ignored>".into() };
    let members: Vec<(String, _)> = match value {
        Value::Object(members) => members.iter_mut().map(|(key, member)| (key.clone(), member)).collect(),
        Value::Array(items) => items.iter_mut().enumerate().map(|(index, item)| (index.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    members.into_iter().filter(|(key, _)| first == "*" || key == first).for_each(|(_, member)| blank(member, rest));
}

/// Adds the fields that both have, with different values, as they would be written to ignore them.
pub(super) fn differing(path: String, one: &Value, other: &Value, found: &mut BTreeSet<String>) {
    match (one, other) {
        _ if one == other => {}
        (Value::Object(one), Value::Object(other)) => {
            for (key, one, other) in one.iter().filter_map(|(key, one)| Some((key, one, other.get(key)?))) {
                differing(format!("{path}/{}", key.replace('~', "~0").replace('/', "~1")), one, other, found);
            }
        }
        (Value::Array(one), Value::Array(other)) if one.len() == other.len() => {
            for (index, (one, other)) in one.iter().zip(other).enumerate() {
                differing(format!("{path}/{index}"), one, other, found);
            }
        }
        _ => drop(found.insert(path)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ignoring_what_is_suggested_makes_two_objects_equal() {
        let object = |n: u8| json!({"kind": "Pod", "labels": {"a.b/c~": n, "same": 1}, "list": [{"n": n}, {"n": 0}]});
        let (mut objects, mut found) = ([object(1), object(2)], BTreeSet::new());
        differing("Pod:".into(), &objects[0], &objects[1], &mut found);
        assert_eq!(Vec::from_iter(&found), ["Pod:/labels/a.b~1c~0", "Pod:/list/0/n"]);
        for field in ["Pod:/labels/a.b~1c~0", " pod:/list/*/n ", "Secret:/labels"] {
            objects.iter_mut().for_each(|object| field.parse::<Field>().unwrap().blank(object));
        }
        assert_eq!((&objects[0], &objects[0]["labels"]["same"]), (&objects[1], &json!(1)));
    }

    #[test]
    fn half_a_field_is_refused() {
        for text in ["", "Secret", "Secret:/", ":/data", "Secret.data.password", "secrets.v1:/data"] {
            assert!(text.parse::<Field>().is_err(), "{text}");
        }
    }
}
