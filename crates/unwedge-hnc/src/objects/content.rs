//! What a copy holds.

use serde_json::{Map, Value, json};

use super::{Type, assigned, gitops};
use crate::{
    api::{self, keys},
    forest::{Policy, Sort},
};

const NOT_COPIED: [&str; 2] = ["metadata", "status"];

/// The copy of `source` that belongs in `namespace`.
pub fn copy_of(policy: &Policy, r#type: &Type, source: &Value, namespace: &str) -> Value {
    let mut copy: Value = body(source).map(|(field, value)| (field.clone(), value.clone())).collect();
    copy["metadata"] = json!({"name": source["metadata"]["name"], "namespace": namespace});
    for sort in Sort::BOTH {
        let copied = entries(policy, source, sort).filter(|(key, _)| !keys::is_hncs(key));
        copy["metadata"][sort.field()] = copied.map(|(key, value)| (key.clone(), value.clone())).collect();
    }
    let labels = &mut copy["metadata"]["labels"];
    labels[keys::INHERITED_FROM] = source["metadata"]["namespace"].clone();
    labels[keys::MANAGED_BY] = json!(api::GROUP);
    policy.mark_copies_for.iter().for_each(|tool| gitops::mark(*tool, &mut copy["metadata"]));
    assigned::strip(r#type, &mut copy);
    copy
}

/// Whether `present` is what a copy of `source` becomes, once the cluster has filled in its part.
pub fn is_copy_of(policy: &Policy, r#type: &Type, mut present: Value, source: &Value) -> bool {
    let copy = copy_of(policy, r#type, source, present["metadata"]["namespace"].as_str().unwrap_or_default());
    assigned::strip(r#type, &mut present);
    has_same_content(policy, &copy, &present)
}

/// Whether two objects differ only in what a copy's own namespace may change: its status, the keys that are not
/// propagated, and metadata such as finalizers.
pub fn has_same_content(policy: &Policy, left: &Value, right: &Value) -> bool {
    body(left).eq(body(right))
        && Sort::BOTH.into_iter().all(|sort| entries(policy, left, sort).eq(entries(policy, right, sort)))
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    // Another crate in the build can make a `Map` keep the order of insertion.
    let mut members: Vec<_> = object.as_object().into_iter().flat_map(Map::iter).collect();
    members.sort_by_key(|(name, _)| *name);
    members.into_iter()
}

fn body(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    members(object).filter(|(field, _)| !NOT_COPIED.contains(&field.as_str()))
}

fn entries<'a>(policy: &'a Policy, object: &'a Value, sort: Sort) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let all = members(&object["metadata"][sort.field()]);
    all.filter(move |(key, _)| *key == keys::INHERITED_FROM || !policy.is_unpropagated(sort, key))
}
