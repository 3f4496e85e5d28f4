//! All that is known of a settings struct, with its type erased, and the judgement of a ConfigMap by it. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use schemars::generate::SchemaSettings;
use serde_json::Value;

use super::{
    EXAMPLE_KEY, SettingsType, example,
    fault::{Fault, FaultKind},
    levels::{self, LogLevels},
    shape::Shape,
};
use crate::error::{Error, Result};

const MAX_KEY_BYTES: usize = 253;

pub(crate) struct Schema {
    pub(super) settings: BTreeMap<String, Setting>,
    /// The whole struct.
    defaults: Value,
    /// Whether the struct takes this JSON. Its own `Deserialize` may refuse what the shapes allow.
    accepts: fn(&Value) -> Result<(), String>,
    /// What makes the struct unfit for settings.
    mistake: Option<String>,
}

pub(super) struct Setting {
    pub doc: String,
    pub shape: Shape,
    /// As text.
    pub default: String,
}

impl Setting {
    pub fn is_default(&self, text: &str) -> bool {
        self.shape.read(text) == self.shape.read(&self.default)
    }
}

impl Schema {
    pub(super) fn of<T: SettingsType>() -> Self {
        let generator = SchemaSettings::default().with(|options| options.inline_subschemas = true).into_generator();
        let schema = generator.into_root_schema_for::<T>().to_value();
        // Through text, or an f32's 0.1 would be 0.10000000149.
        let defaults = serde_json::to_string(&T::default()).and_then(|text| serde_json::from_str::<Value>(&text));
        let (mut defaults, mut mistake) = match defaults {
            Ok(defaults) => (defaults, None),
            Err(error) => (Value::Null, Some(format!("its default cannot be serialized: {error}"))),
        };
        defaults.sort_all_objects();
        let setting = |(key, property): (&String, &Value)| {
            let (shape, doc) = (Shape::of(property), [&property["title"], &property["description"]]);
            let doc = doc.iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join("\n");
            (key.clone(), Setting { doc, default: shape.show(&defaults[key]), shape })
        };
        let settings = schema["properties"].as_object().into_iter().flatten().map(setting).collect();
        let has_other_keys = ["oneOf", "anyOf", "allOf"].iter().any(|word| !schema[word].is_null())
            || !matches!(schema["additionalProperties"], Value::Null | Value::Bool(false));
        if has_other_keys || !(schema["type"] == "object" || schema["type"] == "null") {
            mistake = Some("it is not a struct with a fixed set of named fields".into());
        }
        let accepts = |value: &Value| T::deserialize(value).map(drop).map_err(|error| error.to_string());
        Self { settings, defaults, accepts, mistake }
    }

    /// Finds the mistakes of the struct's author.
    pub(super) fn validate(&self) -> Result<()> {
        let unfit = |why: &str, fix| Error::internal(format!("the type of the settings is unfit: {why}")).fix(fix);
        if let Some(mistake) = &self.mistake {
            return Err(unfit(mistake, "use a plain struct, or () for log levels alone"));
        }
        let is_usable = |key: &str| {
            let is_plain = key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
            let is_valid = is_plain && !["", "."].contains(&key) && !key.starts_with("..");
            is_valid && key.len() <= MAX_KEY_BYTES && ![EXAMPLE_KEY, levels::KEY].contains(&key)
        };
        if let Some(key) = self.settings.keys().find(|key| !is_usable(key)) {
            let fix = "rename it; a key has letters, digits, '-', '_' and '.', and log-level and _example are taken";
            return Err(unfit(&format!("{key:?} cannot be the key of a setting"), fix));
        }
        // The example would give `null` as its default.
        let is_skipped = |(key, setting): &(&String, &Setting)| {
            self.defaults.get(key).is_none() && !matches!(setting.shape, Shape::Optional(_) | Shape::Yaml)
        };
        if let Some((key, _)) = self.settings.iter().find(is_skipped) {
            return Err(unfit(&format!("its default leaves out `{key}`"), "remove that field's skip_serializing"));
        }
        let refused = |why| unfit(&format!("it refuses its own default: {why}"), "make Default and Deserialize agree");
        (self.accepts)(&self.defaults).map_err(refused)
    }

