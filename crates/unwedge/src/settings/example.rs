//! The `_example` block: how it is written and stamped, and what someone has changed in it. No I/O.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use super::{
    SettingsType,
    fault::{Fault, FaultKind, quoted},
    levels::{self, LogLevels},
    schema::Schema,
    shape::{Shape, yaml},
};
use crate::client::as_yaml;

/// The key of the block that documents the settings.
pub const EXAMPLE_KEY: &str = "_example";
/// The annotation that holds the block's [checksum](example_checksum). It is Knative's, so that its tools work too.
pub const CHECKSUM_ANNOTATION: &str = "knative.dev/example-checksum";

const HEADING: &str = "\
# This block lists every setting with its default. EDITING IT HAS NO EFFECT.
# To change a setting, copy its line out of this block to sit directly under
# `data`, indented like `_example`, and keep the quotes.
";
const UNDO: &str = "undo the edit to `_example`, or apply the manifests again (server-side, with --force-conflicts)";

/// The checksum of an example, as Knative computes it. Line ends, empty lines and space around the whole do not count.
///
/// ```
/// assert_eq!(unwedge::internals::example_checksum("retries: 3\r\nmode: fast\r\n"), "cd6f09b7");
/// ```
pub fn example_checksum(example: &str) -> String {
    let lines = example.trim().replace("\r\n", "\n");
    let lines: Vec<_> = lines.split('\n').filter(|line| !line.is_empty()).collect();
    // Knative joins them with a backslash and an n.
    format!("{:08x}", crc32fast::hash(lines.join(r"\n").as_bytes()))
}

/// For the test kit: each way in which an example, or else the generated one, differs from the defaults of `T`.
#[doc(hidden)]
pub fn example_faults<T: SettingsType>(example: Option<&str>) -> Vec<String> {
    let schema = Schema::of::<T>();
    if let Err(mistake) = schema.validate() {
        return vec![mistake.to_string()];
    }
    let entries: Entries = match yaml(example.unwrap_or(&render(&schema))) {
        Ok(entries) => entries,
        Err(why) => return vec![why],
    };
    let missing = schema.settings.keys().filter(|key| !entries.contains_key(*key));
    let mut faults: Vec<_> = missing.map(|key| format!("`{key}` is missing")).collect();
    let map = ConfigMap { data: Some(entries.clone()), ..Default::default() };
    faults.extend(schema.check(&map).into_iter().map(|fault| fault.message));
    if let (Ok(read), Ok(defaults)) = (schema.read(&map), schema.read(&ConfigMap::default())) {
        for (key, text) in &entries {
            let is_same = match schema.settings.get(key) {
                Some(setting) => setting.shape.show(&read[key]) == setting.shape.show(&defaults[key]),
                None => key != levels::KEY || is_default(&schema, key, text),
            };
            if !is_same {
                let default = schema.settings.get(key).map_or("", |setting| &setting.default);
                faults.push(format!("`{key}` is {}, which does not read as the default, {default:?}", quoted(text)));
            }
        }
    }
    faults
}

type Entries = BTreeMap<String, String>;

pub(super) fn render(schema: &Schema) -> String {
    let entry = |key: &str, doc: &str, wanted: Option<String>, default: &str| {
        let wanted = wanted.map(|wanted| format!("Takes {wanted}."));
        // With a space at the end of a line, or a tab, kubectl shows the whole block as one quoted line.
        let comment = |line: &str| format!("# {}", line.replace(char::is_control, " ")).trim_end().to_owned() + "\n";
        let comments: String = doc.lines().chain(wanted.as_deref()).map(comment).collect();
        format!("\n{comments}{key}: {}\n", as_yaml(&default.into()))
    };
    let settings = schema.settings.iter().map(|(key, setting)| {
        let is_obvious = matches!(&setting.shape, Shape::Text(length) if length.describe("").is_empty());
        entry(key, &setting.doc, (!is_obvious).then(|| setting.shape.describe()), &setting.default)
    });
    let levels = entry(levels::KEY, levels::DOC, Some(levels::WANTED.into()), "");
    [HEADING.into()].into_iter().chain(settings).chain([levels]).collect()
}

/// An example that fits its checksum is as some version of the operator, or its packager, wrote it, whatever it says.
pub(super) fn edits(schema: &Schema, map: &ConfigMap) -> Vec<Fault> {
    let Some(example) = map.data.as_ref().and_then(|data| data.get(EXAMPLE_KEY)) else { return Vec::new() };
    let (checksum, stamp) = (example_checksum(example), map.annotations().get(CHECKSUM_ANNOTATION));
    let ours = example_checksum(&render(schema));
    if stamp == Some(&checksum) || checksum == ours {
        return Vec::new();
    }
    let edit = |key: &str, message, fix| Fault { kind: FaultKind::ExampleEdit, key: key.into(), message, fix };
    let entries = entries(example);
    let changed = entries.iter().filter(|(key, text)| !is_default(schema, key, text));
    let mut faults: Vec<_> = changed
        .map(|(key, text)| {
            let message = format!("`{key}` was set to {} inside `_example`, where it has no effect", quoted(text));
            let fix = format!("put `{key}: {}` directly under `data`, beside `_example`, and {UNDO}", quoted(text));
            edit(key, message, fix)
        })
        .collect();
    // Another version's example may never have had the key.
    if stamp == Some(&ours) {
        faults.extend(schema.keys().filter(|key| entries.iter().all(|(kept, _)| kept != key)).map(|key| {
            let message = format!("the line for `{key}` was removed from `_example` or broken, which has no effect");
            edit(key, message, format!("to set `{key}`, put a copy of its line directly under `data`, and {UNDO}"))
        }));
    }
    // With no checksum to go by, other words around the same defaults may just be another version's.
    if faults.is_empty() && stamp.is_some() {
        let message = "`_example` was edited, which has no effect: it only documents the settings";
        faults.push(edit(EXAMPLE_KEY, message.into(), format!("put settings directly under `data`, and {UNDO}")));
    }
    faults
}

/// An edit may have broken the YAML, or repeated a key. Each line is then read by itself.
fn entries(example: &str) -> Vec<(String, String)> {
    match yaml::<Entries>(example) {
        Ok(entries) => entries.into_iter().collect(),
        Err(_) => example.lines().filter_map(|line| yaml::<Entries>(line.trim()).ok()).flatten().collect(),
    }
}

fn is_default(schema: &Schema, key: &str, text: &str) -> bool {
    match schema.settings.get(key) {
        Some(setting) => setting.is_default(text),
        None => key == levels::KEY && LogLevels::read(text) == Ok(LogLevels::default()),
    }
}
