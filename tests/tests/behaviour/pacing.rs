//! How often passes run: in order, after failures, and in loops.

use std::collections::HashSet;

use anyhow::Result;
use serde_json::json;
use unwedge_testkit::{Endpoint, until};

use crate::rig::{Rig, leave_alone, operator};

#[tokio::test]
async fn passes_are_bounded_and_never_overlap_for_one_key() -> Result<()> {
    let rig = Rig::start(operator("scripted").env("WORKERS", "3")).await?;
    for round in 0..6 {
        rig.put_many("w", 8, json!({"act": "sleep", "size": 200, "text": round.to_string()})).await?;
    }
    until("the last edits", async || Ok(rig.lines("end").iter().filter(|line| line["text"] == "5").count() == 8))
        .await?;
    let (mut running, mut most) = (HashSet::new(), 0);
    for line in rig.logs() {
        match line["message"].as_str() {
            Some("begin") => assert!(running.insert(line["name"].clone())),
            Some("end") => assert!(running.remove(&line["name"])),
            _ => {}
        }
        most = most.max(running.len());
    }
    assert_eq!(most, 3);
    Ok(())
}

#[tokio::test]
async fn changes_overtake_the_backlog_which_still_advances() -> Result<()> {
    let mut rig = Rig::install(operator("scripted").env("WORKERS", "1")).await?;
    rig.put_many("old", 60, json!({"act": "paused-status"})).await?;
    rig.switch("pause", true)?;
    rig.run().await?;
    rig.passes_reach("old-0", 1).await?;
    rig.put_many("new", 20, json!({})).await?;
    until("all to be queued", async || Ok(rig.status().await?.controllers[0].queued == 79)).await?;
    assert!(rig.metric("unwedge_oldest_queued_seconds", &[]).await? > Some(0.0));
    assert_eq!(rig.metric("workqueue_depth", &[("name", "widget")]).await?, Some(79.0));

    rig.switch("pause", false)?;
    rig.calm().await?;
    let order: String = rig.lines("begin").iter().map(|line| &line["name"].as_str().unwrap()[..1]).collect();
    assert_eq!(order, "onnnn".repeat(5) + &"o".repeat(55));
    Ok(())
}

#[tokio::test]
async fn many_objects_that_fail_for_one_cause_are_one_short_story() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    rig.switch("outage", true)?;
    rig.put_many("w", 200, json!({"act": "outage"})).await?;
    let cause = rig.cause(|cause| cause.count == 200).await?;
    assert_eq!(cause.examples.len(), 20);
    assert!(rig.stuck("w-199", "Failed").await?.examples[0].message.ends_with("default/w-199"));

    until("the first summary", async || Ok(!rig.lines("still failing").is_empty())).await?;
    let summary = &rig.lines("still failing")[0];
    assert!(summary["count"] == 200 && summary["age"].as_str().unwrap().starts_with("1m"), "{summary}");
    assert!(summary["examples"].as_str().unwrap().contains("default/w-") && summary["origin"].is_string());
    assert_eq!(rig.logs().iter().filter(|line| line["level"] == "ERROR").count(), 6);
    // Doubling from 5 ms for each object would have made 14 passes each.
    assert!(rig.lines("begin").len() < 200 * 6);
    assert!(rig.get(Endpoint::Metrics, "/statusz").await?.body.len() < 20_000);

    rig.switch("outage", false)?;
    rig.calm().await?;
    assert_eq!(rig.lines("end").len(), 200);
    assert_eq!(rig.lines("no longer failing for this reason")[0]["count"], 200);
    Ok(())
}

/// Asserts that passes for this name come no faster than about one a second, however long the test is held up.
async fn assert_slowed(rig: &Rig, name: &str) {
    let (start, before) = (std::time::Instant::now(), rig.passes(name));
    leave_alone(3).await;
    let passes = rig.passes(name) - before;
    assert!(passes as u64 <= start.elapsed().as_secs() + 3, "{passes} passes");
}

#[tokio::test]
async fn loops_are_slowed_and_reported() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    rig.put("spinner", json!({"act": "loop"})).await?;
    let message = rig.stuck("spinner", "HotLoop").await?.examples.remove(0).message;
    assert!(message.contains("widgets.test.unwedge.dev default/spinner"), "{message}");
    assert_slowed(&rig, "spinner").await;
    rig.put("spinner", json!({})).await?;
    rig.calm().await?;

    let rival = Rig::start(operator("scripted").plane(rig.plane()).name("rival")).await?;
    rig.put("prize", json!({"act": "sign"})).await?;
    let message = until_either_is_hot(&rig, &rival).await?;
    assert!(message.contains("configmaps default/prize"), "{message}");
    assert_slowed(&rig, "prize").await;
    rig.put("prize", json!({})).await?;
    rig.calm().await?;
    rival.calm().await
}

/// Once one side is slowed, the other has no more to answer than that.
async fn until_either_is_hot(one: &Rig, other: &Rig) -> Result<String> {
    let cause = tokio::select! {
        cause = one.stuck("prize", "HotLoop") => cause,
        cause = other.stuck("prize", "HotLoop") => cause,
    };
    Ok(cause?.examples.remove(0).message)
}

#[tokio::test]
async fn backoff_holds_against_own_writes_and_busy_neighbours_but_not_against_an_edit() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    rig.put("noisy", json!({"act": "noisy"})).await?;
    rig.passes_reach("noisy", 7).await?;
    assert_slowed(&rig, "noisy").await;
    assert!(rig.status().await?.causes.iter().all(|cause| cause.reason == "Failed"));
    rig.put("noisy", json!({"act": "card", "text": "edited"})).await?;
    rig.card_says("noisy", "edited").await?;

    rig.switch("outage", true)?;
    rig.put("victim", json!({"act": "outage"})).await?;
    let churn = async {
        for round in 0..100_000 {
            rig.put_map("busy", &round.to_string()).await?;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        anyhow::bail!("the churn ran out")
    };
    let observe = async {
        rig.stuck("victim", "HotLoop").await?;
        assert_slowed(&rig, "victim").await;
        anyhow::Ok(())
    };
    tokio::select! {
        ended = churn => ended,
        observed = observe => observed,
    }?;
    rig.switch("outage", false)?;
    rig.calm().await
}
