//! How each end of a pass shows, and what follows it.

use anyhow::Result;
use serde_json::json;
use unwedge::status::State;
use unwedge_testkit::{Signal, until};

use crate::rig::{Rig, leave_alone, operator, origin_of, widget};

#[tokio::test]
async fn each_outcome_shows_and_resumes() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    rig.put("ticks", json!({"act": "again", "size": 500})).await?;
    rig.put("waits", json!({"act": "copy", "text": "source"})).await?;
    rig.put("fails", json!({"act": "parse", "text": "x"})).await?;
    rig.put("refused", json!({"act": "refuse", "text": "never"})).await?;
    rig.put("panics", json!({"act": "panic", "text": "boom"})).await?;

    let expected = [
        ("waits", "SourceMissing", State::Waiting, "WARN", "no ConfigMap source", "\"SourceMissing\""),
        (
            "fails",
            "Failed",
            State::Failing,
            "ERROR",
            "parsing: reading the text: invalid digit found in string",
            "\"parse\" =>",
        ),
        ("refused", "Refused", State::Failed, "ERROR", "never", "\"refuse\" =>"),
        ("panics", "Panicked", State::Failing, "ERROR", "panicked: boom", "\"panic\" =>"),
    ];
    for (name, reason, state, level, message, source) in expected {
        let (cause, origin) = (rig.stuck(name, reason).await?, origin_of("scripted.rs", source));
        assert_eq!((cause.state, cause.origin.as_ref(), &*cause.examples[0].message), (state, Some(&origin), message));
        let line = rig.logs().into_iter().find(|line| line["name"] == name && line["subject"] == "object").unwrap();
        let fields = ["level", "controller", "namespace", "reason", "error", "origin"].map(|field| line[field].clone());
        assert_eq!(fields, [level, "widget", "default", reason, message, &origin]);
        assert!(rig.lines("begin").iter().any(|own| own["pass"] == line["pass"] && own["name"] == name));
        assert_eq!(rig.metric("unwedge_problems", &[("reason", reason), ("state", state.as_str())]).await?, Some(1.0));
    }
    assert_eq!(rig.stuck("refused", "Refused").await?.examples[0].fix.as_deref(), Some("ask nicely"));
    assert!(rig.status().await?.healthy && rig.is_ready().await? && rig.is_live().await?);

    for retried in ["ticks", "waits", "fails", "panics"] {
        rig.passes_reach(retried, 3).await?;
    }
    assert_eq!(rig.passes("refused"), 1);
    assert_eq!(rig.metric("controller_runtime_terminal_reconcile_errors_total", &[]).await?, Some(1.0));
    assert!(rig.metric("controller_runtime_reconcile_panics_total", &[]).await? >= Some(2.0));
    assert!(rig.metric("controller_runtime_reconcile_total", &[("result", "requeue_after")]).await? >= Some(2.0));

    rig.put_map("source", "hello").await?;
    rig.card_says("waits", "hello").await?;
    rig.put("fails", json!({"act": "parse", "text": "1"})).await?;
    rig.put("refused", json!({})).await?;
    rig.delete("panics").await?;
    rig.calm().await?;
    assert_eq!(rig.status().await?.healed.len(), 4);
    assert_eq!(rig.logs().iter().filter(|line| line["message"].as_str().unwrap().starts_with("no longer")).count(), 4);
    assert_eq!(rig.metric("unwedge_problems", &[]).await?, None);

    rig.put("due", json!({"act": "deadline", "size": 500})).await?;
    rig.passes_reach("due", 3).await
}

#[tokio::test]
async fn an_object_that_changes_and_deletes_itself_is_seen_through() -> Result<()> {
    let rig = Rig::start(operator("expiring")).await?;
    rig.put("brief", json!({"act": "age"})).await?;
    until("it to go", async || Ok(widget("brief").api(rig.client()).get_opt("brief").await?.is_none())).await?;
    assert!(!rig.lines("finalized").is_empty());
    rig.calm().await
}

