//! Traces, as a collector sees them.

mod receiver;

use anyhow::{Context, Result};
use opentelemetry_proto::tonic::trace::v1::{Span, status::StatusCode};
use receiver::{Mood, Receiver, attribute, header};
use serde_json::json;
use tokio::process::Command;
use unwedge_testkit::{ControlPlane, eventually, until};

use crate::rig::{PROGRAM, Rig, operator, origin_of};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const DELAY: &str = "OTEL_BSP_SCHEDULE_DELAY";

fn pass_of(receiver: &Receiver, name: &str, outcome: &str) -> Option<Span> {
    let is = |span: &Span, key, value: &str| attribute(&span.attributes, key) == value;
    receiver.spans().into_iter().find(|span| is(span, "unwedge.name", name) && is(span, "unwedge.outcome", outcome))
}

fn is_error(span: &Span) -> bool {
    span.status.as_ref().is_some_and(|status| status.code() == StatusCode::Error)
}

#[tokio::test]
async fn passes_and_calls_reach_the_collector_and_never_wait_for_it() -> Result<()> {
    let plane = ControlPlane::start().await?;
    spans_are_sent_and_an_outage_shows(&plane).await?;
    the_last_spans_are_sent_at_the_stop(&plane).await?;
    a_bad_variable_is_a_problem_and_no_more(&plane).await
}

async fn spans_are_sent_and_an_outage_shows(plane: &ControlPlane) -> Result<()> {
    let receiver = Receiver::start()?;
    let traced = operator("scripted").plane(plane).env(ENDPOINT, &receiver.url).env(DELAY, "50");
    let mut rig = Rig::install(traced.env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=sesame")).await?;
    rig.run().await?;
    rig.put("card", json!({"act": "card", "text": "hush-hush"})).await?;
    rig.put("refused", json!({"act": "refuse", "text": "hush-hush"})).await?;
    rig.put("waits", json!({"act": "copy", "text": "hush-hush"})).await?;

    let (pass, write) = eventually("the card's pass and its write", async || {
        let spans = receiver.spans();
        let is_write = |span: &&Span| attribute(&span.attributes, "url.path").ends_with("/configmaps/card");
        let write = spans.iter().find(is_write).context("no write")?;
        Ok(spans.iter().find(|span| span.span_id == write.parent_span_id).cloned().zip(Some(write.clone())))
    })
    .await?;
    assert_eq!((&*pass.name, &*write.name, &pass.trace_id), ("pass widget", "PATCH configmaps", &write.trace_id));
    assert_eq!(attribute(&write.attributes, "http.response.status_code"), "201");
    let id = attribute(&pass.attributes, "unwedge.pass");
    assert!(rig.lines("begin").iter().any(|line| line["pass"] == id && line["name"] == "card"));

    let failed = eventually("a failed pass", async || Ok(pass_of(&receiver, "refused", "failed"))).await?;
    assert_eq!(attribute(&failed.attributes, "unwedge.reason"), "Refused");
    assert_eq!(attribute(&failed.attributes, "unwedge.origin"), origin_of("scripted.rs", "ask nicely"));
    let waiting = eventually("a waiting pass", async || Ok(pass_of(&receiver, "waits", "waiting"))).await?;
    assert!(is_error(&failed) && !is_error(&waiting) && !is_error(&write));
    until("a watch", async || Ok(receiver.spans().iter().any(|span| span.name == "WATCH widgets"))).await?;
    {
        let state = receiver.state();
        assert!(!format!("{:?}", state.batches).contains("hush-hush"), "a body or a message is in a span");
        assert_eq!(header(&state.heads[0], "x-key"), Some("sesame"));
        assert_eq!(attribute(&state.batches[0].resource.as_ref().unwrap().attributes, "service.name"), "widgets");
    }

    receiver.state().mood = Mood::Refuses;
    let cause = rig.cause(|cause| cause.reason == "TracesLost").await?;
    assert!(cause.examples[0].message.contains(&receiver.url) && cause.examples[0].fix.is_some(), "{cause:?}");
    rig.ready().await?;
    receiver.state().mood = Mood::Accepts;
    until("the problem to go", async || Ok(rig.status().await?.healthy)).await?;
    assert!(!rig.log_lines().concat().contains("sesame"));
    rig.stop().await.map(drop)
}

async fn the_last_spans_are_sent_at_the_stop(plane: &ControlPlane) -> Result<()> {
    let receiver = Receiver::start()?;
    let traced = operator("scripted").plane(plane).env(ENDPOINT, &receiver.url).env("OTEL_SERVICE_NAME", "renamed");
    let rig = Rig::start(traced.clone().env(DELAY, "3600000")).await?;
    rig.done("card").await?;
    assert!(rig.stop().await?.success());
    // It may be slow to take them, but they are on their way before the process ends.
    eventually("the flush", async || Ok(pass_of(&receiver, "card", "done"))).await?;
    let resource = receiver.state().batches[0].resource.clone().unwrap();
    assert_eq!(attribute(&resource.attributes, "service.name"), "renamed");

    // With an export that hangs for an hour and a queue that is full, passes go on, and so does the stop.
    receiver.state().mood = Mood::NeverAnswers;
    receiver.state().heads.clear();
    let stalled = traced.env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000").env("OTEL_BSP_MAX_QUEUE_SIZE", "2");
    let rig = Rig::start(stalled.env(DELAY, "50")).await?;
    until("an export to hang", async || Ok(!receiver.state().heads.is_empty())).await?;
    rig.put("card", json!({"act": "card", "text": "unhindered"})).await?;
    rig.card_says("card", "unhindered").await?;
    assert!(rig.stop().await?.success());
    assert!(rig.log_lines().concat().contains("the last spans are lost"));
    Ok(())
}

async fn a_bad_variable_is_a_problem_and_no_more(plane: &ControlPlane) -> Result<()> {
    let receiver = Receiver::start()?;
    let traced = operator("scripted").plane(plane).env(ENDPOINT, &receiver.url).env(DELAY, "50");
    for (name, value, complaint) in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", Some("OTEL_EXPORTER_OTLP_PROTOCOL is grpc")),
        (ENDPOINT, receiver.url.trim_start_matches("http://"), Some("is not an HTTP URL")),
        ("OTEL_SDK_DISABLED", "TRUE", None),
    ] {
        let rig = Rig::start(traced.clone().env(name, value)).await?;
        rig.done("card").await?;
        let causes = rig.status().await?.causes;
        let problem = causes.iter().find(|cause| cause.reason == "TracesLost").map(|cause| &cause.examples[0].message);
        assert_eq!(problem.map(|it| complaint.is_some_and(|words| it.contains(words))), complaint.map(|_| true));
        rig.stop().await?;
    }
    assert_eq!(receiver.state().heads, [""; 0]);
    Ok(())
}

