use anyhow::{Context, Result, ensure};
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use unwedge_testkit::{ObjectId, OperatorBuilder, Rights, eventually, until};

use crate::rig::{Rig, leave_alone, operator};

const EXTRAS: &str = "extras.test.unwedge.dev";

async fn start(types: &[(&str, &str)]) -> Result<Rig> {
    start_with(operator("certs/bindings"), types).await
}

async fn start_with(builder: OperatorBuilder, types: &[(&str, &str)]) -> Result<Rig> {
    let rig = Rig::start(builder.controller_manager()).await?;
    for (group, plural) in types {
        grant(&rig, group, plural).await?;
    }
    Ok(rig)
}

async fn grant(rig: &Rig, group: &str, plural: &str) -> Result<()> {
    let metadata = json!({"name": plural, "labels": {"unwedge.dev/aggregate-to": "widgets"}});
    let rules = json!([{"apiGroups": [group], "resources": [plural], "verbs": ["list", "watch", "update"]}]);
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": metadata, "rules": rules});
    apply(rig, &role).await.map(drop)
}

async fn apply(rig: &Rig, object: &Value) -> Result<ObjectId> {
    rig.plane().apply(&object.to_string()).await?.pop().context("nothing was applied")
}

async fn live(rig: &Rig, id: &ObjectId) -> Result<Value> {
    Ok(serde_json::to_value(id.api(rig.client()).get(&id.name).await?)?)
}

async fn merge(rig: &Rig, id: &ObjectId, patch: Value) -> Result<()> {
    Ok(id.api(rig.client()).patch(&id.name, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)?)
}

async fn delete(rig: &Rig, id: &ObjectId) -> Result<()> {
    id.api(rig.client()).delete(&id.name, &kube::api::DeleteParams::background()).await?;
    until(&format!("{id} to go"), async || Ok(id.api(rig.client()).get_opt(&id.name).await?.is_none())).await
}

/// It has the label `bound: yes`, and one variable of its own.
fn workload(api_version: &str, kind: &str, name: &str) -> Value {
    let container = json!({"name": "app", "image": "app", "env": [{"name": "own", "value": "0"}]});
    let mut template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container]}});
    if api_version == "batch/v1" {
        template["spec"]["restartPolicy"] = json!("Never");
    }
    let spec = match kind {
        "CronJob" => json!({"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}),
        "Deployment" => json!({"selector": {"matchLabels": {"app": name}}, "template": template}),
        _ => json!({"template": template}),
    };
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"bound": "yes"}}, "spec": spec})
}

fn deployment(name: &str) -> Value {
    workload("apps/v1", "Deployment", name)
}

async fn define(rig: &Rig, kind: &str, schema: Value) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.test.unwedge.dev")},
        "spec": {
            "group": "test.unwedge.dev", "scope": "Namespaced", "names": {"plural": plural, "kind": kind},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    apply(rig, &crd).await.map(drop)
}

async fn leads(rig: &Rig) -> Result<()> {
    until("it to lead", async || Ok(rig.metric("leader_election_master_status", &[]).await? == Some(1.0))).await
}

fn selected(api_version: &str, kind: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "selector": {"matchLabels": {"bound": "yes"}}})
}

async fn bind(rig: &Rig, name: &str, subject: Value, value: &str) -> Result<ObjectId> {
    let spec = json!({"subject": subject, "value": value});
    apply(rig, &json!({"apiVersion": "test.unwedge.dev/v1", "kind": "Extra", "metadata": {"name": name}, "spec": spec}))
        .await
}

/// Waits until `Ready` is true, or else is false for a reason. Returns its message.
async fn is(rig: &Rig, id: &ObjectId, state: &str) -> Result<String> {
    eventually(&format!("{id} to be {state}"), async || {
        let binding = live(rig, id).await?;
        let ready = &binding["status"]["conditions"][0];
        ensure!(binding["status"]["observedGeneration"] == binding["metadata"]["generation"]);
        ensure!(if state == "Ready" { ready["status"] == "True" } else { ready["reason"] == state }, "it is {ready}");
        Ok(Some(ready["message"].as_str().unwrap_or_default().to_owned()))
    })
    .await
}

async fn env(rig: &Rig, id: &ObjectId) -> Result<String> {
    let workload = live(rig, id).await?;
    let spec = workload.pointer("/spec/jobTemplate/spec").unwrap_or(&workload["spec"]);
    let all = spec["template"]["spec"]["containers"][0]["env"].as_array().into_iter().flatten();
    Ok(all.map(|it| format!("{}={}", it["name"], it["value"]).replace('"', "")).collect::<Vec<_>>().join(" "))
}

async fn comes_to_have(rig: &Rig, id: &ObjectId, expected: &str) -> Result<()> {
    until(&format!("{id} to have {expected}"), async || {
        let found = env(rig, id).await?;
        ensure!(found == expected, "it has {found}");
        Ok(true)
    })
    .await
}

