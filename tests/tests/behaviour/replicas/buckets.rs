use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use unwedge_testkit::{Signal, until};

use super::*;
use crate::rig::{Rig, operator};

const KEYS: usize = 12;

/// When each pass made its first and its last write, by key.
type Spans = BTreeMap<String, Vec<(u64, u64)>>;

fn spans(replicas: &[&TestOperator]) -> Spans {
    let mut passes = BTreeMap::new();
    for line in replicas.iter().flat_map(|replica| replica.logs()).filter(|line| line["message"] == "wrote") {
        let begun = line["begun"].as_u64().unwrap();
        passes.entry((line["name"].to_string(), line["pass"].to_string())).or_insert((begun, begun)).1 = begun;
    }
    let mut spans = Spans::new();
    passes.into_iter().for_each(|((key, _), span)| spans.entry(key).or_default().push(span));
    spans.values_mut().for_each(|spans| spans.sort_unstable());
    spans
}

/// Waits until these replicas have their shares, and each key is being written by one of them.
async fn all_are_written(replicas: &[&TestOperator], shares: &[usize]) -> Result<()> {
    come_to_hold(replicas, shares).await?;
    let since = std::time::SystemTime::UNIX_EPOCH.elapsed()?.as_micros() as u64;
    until("each key to be written", async || {
        Ok(spans(replicas).values().filter(|spans| spans.iter().any(|(_, last)| *last > since)).count() == KEYS)
    })
    .await
}

#[tokio::test]
async fn no_key_has_two_writers_through_kills_pauses_partitions_and_a_change_of_count() -> Result<()> {
    let scribe =
        |buckets| operator("replicas/scribe").flag(format!("--buckets={buckets}")).run_flag("--lease-duration=6s");
    let a = Rig::start(scribe(12)).await?;
    a.put_map("ledger", "").await?;
    a.put_many("key", KEYS, json!({})).await?;
    all_are_written(&[&a], &[12]).await?;
    let (b, c) = (beside(&a).await?, beside(&a).await?);
    all_are_written(&[&a, &b, &c], &[4, 4, 4]).await?;

    a.signal(Signal::STOP)?;
    all_are_written(&[&b, &c], &[6, 6]).await?;
    a.signal(Signal::CONT)?;
    all_are_written(&[&a, &b, &c], &[4, 4, 4]).await?;

    b.proxy().refuse().await;
    all_are_written(&[&a, &b, &c], &[6, 0, 6]).await?;
    b.proxy().restore()?;
    all_are_written(&[&a, &b, &c], &[4, 4, 4]).await?;

    c.signal(Signal::KILL)?;
    let d = Rig::start(scribe(2).plane(a.plane())).await?;
    all_are_written(&[&a, &b, &d], &[6, 6, 0]).await?;
    a.stop().await?;
    all_are_written(&[&b, &d], &[12, 0]).await?;
    b.signal(Signal::STOP)?;
    all_are_written(&[&d], &[2]).await?;
    b.signal(Signal::CONT)?;
    all_are_written(&[&b, &d], &[0, 2]).await?;

    for (key, spans) in spans(&[&a, &b, &c, &d]) {
        assert!(spans.len() >= 2, "{key} never changed hands");
        assert!(spans.windows(2).all(|pair| pair[0].1 < pair[1].0), "passes of {key} overlap: {spans:?}");
    }
    Ok(())
}

#[tokio::test]
async fn each_object_has_one_owner_and_triggers_stay_within_a_replica() -> Result<()> {
    let a = Rig::start(operator("replicas/onlookers").flag("--buckets=16")).await?;
    let b = beside(&a).await?;
    come_to_hold(&[&a, &b], &[8, 8]).await?;
    a.put_many("key", 24, json!({})).await?;

    let names: Vec<_> = (0..24).map(|number| format!("key-{number}")).collect();
    let both = |message: &str, name: &str| count_lines(&a, message, name) + count_lines(&b, message, name);
    let is_done = |name: &String| both("begin", name) > 0 && both("heard", &format!("told-of-mapped-{name}")) > 0;
    until("all to be done", async || Ok(names.iter().all(is_done))).await?;
    assert!(names.iter().all(|name| both("begin", name) == 1));
    assert!((4..=20).contains(&a.lines("begin").len()), "both have some");
    Ok(())
}
