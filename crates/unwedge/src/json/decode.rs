//! Decodes a cached object. No I/O.
//!
//! serde_json does the work, except that the fields which a struct lacks are skipped by the [`Cursor`]. That is most of
//! the object for a slim struct. An error's path is worked out from where it arose: a deserializer that tracks paths
//! would compile every type a second time, and add megabytes to the program.

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error as _, IntoDeserializer, MapAccess, Visitor},
};
use serde_json::{Error, Result, de::StrRead};

use super::scan::{Cursor, Stop, text};
use crate::error::without_values;

/// serde_json's own limit, which holds below the structs that are read here.
const MAX_DEPTH: usize = 128;

/// Fails with the path of the field, and the error.
pub(crate) fn decode<'de, T: Deserialize<'de>>(json: &'de [u8]) -> std::result::Result<T, (String, Error)> {
    let json = std::str::from_utf8(json).map_err(|error| (path_at(json, error.valid_up_to()), Error::custom(error)))?;
    let mut decoder = Decoder { json, cursor: Cursor(json.as_bytes()), depth: 0, failed_at: None };
    // A `Deserialize` that swallows an error may have stopped in the middle, and taken the rest for absent.
    let whole = |value, rest: &[u8]| {
        if rest.trim_ascii().is_empty() { Ok(value) } else { Err(Error::custom("it was read only in part")) }
    };
    let decoded = T::deserialize(&mut decoder).and_then(|value| whole(value, decoder.cursor.0));
    decoded.map_err(|error| (path_at(json.as_bytes(), decoder.failed_at.unwrap_or(decoder.at())), error))
}

/// Why something does not decode, without its value, and without a position in JSON that only we have seen.
pub(crate) fn explain(error: &Error, is_secret: bool) -> String {
    if is_secret {
        // A custom `Deserialize` may say anything about the value.
        return "it does not fit the operator's type".into();
    }
    let detail = without_values(&error.to_string());
    detail.rsplit_once(" at line ").map_or(&*detail, |(what, _)| what).into()
}

/// The innermost value that starts, ends or lies around `offset`.
fn path_at(json: &[u8], offset: usize) -> String {
    let (mut path, mut cursor) = (String::new(), Cursor(json));
    let mut descend = || {
        let is_object = cursor.eat(b'{').ok()?;
        (is_object || cursor.eat(b'[').ok()?).then_some(())?;
        for index in 0.. {
            let step = if is_object { format!(".{}", text(cursor.name().ok()?)) } else { format!("[{index}]") };
            let (value, end) = (cursor.value().ok()?, json.len() - cursor.0.len());
            if offset <= end {
                cursor = Cursor(&json[end - value.len()..]);
                return (end - value.len() <= offset).then_some(step);
            }
            cursor.eat(b',').ok()?;
        }
        None
    };
    path.extend(std::iter::from_fn(&mut descend).take(MAX_DEPTH));
    path.strip_prefix('.').unwrap_or("its top level").into()
}

struct Decoder<'de> {
    json: &'de str,
    cursor: Cursor<'de>,
    depth: usize,
    failed_at: Option<usize>,
}

impl<'de> Decoder<'de> {
    fn at(&self) -> usize {
        self.json.len() - self.cursor.0.len()
    }

    /// The next value, for serde_json. Values start and end at ASCII, so never inside a character.
    fn value(&mut self) -> Result<&'de str> {
        let length = self.cursor.value().map_err(malformed)?.len();
        Ok(&self.json[self.at() - length..self.at()])
    }

    /// Notes where serde_json stopped in `value`, which is the one just read.
    #[cold]
    fn place(&mut self, value: &str, error: Error) -> Error {
        let before_line: usize = value.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
        self.failed_at = Some(self.at() - value.len() + before_line + error.column());
        error
    }
}

fn malformed(stop: Stop) -> Error {
    Error::custom(stop)
}

