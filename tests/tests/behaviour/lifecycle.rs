//! Conditions, events and finalizers.

use anyhow::{Result, ensure};
use k8s_openapi::api::core::v1::Event;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use unwedge_testkit::{Rights, eventually, until};

use crate::rig::{Rig, WIDGETS, leave_alone, operator, widget};

const OURS: &str = "widgets.unwedge.dev/life";

/// Changes the Widget `w`, and returns its status for that generation, with its conditions in one line.
async fn status_after(rig: &Rig, spec: Value) -> Result<(Value, String)> {
    rig.put("w", spec).await?;
    eventually("the generation to be observed", async || {
        let mut live = rig.live("w").await?;
        let status = live.data["status"].take();
        let word = |it: &Value| {
            ["type", "status", "reason"].map(|field| it[field].as_str().unwrap_or_default().to_owned()).join(":")
        };
        let mut words: Vec<_> = status["conditions"].as_array().into_iter().flatten().map(word).collect();
        words.sort();
        Ok((status["observedGeneration"].as_i64() == live.metadata.generation).then(|| (status, words.join(" "))))
    })
    .await
}

fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["conditions"].as_array().unwrap().iter().find(|it| it["type"] == name).unwrap()
}

#[tokio::test]
async fn conditions_follow_each_outcome_and_are_written_only_on_change() -> Result<()> {
    let mut rig = Rig::install(operator("lifecycle")).await?;
    rig.put("w", json!({"act": "panic", "text": "early"})).await?;
    assert_eq!(rig.live("w").await?.data["status"], json!({"observedGeneration": -1}));
    rig.run().await?;
    let (_, words) = status_after(&rig, json!({"act": "panic", "text": "early"})).await?;
    assert_eq!(
        words,
        "Built:Unknown:NotReached Ready:False:Panicked Reconciling:True:Panicked Tested:Unknown:NotReached"
    );

    let (first, words) = status_after(&rig, json!({"act": "fail", "text": "set first"})).await?;
    assert_eq!(words, "Built:True:Built Ready:False:Failed Reconciling:True:Failed Tested:Unknown:NotReached");
    assert_eq!([&first["text"], &condition(&first, "Ready")["message"]], ["set first", "set first"]);
    leave_alone(2).await;
    let (second, words) = status_after(&rig, json!({"act": "untested", "text": "2 fail"})).await?;
    assert_eq!(words, "Built:True:Built Ready:False:TestsRed Reconciling:True:TestsRed Tested:False:TestsRed");
    rig.stuck("w", "TestsRed").await?;
    let moved = |name| condition(&first, name)["lastTransitionTime"] != condition(&second, name)["lastTransitionTime"];
    assert_eq!(["Built", "Ready", "Tested"].map(moved), [false, false, true]);

    let (refused, words) = status_after(&rig, json!({"act": "refuse", "text": "no"})).await?;
    assert_eq!(words, "Built:True:Built Ready:False:Refused Stalled:True:Refused Tested:False:TestsRed");
    assert_eq!(refused["text"], "2 fail");
    let theirs = r#"-p=[{"op":"add","path":"/status/conditions/-","value":{"type":"Theirs","status":"True"}}]"#;
    rig.plane().kubectl(["patch", "widget", "w", "--subresource=status", "--type=json", theirs]).await?;
    let (done, words) = status_after(&rig, json!({"act": "silent"})).await?;
    assert_eq!(
        (&done["text"], &*words),
        (&json!("2 fail"), "Built:True:Built Ready:True:Reconciled Tested:True:Tested Theirs:True:")
    );
    rig.plane().kubectl(["wait", "--for=condition=Ready", "widget/w"]).await?;
    assert!(rig.plane().kubectl(["get", "widget", "w"]).await?.contains("Reconciled"));

    rig.put("waits", json!({"act": "untested"})).await?;
    rig.stuck("waits", "TestsRed").await?;
    rig.restart().await?;
    rig.passes_reach("waits", 3).await?;
    assert_eq!((rig.passes("w"), rig.writes().await?), (1, 0));

    rig.revoke(Rights::Type(WIDGETS)).await?;
    rig.put("waits", json!({"act": "untested", "text": "red"})).await?;
    let refused = rig.stuck("waits", "Forbidden").await?.examples.remove(0);
    assert!(refused.message.starts_with("red; and then: cannot write the status") && refused.fix.is_some());
    Ok(())
}

