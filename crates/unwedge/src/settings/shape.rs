//! What kind of value a setting holds, and the way between its text and the JSON that serde takes.

use std::{collections::BTreeMap, time::Duration};

use serde::de::DeserializeOwned;
use serde_json::{Number, Value, json};

use super::{
    fault::quoted,
    scalars::{self, Range},
};

#[derive(Clone, Debug)]
pub(super) enum Shape {
    Bool,
    Integer(Range),
    Float(Range),
    Duration,
    Choice(Vec<String>),
    Text(Range),
    Optional(Box<Shape>),
    List {
        item: Box<Shape>,
        length: Range,
        is_set: bool,
    },
    Map(Box<Shape>),
    /// Whatever is nested deeper, which serde alone judges.
    Yaml,
}

impl Shape {
    /// From a JSON schema whose parts are inlined.
    pub fn of(schema: &Value) -> Self {
        let alternatives = schema["anyOf"].as_array().map(Vec::as_slice);
        match (alternatives, schema["type"].as_array().map(Vec::as_slice)) {
            (Some([some, none]), _) if none["type"] == "null" => Self::Optional(Self::of(some).into()),
            (_, Some([some, none])) if none == "null" => Self::Optional(Self::of_type(schema, some).into()),
            _ => Self::of_type(schema, &schema["type"]),
        }
    }

    fn of_type(schema: &Value, type_name: &Value) -> Self {
        let single = |schema: &Value| Some(Self::of(schema)).filter(Self::is_single).map(Box::new);
        if let Some(choices) = choices(schema) {
            return Self::Choice(choices);
        }
        match type_name.as_str().unwrap_or_default() {
            "boolean" => Self::Bool,
            "integer" => Self::Integer(Range::of(schema, "minimum", "maximum")),
            "number" => Self::Float(Range::of(schema, "minimum", "maximum")),
            "string" => Self::Text(Range::of(schema, "minLength", "maxLength")),
            "array" if let Some(item) = single(&schema["items"]) => {
                let length = Range::of(schema, "minItems", "maxItems");
                Self::List { item, length, is_set: schema["uniqueItems"] == true }
            }
            "object" if schema["required"] == json!(["secs", "nanos"]) => Self::Duration,
            "object" if schema["properties"].is_null() => {
                single(&schema["additionalProperties"]).map_or(Self::Yaml, Self::Map)
            }
            _ => Self::Yaml,
        }
    }

    fn is_single(&self) -> bool {
        !matches!(self, Self::Optional(_) | Self::List { .. } | Self::Map(_) | Self::Yaml)
    }

    /// An error says what is wrong with the text.
    pub fn read(&self, text: &str) -> Result<Value, String> {
        let lines = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let (text, word) = (lines.trim(), unquoted(lines.trim()));
        match self {
            Self::Optional(_) if word.is_empty() => Ok(Value::Null),
            Self::Optional(inner) => inner.read(&lines),
            Self::Text(length) => length.check("its length", text.chars().count() as f64).map(|()| text.into()),
            Self::List { item, length, is_set } => {
                let read = |text: &String| item.read(text).map_err(|why| format!("for {}, {why}", quoted(text)));
                let mut items = list_items(&lines)?.iter().map(read).collect::<Result<Vec<_>, _>>()?;
                if *is_set {
                    items.sort_by_cached_key(Value::to_string);
                    items.dedup();
                }
                length.check("its number of items", items.len() as f64).map(|()| items.into())
            }
            Self::Map(_) if word.is_empty() => Ok(json!({})),
            Self::Map(item) => {
                let read = |(key, text): (String, String)| match item.read(&text) {
                    Ok(value) => Ok((key, value)),
                    Err(why) => Err(format!("for {}, {why}", quoted(&key))),
                };
                yaml::<BTreeMap<_, _>>(&lines)?.into_iter().map(read).collect()
            }
            _ if word.is_empty() => Err("it is empty".into()),
            Self::Bool => scalars::boolean(word).map(Value::from),
            Self::Integer(range) => {
                let number = scalars::integer(word)?;
                range.check("it", number as f64)?;
                Number::from_i128(number).map(Value::from).ok_or_else(|| "it has too many digits".into())
            }
            Self::Float(range) => {
                scalars::float(word).and_then(|number| range.check("it", number).map(|()| number.into()))
            }
            Self::Duration => scalars::duration(word).map(|duration| json!(duration)),
            Self::Choice(choices) => scalars::choice(word, choices),
            Self::Yaml => yaml(&lines),
        }
    }

