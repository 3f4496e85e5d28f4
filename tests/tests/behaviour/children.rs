//! What the operator writes, and above all what it does not.

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Secret};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};
use unwedge_testkit::{Endpoint, until};

use crate::rig::{Rig, leave_alone, operator};

#[tokio::test]
async fn only_differences_are_written_and_their_echoes_wake_nobody() -> Result<()> {
    let mut rig = Rig::start(operator("scripted")).await?;
    let text = "any: text\n- \"at\" all \u{7f}\u{85}\u{2028}\u{feff}\u{1F600} $(x) {y}";
    rig.put_many("w", 50, json!({"act": "card", "text": "first"})).await?;
    until("50 passes", async || Ok(rig.lines("end").len() == 50)).await?;
    rig.calm().await?;
    let edit = Patch::Merge(json!({"spec": {"text": text}}));
    crate::rig::widget("w-0").api(rig.client()).patch("w-0", &Default::default(), &edit).await?;
    rig.card_says("w-0", text).await?;
    rig.done("w-0").await?;
    assert_eq!(rig.live("w-0").await?.data["status"]["text"], text);
    let owner = rig.maps().get("w-0").await?.owner_references()[0].clone();
    assert_eq!((Some(owner.uid), owner.controller), (rig.live("w-0").await?.uid(), Some(true)));
    leave_alone(1).await;
    assert_eq!((rig.lines("begin").len(), rig.writes().await?, rig.lines("stale read").len()), (51, 102, 0));

    rig.restart().await?;
    until("50 passes", async || Ok(rig.lines("end").len() == 50)).await?;
    rig.calm().await?;
    assert_eq!(rig.writes().await?, 0);

    rig.put_map("w-1", "vandalised").await?;
    rig.maps().delete("w-2", &Default::default()).await?;
    rig.card_says("w-1", "first").await?;
    rig.card_says("w-2", "first").await?;
    rig.calm().await?;
    assert_eq!(rig.writes().await?, 2);
    Ok(())
}

fn deployment(container: Value) -> Value {
    let template = json!({"metadata": {"labels": {"app": "x"}}, "spec": {"containers": [container]}});
    let deployment =
        json!({"metadata": {"name": "app"}, "spec": {"selector": {"matchLabels": {"app": "x"}}, "template": template}});
    json!({"act": "deployment", "text": deployment.to_string()})
}

#[tokio::test]
async fn defaults_and_spellings_cause_no_write_and_others_keep_their_fields() -> Result<()> {
    let mut rig = Rig::start(operator("workloads")).await?;
    let deployments = Api::<Deployment>::default_namespaced(rig.client());
    let container = async || {
        anyhow::Ok(
            serde_json::to_value(deployments.get("app").await?)?["spec"]["template"]["spec"]["containers"][0].take(),
        )
    };
    let env = json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}, {"name": "EMPTY", "value": ""}]);
    let full = json!({"name": "c", "image": "i", "ports": [{"containerPort": 80}], "resources": {"limits": {"cpu": "0.5"}}, "env": env});
    rig.put("app", deployment(full)).await?;
    let secret = json!({"metadata": {"name": "key"}, "stringData": {"a": "1", "empty": ""}});
    rig.put("key", json!({"act": "secret", "text": secret.to_string()})).await?;
    rig.done("app").await?;
    rig.done("key").await?;
    assert_eq!(container().await?["resources"]["limits"]["cpu"], "500m");

    rig.restart().await?;
    rig.plane().kubectl(["scale", "deployment/app", "--replicas=7"]).await?;
    rig.plane().kubectl(["set", "env", "deployment/app", "THEIRS=1"]).await?;
    leave_alone(1).await;
    rig.calm().await?;
    assert_eq!(rig.writes().await?, 0);

    rig.plane().kubectl(["set", "image", "deployment/app", "c=drifted"]).await?;
    until("the image to be repaired", async || Ok(container().await?["image"] == "i")).await?;
    rig.put("app", deployment(json!({"name": "c", "image": "i"}))).await?;
    rig.done("app").await?;
    let left = container().await?;
    assert_eq!(
        [&left["env"], &left["ports"], &left["resources"]],
        [&json!([{"name": "THEIRS", "value": "1"}]), &json!(null), &json!({})]
    );
    assert_eq!((deployments.get("app").await?.spec.unwrap().replicas, rig.writes().await?), (Some(7), 2));
    Ok(())
}

#[tokio::test]
async fn what_is_not_ours_is_never_taken_over() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    rig.put_map("taken", "the user's").await?;
    rig.put("taken", json!({"act": "card", "text": "ours"})).await?;
    assert!(rig.stuck("taken", "NotOurs").await?.examples[0].message.ends_with("belongs to nobody"));
    rig.card_says("taken", "the user's").await?;
    rig.maps().delete("taken", &Default::default()).await?;
    rig.card_says("taken", "ours").await?;

    // There is no garbage collector here, so the child outlives its owner. To the watch, this is one update.
    rig.proxy().refuse().await;
    rig.cause(|cause| cause.reason == "Unreachable").await?;
    rig.delete("taken").await?;
    rig.put("taken", json!({"act": "card", "text": "the successor's"})).await?;
    rig.proxy().restore()?;
    assert!(rig.stuck("taken", "NotOurs").await?.examples[0].message.contains("belongs to Widget taken (UID "));
    rig.card_says("taken", "ours").await
}

