//! A chart's values, and the places in its objects that they fill.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    client::as_yaml,
    error::{Error, Result},
};

const POD: &str = "/spec/template/spec";
const CONTAINER: &str = "/spec/template/spec/containers/0";
const NAME_PATTERN: &str = "^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";
const IMAGE: &str = concat!(
    r#"print $.Values.image.repository (and $.Values.image.tag (print ":" $.Values.image.tag) | default "") "#,
    r#"(and $.Values.image.digest (print "@" $.Values.image.digest) | default "")"#
);

/// By key, each with its default and its help.
#[derive(Default)]
pub(super) struct Values(BTreeMap<Vec<String>, (Value, String)>);

impl Values {
    /// The first declaration of a key holds.
    pub fn declare(&mut self, key: &str, default: Value, help: &str) {
        self.0.entry(key.split('.').map(String::from).collect()).or_insert((default, help.into()));
    }

    pub fn to_yaml(&self) -> Result<String> {
        let is_word = |word: &String| word.starts_with(char::is_alphabetic) && word.chars().all(char::is_alphanumeric);
        let (mut text, mut last): (_, &[String]) = (String::new(), &[]);
        for (key, (default, help)) in &self.0 {
            if !key.iter().all(is_word) || (!last.is_empty() && key.starts_with(last)) {
                let error = Error::internal(format!("{:?} cannot name a value of the chart", key.join(".")));
                return Err(error.fix("join words of letters and digits with dots, and put none below another value"));
            }
            for depth in key.iter().zip(last).take_while(|(a, b)| a == b).count()..key.len() {
                let (indent, word) = ("  ".repeat(depth), &key[depth]);
                text += if depth == 0 { "\n" } else { "" };
                text += &match depth + 1 == key.len() {
                    true => format!(
                        "{indent}# {}\n{indent}{word}: {}\n",
                        help.replace(char::is_control, " "),
                        as_yaml(default)
                    ),
                    false => format!("{indent}{word}:\n"),
                };
            }
            last = key;
        }
        Ok(text)
    }

    /// It refuses a misspelt key, and `"false"` for `false`. The API server judges the rest.
    pub fn to_schema(&self) -> Value {
        // Helm and parent charts add these two.
        let mut schema = json!({"properties": {"global": {}, "enabled": {"type": "boolean"}}});
        for (key, (default, help)) in &self.0 {
            let place = key.iter().fold(&mut schema, |parent, word| {
                (parent["type"], parent["additionalProperties"]) = (json!("object"), json!(false));
                &mut parent["properties"][word]
            });
            *place = match default {
                Value::Bool(_) => json!({"type": "boolean"}),
                Value::Number(_) => json!({"type": "integer", "minimum": 0}),
                // An empty map is a common way to write "none".
                Value::String(_) => json!({"type": ["string", "object"], "maxProperties": 0}),
                Value::Array(_) => json!({"type": ["array", "object"], "maxProperties": 0}),
                _ => json!({"type": "object"}),
            };
            place["description"] = json!(help);
        }
        schema
    }
}

/// Has the items of a list be names, since they go into the middle of strings.
pub(super) fn only_names(schema: &mut Value, key: &str) {
    let place = key.split('.').fold(schema, |parent, word| &mut parent["properties"][word]);
    place["items"] = json!({"type": "string", "pattern": NAME_PATTERN});
}

/// A field that a value fills.
pub(super) struct Hole {
    /// A JSON pointer.
    parent: String,
    field: &'static str,
    expression: String,
    way: Way,
}

enum Way {
    /// The value is the field.
    Always,
    /// The same, and an empty one leaves it out.
    UnlessEmpty,
    AddsItems,
    /// Beside these, which it cannot change.
    AddsEntries(Vec<String>),
}

impl Hole {
    /// Puts `token` where the value goes, so that it ends a line of the object's YAML.
    pub fn mark(&self, object: &mut Value, token: &str) {
        let Some(parent) = object.pointer_mut(&self.parent) else { return };
        match (&self.way, &mut parent[self.field]) {
            (Way::AddsItems, Value::Array(items)) => items.push(json!(token)),
            (Way::AddsEntries(_), entries) => entries[token] = json!(token),
            (_, field) => *field = json!(token),
        }
    }

    /// The template for that line, of which `before` is the rest.
    pub fn fill(&self, before: &str) -> String {
        let (expression, start) = (&self.expression, before.trim_start());
        let (opening, line) = match &self.way {
            Way::AddsItems => (format!("range {expression}"), format!("{before}{{{{ toJson . }}}}")),
            Way::AddsEntries(taken) => {
                let taken: String = taken.iter().map(|key| format!(" {}", json!(key))).collect();
                let indent = &before[..before.len() - start.len()];
                let entry = format!("{indent}{{{{ quote $key }}}}: {{{{ quote $value }}}}");
                (format!("range $key, $value := omit ({expression} | default dict){taken}"), entry)
            }
            // The first field of a list's item holds its dash.
            Way::UnlessEmpty if !start.starts_with("- ") => {
                (format!("with {expression}"), format!("{before}{{{{ toJson . }}}}"))
            }
            _ => return format!("{before}{{{{ {expression} | toJson }}}}"),
        };
        format!("{{{{- {opening} }}}}\n{line}\n{{{{- end }}}}")
    }
}

