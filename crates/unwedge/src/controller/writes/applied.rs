//! Would applying this change anything? Answered from the object and the fields that we own in it. No I/O.
//!
//! Whoever changes or removes a field takes it out of our `managedFields`. So if we still own all that we want, nobody
//! else has touched it, and all that is left to ask is whether we want something new.

use foldhash::HashMap;
use serde_json::{Map, Value};

use crate::json::is_blank;

/// Whether values must be compared too, or `wanted` is known to be what was applied last.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compare {
    Values,
    OwnershipOnly,
}

/// `owned` is the `fieldsV1` node for this place, and `live` its value; either is null where there is none.
pub(super) fn is_applied(wanted: &Value, live: &Value, owned: &Value, compare: Compare) -> bool {
    let Some(owned) = owned.as_object() else {
        // An empty list of the mergeable kind is owned by nobody.
        return wanted.as_array().is_some_and(Vec::is_empty) && is_blank(live);
    };
    let parts = owned.len() - usize::from(owned.contains_key("."));
    match wanted {
        // Owned whole.
        _ if parts == 0 => compare == Compare::OwnershipOnly || wanted == live || (live.is_null() && is_blank(wanted)),
        Value::Object(members) => {
            let node = |name: &str| owned.get(&format!("f:{name}")).unwrap_or(&Value::Null);
            members.keys().filter(|name| node(name).is_object()).count() == parts
                && members.iter().all(|(name, wanted)| is_applied(wanted, &live[name], node(name), compare))
        }
        Value::Array(items) => items.len() == parts && are_items_applied(items, live, owned, compare),
        _ => false,
    }
}

fn are_items_applied(wanted: &[Value], live: &Value, owned: &Map<String, Value>, compare: Compare) -> bool {
    let (set, keyed) = (items(owned, "v:"), items(owned, "k:"));
    let Some(Value::Object(sample)) = keyed.keys().next() else {
        return wanted.iter().all(|item| set.contains_key(item));
    };
    let key_of = |item: &Value| key_like(sample, item);
    let live: HashMap<Value, _> = live.as_array().into_iter().flatten().map(|item| (key_of(item), item)).collect();
    wanted.iter().all(|item| {
        // Part of a key may have been left to the server, as a port's protocol often is.
        let fits = |key: &Value| sample.keys().all(|name| item[name].is_null() || item[name] == key[name]);
        let check =
            |(key, node): (&Value, &&Value)| is_applied(item, live.get(key).unwrap_or(&&Value::Null), node, compare);
        keyed.get_key_value(&key_of(item)).map_or_else(|| keyed.iter().filter(|(key, _)| fits(key)).any(check), check)
    })
}

/// The nodes of a list's items, by their values (`v:`) or keys (`k:`).
fn items<'a>(owned: &'a Map<String, Value>, prefix: &str) -> HashMap<Value, &'a Value> {
    owned
        .iter()
        .filter_map(|(name, node)| Some((serde_json::from_str(name.strip_prefix(prefix)?).ok()?, node)))
        .collect()
}

fn key_like(sample: &Map<String, Value>, item: &Value) -> Value {
    Value::Object(sample.keys().map(|name| (name.clone(), item[name].clone())).collect())
}

/// As much of `live` as we own, so that applying it changes nothing. Null if we own none of it.
pub(in crate::controller) fn owned_part(live: &Value, owned: &Value) -> Value {
    let Some(nodes) = owned.as_object() else { return Value::Null };
    match live {
        _ if nodes.keys().all(|name| name == ".") => live.clone(),
        Value::Object(members) => {
            let part = |(name, member): (&String, _)| {
                Some((name.clone(), owned_part(member, nodes.get(&format!("f:{name}"))?)))
            };
            Value::Object(members.iter().filter_map(part).collect())
        }
        Value::Array(live) => {
            let (set, keyed) = (items(nodes, "v:"), items(nodes, "k:"));
            let node = |item| set.get(item).or_else(|| keyed.get(&key_like(keyed.keys().next()?.as_object()?, item)));
            live.iter().filter_map(|item| Some(owned_part(item, node(item)?))).collect()
        }
        _ => Value::Null,
    }
}

/// A `None` means "no opinion", but an applied null would be an opinion.
pub(in crate::controller) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(members) => {
            members.retain(|_, member| !member.is_null());
            members.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_we_own_and_want_alike_is_applied() {
        let live = json!({
            "selector": {"a": "1", "b": "2"}, "theirs": 1, "tags": ["x", "y", "theirs"],
            "ports": [{"port": 53, "protocol": "UDP", "name": "u"}, {"port": 53, "protocol": "TCP", "name": "t"}],
        });
        let owned = json!({
            "f:selector": {}, "f:paused": {}, "f:tags": {r#"v:"x""#: {}, r#"v:"y""#: {}},
            "f:ports": {
                r#"k:{"port":53,"protocol":"UDP"}"#: {".": {}, "f:port": {}, "f:protocol": {}, "f:name": {}},
                r#"k:{"port":53,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:name": {}},
            },
        });
        let same = json!({
            "selector": {"a": "1", "b": "2"}, "paused": false, "tags": ["x", "y"], "none": [],
            "ports": [{"port": 53, "name": "t"}, {"port": 53, "protocol": "UDP", "name": "u"}],
        });
        assert!(is_applied(&same, &live, &owned, Compare::Values));
        let ports = json!([{"port": 53, "protocol": "UDP", "name": "u"}, {"port": 53, "name": "t"}]);
        assert_eq!(
            owned_part(&live, &owned),
            json!({"selector": same["selector"], "tags": ["x", "y"], "ports": ports})
        );

        let edits = [
            ("selector", json!({"a": "1"}), true),
            ("selector", json!(null), false),
            ("paused", json!(true), true),
            ("theirs", json!(1), false),
            ("tags", json!(["x"]), false),
            ("tags", json!(["x", "theirs"]), false),
            ("ports", json!([{"port": 53, "name": "t"}]), false),
            ("ports", json!([{"port": 53, "name": "new"}, {"port": 53, "protocol": "UDP", "name": "u"}]), true),
            ("ports", json!([{"port": 53}, {"port": 53, "protocol": "UDP", "name": "u"}]), false),
        ];
        for (name, value, differs_in_value_only) in edits {
            let mut wanted = same.clone();
            wanted[name] = value;
            drop_nulls(&mut wanted);
            assert!(!is_applied(&wanted, &live, &owned, Compare::Values), "{wanted}");
            assert_eq!(is_applied(&wanted, &live, &owned, Compare::OwnershipOnly), differs_in_value_only, "{wanted}");
        }
    }
}
