//! Reads Kubernetes objects from YAML or JSON, as kubectl would.

use anyhow::{Context, Result, bail, ensure};
use kube::api::DynamicObject;
use serde_json::Value;

/// The objects in a text. Empty documents are skipped, and a `List` stands for its items.
pub(crate) fn parse(text: &str) -> Result<Vec<DynamicObject>> {
    let text = text.trim_start_matches('\u{feff}');
    // JSON values may follow each other with no `---`, and may escape characters in ways that YAML does not.
    let documents = match serde_json::Deserializer::from_str(text).into_iter().collect() {
        Ok(documents) => documents,
        Err(_) => {
            let options = serde_saphyr::options! { budget: None, legacy_octal_numbers: true, with_snippet: false };
            serde_saphyr::from_multiple_with_options::<Value>(text, options).context("it is neither YAML nor JSON")?
        }
    };
    let mut objects = Vec::new();
    for (index, document) in documents.into_iter().enumerate() {
        collect(document, &mut objects).with_context(|| format!("document {}", index + 1))?;
    }
    Ok(objects)
}

fn collect(mut document: Value, objects: &mut Vec<DynamicObject>) -> Result<()> {
    let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array();
    match document {
        Value::Null => Ok(()),
        Value::Array(items) => items.into_iter().try_for_each(|item| collect(item, objects)),
        Value::Object(_) if is_list => collect(document["items"].take(), objects),
        Value::Object(_) => {
            objects.push(object(document)?);
            Ok(())
        }
        _ => bail!("it is not a Kubernetes object; write a mapping with apiVersion, kind and metadata"),
    }
}

fn object(document: Value) -> Result<DynamicObject> {
    for (field, pointer) in [("apiVersion", "/apiVersion"), ("kind", "/kind"), ("metadata.name", "/metadata/name")] {
        let value = document.pointer(pointer).filter(|value| !value.is_null() && *value != "");
        let value = value.with_context(|| format!("it has no {field}; add one"))?;
        ensure!(value.is_string(), "its {field}, {value}, is not a string; put it in quotes");
    }
    let mut object: DynamicObject = serde_json::from_value(document).context("its metadata is malformed")?;
    // What `kubectl get -o yaml` adds belongs to the cluster that it came from, and would be refused.
    let metadata = &mut object.metadata;
    (metadata.uid, metadata.resource_version, metadata.managed_fields) = (None, None, None);
    (metadata.creation_timestamp, metadata.generation) = (None, None);
    Ok(object)
}

#[cfg(test)]
mod tests {
    use super::*;

    const YAML: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n";
    const JSON: &str = "{\n\t\"apiVersion\": \"v1\", \"kind\": \"ConfigMap\", \"metadata\": {\"name\": \"a\"}}";

    #[test]
    fn files_are_read_as_people_save_them() {
        let cases = [
            (String::new(), 0),
            ("# nothing\n---\n---\n".into(), 0),
            (format!("\u{feff}---\n{YAML}---\n# gap\n---\n{YAML}...\n").replace('\n', "\r\n"), 2),
            (format!("{JSON}\n{JSON}"), 2),
            (format!("[{JSON}]"), 1),
            (format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{JSON}, {JSON}]}}"#), 2),
            (format!("{YAML}---\n").repeat(2000), 2000),
        ];
        for (text, count) in cases {
            assert_eq!(parse(&text).unwrap().len(), count, "{text}");
        }
    }

    #[test]
    fn file_modes_are_octal_and_an_export_loses_its_identity() {
        let objects = parse(&format!("{YAML}  uid: x\n  resourceVersion: '7'\nmode: 0644\n")).unwrap();
        assert_eq!(objects[0].data["mode"], 0o644);
        assert_eq!((&objects[0].metadata.uid, &objects[0].metadata.resource_version), (&None, &None));
    }

    #[test]
    fn errors_name_the_place_and_the_cause() {
        let cases = [
            (format!("{YAML}---\nkind: Pod"), "document 2: it has no apiVersion"),
            (YAML.replace("name: a", "name: 7"), "its metadata.name, 7, is not a string"),
            ("hello".into(), "not a Kubernetes object"),
            (format!("{YAML}data: [\n"), "line 5"),
        ];
        for (text, expected) in cases {
            let error = format!("{:#}", parse(&text).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
