//! Compares an object with the schema that this build has for its version. No I/O.

use serde_json::{Map, Value, json};

/// The path of a field that the schema lacks. The API server prunes those, so the cluster's schema is another.
pub(super) fn unknown_field(schema: &Value, value: &Value) -> Option<String> {
    let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true;
    match value {
        _ if !schema.is_object() || schema["x-kubernetes-embedded-resource"] == true => None,
        Value::Array(items) => (items.iter().enumerate())
            .find_map(|(at, item)| Some(format!("[{at}]{}", unknown_field(&schema["items"], item)?))),
        Value::Object(members) => members.iter().find_map(|(name, member)| match of_member(schema, name) {
            Value::Null => (!is_open && !member.is_null()).then(|| format!(".{name}")),
            schema => Some(format!(".{name}{}", unknown_field(schema, member)?)),
        }),
        _ => None,
    }
}

fn of_member<'a>(schema: &'a Value, name: &str) -> &'a Value {
    schema["properties"].get(name).unwrap_or(&schema["additionalProperties"])
}

/// Two sets of stand-ins that differ wherever the schema lets them.
#[derive(Clone, Copy)]
pub(super) enum StandIn {
    Low,
    High,
}

impl StandIn {
    /// Fills in each required field that is missing, and says whether there was one.
    pub fn complete(self, schema: &Value, value: &mut Value) -> bool {
        let mut was_partial = false;
        match value {
            Value::Array(items) => items.iter_mut().for_each(|it| was_partial |= self.complete(&schema["items"], it)),
            Value::Object(members) if schema.is_object() => {
                let variants = schema["oneOf"].as_array().map_or(&[][..], |variants| variants);
                let is_chosen = variants.iter().any(|it| required(it).all(|name| members.contains_key(name)));
                let variant = self.end_of(variants).filter(|_| !is_chosen);
                for name in required(schema).chain(variant.into_iter().flat_map(required)) {
                    // The server leaves a null where it has taken out all of an object's fields.
                    let field = of_member(schema, name);
                    if members.get(name).is_none_or(|it| it.is_null() && field["nullable"] != true) {
                        members.insert(name.into(), self.value(field));
                        was_partial = true;
                    }
                }
                members.iter_mut().for_each(|(name, it)| was_partial |= self.complete(of_member(schema, name), it));
            }
            _ => {}
        }
        was_partial
    }

    fn value(self, schema: &Value) -> Value {
        if let Some(listed) = schema["enum"].as_array().and_then(|all| self.end_of(all)) {
            return listed.clone();
        }
        let at = self as usize;
        let bound = |name: &str, otherwise| schema[name].as_f64().map_or(otherwise, |bound| bound as i64);
        match schema["type"].as_str() {
            Some("object") => json!({}),
            Some("array") => json!([]),
            Some("boolean") => json!([false, true][at]),
            Some("string") if schema["format"] == "date-time" => json!(format!("197{at}-01-01T00:00:00Z")),
            Some("string") => json!(["", "1"][at]),
            // Far apart, so that they still differ in a coarser unit.
            _ => json!([0, 10_000][at].max(bound("minimum", 0)).min(bound("maximum", i64::MAX))),
        }
    }

    fn end_of(self, all: &[Value]) -> Option<&Value> {
        [all.first(), all.last()][self as usize]
    }
}

pub(super) fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// What two results agree on, which is what owes nothing to a stand-in.
pub(super) fn common(low: Value, high: &Value) -> Option<Value> {
    match (low, high) {
        (Value::Object(low), Value::Object(high)) => {
            let agreed = |(name, low): (String, _)| common(low, high.get(&name)?).map(|value| (name, value));
            Some(low.into_iter().filter_map(agreed).collect::<Map<_, _>>().into())
        }
        (Value::Array(low), Value::Array(high)) if low.len() == high.len() => {
            low.into_iter().zip(high).map(|(low, high)| common(low, high)).collect()
        }
        (low, high) => (low == *high).then_some(low),
    }
}

/// Takes out each `None`. To a server-side apply, a null is a field that is still there, and so is not to be removed.
pub(super) fn drop_nulls(schema: &Value, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| drop_nulls(&schema["items"], item)),
        Value::Object(members) if schema.is_object() => members.retain(|name, member| {
            drop_nulls(of_member(schema, name), member);
            let is_optional = || !required(schema).any(|needed| needed == name);
            !(member.is_null()
                && schema["properties"].get(name).is_some_and(|it| it["default"].is_null() && is_optional()))
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schema() -> Value {
        let (text, number) = (json!({"type": "string"}), json!({"type": "integer", "minimum": 1.0, "maximum": 9.0}));
        let port = json!({"type": "object", "required": ["port"], "properties": {"port": number, "name": text}});
        let source = json!({
            "type": "object", "properties": {"git": text, "url": text}, "oneOf": [{"required": ["git"]}, {"required": ["url"]}],
        });
        json!({"type": "object", "required": ["source"], "properties": {
            "source": source,
            "ports": {"type": "array", "items": port},
            "named": {"type": "object", "additionalProperties": port},
            "free": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
        }})
    }

    #[test]
    fn a_field_is_unknown_only_where_the_server_would_prune_it() {
        let cases = [
            (json!({"ports": [{"port": 1}], "named": {"a": {"port": 1}}, "free": {"a": {"b": 1}}, "new": null}), None),
            (json!({"new": false}), Some(".new")),
            (json!({"ports": [{}, {"new": 0}]}), Some(".ports[1].new")),
            (json!({"named": {"a": {"new": 0}}}), Some(".named.a.new")),
        ];
        for (object, path) in cases {
            assert_eq!(unknown_field(&schema(), &object).as_deref(), path);
        }
    }

    #[test]
    fn no_stand_in_outlasts_the_comparison() {
        let partial = json!({"ports": [{"name": "a"}, {"port": 2}], "source": {}});
        let (mut low, mut high) = (partial.clone(), partial.clone());
        assert!(StandIn::Low.complete(&schema(), &mut low) && StandIn::High.complete(&schema(), &mut high));
        assert_eq!(high, json!({"ports": [{"name": "a", "port": 9}, {"port": 2}], "source": {"url": "1"}}));
        assert!(!StandIn::High.complete(&schema(), &mut low));
        assert_eq!(common(low, &high), Some(partial));
    }

    #[test]
    fn a_required_null_is_missing() {
        let mut emptied = json!({"source": null, "ports": null});
        assert!(StandIn::Low.complete(&schema(), &mut emptied));
        assert_eq!(emptied, json!({"source": {"git": ""}, "ports": null}));
    }

    #[test]
    fn a_null_stays_where_it_is_data() {
        let mut object = json!({"ports": [{"port": 1, "name": null}], "named": null, "free": {"a": null}});
        drop_nulls(&schema(), &mut object);
        assert_eq!(object, json!({"ports": [{"port": 1}], "free": {"a": null}}));
    }
}
