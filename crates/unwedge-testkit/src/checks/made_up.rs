//! Makes up objects that a CRD's schema admits, with a liking for awkward values.

use fastrand::Rng;
use serde_json::{Map, Value, json};

const TEXTS: [&str; 9] = ["", "a", "word", "Two words", " padded ", "a,b:c/d=e", "0", "größe \"\\", "two\nlines"];
const NUMBERS: [i64; 11] = [0, 1, 2, 7, 59, 60, 1001, -1, i32::MAX as i64, i64::MAX, i64::MIN];

/// None if a field that is required has a rule that only its author can meet.
pub(super) fn from_schema(schema: &Value, seed: u64) -> Option<Value> {
    value(schema, &mut Rng::with_seed(seed))
}

fn value(schema: &Value, rng: &mut Rng) -> Option<Value> {
    if let Some(choices) = schema["enum"].as_array() {
        return rng.choice(choices).cloned();
    }
    if ["pattern", "x-kubernetes-validations", "oneOf", "anyOf", "multipleOf"]
        .iter()
        .any(|rule| !schema[rule].is_null())
    {
        return None;
    }
    let range = |unit: &str| {
        let bound = |end| schema[format!("{end}{unit}")].as_u64().map(|bound| bound as usize);
        bound("min").unwrap_or(0)..=bound("max").unwrap_or(usize::MAX)
    };
    let count = |unit, rng: &mut Rng| rng.usize(..4).min(*range(unit).end()).max(*range(unit).start());
    match schema["type"].as_str()? {
        "boolean" => Some(json!(rng.bool())),
        "integer" | "number" => number(schema, rng),
        "string" if schema["format"] == "date-time" => Some(json!("2030-01-02T03:04:05Z")),
        "string" if schema["format"].is_null() => {
            let fitting: Vec<_> = TEXTS.iter().filter(|text| range("Length").contains(&text.chars().count())).collect();
            rng.choice(fitting).map(|text| json!(text))
        }
        "array" => {
            let is_unique = schema["x-kubernetes-list-type"].as_str().is_some_and(|kind| kind != "atomic");
            let length = count("Items", rng).min(if is_unique { 1 } else { usize::MAX });
            (0..length).map(|_| value(&schema["items"], rng)).collect()
        }
        "object" => {
            let mut members = Map::new();
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                let is_required = schema["required"].as_array().is_some_and(|required| required.contains(&json!(name)));
                let made = if is_required {
                    Some(value(field, rng)?)
                } else {
                    rng.bool().then(|| value(field, rng)).flatten()
                };
                // The API server fills a default in before any webhook sees the object.
                members.extend(made.or_else(|| field.get("default").cloned()).map(|made| (name.clone(), made)));
            }
            for number in (0..count("Properties", rng)).filter(|_| schema["additionalProperties"].is_object()) {
                members.insert(format!("key-{number}"), value(&schema["additionalProperties"], rng)?);
            }
            Some(members.into())
        }
        _ => None,
    }
}

fn number(schema: &Value, rng: &mut Rng) -> Option<Value> {
    let (least, most) = match schema["format"].as_str().unwrap_or_default() {
        "int8" => (i8::MIN.into(), i8::MAX.into()),
        "int16" => (i16::MIN.into(), i16::MAX.into()),
        "int32" => (i32::MIN.into(), i32::MAX.into()),
        "uint8" => (0, u8::MAX.into()),
        "uint16" => (0, u16::MAX.into()),
        "uint32" => (0, u32::MAX.into()),
        "float" | "double" => (-1 << 20, 1 << 20),
        _ => (i64::MIN, i64::MAX),
    };
    let step = |name: &str| i64::from(schema[name] == true);
    let least = schema["minimum"]
        .as_f64()
        .map_or(least, |bound| (bound.ceil() as i64).saturating_add(step("exclusiveMinimum")));
    let most = schema["maximum"]
        .as_f64()
        .map_or(most, |bound| (bound.floor() as i64).saturating_sub(step("exclusiveMaximum")));
    let whole = rng.choice(NUMBERS).filter(|_| least <= most)?.clamp(least, most);
    Some(if schema["type"] == "number" && whole < most { json!(whole as f64 + 0.5) } else { json!(whole) })
}