async fn rules(rig: &Rig) -> Result<String> {
    let path = "-o=jsonpath={.webhooks[0].rules[*].resources[*]}";
    rig.plane().kubectl(["get", "mutatingwebhookconfiguration/widgets", path]).await
}

#[tokio::test]
async fn workloads_are_bound_at_admission_and_in_place_and_get_back_exactly_what_they_had() -> Result<()> {
    let mut rig = start(&[("apps", "deployments")]).await?;
    let old = apply(&rig, &deployment("old")).await?;
    let original = live(&rig, &old).await?["spec"].clone();
    let all = bind(&rig, "all", selected("apps/v1", "Deployment"), "1").await?;
    is(&rig, &all, "Ready").await?;
    assert_eq!(env(&rig, &old).await?, "own=0 all=1");

    // By name, before it exists. What is stored first is bound already, in order of name, and only in that namespace.
    let named = |name| json!({"apiVersion": "apps/v1", "kind": "deployment", "name": name});
    let one = bind(&rig, "a-one", named("new"), "2").await?;
    is(&rig, &one, "SubjectMissing").await?;
    rig.plane().admission_settled().await?;
    let new = apply(&rig, &deployment("new")).await?;
    is(&rig, &one, "Ready").await?;
    assert_eq!(
        (env(&rig, &new).await?, &live(&rig, &new).await?["metadata"]["generation"]),
        ("own=0 a-one=2 all=1".into(), &json!(1))
    );
    let mut elsewhere = deployment("new");
    elsewhere["metadata"]["namespace"] = json!("kube-public");
    assert_eq!(env(&rig, &apply(&rig, &elsewhere).await?).await?, "own=0");

    // The server's defaults cause no further write, and neither does a restart.
    let side = bind(&rig, "side", named("old"), "sidecar").await?;
    is(&rig, &side, "Ready").await?;
    let bound = live(&rig, &old).await?;
    assert_eq!(bound["spec"]["template"]["spec"]["containers"][1]["resources"]["limits"]["cpu"], "500m");
    apply(&rig, &deployment("old")).await?;
    rig.restart().await?;
    rig.ready().await?;
    leads(&rig).await?;
    rig.calm().await?;
    assert_eq!((rig.writes().await?, &live(&rig, &old).await?["spec"]), (0, &bound["spec"]));

    // A change is followed. One binding that panics keeps its additions, and holds up no other and no write.
    bind(&rig, "a-one", named("new"), "panic").await?;
    assert!(is(&rig, &one, "Panicked").await?.contains("cannot bind Deployment default/new"));
    bind(&rig, "all", selected("apps/v1", "Deployment"), "3").await?;
    comes_to_have(&rig, &new, "own=0 a-one=2 all=3").await?;

    // What its owner has changed is the owner's.
    rig.plane().kubectl(["set", "env", "deployment/new", "all=mine", "later=4"]).await?;
    merge(&rig, &new, json!({"metadata": {"labels": {"bound": null}}})).await?;
    delete(&rig, &one).await?;
    assert_eq!(env(&rig, &new).await?, "own=0 all=mine later=4");

    // A rollback to a template from before a change comes out right, and kubectl hears of a value that is kept.
    comes_to_have(&rig, &old, "own=0 all=3").await?;
    merge(&rig, &old, json!({"spec": bound["spec"]})).await?;
    assert_eq!(env(&rig, &old).await?, "own=0 all=3");
    let said = rig
        .plane()
        .kubectl_command()?
        .args(["set", "env", "deployment/old", "all=mine", "--dry-run=server"])
        .output()
        .await?;
    assert!(String::from_utf8(said.stderr)?.contains("Extra all leaves spec.containers[app].env[all] as it is"));

    // It stops matching. Then the finalizer of the last binding is forced off, unseen.
    merge(&rig, &old, json!({"metadata": {"labels": {"bound": "no"}}})).await?;
    comes_to_have(&rig, &old, "own=0").await?;
    delete(&rig, &all).await?;
    rig.proxy().black_hole_existing();
    merge(&rig, &side, json!({"metadata": {"finalizers": null}})).await?;
    delete(&rig, &side).await?;
    rig.proxy().thaw();
    until("the original", async || Ok(live(&rig, &old).await?["spec"] == original)).await?;

    until("the rule and the watch to go", async || {
        Ok(rules(&rig).await?.is_empty()
            && !rig.status().await?.watches.iter().any(|it| it.resource == "deployments.apps"))
    })
    .await
}