macro_rules! by_serde_json {
    ($($method:ident($($name:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($name: $type,)* visitor: V) -> Result<V::Value> {
            let value = self.value()?;
            serde_json::Deserializer::new(StrRead::new(value)).$method($($name,)* visitor).map_err(|error| self.place(value, error))
        }
    )*};
}

impl<'de> Deserializer<'de> for &mut Decoder<'de> {
    type Error = Error;

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        if self.depth == MAX_DEPTH {
            return Err(Error::custom("it is nested too deeply"));
        }
        if !self.cursor.eat(b'{').map_err(malformed)? {
            return Err(Error::invalid_type(serde::de::Unexpected::Other("something else"), &visitor));
        }
        self.depth += 1;
        let value = visitor.visit_map(&mut *self)?;
        self.depth -= 1;
        Ok(value)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if self.cursor.peek().map_err(malformed)? != b'n' {
            return visitor.visit_some(self);
        }
        self.value()?;
        visitor.visit_none()
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        self.value()?;
        visitor.visit_unit()
    }

    by_serde_json! {
        deserialize_any() deserialize_bool() deserialize_char() deserialize_str() deserialize_string()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64() deserialize_i128() deserialize_f32()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64() deserialize_u128() deserialize_f64()
        deserialize_bytes() deserialize_byte_buf() deserialize_unit() deserialize_seq() deserialize_map()
        deserialize_identifier() deserialize_tuple(length: usize) deserialize_unit_struct(name: &'static str)
        deserialize_newtype_struct(name: &'static str) deserialize_tuple_struct(name: &'static str, length: usize)
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }
}

impl<'de> MapAccess<'de> for Decoder<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.cursor.eat(b',').map_err(malformed)?;
        if self.cursor.eat(b'}').map_err(malformed)? {
            return Ok(None);
        }
        seed.deserialize((&*text(self.cursor.name().map_err(malformed)?)).into_deserializer()).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        seed.deserialize(self)
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;
    use serde_json::{Value, json};

    use super::*;

    fn pod() -> Value {
        let probe = json!({"httpGet": {"port": "http"}, "periodSeconds": 5});
        let container =
            json!({"name": "é\"", "args": ["}", "]"], "readinessProbe": probe, "resources": {"limits": {"cpu": "1"}}});
        json!({
            "apiVersion": "v1", "kind": "Pod", "unknown": [{"a": null}, -1.5e3],
            "metadata": {"name": "p", "creationTimestamp": "2027-01-02T03:04:05Z", "labels": {"a": "b"}, "annotations": null},
            "spec": {"containers": [{"name": "first"}, container], "hostPID": true, "securityContext": {}, "priority": -1},
        })
    }

    #[test]
    fn it_decodes_as_serde_json_does() {
        for json in [pod().to_string(), format!("{:#}", pod())] {
            assert_eq!(decode::<Pod>(json.as_bytes()).unwrap(), serde_json::from_str::<Pod>(&json).unwrap());
            assert_eq!(decode::<Value>(json.as_bytes()).unwrap(), pod());
        }
    }

    #[test]
    fn an_error_has_the_path_of_its_field() {
        let cases = [
            ("/spec", "spec"),
            ("/spec/hostPID", "spec.hostPID"),
            ("/metadata/labels/a", "metadata.labels.a"),
            ("/metadata/creationTimestamp", "metadata.creationTimestamp"),
            ("/spec/containers/1/name", "spec.containers[1].name"),
            ("/spec/containers/1/args/0", "spec.containers[1].args[0]"),
            ("/spec/containers/1/readinessProbe/periodSeconds", "spec.containers[1].readinessProbe.periodSeconds"),
        ];
        for ((pointer, path), wrong) in cases.iter().flat_map(|case| [(case, json!(1.5)), (case, json!([[7]]))]) {
            let mut pod = pod();
            *pod.pointer_mut(pointer).unwrap() = wrong;
            for json in [pod.to_string(), format!("{pod:#}")] {
                assert_eq!(decode::<Pod>(json.as_bytes()).unwrap_err().0, *path, "{json}");
            }
        }
    }

    #[test]
    fn a_missing_field_is_placed_at_its_struct_and_nesting_is_bounded() {
        #[derive(Debug, Deserialize)]
        #[expect(dead_code, reason = "only decoded")]
        struct Link {
            id: u8,
            next: Option<Box<Link>>,
        }
        let (path, error) = decode::<Link>(br#"{"id":1,"next":{"next":null}}"#).unwrap_err();
        assert_eq!((&*path, error.to_string()), ("next", "missing field `id`".into()));
        let deep = r#"{"id":1,"next":"#.repeat(10_000) + "null" + &"}".repeat(10_000);
        assert_eq!(decode::<Link>(deep.as_bytes()).unwrap_err().1.to_string(), "it is nested too deeply");
    }
}
