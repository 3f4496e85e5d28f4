//! Reading JSON quickly, for the cache and the webhooks. No I/O.

mod decode;
pub(crate) mod scan;

pub(crate) use decode::{decode, explain};
use serde_json::Value;

/// Whether it is its type's zero value, which the server may leave out.
pub(crate) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_so) => !is_so,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
    }
}
