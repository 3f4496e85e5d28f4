//! An author's mappers, filters, tasks, checks and callback.

use anyhow::Result;
use serde_json::json;
use unwedge::status::SubjectKind;
use unwedge_testkit::{Rights, until};

use crate::rig::{Rig, leave_alone, operator, origin_of};

#[tokio::test]
async fn a_mapper_or_filter_that_panics_costs_one_object_and_loses_nothing() -> Result<()> {
    let rig = Rig::start(operator("hooks")).await?;
    rig.switch("mapper", true)?;
    rig.put("bad", json!({"text": "cursed"})).await?;
    rig.put("good", json!({"text": "first"})).await?;
    rig.passes_reach("first", 1).await?;
    let cause = rig.cause(|cause| cause.reason == "Panicked").await?;
    assert_eq!((&*cause.examples[0].name, cause.origin), ("bad", Some(origin_of("hooks.rs", "the mapper is cursed"))));
    assert!(rig.passes("cursed") == 0 && rig.status().await?.healthy);
    rig.switch("mapper", false)?;
    rig.passes_reach("cursed", 1).await?;
    rig.calm().await?;

    // Two controllers follow each Widget through a filter.
    rig.passes_reach("good", 2).await?;
    rig.put("good", json!({"text": "first", "size": 2})).await?;
    rig.passes_reach("first", 2).await?;
    leave_alone(1).await;
    assert_eq!(rig.passes("good"), 2);
    rig.put("good", json!({"text": "jinxed"})).await?;
    rig.passes_reach("good", 4).await?;
    // The mapper sees the old version as well as the new.
    rig.passes_reach("first", 3).await?;
    rig.cause(|cause| cause.examples[0].message.contains("the filter is cursed")).await?;
    rig.delete("good").await?;
    rig.passes_reach("good", 6).await?;
    rig.calm().await
}

#[tokio::test]
async fn tasks_checks_and_optional_watches_are_reported_and_spare_the_probes() -> Result<()> {
    let rig = Rig::start(operator("hooks")).await?;
    rig.reads("secrets", "0").await?;
    rig.switch("task", true)?;
    rig.switch("check", true)?;
    rig.revoke(Rights::Type("secrets")).await?;
    rig.proxy().cut();
    let parts = [
        (SubjectKind::Task, "poller", "Panicked"),
        (SubjectKind::Check, "database", "Failed"),
        (SubjectKind::Watch, "secrets", "Forbidden"),
    ];
    for (subject, name, reason) in parts {
        rig.cause(|cause| (cause.subject, &*cause.examples[0].name, &*cause.reason) == (subject, name, reason)).await?;
        assert_eq!(
            rig.metric("unwedge_problems", &[("subject", subject.as_str()), ("reason", reason)]).await?,
            Some(1.0)
        );
        assert!(rig.logs().iter().any(|line| line["name"] == name && line["reason"] == reason));
    }
    assert!(!rig.status().await?.healthy && rig.is_ready().await? && rig.is_live().await?);
    let told = |reasons: usize| {
        rig.lines("health changed")
            .last()
            .is_some_and(|line| line["reasons"].as_str().unwrap().split_whitespace().count() == reasons)
    };
    until("the callback to hear of all three", async || Ok(told(3))).await?;
    until("restarts", async || Ok(rig.metric("poller_starts_total", &[]).await? > Some(2.0))).await?;

    rig.plane().kubectl(["create", "secret", "generic", "meanwhile"]).await?;
    rig.switch("task", false)?;
    rig.switch("check", false)?;
    rig.reinstall().await?;
    rig.reads("secrets", "1").await?;
    rig.calm().await?;
    until("the callback to hear of the recovery", async || Ok(told(0))).await
}