#[tokio::test]
async fn a_text_log_has_one_line_for_a_failure_whatever_its_message() -> Result<()> {
    let rig = Rig::start(operator("scripted").text_logs()).await?;
    rig.put("odd", json!({"act": "refuse", "text": "one\nINFO two \u{1b}[2J"})).await?;
    rig.stuck("odd", "Refused").await?;
    let lines = rig.log_lines();
    let line = lines.iter().find(|line| line.contains("ERROR")).unwrap();
    for part in [
        r#"controller="widget" namespace="default" name="odd" pass=""#,
        r#"error="one\nINFO two \u{1b}[2J""#,
        "scripted.rs:",
    ] {
        assert!(line.contains(part), "{line}");
    }
    assert!(lines.iter().all(|line| line.starts_with("20") && !line.contains('\u{1b}')), "{lines:#?}");
    Ok(())
}

#[tokio::test]
async fn as_many_hung_keys_as_workers_are_named_and_do_not_stop_the_others() -> Result<()> {
    let rig = Rig::start(operator("scripted").env("WORKERS", "2").env("DEADLINE", "3")).await?;
    rig.put_many("hung", 2, json!({"act": "hang"})).await?;
    rig.passes_reach("hung-0", 1).await?;
    rig.passes_reach("hung-1", 1).await?;
    until("one to be listed as running", async || Ok(!rig.status().await?.controllers[0].running.is_empty())).await?;
    rig.put("good", json!({"act": "card", "text": "served"})).await?;
    rig.card_says("good", "served").await?;
    let cause = rig.cause(|cause| cause.reason == "TimedOut" && cause.count == 2).await?;
    assert!(cause.examples.iter().all(|problem| problem.name.starts_with("hung-") && problem.message.contains("3s")));
    rig.passes_reach("hung-0", 2).await?;
    assert!(rig.is_live().await?);
    Ok(())
}

#[tokio::test]
async fn a_pass_that_blocks_its_thread_fails_liveness_and_is_named() -> Result<()> {
    let rig = Rig::start(operator("scripted").env("DEADLINE", "1").env("TOKIO_WORKER_THREADS", "2")).await?;
    rig.switch("block", true)?;
    rig.put("blocker", json!({"act": "block"})).await?;
    rig.passes_reach("blocker", 1).await?;
    rig.put("good", json!({"act": "card", "text": "served"})).await?;
    rig.card_says("good", "served").await?;
    let cause = rig.cause(|cause| cause.examples[0].name == "runtime").await?;
    assert!(cause.examples[0].message.contains("default/blocker of controller widget"), "{cause:?}");
    assert!(!rig.is_live().await?);

    rig.put("last-thread", json!({"act": "block"})).await?;
    rig.cause(|cause| cause.examples[0].message.contains("default/last-thread")).await?;
    assert!(!rig.is_live().await?);

    rig.switch("block", false)?;
    rig.calm().await?;
    assert!(rig.is_live().await?);
    Ok(())
}

#[tokio::test]
async fn a_stop_lets_passes_finish_for_the_grace_and_starts_no_more() -> Result<()> {
    let rig = Rig::start(operator("scripted").run_flag("--shutdown-grace=8s")).await?;
    rig.switch("pause", true)?;
    rig.put("slow", json!({"act": "paused-card", "text": "finished"})).await?;
    rig.put("hung", json!({"act": "hang"})).await?;
    rig.passes_reach("slow", 1).await?;
    rig.passes_reach("hung", 1).await?;

    rig.signal(Signal::TERM)?;
    until("it to turn unready", async || Ok(!rig.is_ready().await?)).await?;
    rig.switch("pause", false)?;
    rig.put("late", json!({})).await?;
    leave_alone(1).await;
    assert!(rig.wait().await?.success());
    rig.card_says("slow", "finished").await?;
    assert_eq!((rig.passes("late"), rig.lines("cancelling passes that are still running").len()), (0, 1));
    Ok(())
}
