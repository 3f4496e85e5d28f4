//! Finds the examples in a text, and the smallest edit that gives each its checksum. No I/O.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_saphyr::granit_parser::{ScalarStyle, StructureStyle};
use unwedge::internals::{CHECKSUM_ANNOTATION, EXAMPLE_KEY, example_checksum};

use super::outline::{Form, Node, Outline};

const MERGE_KEY: &str = "<<";
const PATH: [&str; 3] = ["metadata", "annotations", CHECKSUM_ANNOTATION];

/// One ConfigMap that has an example.
pub struct Example {
    pub name: String,
    pub line: usize,
    pub checksum: String,
    /// What is wrong with its annotation.
    pub fault: Option<String>,
    /// Or why there can be none.
    edit: Result<Edit, &'static str>,
}

type Edit = (Range<usize>, String);

pub fn examples(text: &str) -> Result<Vec<Example>> {
    let (outline, mut found) = (Outline::parse(text)?, Vec::new());
    for document in outline.documents() {
        let list = outline.get(document, "items").unwrap_or(document);
        let is_list = matches!(list.form, Form::Sequence);
        for object in if is_list { outline.children(list).collect() } else { vec![document] } {
            found.extend(example(text, &outline, object).with_context(|| format!("line {}", object.line))?);
        }
    }
    Ok(found)
}

/// The text with every checksum right.
pub fn stamped<'a>(text: &str, found: impl Iterator<Item = &'a Example>) -> Result<String> {
    let mut edits = Vec::new();
    for Example { line, checksum, edit, .. } in found.filter(|example| example.fault.is_some()) {
        let by_hand = |why| anyhow!("line {line}: {why}; write {CHECKSUM_ANNOTATION}: \"{checksum}\" there yourself");
        edits.push(edit.as_ref().map_err(by_hand)?);
    }
    edits.sort_by_key(|(bytes, _)| bytes.start);
    let (mut stamped, mut done) = (String::new(), 0);
    for (bytes, new) in edits {
        stamped.extend([text.get(done..bytes.start).context("two ConfigMaps share their annotations")?, new]);
        done = bytes.end;
    }
    stamped.push_str(&text[done..]);
    let is_right = examples(&stamped).is_ok_and(|again| again.iter().all(|example| example.fault.is_none()));
    ensure!(is_right, "its metadata is laid out too oddly to edit; --check prints the checksum to write there");
    Ok(stamped)
}

fn example(text: &str, outline: &Outline, object: &Node) -> Result<Option<Example>> {
    let at = |path: &[&str]| path.iter().try_fold(object, |node, key| outline.get(node, key));
    // Only these two kinds have `data`. So a misspelled `ConfigMap` does not slip through the check.
    let is_config_map = at(&["kind"]).and_then(Node::text) != Some("Secret");
    let Some(example) = at(&["data", EXAMPLE_KEY]).filter(|_| is_config_map) else { return Ok(None) };
    let Some(block) = example.text() else { bail!("its {EXAMPLE_KEY} is not text; write `{EXAMPLE_KEY}: |`") };
    let checksum = example_checksum(if example.is_null() { "" } else { block });
    let has_metadata = at(&["metadata"]).is_some_and(|node| matches!(node.form, Form::Mapping(_)));
    ensure!(has_metadata, "it has an {EXAMPLE_KEY} but no metadata; add that, with a name");

    let fault = match at(&PATH).filter(|stamp| !stamp.is_null()).map(|stamp| &stamp.form) {
        None => Some("its checksum is missing".into()),
        // The server refuses an annotation that YAML reads as a number.
        Some(Form::Scalar(stamp, ScalarStyle::Plain)) if *stamp == checksum && is_number(stamp) => {
            Some("its checksum needs quotes".into())
        }
        Some(Form::Scalar(stamp, _)) => (*stamp != checksum).then(|| format!("its checksum is {stamp:?}")),
        Some(_) => Some("its checksum is not text".into()),
    };
    let name = at(&["metadata", "name"]).and_then(Node::text).unwrap_or("with no name").into();
    Ok(Some(Example { name, line: object.line, edit: edit(text, outline, object, &checksum), checksum, fault }))
}

