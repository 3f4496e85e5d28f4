//! Checks that the `_example` of a settings ConfigMap tells the truth.
//!
//! ```
//! use unwedge_testkit::checks::settings;
//!
//! #[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! struct Settings {
//!     /// Whether to leave everything as it is.
//!     paused: bool,
//! }
//!
//! settings::generated_example::<Settings>()?;
//! # anyhow::Ok(())
//! ```

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use unwedge::{
    internals::{CHECKSUM_ANNOTATION, EXAMPLE_KEY, example_checksum, example_faults},
    settings::SettingsType,
};

use crate::documents;

/// Fails unless `T` is fit for settings, and each line of the example in its manifests reads as the default.
pub fn generated_example<T: SettingsType>() -> Result<()> {
    verdict(example_faults::<T>(None))
}

/// The same for the ConfigMap of this name in hand-written YAML. Its example must also have every setting of `T`, no
/// other key, and the right checksum.
pub fn written_example<T: SettingsType>(yaml: &str, name: &str) -> Result<()> {
    let mut maps = documents::parse(yaml)?;
    maps.retain(|object| object.types.as_ref().is_some_and(|types| types.kind == "ConfigMap"));
    let map =
        maps.iter().find(|map| map.name_any() == name).with_context(|| format!("there is no ConfigMap {name}"))?;
    let example = map.data["data"][EXAMPLE_KEY].as_str();
    let example = example.with_context(|| format!("ConfigMap {name} has no text {EXAMPLE_KEY} under data"))?;
    let mut faults = example_faults::<T>(Some(example));
    if map.annotations().get(CHECKSUM_ANNOTATION) != Some(&example_checksum(example)) {
        faults.push("its checksum is missing or wrong; run `unwedge example-checksum` on the file".into());
    }
    verdict(faults)
}

fn verdict(faults: Vec<String>) -> Result<()> {
    ensure!(faults.is_empty(), "the example of the settings is wrong:\n- {}", faults.join("\n- "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[derive(Default, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
    struct Settings {
        retries: u8,
        paused: bool,
    }

    fn check(example: &str, checksum: &str) -> Result<()> {
        let metadata = json!({"name": "a", "annotations": {CHECKSUM_ANNOTATION: checksum}});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {EXAMPLE_KEY: example}});
        written_example::<Settings>(&map.to_string(), "a")
    }

    #[test]
    fn a_written_example_must_be_whole_true_and_stamped() {
        let good = "# Tries.\nretries: 0\npaused: \"No\"\n";
        check(good, &example_checksum(good)).unwrap();
        assert!(check(good, "00000000").unwrap_err().to_string().contains("checksum is missing or wrong"));
        let cases = [
            ("retries: 1\npaused: no", "`retries` is \"1\", which does not read as the default, \"0\""),
            ("retries: x\npaused: no", "`retries` is \"x\": it is not a number"),
            ("retries: 0", "`paused` is missing"),
            ("retries: 0\npaused: no\nretry: 0", "`retry` is not a setting"),
            ("retries: 0\npaused: no\nlog-level: debug", "`log-level` is \"debug\""),
            ("retries: [", "does not parse"),
        ];
        for (example, expected) in cases {
            let error = check(example, &example_checksum(example)).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }

    #[test]
    fn a_default_that_no_text_reads_as_is_found() {
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        struct Padded {
            prefix: String,
        }
        impl Default for Padded {
            fn default() -> Self {
                Self { prefix: "Dear ".into() }
            }
        }
        generated_example::<Settings>().unwrap();
        assert!(generated_example::<Padded>().unwrap_err().to_string().contains("`prefix` is \"Dear \""));
    }
}