/// A real server's requests are hidden by TLS, so this operator sends its calls to the receiver, which refuses them.
#[tokio::test]
async fn a_call_carries_the_id_of_its_span() -> Result<()> {
    let (receiver, kubeconfig) = (Receiver::start()?, tempfile::NamedTempFile::new()?);
    let config = json!({
        "clusters": [{"name": "c", "cluster": {"server": receiver.url}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    std::fs::write(&kubeconfig, config.to_string())?;
    let mut command = Command::new(PROGRAM);
    command.args(["--health-probe-bind-address=0", "--metrics-bind-address=0", "--log-level=error", "--kubeconfig"]);
    command.arg(kubeconfig.path()).env_clear().envs([
        ("OPERATOR", "scripted"),
        (ENDPOINT, &receiver.url),
        (DELAY, "50"),
    ]);
    let _running = command.stderr(std::process::Stdio::null()).kill_on_drop(true).spawn()?;

    let is_refused = |span: &Span| attribute(&span.attributes, "error.type") == "500";
    let span = eventually("a refused call", async || Ok(receiver.spans().into_iter().find(is_refused))).await?;
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let parent = format!("00-{}-{}-01", hex(&span.trace_id), hex(&span.span_id));
    assert!(receiver.state().heads.iter().any(|head| header(head, "traceparent") == Some(&parent)));
    assert!(is_error(&span));
    Ok(())
}