#[tokio::test]
async fn a_status_outlasts_an_edit_during_its_pass_and_says_which_generation_it_is_for() -> Result<()> {
    let rig = Rig::start(operator("lifecycle")).await?;
    rig.switch("pause", true)?;
    rig.put("w", json!({"act": "paused", "text": "the only record"})).await?;
    rig.passes_reach("w", 1).await?;
    rig.put("w", json!({"act": "silent"})).await?;
    rig.switch("pause", false)?;
    let (status, _) = status_after(&rig, json!({"act": "silent"})).await?;
    assert_eq!((&status["text"], rig.passes("w")), (&json!("the only record"), 2));
    Ok(())
}

#[tokio::test]
async fn a_finalizer_comes_first_goes_last_and_spares_the_others() -> Result<()> {
    let mut rig = Rig::install(operator("lifecycle")).await?;
    rig.plane()
        .kubectl([
            "patch",
            "clusterrole",
            "widgets",
            "--type=json",
            r#"-p=[{"op":"replace","path":"/rules/1/verbs","value":["list","watch"]}]"#,
        ])
        .await?;
    rig.put_object("w", json!({"metadata": {"finalizers": ["example.com/theirs"]}, "spec": {}})).await?;
    rig.run().await?;
    assert!(rig.stuck("w", "Forbidden").await?.examples[0].message.starts_with("cannot change the finalizers"));
    assert_eq!(rig.passes("w"), 0);
    rig.reinstall().await?;
    rig.done("w").await?;
    assert_eq!(rig.live("w").await?.finalizers(), ["example.com/theirs", OURS]);

    rig.switch("undeletable", true)?;
    rig.delete("w").await?;
    assert!(rig.stuck("w", "DeletionOverdue").await?.examples[0].message.ends_with("the thing outside will not go"));
    assert_eq!(rig.live("w").await?.finalizers().len(), 2);
    rig.switch("undeletable", false)?;
    rig.cause(|cause| {
        cause.reason == "DeletionOverdue" && cause.examples[0].message.ends_with("finalizers example.com/theirs")
    })
    .await?;
    assert_eq!(rig.live("w").await?.finalizers(), ["example.com/theirs"]);
    assert_eq!(rig.lines("cleaned").len(), 1);
    rig.plane().kubectl(["patch", "widget", "w", "--type=merge", r#"-p={"metadata":{"finalizers":null}}"#]).await?;
    rig.calm().await?;

    rig.put("alone", json!({})).await?;
    rig.done("alone").await?;
    rig.stop().await?;
    rig.delete("alone").await?;
    rig.switch("unfinished", true)?;
    rig.run().await?;
    assert!(rig.stuck("alone", "DeletionOverdue").await?.examples[0].message.ends_with("asked to run again"));
    rig.switch("unfinished", false)?;
    until("it to go", async || Ok(widget("alone").api(rig.client()).get_opt("alone").await?.is_none())).await?;
    assert_eq!(rig.lines("cleaned").len(), 1);
    Ok(())
}

#[tokio::test]
async fn events_are_merged_limited_and_never_hold_up_a_pass() -> Result<()> {
    let rig = Rig::start(operator("lifecycle")).await?;
    rig.revoke(Rights::Type("events")).await?;
    rig.put("w", json!({"act": "chatter", "text": "say \"", "size": 300})).await?;
    rig.done("w").await?;
    rig.cause(|cause| (&*cause.examples[0].name, &*cause.reason) == ("events", "Forbidden")).await?;
    rig.reinstall().await?;
    rig.put("bad", json!({"act": "refuse", "text": "no"})).await?;

    let events = Api::<Event>::default_namespaced(rig.client());
    let all = eventually("the events", async || {
        let all = events.list(&Default::default()).await?.items;
        ensure!(all.len() == 11, "there are {}", all.len());
        Ok(Some(all))
    });
    for event in all.await? {
        let seen = [event.involved_object.name, event.type_, event.reason].map(Option::unwrap).join(" ");
        let message = event.message.unwrap();
        assert!(
            (seen == "w Normal Chatter" && event.count == Some(3) && message.starts_with("say \" "))
                || seen == "bad Warning Refused"
        );
    }
    assert_eq!(rig.metric("unwedge_events_dropped_total", &[]).await?, Some(270.0));
    assert!(rig.plane().kubectl(["describe", "widget", "bad"]).await?.contains("Warning  Refused"));
    assert!(rig.status().await?.healthy);
    Ok(())
}
