use std::path::Path;

use anyhow::Result;
use k8s_openapi::api::core::v1::Event;
use kube::Api;
use serde_json::json;
use unwedge_testkit::{Endpoint, Rights};

use crate::rig::*;

#[tokio::test]
async fn status_and_why_follow_an_operator_from_its_install_to_an_outage() -> Result<()> {
    let mut operator = greeter().await?.install().await?;
    let (plane, cli) = (operator.plane().clone(), Cli(operator.plane().kubeconfig()));
    greet(&plane, "done", "good").await?;
    cli.run("status").await?.is(1, &["greeter/greeter: unknown", "has no summary"])?;
    cli.run("status -n default").await?.is(1, &["No operator"])?;
    cli.run("why greeting/done").await?.is(1, &["default/done: unknown", "No operator's summary"])?;

    operator.run().await?;
    let url = format!("--url {}", operator.url(Endpoint::Metrics, "")?);
    cli.comes_to_say("status", 0, &["greeter/greeter: fine", &operator.status().await?.replica]).await?;
    let mut kubectl = tokio::process::Command::new(plane.kubectl_path()?);
    let folder = Path::new(env!("CARGO_BIN_EXE_kubectl-unwedge")).with_file_name("");
    kubectl.env_clear().env("PATH", folder).args(["unwedge", "status", "--kubeconfig"]).arg(plane.kubeconfig());
    Answer::of(&mut kubectl).await?.is(0, &["greeter/greeter: fine"])?;

    plane.kubectl(["-n", "greeter", "scale", "deployment/greeter", "--replicas=2"]).await?;
    cli.run("status").await?.is(1, &["unknown", "asks for 2 replicas, with 1 reporting"])?;
    let mut second = operator.replica()?;
    second.run().await?;
    greet(&plane, "lost", "absent").await?;
    greet(&plane, "wrong", "bad").await?;
    let both = ["TemplateMissing: 1 object waiting", "Failed: 1 object failing", &second.status().await?.replica];
    cli.comes_to_say("status", 1, &both).await?.is(1, &["greeter/greeter: failing", "default/lost", "port-forward"])?;

    plane
        .kubectl(["patch", "crd", GREETINGS, "--type=merge", r#"-p={"spec":{"names":{"shortNames":["gr"]}}}"#])
        .await?;
    for kind in ["gr/", "Greeting/", "GREETINGS/", "greeting ", "greetings.example.unwedge.dev/"] {
        cli.comes_to_say(&format!("why {kind}lost"), 1, &["default/lost: waiting", "TemplateMissing"]).await?;
        cli.run(&format!("why {kind}lost {url}")).await?.is(1, &["waiting", "there is no ConfigMap absent"])?;
    }
    cli.run("why gr/wrong").await?.is(1, &["default/wrong: failing", "src/main.rs:", "--url localhost:8080"])?;
    cli.comes_to_say(&format!("why gr/wrong {url}"), 1, &["has no key `text`", "src/main.rs:", "next try"]).await?;
    cli.comes_to_say("why gr/done", 0, &["default/done: fine"]).await?;
    cli.run(&format!("why gr/done {url}")).await?.is(0, &["has finished with it"])?;
    cli.run(&format!("why gr/nobody {url}")).await?.is(1, &["unknown", "no such object"])?;
    cli.run(&format!("why cm/good {url}")).await?.is(1, &["does not reconcile configmaps"])?;
    cli.run("why gr/done -n greeter").await?.is(1, &["cannot get Greeting greeter/done", "not found"])?;
    cli.run("why cm/done-card").await?.is(1, &["ask why Greeting.example.unwedge.dev/done"])?;
    cli.run("why dog/rex").await?.is(1, &["no type dog"])?;

    operator.revoke(Rights::Type(GREETINGS)).await?;
    operator.proxy().cut();
    cli.comes_to_say("status", 1, &["greeter/greeter: broken", "Forbidden: 1 watch failing", GREETINGS]).await?;
    assert_eq!(cli.run("why gr/done -o json").await?.is(1, &[])?.json()?["verdict"], "broken");

    plane.stop_api_server().await;
    cli.run("status").await?.is(1, &["ask an operator with --url"])?;
    cli.comes_to_say(&format!("status {url}"), 1, &["greeter: broken", "Unreachable", "API server is up"]).await?;
    cli.run(&format!("why Greeting/lost {url}")).await?.is(1, &["broken", "cannot watch its type"])?;
    Ok(())
}

#[tokio::test]
async fn text_from_the_cluster_is_shown_but_cannot_drive_the_terminal() -> Result<()> {
    const ODD: &str = "a\u{1b}[2J\u{9b}\u{202e}\nb";
    let plane = unwedge_testkit::ControlPlane::start().await?;
    let (cli, api) = (Cli(plane.kubeconfig()), Api::namespaced(plane.client(), "default"));
    let cause = json!({
        "subject": ODD, "state": ODD, "reason": ODD, "origin": ODD, "since": "0001-01-01T00:00:00Z", "count": u64::MAX,
        "names": [ODD],
    });
    let odd = json!({"replica": format!("{ODD}_1"), "causes": [cause]});
    let summaries =
        [("odd", odd), ("cut", json!({"cut": true})), ("newer", json!({"version": 2})), ("torn", json!({"ready": 1}))];
    for (operator, fields) in summaries {
        plant(&api, summary_lease(operator, "1", fields), 0, 0).await?;
    }

    plane.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}).to_string()).await?;
    let set_ready = async |status| {
        let patch = json!({"status": {"conditions": [{"type": "Ready", "status": status, "message": ODD}]}});
        plane.kubectl(["patch", "node/n", "--subresource=status", &format!("-p={patch}")]).await
    };
    set_ready("False").await?;
    let uid = plane.kubectl(["get", "node/n", "-o=jsonpath={.metadata.uid}"]).await?;
    let event = |name, uid| {
        let about = json!({"kind": "Node", "name": "n", "uid": uid});
        json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name}, "involvedObject": about, "reason": name, "message": ODD})
    };
    for event in [event("ours", uid.trim()), event("predecessors", "other")] {
        let events = Api::<Event>::namespaced(plane.client(), "default");
        events.create(&Default::default(), &serde_json::from_value(event)?).await?;
    }

    let verdicts = ["odd: broken", "cut: unknown", "newer: unknown", "format 2", "torn: unknown", "malformed"];
    let answers = [
        cli.run("status").await?.is(1, &verdicts)?,
        cli.run("why no/n").await?.is(1, &["nodes n: waiting", "Ready=False", "ours: a\\u{1b}"])?,
        cli.run("status -o json").await?,
        cli.run("why no/n -o json").await?,
    ];
    for Answer { text, .. } in &answers {
        assert!(!text.contains(['\u{1b}', '\u{9b}', '\u{202e}']) && !text.contains("\nb"), "{text:?}");
        assert!(!text.contains("predecessors"), "{text}");
    }
    assert_eq!(answers[2].json()?["operators"][2]["causes"][0]["reason"], ODD);
    assert_eq!(answers[3].json()?["events"][0]["message"], ODD);
    set_ready("True").await?;
    cli.run("why no/n").await?.is(0, &["Ready condition is True"])?;
    Ok(())
}