/// The operator hears nothing while the cluster changes, so only the server's checks stand in the way of its writes.
#[tokio::test]
async fn a_write_on_stale_knowledge_lands_on_nothing() -> Result<()> {
    let rig = Rig::start(operator("scripted")).await?;
    for name in ["deleted", "replaced"] {
        rig.put(name, json!({"act": "card", "text": "old"})).await?;
        rig.done(name).await?;
    }
    rig.switch("pause", true)?;
    for (name, passes) in [("deleted", 2), ("replaced", 2), ("raced", 1), ("reborn", 1)] {
        rig.put(name, json!({"act": if name == "reborn" { "paused-status" } else { "paused-card" }, "text": "stale"}))
            .await?;
        rig.passes_reach(name, passes).await?;
    }
    let before = rig.requests()?.len();
    rig.proxy().delay(unwedge_testkit::Direction::ToClient, std::time::Duration::from_secs(4));
    for name in ["deleted", "replaced", "reborn"] {
        rig.delete(name).await?;
    }
    for name in ["deleted", "replaced"] {
        rig.maps().delete(name, &Default::default()).await?;
    }
    rig.put_map("replaced", "the user's").await?;
    rig.put_map("raced", "the user's").await?;
    rig.put("reborn", json!({})).await?;
    rig.switch("pause", false)?;

    leave_alone(2).await;
    rig.proxy().restore()?;
    rig.stuck("raced", "NotOurs").await?;
    rig.done("reborn").await?;
    let mut writes = rig.requests()?.split_off(before);
    writes.retain(|request| request.is_write() && request.resource != "leases");
    assert!(writes.iter().all(|write| write.code >= 400 || write.name == "deleted"), "{writes:#?}");
    rig.card_says("replaced", "the user's").await?;
    rig.card_says("raced", "the user's").await?;
    assert_eq!(rig.live("reborn").await?.data["status"], json!(null));
    // Had it heard in time, it would rightly have made the card anew. What it must not do is revive the old one.
    assert!(writes.iter().all(|write| write.name != "deleted" || write.code != 200), "{writes:#?}");
    Ok(())
}

#[tokio::test]
async fn no_secret_and_no_token_shows_anywhere() -> Result<()> {
    let rig = Rig::start(operator("workloads").run_flag("--log-level=trace")).await?;
    let secrets = Api::<Secret>::default_namespaced(rig.client());
    let mut quoted =
        Secret { string_data: Some([("number".into(), "\"hunter2\"".into())].into()), ..Default::default() };
    quoted.metadata.name = Some("quoted".into());
    secrets.create(&Default::default(), &quoted).await?;
    rig.put("parses", json!({"act": "parse", "text": "quoted"})).await?;
    assert!(rig.stuck("parses", "Failed").await?.examples[0].message.starts_with("invalid type, expected u8"));

    let policy = r#"
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicy, metadata: {name: echo}, spec: {
          matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [secrets]}]},
          validations: [{expression: "object.metadata.name != 'refused'", messageExpression: "'weak: ' + object.data.password"}]}}
---
        {apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingAdmissionPolicyBinding, metadata: {name: echo},
          spec: {policyName: echo, validationActions: [Deny]}}"#;
    rig.plane().apply(policy).await?;
    let secret = |name| json!({"metadata": {"name": name}, "stringData": {"password": "hunter2"}});
    until("the policy to quote the value", async || {
        let dry = kube::api::PostParams { dry_run: true, ..Default::default() };
        Ok(secrets
            .create(&dry, &serde_json::from_value(secret("refused"))?)
            .await
            .is_err_and(|it| it.to_string().contains("aHVudGVyMg")))
    })
    .await?;
    for name in ["refused", "accepted"] {
        rig.put(name, json!({"act": "secret", "text": secret(name).to_string()})).await?;
    }
    assert!(rig.stuck("refused", "Failed").await?.examples[0].message.contains("the Secret was refused (422 Invalid"));
    rig.done("accepted").await?;
    assert!(secrets.get("accepted").await?.annotations().is_empty());

    let (statusz, metrics) =
        (rig.get(Endpoint::Metrics, "/statusz").await?, rig.get(Endpoint::Metrics, "/metrics").await?);
    let shown = [rig.log_lines().join("\n"), statusz.body, metrics.body].concat();
    assert!(shown.contains("API call"));
    for secret in ["hunter2", "aHVudGVyMg", std::fs::read_to_string(rig.token_file())?.trim()] {
        assert!(!shown.contains(secret), "{secret} shows");
    }
    Ok(())
}