fn is_number(hex: &str) -> bool {
    hex.parse::<f64>().is_ok() || hex.strip_prefix("0b").is_some_and(|bits| u8::from_str_radix(bits, 2).is_ok())
}

/// Follows [`PATH`] as far as it exists, and writes the rest in the style of what is around it.
fn edit(text: &str, outline: &Outline, object: &Node, checksum: &str) -> Result<Edit, &'static str> {
    let (mut parent, mut key, mut value, mut rest) = (object, object, object, &PATH[..]);
    let mut is_shared = object.is_shared;
    while let Some(entry) = rest.first().and_then(|name| outline.entry(value, name)) {
        (parent, (key, value), rest) = (value, entry, &rest[1..]);
        is_shared |= value.is_shared;
    }
    // A key of its own would hide the annotations that a merge brings.
    if is_shared || (rest.len() == 2 && outline.get(value, MERGE_KEY).is_some()) {
        return Err("its metadata is shared through a YAML alias");
    }
    let quoted = format!("\"{checksum}\"");
    let flow = |keys: &[&str]| keys.iter().rev().fold(quoted.clone(), |inner, key| format!("{{\"{key}\": {inner}}}"));
    let lines_below_key = |indent: usize, step: usize| {
        let end = text[key.bytes.end..].find(['\r', '\n']).map_or(text.len(), |length| key.bytes.end + length);
        let line_end = line_end(&text[end..]).or_else(|| line_end(text)).unwrap_or("\n");
        let line = |(depth, key)| format!("{line_end}{}{key}:", " ".repeat(indent + depth * step));
        (end..end, format!("{} {quoted}", rest.iter().enumerate().map(line).collect::<String>()))
    };
    let first = outline.children(value).next();
    match &value.form {
        Form::Mapping(StructureStyle::Block) if !rest.is_empty() => {
            let indent = first.map_or(value.column, |first| first.column);
            Ok(lines_below_key(indent, indent.saturating_sub(key.column).max(1)))
        }
        Form::Mapping(_) if !rest.is_empty() => {
            let (inside, comma) = (value.bytes.start + 1, if first.is_some() { "," } else { "" });
            let gap = &text[inside..][..text[inside..].find(|c: char| !c.is_whitespace()).unwrap_or(0)];
            let after = if gap.is_empty() && first.is_some() { " " } else { "" };
            Ok((inside..inside, format!("{gap}\"{}\": {}{comma}{after}", rest[0], flow(&rest[1..]))))
        }
        Form::Scalar(..)
            if value.is_null() && text.get(value.bytes.clone()) != value.text().filter(|it| !it.is_empty()) =>
        {
            // Nothing follows the key's colon.
            if !rest.is_empty() && matches!(parent.form, Form::Mapping(StructureStyle::Block)) {
                return Ok(lines_below_key(key.column + 2, 2));
            }
            let colon = text[key.bytes.end..].find(':').map_or(text.len(), |length| key.bytes.end + length + 1);
            Ok((colon..colon, format!(" {}", flow(rest))))
        }
        Form::Scalar(_, ScalarStyle::Plain | ScalarStyle::SingleQuoted | ScalarStyle::DoubleQuoted)
            if rest.is_empty() || value.is_null() =>
        {
            Ok((value.bytes.clone(), flow(rest)))
        }
        _ => Err("its annotations are not a mapping of one-line texts"),
    }
}