#[tokio::test]
async fn any_kind_with_a_template_can_be_bound_and_a_bad_subject_costs_only_its_binding() -> Result<()> {
    let custom = "test.unwedge.dev";
    let mut rig =
        start(&[("batch", "cronjobs"), ("batch", "jobs"), (custom, "functions"), (custom, "scripts")]).await?;
    let nightly = apply(&rig, &workload("batch/v1", "CronJob", "nightly")).await?;
    let early = apply(&rig, &workload("batch/v1", "Job", "early")).await?;
    let mut odd = selected("batch/v1", "CronJob");
    odd["selector"] = json!({"matchExpressions": [{"key": "a", "operator": "Near"}]});
    let bad = [
        (selected("example.com/v1", "Nothing"), "TypeMissing"),
        (selected("v1", "Node"), "TypeMissing"),
        (selected("v1", "Secret"), "Forbidden"),
        (selected("apps/v1", "a/../b"), "BadSubject"),
        (odd, "BadSubject"),
    ];
    let mut ids = Vec::new();
    for (number, (subject, reason)) in bad.into_iter().enumerate() {
        ids.push(bind(&rig, &format!("bad-{number}"), subject, "0").await?);
        is(&rig, &ids[number], reason).await?;
    }
    rig.cause(|cause| {
        cause.examples.iter().any(|it| it.fix.as_ref().is_some_and(|fix| fix.contains("aggregate-to: widgets")))
    })
    .await?;
    let neither = bind(&rig, "neither", json!({"apiVersion": "apps/v1", "kind": "Deployment"}), "0").await;
    assert!(format!("{:#}", neither.unwrap_err()).contains("give either a name or a selector"));

    let moving = bind(&rig, "moving", selected("batch/v1", "CronJob"), "1").await?;
    let jobs = bind(&rig, "jobs", selected("batch/v1", "Job"), "2").await?;
    is(&rig, &moving, "Ready").await?;
    is(&rig, &jobs, "Ready").await?;
    assert_eq!(env(&rig, &nightly).await?, "own=0 moving=1");
    assert_eq!(rules(&rig).await?, "cronjobs jobs", "only what an admin has granted");
    for id in &ids {
        delete(&rig, id).await?;
    }
    rig.calm().await?;

    // A Job cannot change, so it is bound only at its creation, and holds up no deletion.
    rig.plane().admission_settled().await?;
    let late = apply(&rig, &workload("batch/v1", "Job", "late")).await?;
    delete(&rig, &jobs).await?;
    assert_eq!((env(&rig, &early).await?, env(&rig, &late).await?), ("own=0".into(), "own=0 jobs=2".into()));

    // A binding that cannot be decoded keeps what it has added, and stops no other.
    let other = bind(&rig, "other", selected("batch/v1", "CronJob"), "2").await?;
    is(&rig, &other, "Ready").await?;
    rig.plane().loosen_schema(EXTRAS).await?;
    until("the looser schema", async || merge(&rig, &other, json!({"spec": {"value": 7}})).await.map(|()| true))
        .await?;
    rig.cause(|cause| cause.reason == "Undecodable").await?;
    merge(&rig, &moving, json!({"spec": {"value": "3"}})).await?;
    comes_to_have(&rig, &nightly, "own=0 moving=3 other=2").await?;
    merge(&rig, &other, json!({"spec": {"value": "2"}})).await?;
    delete(&rig, &other).await?;
    rig.reinstall().await?;

    // While the operator is down, the subject becomes a custom type, which comes later still.
    rig.stop().await?;
    merge(&rig, &nightly, json!({"spec": {"suspend": true}})).await?;
    assert!(merge(&rig, &nightly, json!({"spec": {"jobTemplate": {"spec": {"parallelism": 2}}}})).await.is_err());
    merge(&rig, &moving, json!({"spec": {"subject": selected("test.unwedge.dev/v1", "Function"), "value": "1"}}))
        .await?;
    // Whatever a tenant writes into the annotation, the rules are still kept.
    let noted = json!({"widgets.unwedge.dev/subject-kinds": "* cronjob.batch cronjob.batch/ nothing"});
    merge(&rig, &moving, json!({"metadata": {"annotations": noted}})).await?;
    rig.run().await?;
    is(&rig, &moving, "TypeMissing").await?;
    comes_to_have(&rig, &nightly, "own=0").await?;
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    define(&rig, "Function", schema).await?;
    is(&rig, &moving, "Ready").await?;
    let mut function = workload("test.unwedge.dev/v1", "Function", "resize");
    function["spec"]["template"]["spec"]["unheardOf"] = json!(7);
    let resize = apply(&rig, &function).await?;
    comes_to_have(&rig, &resize, "own=0 moving=1").await?;
    let bare = json!({"apiVersion": "test.unwedge.dev/v1", "kind": "Function", "metadata": {"name": "bare", "labels": {"bound": "yes"}}});

    // What has no template is written without a call. A start at which the kind cannot be looked up keeps its rule.
    rig.plane().admission_settled().await?;
    rig.stop().await?;
    apply(&rig, &bare).await?;
    let spec = json!({"group": custom, "version": "v9", "groupPriorityMinimum": 1, "versionPriority": 1});
    let metadata = json!({"name": "v9.test.unwedge.dev"});
    let broken =
        json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": metadata, "spec": spec});
    let broken = apply(&rig, &broken).await?;
    until("discovery to fail", async || Ok(kube::discovery::group(&rig.client(), custom).await.is_err())).await?;
    rig.run().await?;
    leads(&rig).await?;
    is(&rig, &moving, "DiscoveryFailed").await?;
    leave_alone(1).await;
    assert!(rules(&rig).await?.contains("functions"));
    delete(&rig, &broken).await?;
    is(&rig, &moving, "NoPodTemplate").await?;
    delete(&rig, &moving).await?;
    assert_eq!(live(&rig, &resize).await?["spec"], function["spec"]);

    // A schema that has no place for the addition is reported, and holds up no deletion.
    let object = |name: &str, field: Value| json!({"type": "object", "properties": {name: field}});
    let containers = json!({"type": "array", "items": object("name", json!({"type": "string"}))});
    let schema = ["containers", "spec", "template", "spec"].iter().fold(containers, |inner, name| object(name, inner));
    define(&rig, "Script", schema).await?;
    let mut script = workload("test.unwedge.dev/v1", "Script", "tidy");
    script["spec"]["template"] = json!({"spec": {"containers": [{"name": "app"}]}});
    apply(&rig, &script).await?;
    let pruned = bind(&rig, "pruned", selected("test.unwedge.dev/v1", "Script"), "1").await?;
    is(&rig, &pruned, "NotKept").await?;
    delete(&rig, &pruned).await
}

