use proptest::{
    collection::{btree_map, vec},
    prelude::*,
};
use serde_json::{Value, json};

use super::between;

fn patch(sent: &Value, before: &Value, after: &Value) -> Value {
    // Only what was sent can have white space.
    let patch = between(format!("{sent:#}").as_bytes(), before.to_string().as_bytes(), after.to_string().as_bytes());
    patch.map_or(json!([]), |patch| serde_json::from_slice(&patch).unwrap())
}

fn patched(sent: &Value, before: &Value, after: &Value) -> Value {
    let (mut object, steps): (_, json_patch::Patch) =
        (sent.clone(), serde_json::from_value(patch(sent, before, after)).unwrap());
    json_patch::patch(&mut object, &steps).unwrap();
    object
}

#[test]
fn one_new_label_is_one_step_whatever_the_type_lacks_or_fills_in() {
    let sent = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"new": 1, "ports": [{"port": 1, "new": 2}]}});
    let before =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"size": 0, "ports": [{"port": 1}]}, "status": null});
    let mut after = before.clone();
    assert_eq!(patch(&sent, &before, &after), json!([]));
    after["metadata"]["labels"]["x/y~z"] = json!("1");
    assert_eq!(patch(&sent, &before, &after), json!([{"op": "add", "path": "/metadata/labels/x~1y~0z", "value": "1"}]));
}

#[test]
fn each_edit_keeps_what_the_type_lacks_where_it_belongs() {
    let (a, b) = (json!({"name": "a", "image": "i"}), json!({"name": "b", "image": "i"}));
    let (sent_a, sent_b) = (json!({"name": "a", "image": "i", "_": 1}), json!({"name": "b", "image": "i", "_": 2}));
    // What was sent, the type's view before and after, and what is stored.
    let cases = [
        json!([null, {"a": 0, "b": 0}, {"a": 1, "b": 0}, {"a": 1}]),
        json!([{"a": 1, "_": 1}, {"a": 1}, {"a": null}, {"_": 1}]),
        json!([{}, {"a": 0}, {}, {}]),
        json!([{"a": {"_": 1}}, {}, {"a": {"b": 1}}, {"a": {"_": 1, "b": 1}}]),
        json!([[sent_a, sent_b], [a, b], [b, a], [sent_b, sent_a]]),
        json!([[sent_a, sent_b], [a, b], [{"name": "b", "image": "j"}], [{"name": "b", "image": "j", "_": 2}]]),
        json!([[sent_a], [a], [{"name": "c", "image": "i"}], [{"name": "c", "image": "i", "_": 1}]]),
        json!([[sent_a], [a], [{"name": "c", "image": "j"}], [{"name": "c", "image": "j"}]]),
        json!([[{"port": 1, "_": 1}], [{"port": 1}], [{"port": 2}], [{"port": 2, "_": 1}]]),
        json!([[{"p": 1, "_": 1}, {"p": 1, "_": 2}], [{"p": 1}, {"p": 1}], [{"p": 2}, {"p": 1}], [{"p": 2, "_": 1}, {"p": 1, "_": 2}]]),
        json!([[{"k": 1, "v": 1, "_": 1}], [{"k": 1, "v": 1}], [{"k": 2}, {"k": 1, "v": 2}], [{"k": 2}, {"k": 1, "v": 2, "_": 1}]]),
        // The type is a set, or sorts its items.
        json!([["b", "a"], ["a", "b"], ["b"], ["b"]]),
        json!([["a", "a"], ["a"], ["a", "c"], ["a", "c"]]),
        json!([[{"k": 2, "_": 2}, {"k": 1, "_": 1}], [{"k": 1}, {"k": 2}], [{"k": 2}], [{"k": 2, "_": 2}]]),
        json!([[sent_b, sent_a], [a, b], [a, {"name": "b", "image": "j"}], [sent_a, {"name": "b", "image": "j", "_": 2}]]),
    ];
    for case in cases {
        let [sent, before, after, stored] = [0, 1, 2, 3].map(|at| json!({"field": case[at]}));
        assert_eq!(patched(&sent, &before, &after), stored, "{case}");
    }
}

/// With no null, which stands for an absent field, and few values, so that two often have much in common.
fn values() -> impl Strategy<Value = Value> {
    let plain = prop_oneof![(0..3).prop_map(Value::from), "[a\"\\\\é\\]]{0,1}".prop_map(Value::from)];
    plain.prop_recursive(4, 40, 5, |inner| {
        let object = btree_map("name|a|b|~/|", inner.clone(), 0..4).prop_map(|members| json!(members));
        prop_oneof![vec(inner, 0..5).prop_map(Value::from), object]
    })
}

/// Gives each object a field that no type has, or takes it away.
fn with_unknown(value: &Value, is_present: bool) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| with_unknown(item, is_present)).collect(),
        Value::Object(members) => {
            let known = members.iter().filter(|(name, _)| *name != "_");
            let known = known.map(|(name, value)| (name.clone(), with_unknown(value, is_present)));
            known.chain(is_present.then(|| ("_".into(), json!(value.to_string().len())))).collect()
        }
        plain => plain.clone(),
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_type_sees_its_edit_in_what_is_stored(before in vec(values(), 0..6), after in vec(values(), 0..6)) {
        let (before, after) = (json!({"list": before}), json!({"list": after}));
        prop_assert_eq!(&patched(&before, &before, &after), &after);
        prop_assert_eq!(with_unknown(&patched(&with_unknown(&before, true), &before, &after), false), after);
    }

    #[test]
    fn named_items_keep_their_own_unknown_fields(
        kept in Just(Vec::from_iter(0..8)).prop_shuffle(), length in 0..8usize, edits in vec(any::<bool>(), 8), at in 0..8usize
    ) {
        let item = |number: usize, is_edited: bool| json!({"name": number.to_string(), "edited": is_edited});
        let whole = |number: usize, is_edited| json!({"name": number.to_string(), "edited": is_edited, "_": number});
        let mut after: Vec<_> = kept[..length].iter().map(|&number| item(number, edits[number])).collect();
        let mut stored: Vec<_> = kept[..length].iter().map(|&number| whole(number, edits[number])).collect();
        for list in [&mut after, &mut stored] {
            list.insert(at.min(length), json!({"name": "new"}));
        }
        let (sent, before) = (0..8).map(|number| (whole(number, false), item(number, false))).unzip::<_, _, Vec<_>, Vec<_>>();
        prop_assert_eq!(patched(&json!(sent), &json!(before), &json!(after)), json!(stored));
    }

    #[test]
    fn a_patch_applies_to_whatever_was_sent(sent in values(), before in values(), after in values()) {
        let stored = patched(&json!({"a": sent}), &json!({"a": before, "same": 1}), &json!({"a": after, "same": 1}));
        prop_assert!(stored["same"].is_null());
    }
}