    /// The text that [reads](Self::read) as this value.
    pub fn show(&self, value: &Value) -> String {
        match (self, value) {
            (Self::Optional(_), Value::Null) => String::new(),
            (Self::Optional(inner), _) => inner.show(value),
            (Self::Text(_) | Self::Choice(_), Value::String(text)) => text.clone(),
            (Self::Duration, _) => {
                let duration = serde_json::from_value::<Duration>(value.clone()).unwrap_or_default();
                format!("{:#}", jiff::SignedDuration::try_from(duration).unwrap_or(jiff::SignedDuration::MAX))
            }
            (Self::List { item, is_set, .. }, Value::Array(items)) => {
                let mut items: Vec<_> = items.iter().map(|value| item.show(value)).collect();
                if *is_set {
                    // A HashSet's order differs from run to run, and the checksum must not.
                    items.sort();
                }
                let plain = items.join(", ");
                if list_items(&plain).is_ok_and(|read| read == items) { plain } else { json!(items).to_string() }
            }
            (Self::Map(item), Value::Object(entries)) => {
                let entries: BTreeMap<_, _> = entries.iter().map(|(key, value)| (key, item.show(value))).collect();
                json!(entries).to_string()
            }
            _ => value.to_string(),
        }
    }

    /// What to write, to follow "set it to".
    pub fn describe(&self) -> String {
        match self {
            Self::Bool => "true or false".into(),
            Self::Integer(range) => format!("a whole number{}", range.describe("")),
            Self::Float(range) => format!("a number{}", range.describe("")),
            Self::Duration => "a duration, such as 30s or 1h30m".into(),
            Self::Choice(choices) => format!("one of {}", choices.join(", ")),
            Self::Text(length) => format!("text{}", length.describe(" characters")),
            Self::Optional(inner) => format!("{}, or empty for none", inner.describe()),
            Self::List { item, length, .. } => {
                format!("a list{} with commas between its items, each {}", length.describe(" items"), item.describe())
            }
            Self::Map(item) => format!("lines of NAME: VALUE, each value {}", item.describe()),
            Self::Yaml => "YAML".into(),
        }
    }
}

/// The variants of an enum, if none holds data. Those with doc comments are listed apart from the others.
fn choices(schema: &Value) -> Option<Vec<String>> {
    match (&schema["const"], &schema["enum"], &schema["oneOf"]) {
        (Value::String(only), ..) => Some(vec![only.clone()]),
        (_, Value::Array(names), _) => {
            names.iter().filter(|name| !name.is_null()).map(|name| name.as_str().map(String::from)).collect()
        }
        (.., Value::Array(groups)) => groups.iter().map(choices).collect::<Option<Vec<_>>>().map(|all| all.concat()),
        _ => None,
    }
}

/// `kubectl create configmap --from-env-file` keeps the quotes around a value.
pub(super) fn unquoted(text: &str) -> &str {
    let inside = |quote| text.strip_prefix(quote)?.strip_suffix(quote).filter(|inside| !inside.contains(quote));
    inside('"').or_else(|| inside('\'')).map_or(text, str::trim)
}

/// Items are read as text first, so that YAML cannot turn `1.10` into 1.1 or `no` into false.
fn list_items(lines: &str) -> Result<Vec<String>, String> {
    let text = lines.trim();
    let is_dashed = text.lines().any(|line| line.trim_start().starts_with("- "));
    if is_dashed || (text.starts_with('[') && text.ends_with(']')) {
        return yaml(lines);
    }
    let items = unquoted(text).split([',', '\n']).map(str::trim).filter(|item| !item.is_empty());
    let items: Vec<_> = items.map(|item| unquoted(item).to_owned()).collect();
    match items.iter().find(|item| item.starts_with(['"', '\''])) {
        Some(_) => Err("a quote is not closed; an item with a comma needs a list in brackets".into()),
        None => Ok(items),
    }
}

pub(super) fn yaml<T: DeserializeOwned>(text: &str) -> Result<T, String> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| format!("it does not parse: {error}"))
}