#[tokio::test]
async fn admission_waits_for_the_bindings_and_never_lets_a_workload_through_unbound() -> Result<()> {
    let narrowed = operator("certs/bindings").flag("--watch-namespaces=default,kube-public");
    let mut rig = start_with(narrowed, &[("apps", "deployments")]).await?;
    is(&rig, &bind(&rig, "all", selected("apps/v1", "Deployment"), "1").await?, "Ready").await?;
    rig.plane().admission_settled().await?;

    // A standby injects too.
    let mut standby = rig.replica()?;
    standby.run().await?;
    standby.ready().await?;
    for number in 0.. {
        rig.router()?.reconnect().await?;
        let new = apply(&rig, &deployment(&format!("new-{number}"))).await?;
        assert_eq!(env(&rig, &new).await?, "own=0 all=1");
        assert_eq!(live(&rig, &new).await?["metadata"]["generation"], 1);
        if standby.metric("controller_runtime_webhook_requests_total", &[]).await? > Some(0.0) {
            break;
        }
        ensure!(number < 20, "the standby is never called");
    }
    assert_eq!(standby.metric("leader_election_master_status", &[]).await?, Some(0.0));
    standby.stop().await?;

    // While it is down, a workload can still be scaled, but gets no new template where it watches.
    let running = apply(&rig, &deployment("running")).await?;
    rig.stop().await?;
    merge(&rig, &running, json!({"spec": {"replicas": 3}})).await?;
    assert!(merge(&rig, &running, json!({"spec": {"template": {"spec": {"hostname": "new"}}}})).await.is_err());
    let mut unwatched = deployment("unwatched");
    unwatched["metadata"]["namespace"] = json!("kube-node-lease");
    apply(&rig, &unwatched).await?;

    // A replica that cannot list them is not ready, and takes no rule away.
    rig.revoke(Rights::Type(EXTRAS)).await?;
    rig.run().await?;
    rig.cause(|cause| cause.reason == "Forbidden").await?;
    assert!(!rig.is_ready().await? && apply(&rig, &deployment("early")).await.is_err());
    assert_eq!(rules(&rig).await?, "deployments");
    rig.reinstall().await?;
    rig.ready().await?;
    rig.calm().await?;

    // One that loses sight of them holds the call until it sees them again.
    rig.revoke(Rights::Type(EXTRAS)).await?;
    rig.proxy().cut();
    rig.cause(|cause| cause.reason == "Forbidden").await?;
    let (held, object) = (ObjectId { name: "held".into(), ..running }, serde_json::from_value(deployment("held"))?);
    let create = async { Ok(held.api(rig.client()).create(&Default::default(), &object).await?) };
    let mend = async {
        let in_flight = async || rig.metric("controller_runtime_webhook_requests_in_flight", &[]).await;
        until("the call to be held", async || Ok(in_flight().await? == Some(1.0))).await?;
        rig.reinstall().await
    };
    tokio::try_join!(create, mend)?;
    assert_eq!(env(&rig, &held).await?, "own=0 all=1");
    assert_eq!(live(&rig, &held).await?["metadata"]["generation"], 1);
    Ok(())
}
