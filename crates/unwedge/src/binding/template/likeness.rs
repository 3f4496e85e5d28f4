//! Whether what a workload holds is still what was added, once the server has filled in and respelled it.

use serde_json::Value;

use crate::json::is_blank;

/// Below these, strings are quantities.
const QUANTITIES: [&str; 4] = ["resources", "overhead", "sizeLimit", "divisor"];

pub(super) fn holds_quantities(key: &str) -> bool {
    QUANTITIES.contains(&key)
}

/// Whether `live` has all of `ours`. It may have more.
pub(super) fn is_within(ours: &Value, live: &Value, is_quantity: bool) -> bool {
    match (ours, live) {
        (_, Value::Null) => is_blank(ours),
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().all(|(key, field)| is_within(field, &live[key], is_quantity || holds_quantities(key)))
        }
        (Value::Array(items), Value::Array(live)) if items.iter().all(Value::is_object) => {
            items.iter().all(|item| live.iter().any(|live| is_within(item, live, is_quantity)))
        }
        (Value::String(ours), Value::String(live)) if is_quantity && ours != live => {
            // The server rounds up to thousandths.
            amount(ours).zip(amount(live)).is_some_and(|(ours, live)| (ours - live).abs() < 0.000_999 + ours * 1e-15)
        }
        _ => ours == live,
    }
}

/// Whether `live` has a field, at its top, that `ours` lacks.
pub(super) fn has_more(live: &Value, ours: &Value) -> bool {
    live.as_object().into_iter().flatten().any(|(key, field)| !is_blank(field) && ours.get(key).is_none())
}

fn amount(quantity: &str) -> Option<f64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let power = |letter| ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().position(|it| *it == letter);
    let scale = match &quantity[number.len()..] {
        "Ki" => 1024.0,
        suffix if let Some(letter) = suffix.strip_suffix('i') => 1024f64.powi(power(letter)? as i32 - 3),
        suffix => 1000f64.powi(power(suffix)? as i32 - 3),
    };
    Some(number.parse::<f64>().ok()? * scale)
}