/// The holes in an object. Their values are declared, with what the object has as their defaults.
pub(super) fn holes(object: &Value, deployments: &[(String, String)], values: &mut Values) -> Vec<Hole> {
    let mut holes = Holes { object, values, found: Vec::new() };
    let selects = "Labels by which Prometheus selects it";
    match object["kind"].as_str() {
        Some("ServiceMonitor") => holes.adds("serviceMonitor.labels", "/metadata", "labels", json!({}), selects),
        Some("PrometheusRule") => holes.adds("alerts.labels", "/metadata", "labels", json!({}), selects),
        Some("Deployment") => {
            let own = deployments.iter().find(|(name, _)| object["metadata"]["name"] == *name);
            own.into_iter().for_each(|(_, key)| holes.of_a_deployment(key));
        }
        _ => {}
    }
    holes.found
}

struct Holes<'a> {
    object: &'a Value,
    values: &'a mut Values,
    found: Vec<Hole>,
}

impl Holes<'_> {
    fn of_a_deployment(&mut self, under: &str) {
        self.image();
        let key = |word: &str| format!("{under}.{word}").trim_start_matches('.').to_owned();
        let replicas = self.given("/spec", "replicas").cloned().unwrap_or(json!(1));
        self.values.declare(&key("replicas"), replicas, "How many pods to run");
        self.push("/spec", "replicas", format!("$.Values.{}", key("replicas")), Way::Always);
        for (word, parent, field, empty, help) in [
            ("resources", CONTAINER, "resources", json!({}), "The container's requests and limits"),
            ("affinity", POD, "affinity", json!({}), "The pods' affinity"),
            ("priorityClassName", POD, "priorityClassName", json!(""), "The pods' priority class"),
            ("podSecurityContext", POD, "securityContext", json!({}), "Set a field to null to drop it"),
        ] {
            self.replaces(&key(word), parent, field, empty, help);
        }
        for (word, parent, field, empty, help) in [
            ("extraArgs", CONTAINER, "args", json!([]), "Further flags. They come last, and so win"),
            ("extraEnv", CONTAINER, "env", json!([]), "Further environment variables"),
            ("extraVolumeMounts", CONTAINER, "volumeMounts", json!([]), "Further mounts of the container"),
            ("extraVolumes", POD, "volumes", json!([]), "Further volumes of the pods"),
            ("tolerations", POD, "tolerations", json!([]), "The taints that the pods tolerate"),
            ("topologySpreadConstraints", POD, "topologySpreadConstraints", json!([]), "How to spread the pods"),
            ("nodeSelector", POD, "nodeSelector", json!({}), "Labels that their nodes must have"),
            ("podLabels", "/spec/template/metadata", "labels", json!({}), "Further labels of the pods"),
            ("podAnnotations", "/spec/template/metadata", "annotations", json!({}), "Further annotations of the pods"),
        ] {
            self.adds(&key(word), parent, field, empty, help);
        }
    }

    fn image(&mut self) {
        let image = self.given(CONTAINER, "image").and_then(Value::as_str).unwrap_or_default().to_owned();
        let (name, digest) = image.split_once('@').unwrap_or((&image, ""));
        // A colon before a slash is a registry's port.
        let (repository, tag) = name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).unwrap_or((name, ""));
        self.values.declare("image.repository", json!(repository), "The image, whose entry point is the operator");
        self.values.declare("image.tag", json!(tag), "Its tag, in quotes");
        self.values.declare("image.digest", json!(digest), "Its digest. If there is one, the tag decides nothing");
        self.push(CONTAINER, "image", IMAGE.into(), Way::Always);
        self.replaces("image.imagePullPolicy", CONTAINER, "imagePullPolicy", json!(""), "When to pull it");
        self.adds("imagePullSecrets", POD, "imagePullSecrets", json!([]), "Secrets to pull by, each as {name: NAME}");
    }

    fn given(&self, parent: &str, field: &str) -> Option<&Value> {
        self.object.pointer(parent)?.get(field)
    }

    fn replaces(&mut self, key: &str, parent: &str, field: &'static str, empty: Value, help: &str) {
        self.values.declare(key, self.given(parent, field).cloned().unwrap_or(empty), help);
        self.push(parent, field, format!("$.Values.{key}"), Way::UnlessEmpty);
    }

    fn adds(&mut self, key: &str, parent: &str, field: &'static str, empty: Value, help: &str) {
        self.values.declare(key, empty, help);
        let way = match self.given(parent, field) {
            Some(Value::Array(items)) if !items.is_empty() => Way::AddsItems,
            Some(Value::Object(entries)) if !entries.is_empty() => Way::AddsEntries(entries.keys().cloned().collect()),
            _ => Way::UnlessEmpty,
        };
        self.push(parent, field, format!("$.Values.{key}"), way);
    }

    fn push(&mut self, parent: &str, field: &'static str, expression: String, way: Way) {
        self.found.push(Hole { parent: parent.into(), field, expression, way });
    }
}