/// The first in the text.
fn line_end(text: &str) -> Option<&'static str> {
    let from = &text[text.find(['\r', '\n'])?..];
    ["\r\n", "\n", "\r"].into_iter().find(|end| from.starts_with(end))
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATA: &str = "data:\n  _example: |\n    retries: 3\n";

    fn stamp(text: &str) -> Result<String> {
        stamped(text, examples(text)?.iter())
    }

    #[test]
    fn the_annotation_is_written_in_the_style_around_it() {
        let cases = [
            (
                "metadata: # é\n  # who\n  name: a\n",
                "metadata: # é\n  annotations:\n    KEY: SUM\n  # who\n  name: a\n",
            ),
            ("metadata:\n    name: a\n", "metadata:\n    annotations:\n        KEY: SUM\n    name: a\n"),
            ("metadata:\n  annotations:\n   x: y\n", "metadata:\n  annotations:\n   KEY: SUM\n   x: y\n"),
            (
                "metadata:\n  annotations: # none\n  name: a\n",
                "metadata:\n  annotations: # none\n    KEY: SUM\n  name: a\n",
            ),
            ("metadata:\n  annotations: {}\n", "metadata:\n  annotations: {\"KEY\": SUM}\n"),
            ("metadata:\n  annotations: ~\n", "metadata:\n  annotations: {\"KEY\": SUM}\n"),
            ("metadata:\n  annotations: null # x\n", "metadata:\n  annotations: {\"KEY\": SUM} # x\n"),
            ("metadata: {name: a}\n", "metadata: {\"annotations\": {\"KEY\": SUM}, name: a}\n"),
            ("metadata:\n  annotations:\n    KEY: 'old'  # x\n", "metadata:\n  annotations:\n    KEY: SUM  # x\n"),
            ("metadata:\n  annotations:\n    KEY: 123 # x\n", "metadata:\n  annotations:\n    KEY: SUM # x\n"),
            ("metadata:\n  annotations:\n    KEY: \"\"\n", "metadata:\n  annotations:\n    KEY: SUM\n"),
            (
                "metadata:\n  annotations:\n    KEY:\n  name: a\n",
                "metadata:\n  annotations:\n    KEY: SUM\n  name: a\n",
            ),
            ("metadata:\n  annotations:\n    KEY: 50242b7f\n", "metadata:\n  annotations:\n    KEY: 50242b7f\n"),
            ("metadata: &unused\n  name: a\n", "metadata: &unused\n  annotations:\n    KEY: SUM\n  name: a\n"),
        ];
        for (before, after) in cases {
            for line_end in ["\n", "\r\n"] {
                let whole = |head: &str| {
                    let text = format!("---\n# gap\n---\nkind: Secret\n{DATA}---\nkind: ConfigMap\n{head}{DATA}");
                    text.replace("KEY", CHECKSUM_ANNOTATION).replace("SUM", "\"50242b7f\"").replace('\n', line_end)
                };
                assert_eq!(stamp(&whole(before)).unwrap(), whole(after));
            }
        }
    }

    #[test]
    fn json_stays_json_and_each_item_of_a_list_is_stamped() {
        let map =
            serde_json::json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"_example": "retries: 3"}});
        let list = serde_json::json!({"kind": "List", "items": [map, map]});
        for text in [format!("{list}"), format!("{list:#}")] {
            let stamped: serde_json::Value = serde_json::from_str(&stamp(&text).unwrap()).unwrap();
            for item in [0, 1] {
                assert_eq!(stamped["items"][item]["metadata"]["annotations"][CHECKSUM_ANNOTATION], "50242b7f");
            }
        }
    }

    #[test]
    fn a_checksum_that_reads_as_a_number_gets_quotes() {
        let text = format!("metadata:\n  annotations:\n    {CHECKSUM_ANNOTATION}: 00000000\ndata:\n  _example: ' '\n");
        assert_eq!(stamp(&text).unwrap(), text.replace("00000000", "\"00000000\""));
    }

    #[test]
    fn what_cannot_be_stamped_safely_is_refused() {
        let cases = [
            (DATA.to_owned(), "no metadata"),
            (
                format!("metadata: &m\n  name: a\nother: *m\n{DATA}"),
                "alias; write knative.dev/example-checksum: \"50242b7f\"",
            ),
            (format!("base: &m {{annotations: {{a: b}}}}\nmetadata:\n  <<: *m\n{DATA}"), "alias"),
            (format!("metadata:\n  annotations: [a]\n{DATA}"), "not a mapping"),
            ("metadata: {name: a}\ndata:\n  _example:\n    retries: 3\n".into(), "write `_example: |`"),
            (format!("{DATA}metadata: [\n"), "not valid YAML"),
        ];
        for (text, expected) in cases {
            let error = format!("{:#}", stamp(&text).unwrap_err());
            assert!(error.contains(expected), "{error}");
        }
    }
}
