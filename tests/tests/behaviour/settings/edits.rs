//! What an edit to the ConfigMap does, good or bad.

use anyhow::Result;
use serde_json::json;
use unwedge_testkit::{Rights, until};

use super::{example, problem, set, settings};
use crate::rig::{Rig, leave_alone, operator, origin_of};

#[tokio::test]
async fn a_change_reaches_the_passes_that_read_it_and_none_halfway() -> Result<()> {
    let mut rig = Rig::install(operator("settings/speaker")).await?;
    rig.put("reader", json!({})).await?;
    rig.put("aloof", json!({"act": "ignore"})).await?;
    rig.run().await?;
    rig.reads("reader", "hello 5s false").await?;
    rig.calm().await?;
    assert!(rig.status().await?.healed.iter().all(|healed| healed.cause.reason != "NotSynced"));

    set(&rig, json!({"greeting": " hi\n", "time-limit": "1m 30S", "loud": "True "})).await?;
    rig.reads("reader", "hi 90s true").await?;
    rig.calm().await?;
    assert_eq!(rig.lines("settings changed")[0]["keys"], "greeting, loud, time-limit");

    // Neither another spelling nor a log level is a change of the settings.
    let passes = (rig.passes("reader"), rig.passes("aloof"));
    set(&rig, json!({"time-limit": "90s", "log-level": "Debug"})).await?;
    until("a debug line", async || Ok(rig.lines("done").iter().any(|line| line["controller"] == "settings"))).await?;
    leave_alone(1).await;
    assert_eq!(((rig.passes("reader"), rig.passes("aloof")), passes.1), (passes, 1));
    assert!(rig.lines("detail").is_empty());

    set(&rig, json!({"log-level": "test-operator=debug,hyper::proto=trace", "greeting": "ho"})).await?;
    rig.reads("reader", "ho 90s true").await?;
    rig.calm().await?;
    let (details, ours) = (rig.lines("detail").len(), rig.lines("done").len());
    rig.put("aloof", json!({"act": "ignore", "size": 1})).await?;
    rig.done("aloof").await?;
    assert_eq!((rig.lines("detail").len(), rig.lines("done").len()), (details + 1, ours));
    set(&rig, json!({"log-level": null, "greeting": "hey"})).await?;
    rig.reads("reader", "hey 90s true").await?;
    rig.calm().await?;
    let details = rig.lines("detail").len();

    rig.switch("hold", true)?;
    rig.put("slow", json!({"act": "read-twice"})).await?;
    rig.reads("slow", "hey 90s true").await?;
    set(&rig, json!({"greeting": "bye"})).await?;
    rig.reads("reader", "bye 90s true").await?;
    rig.switch("hold", false)?;
    rig.reads("slow", "bye 90s true").await?;
    rig.calm().await?;
    let reads = rig.lines("read").into_iter().filter(|line| line["name"] == "slow").map(|line| line["found"].clone());
    assert_eq!(reads.collect::<Vec<_>>(), ["hey 90s true", "hey 90s true", "bye 90s true", "bye 90s true"]);
    assert_eq!(rig.lines("detail").len(), details);
    assert!(rig.lines("from a library").is_empty() && !rig.lines("named like a library").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_bad_value_keeps_the_last_good_settings_and_a_start_with_one_waits() -> Result<()> {
    let mut rig = Rig::start(operator("settings/speaker").run_flag("--restart-after=1ms")).await?;
    rig.calm().await?;
    set(&rig, json!({"greeting": "hi"})).await?;
    until("the change", async || Ok(!rig.lines("settings changed").is_empty())).await?;
    set(&rig, json!({"greeting": "ho", "time-limit": "30", "log-level": "debug"})).await?;
    let bad = problem(&rig, "BadSetting").await?;
    assert_eq!(bad.to_string(), "widgets/widgets-settings");
    assert!(bad.message.starts_with("`time-limit` is \"30\": it has no unit; the last good"), "{bad:?}");
    assert!(bad.fix.is_some_and(|fix| fix.contains("such as 30s")));
    assert!(!rig.status().await?.healthy && rig.is_live().await? && rig.is_ready().await?);
    rig.put("reader", json!({})).await?;
    rig.reads("reader", "hi 5s false").await?;
    assert!(!rig.lines("detail").is_empty());

    rig.restart().await?;
    rig.put("aloof", json!({"act": "ignore"})).await?;
    let waiting = rig.stuck("reader", "BadSetting").await?;
    assert_eq!(waiting.origin, Some(origin_of("settings.rs", "self.0.get(cx)")));
    assert!(waiting.examples[0].message.contains("`time-limit`") && rig.lines("read").is_empty());
    assert!(problem(&rig, "BadSetting").await?.message.ends_with("what reads the settings waits"));
    rig.done("aloof").await?;
    assert!(!rig.is_ready().await?, "a rollout must keep the replicas that still have good settings");
    set(&rig, json!({"time-limit": "30s"})).await?;
    rig.reads("reader", "ho 30s false").await?;
    rig.calm().await?;

    // These are reported, and hold nothing up.
    set(&rig, json!({"timeLimit": "1s", "loud": "yes"})).await?;
    assert!(problem(&rig, "UnknownSetting").await?.message.ends_with("the nearest is `time-limit`"));
    rig.reads("reader", "ho 30s true").await?;
    let edited = example(&rig).await?.replace("greeting: \"hello\"", "greeting: \"howdy\"");
    set(&rig, json!({"timeLimit": null, "_example": edited, "loud": "no"})).await?;
    let edit = problem(&rig, "ExampleEdited").await?;
    assert!(edit.fix.is_some_and(|fix| fix.starts_with("put `greeting: \"howdy\"` directly under `data`")));
    rig.reads("reader", "ho 30s false").await?;

    let (maps, name) = settings(&rig);
    maps.delete(&name, &Default::default()).await?;
    rig.reads("reader", "hello 5s false").await?;
    rig.calm().await?;
    assert_eq!(rig.lines("the settings' ConfigMap does not exist, so the defaults apply").len(), 1);
    rig.reinstall().await?;
    set(&rig, json!({"greeting": "back"})).await?;
    rig.reads("reader", "back 5s false").await
}

#[tokio::test]
async fn settings_that_cannot_be_read_are_not_taken_for_the_defaults() -> Result<()> {
    let mut rig = Rig::install(operator("settings/speaker")).await?;
    set(&rig, json!({"greeting": "hi"})).await?;
    rig.put("reader", json!({})).await?;
    rig.put("aloof", json!({"act": "ignore"})).await?;
    rig.revoke(Rights::Type("configmaps")).await?;
    rig.run().await?;
    rig.stuck("reader", "Forbidden").await?;
    rig.done("aloof").await?;
    assert!(rig.lines("read").is_empty());
    rig.reinstall().await?;
    rig.reads("reader", "hi 5s false").await?;
    rig.calm().await?;

    // One of the two is a standby.
    let mut other = rig.replica()?;
    other.run().await?;
    other.ready().await?;
    set(&rig, json!({"loud": "very", "log-level": "debug"})).await?;
    for replica in [&*rig, &other] {
        until("each replica to follow", async || {
            Ok(replica.status().await?.causes.iter().any(|cause| cause.reason == "BadSetting"))
        })
        .await?;
    }
    set(&rig, json!({"loud": null})).await?;
    for replica in [&*rig, &other] {
        let is_ours = |line: &serde_json::Value| line["level"] == "DEBUG" && line["controller"] == "settings";
        until("each replica to log more", async || Ok(replica.logs().iter().any(is_ours))).await?;
    }
    Ok(())
}
