//! Puts a chart's files into a folder, and touches none there that it did not write.

use std::{collections::BTreeMap, fs, io, path::Path};

use serde_json::{Value, json};

use crate::error::{Error, Result};

/// Every file has it, in a comment.
const MARK: &str = "Written by `manifests --chart`, which replaces this file.";

pub(super) fn template(text: &str) -> String {
    format!("{{{{- /* {MARK} */}}}}\n{text}")
}

pub(super) fn yaml(text: &str) -> String {
    format!("# {MARK}\n{text}")
}

pub(super) fn json(mut schema: Value) -> Result<String> {
    (schema["$schema"], schema["$comment"]) = (json!("http://json-schema.org/draft-07/schema#"), json!(MARK));
    Ok(serde_json::to_string_pretty(&schema)? + "\n")
}

/// `files` are by their path in the folder. Templates that it wrote earlier, and that are not among them, go.
pub(super) fn write(folder: &Path, files: &BTreeMap<String, String>) -> Result<()> {
    let is_ours = |path: &Path| fs::read_to_string(path).is_ok_and(|text| text.contains(MARK));
    if let Some(other) = files.keys().map(|name| folder.join(name)).find(|path| path.exists() && !is_ours(path)) {
        let error = Error::internal(format!("{} was not written by this command", other.display()));
        return Err(error.fix("move it away, or give --chart another folder"));
    }
    let replace = || -> io::Result<()> {
        fs::create_dir_all(folder.join("templates"))?;
        for entry in fs::read_dir(folder.join("templates"))? {
            let entry = entry?;
            if is_ours(&entry.path()) && !files.contains_key(&format!("templates/{}", entry.file_name().display())) {
                fs::remove_file(entry.path())?;
            }
        }
        files.iter().try_for_each(|(name, text)| fs::write(folder.join(name), text))
    };
    replace().map_err(|error| {
        Error::internal(error)
            .within(format!("cannot write into {}", folder.display()))
            .fix("give --chart another folder")
    })
}
