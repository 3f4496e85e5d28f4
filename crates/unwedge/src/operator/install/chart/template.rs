//! Turns objects into the lines of templates.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::{
    values::{self, Values},
    variants::{NAMESPACE, Switch, Variant},
};
use crate::error::{Error, Result};

/// The file for combinations of values that the operator refuses.
pub(super) const REFUSALS: &str = "refusals";
/// Follows a placeholder that is a whole string, which YAML might take for a number or a boolean.
const WHOLE: &str = "-alone";
const HOLE: &str = "unwedge-hole-";

pub(super) struct Templates<'a> {
    /// Each with its placeholder.
    lists: Vec<(String, &'a Switch)>,
    deployments: &'a [(String, String)],
    values: &'a mut Values,
    /// Most objects are the same in most variants.
    known: HashMap<Value, Vec<String>>,
}

impl<'a> Templates<'a> {
    pub fn new(switches: &'a [Switch], deployments: &'a [(String, String)], values: &'a mut Values) -> Self {
        let lists = switches.iter().filter_map(|switch| Some((switch.placeholder()?, switch))).collect();
        Self { lists, deployments, values, known: HashMap::new() }
    }

    /// The file and the lines of each object. A line may hold several, which then stay together.
    pub fn of(&mut self, variant: &Variant) -> Result<Vec<(String, Vec<String>)>> {
        let objects = match variant {
            Ok(objects) => objects,
            Err(refusal) => return Ok(vec![(REFUSALS.into(), vec![format!("{{{{- fail {} }}}}", json!(refusal))])]),
        };
        let mut files = Vec::new();
        // Helm makes the release's namespace, and must not delete it with all that others keep there.
        for object in objects.iter().filter(|it| it["kind"] != "Namespace" || it["metadata"]["name"] != NAMESPACE) {
            let object = self.named_apart(object, objects);
            let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
            let file = format!("{kind}-{name}").to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
            if !self.known.contains_key(&object) {
                let lines = self.lines(object.clone())?;
                self.known.insert(object.clone(), lines);
            }
            files.push((file, self.known[&object].clone()));
        }
        Ok(files)
    }

    fn list_of(&self, text: &Value) -> Option<&'a Switch> {
        self.lists.iter().find(|(placeholder, _)| text == placeholder).map(|(_, list)| *list)
    }

    /// Roles of one name in two namespaces would clash in a release where those namespaces are the same.
    fn named_apart(&self, original: &Value, all: &[Value]) -> Value {
        let (mut object, metadata) = (original.clone(), &original["metadata"]);
        let suffix = match &metadata["namespace"] {
            namespace if namespace == NAMESPACE => "home",
            namespace if self.list_of(namespace).is_some() => "watched",
            _ => return object,
        };
        let has_twin =
            |name: &Value| all.iter().filter(|it| it["kind"] == "Role" && it["metadata"]["name"] == *name).count() > 1;
        let places: &[_] = match original["kind"].as_str() {
            Some("Role") => &["metadata"],
            Some("RoleBinding") if original["roleRef"]["name"] == metadata["name"] => &["metadata", "roleRef"],
            _ => &[],
        };
        for place in places.iter().filter(|_| has_twin(&metadata["name"])) {
            object[place]["name"] = json!(format!("{}-{suffix}", metadata["name"].as_str().unwrap_or_default()));
        }
        object
    }

    fn lines(&mut self, mut object: Value) -> Result<Vec<String>> {
        let each = self.list_of(&object["metadata"]["namespace"]);
        let mut opening = each.map(range);
        if object["kind"] == "CustomResourceDefinition" {
            // Deleting it would delete all of its objects. The folder crds/ would keep it too, but never upgrade it.
            object["metadata"]["annotations"]["helm.sh/resource-policy"] = json!("keep");
            self.values.declare("crds.enabled", json!(true), "Install and upgrade the CRDs. Helm never deletes them");
            opening = Some("{{- if $.Values.crds.enabled }}".into());
        }
        let holes = values::holes(&object, self.deployments, self.values);
        for (number, hole) in holes.iter().enumerate() {
            hole.mark(&mut object, &format!("{HOLE}{number}"));
        }
        self.mark_whole_placeholders(&mut object);
        object.sort_all_objects();

        let mut lines = vec![opening.iter().fold("---".into(), |start, opening| format!("{opening}\n{start}"))];
        for line in serde_saphyr::to_string(&object)?.lines() {
            let hole = line
                .rsplit_once(HOLE)
                .and_then(|(before, number)| Some((before, holes.get(number.parse::<usize>().ok()?)?)));
            lines.push(match hole {
                Some((before, hole)) => hole.fill(before),
                None => self.line(line, each)?,
            });
        }
        // As one line, or the merge could give its end to another object's beginning.
        Ok(if opening.is_some() { vec![lines.join("\n") + "\n{{- end }}"] } else { lines })
    }

    fn mark_whole_placeholders(&self, value: &mut Value) {
        match value {
            Value::String(text) if text == NAMESPACE || self.lists.iter().any(|(item, _)| item == text) => {
                text.push_str(WHOLE);
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.mark_whole_placeholders(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.mark_whole_placeholders(field)),
            _ => {}
        }
    }

    /// `each` is the list for whose items the whole object is repeated.
    fn line(&self, text: &str, each: Option<&Switch>) -> Result<String> {
        let mut line = substitute(&text.replace("{{", r#"{{ "{{" }}"#), NAMESPACE, "$.Release.Namespace");
        for (placeholder, list) in self.lists.iter().filter(|(placeholder, _)| text.contains(placeholder)) {
            let is_an_item = text.trim_start().strip_prefix("- ").is_some_and(|item| !item.contains(' '));
            line = if each.is_some_and(|each| each.key == list.key) {
                substitute(&line, placeholder, "$item")
            } else if list.is_joined && !text.contains(&format!("{placeholder}{WHOLE}")) {
                substitute(&line, placeholder, &format!(r#"join "," $.Values.{}"#, list.key))
            } else if is_an_item {
                format!("{}\n{}\n{{{{- end }}}}", range(list), substitute(&line, placeholder, "$item"))
            } else {
                let error = Error::internal(format!("the list {} reaches the line {:?}", list.key, text.trim()));
                return Err(error.fix("in the manifests, let its items be only items of lists, with no spaces"));
            };
        }
        Ok(line)
    }
}

fn range(list: &Switch) -> String {
    format!("{{{{- range $item := uniq $.Values.{} }}}}", list.key)
}

fn substitute(line: &str, placeholder: &str, expression: &str) -> String {
    line.replace(&format!("{{{placeholder}"), &format!(r#"{{{{ "{{" }}}}{placeholder}"#))
        .replace(&format!("{placeholder}{WHOLE}"), &format!("{{{{ {expression} | quote }}}}"))
        .replace(placeholder, &format!("{{{{ {expression} }}}}"))
}
