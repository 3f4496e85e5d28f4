use std::{collections::BTreeSet, fs, path::Path};

use anyhow::{Result, ensure};
use serde_json::Value;
use unwedge_testkit::until;

use crate::rig::*;

/// The words with an underscore in them that are not metrics.
const PROMQL: [&str; 5] = ["group_left", "histogram_quantile", "label_values", "last_over_time", "__rate_interval"];

fn metrics_in(document: &Value, names: &mut BTreeSet<String>) {
    for (key, value) in document.as_object().into_iter().flatten() {
        let query = value.as_str().filter(|_| ["expr", "query"].contains(&&**key)).unwrap_or_default();
        let unquoted = query.split('"').step_by(2);
        let words = unquoted.flat_map(|text| text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
        names.extend(words.filter(|word| word.contains('_') && !PROMQL.contains(word)).map(String::from));
        metrics_in(value, names);
    }
    document.as_array().into_iter().flatten().for_each(|item| metrics_in(item, names));
}

#[tokio::test]
async fn every_metric_of_the_alerts_and_the_dashboard_is_served() -> Result<()> {
    let read = |name| fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../monitoring").join(name));
    let operator = greeter().await?.start().await?;
    greet(operator.plane(), "wrong", "bad").await?;
    for document in [serde_saphyr::from_str(&read("alerts.yaml")?)?, serde_json::from_str(&read("dashboard.json")?)?] {
        let mut names = BTreeSet::new();
        metrics_in(&document, &mut names);
        assert!(names.contains("unwedge_healthy") && names.len() > 3, "{names:?}");
        // These two are read from /proc.
        let linux_only = ["process_cpu_seconds_total", "process_resident_memory_bytes"];
        names.retain(|name| cfg!(target_os = "linux") || !linux_only.contains(&&**name));
        // The greeter has no certificate. The library's tests of certificates read these.
        names.retain(|name| !name.starts_with("unwedge_certificate_"));
        until("all of them to be served", async || {
            for name in &names {
                ensure!(operator.metric(name, &[]).await?.is_some(), "{name} is not served");
            }
            Ok(true)
        })
        .await?;
    }
    Ok(())
}
