//! Checks that a conversion loses nothing.
//!
//! ```
//! # fn example(conversion: unwedge::webhook::Conversion) -> anyhow::Result<()> {
//! use unwedge_testkit::checks::conversion::round_trips;
//!
//! round_trips(&conversion, "{apiVersion: example.com/v1, kind: Timer, metadata: {name: tea}, spec: {seconds: 180}}")
//! # }
//! ```

use anyhow::{Result, anyhow, bail, ensure};
use serde_json::Value;
use unwedge::webhook::Conversion;

use super::made_up::from_schema;
use crate::documents;

/// How many objects are made up for each version.
const MADE_UP: u64 = 200;

/// Fails unless each object comes back the same from each other version, and names the first field that does not.
///
/// The objects are those of `yaml` that have the conversion's type, and 200 for each version that are made from its
/// schema, the same on every run. A made-up object that cannot be converted fails too, since the API server would store
/// it; only a field with a `pattern`, a `format` or a CEL rule is left to your samples.
pub fn round_trips(conversion: &Conversion, yaml: &str) -> Result<()> {
    let crd = serde_json::to_value(conversion.crd().map_err(|error| anyhow!("{error}"))?)?;
    let (group, kind) = (crd["spec"]["group"].as_str().unwrap_or_default(), &crd["spec"]["names"]["kind"]);
    let given = if yaml.trim().is_empty() { Vec::new() } else { documents::parse(yaml)? };
    let mut samples = given.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>()?;
    samples.retain(|sample| sample["kind"] == *kind);
    ensure!(given.is_empty() || !samples.is_empty(), "none of the samples is a {kind}");

    for version in crd["spec"]["versions"].as_array().into_iter().flatten() {
        let api_version = format!("{group}/{}", version["name"].as_str().unwrap_or_default());
        let made_up = (0..MADE_UP).filter_map(|seed| from_schema(&version["schema"]["openAPIV3Schema"], seed));
        let known = samples.len();
        samples.extend(made_up.filter(Value::is_object).map(|mut object| {
            (object["apiVersion"], object["kind"]) = (api_version.clone().into(), kind.clone());
            object["metadata"] = serde_json::json!({"name": "made-up", "annotations": {"note": "kept"}});
            object
        }));
        let is_covered = samples.len() > known || samples.iter().any(|sample| sample["apiVersion"] == api_version);
        ensure!(is_covered, "no {kind} of {api_version} can be made from its schema; give a sample of that version");
    }
    samples.iter().try_for_each(|sample| round_trip(conversion, sample))
}

fn round_trip(conversion: &Conversion, sample: &Value) -> Result<()> {
    let home = sample["apiVersion"].as_str().unwrap_or_default();
    for away in conversion.api_versions().filter(|&version| version != home) {
        let back = conversion.convert(sample, away).and_then(|there| conversion.convert(&there, home));
        let back = back.map_err(|error| anyhow!("on the way to {away} and back: {error}; the object is {sample}"))?;
        if let Some(difference) = difference("", sample, &back) {
            bail!("on the way to {away} and back, {difference}; the object is {sample}");
        }
    }
    Ok(())
}

/// A field that was absent may come back empty or zero, which is how Rust types often spell that.
fn difference(path: &str, sent: &Value, back: &Value) -> Option<String> {
    let is_blank = |value: &Value| ["null", "{}", "[]", "\"\"", "0", "false"].contains(&&*value.to_string());
    let is_empty = |value: &Value| ["null", "{}", "[]"].contains(&&*value.to_string());
    match (sent, back) {
        _ if sent == back || (sent.is_null() && is_blank(back)) || (is_empty(sent) && back.is_null()) => None,
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let mut names = [sent, back].into_iter().filter_map(Value::as_object).flat_map(|members| members.keys());
            names.find_map(|name| difference(&format!("{path}.{name}"), &sent[name], &back[name]))
        }
        (Value::Array(sent), Value::Array(back)) if sent.len() == back.len() => {
            (0..sent.len()).find_map(|at| difference(&format!("{path}[{at}]"), &sent[at], &back[at]))
        }
        (Value::Number(sent), Value::Number(back))
            if (sent.is_f64() || back.is_f64()) && sent.as_f64() == back.as_f64() =>
        {
            None
        }
        _ => Some(format!("{} turns from {sent} into {back}", path.trim_start_matches('.'))),
    }
}