    /// All that is wrong with a ConfigMap, worst first.
    pub fn check(&self, map: &ConfigMap) -> Vec<Fault> {
        let mut faults = self.read(map).err().unwrap_or_default();
        faults.extend(log_levels(map).err());
        let text_keys = map.data.iter().flat_map(BTreeMap::keys);
        let keys = text_keys.chain(map.binary_data.iter().flat_map(BTreeMap::keys));
        let unknown = keys.filter(|&key| key != EXAMPLE_KEY && !self.keys().any(|known| known == key));
        faults.extend(unknown.map(|key| Fault::unknown_key(key, self.keys())));
        faults.extend(example::edits(self, map));
        faults
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &str> {
        self.settings.keys().map(String::as_str).chain([levels::KEY])
    }

    /// The struct, as JSON that it takes; or all the bad values.
    pub(super) fn read(&self, map: &ConfigMap) -> Result<Value, Vec<Fault>> {
        let (mut given, mut faults) = (Vec::new(), Vec::new());
        for (key, Setting { shape, .. }) in &self.settings {
            match text_of(map, key) {
                Ok(None) => {}
                Ok(Some(text)) => match shape.read(text) {
                    Ok(value) => given.push(Given { key, text, shape, value }),
                    Err(why) => faults.push(Fault::bad_value(key, text, &why, &shape.describe())),
                },
                Err(fault) => faults.push(fault),
            }
        }
        let whole = self.with(&given);
        match (self.accepts)(&whole) {
            Ok(()) if faults.is_empty() => return Ok(whole),
            Ok(()) => {}
            Err(why) => faults.extend(self.blame(&given, &why)),
        }
        Err(faults)
    }

    fn with<'a>(&self, given: impl IntoIterator<Item = &'a Given<'a>>) -> Value {
        let mut whole = self.defaults.clone();
        if let Some(fields) = whole.as_object_mut() {
            fields.extend(given.into_iter().map(|it| (it.key.to_owned(), it.value.clone())));
        }
        whole
    }

    /// serde does not say which key it refused. It is one whose removal mends the struct, or else one that is refused alone.
    fn blame(&self, given: &[Given<'_>], why: &str) -> Vec<Fault> {
        let fault = |it: &Given<'_>, why: &str| {
            let wanted = format!("a value that is not refused (the default is {:?})", self.settings[it.key].default);
            let wanted = if matches!(it.shape, Shape::Yaml) { format!("YAML for {wanted}") } else { wanted };
            Fault::bad_value(it.key, it.text, why, &wanted)
        };
        let mends =
            |it: &&Given<'_>| (self.accepts)(&self.with(given.iter().filter(|other| other.key != it.key))).is_ok();
        let mut faults: Vec<_> = given.iter().filter(mends).map(|it| fault(it, why)).collect();
        if faults.is_empty() {
            faults.extend(given.iter().filter_map(|it| Some(fault(it, &(self.accepts)(&self.with([it])).err()?))));
        }
        if faults.is_empty() {
            let keys: Vec<_> = given.iter().map(|it| format!("`{}`", it.key)).collect();
            let (message, fix) =
                (format!("the settings do not go together: {why}"), format!("change {}", keys.join(" or ")));
            faults.push(Fault { kind: FaultKind::BadValue, key: "data".into(), message, fix });
        }
        faults
    }
}

struct Given<'a> {
    key: &'a str,
    text: &'a str,
    shape: &'a Shape,
    value: Value,
}

pub(super) fn log_levels(map: &ConfigMap) -> Result<LogLevels, Fault> {
    LogLevels::read(text_of(map, levels::KEY)?.unwrap_or_default())
}

/// `kubectl create configmap --from-file` puts a file that is not UTF-8 into `binaryData`, without a word.
fn text_of<'a>(map: &'a ConfigMap, key: &str) -> Result<Option<&'a str>, Fault> {
    if map.binary_data.as_ref().is_some_and(|binary| binary.contains_key(key)) {
        return Err(Fault {
            kind: FaultKind::BadValue,
            key: key.into(),
            message: format!("`{key}` is under binaryData, and a setting is text"),
            fix: format!("put `{key}` under data; if it comes from a file, save that as UTF-8"),
        });
    }
    Ok(map.data.as_ref().and_then(|data| data.get(key)).map(String::as_str))
}
