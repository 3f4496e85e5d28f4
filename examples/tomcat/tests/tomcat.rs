use std::time::Duration;

use anyhow::Result;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use unwedge_testkit::{
    ObjectId, PATIENCE, Samples, TestOperator,
    drill::{self, Drills},
    eventually_within, until,
};

const PROGRAM: &str = env!("CARGO_BIN_EXE_tomcat-operator");

async fn get(operator: &TestOperator, object: &str, pointer: &str) -> Result<Value> {
    let object: Value = serde_json::from_str(&operator.plane().kubectl(["get", object, "-o=json"]).await?)?;
    Ok(object.pointer(pointer).cloned().unwrap_or_default())
}

async fn waits(operator: &TestOperator, id: &ObjectId, reason: &str) -> Result<()> {
    until(reason, async || Ok(operator.progress(id).await?.reason() == Some(reason))).await
}

fn writes(operator: &TestOperator) -> Result<Vec<String>> {
    let requests = operator.requests()?.into_iter().filter(|it| it.is_write() && it.resource != "leases");
    Ok(requests.map(|it| [it.resource, it.name, it.subresource].join("/").trim_end_matches('/').into()).collect())
}

fn webapp(name: &str, url: &str, path: &str) -> String {
    let spec = json!({"tomcat": "shop", "url": url, "contextPath": path});
    json!({"apiVersion": "tomcatoperator.io/v1", "kind": "Webapp", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[tokio::test]
async fn webapps_are_deployed_through_their_tomcats_pods() -> Result<()> {
    let mut operator = TestOperator::builder(PROGRAM).controller_manager().start().await?;
    let plane = operator.plane().clone();
    let samples = Samples::load("samples")?.apply(&plane).await?;
    let [_, storefront, payroll] = &samples[..] else { panic!("three samples") };
    waits(&operator, storefront, "NotReady").await?;
    waits(&operator, payroll, "TomcatMissing").await?;
    assert_eq!(get(&operator, "webapp/storefront", "/status/deployedArtifact").await?, json!(null));

    operator.roll_out_and_settle(&samples, PATIENCE).await?;
    plane.kubectl(["wait", "--for=condition=Ready", "tomcat/shop", "webapp/storefront"]).await?;
    assert_eq!(get(&operator, "tc/shop", "/status/readyReplicas").await?, 2);
    assert_eq!(get(&operator, "service/shop", "/spec/type").await?, "NodePort");
    assert_eq!(
        get(&operator, "webapp/storefront", "/status/deployedArtifact").await?,
        "https://example.com/storefront.war"
    );

    let url = "https://example.com/$(HOME);rm${IFS}-rf'`x`[1-9].war";
    plane.apply(&webapp("storefront", url, "/api/v2/")).await?;
    let clash = plane.apply(&webapp("twin", "https://example.com/twin.war", "api/v2")).await?;
    waits(&operator, &clash[0], "ContextPathTaken").await?;
    operator.roll_out_and_settle(&samples, PATIENCE).await?;
    let downloaders = get(&operator, "deployment/shop", "/spec/template/spec/initContainers").await?;
    let [downloader] = &downloaders.as_array().unwrap()[..] else { panic!("{downloaders}") };
    let command = downloader["command"].as_array().unwrap();
    assert_eq!(command[0], "curl");
    assert_eq!(
        command[command.len() - 3..],
        ["/data/api#v2.war", "--url", "https://example.com/$$(HOME);rm$${IFS}-rf'`x`[1-9].war"]
    );
    for (url, path) in
        [("file:///etc/passwd", "ok"), ("-o/etc/x", "ok"), (url, "../../bin"), (url, "a/../b"), (url, "a b")]
    {
        assert!(plane.apply(&webapp("bad", url, path)).await.is_err(), "{url} {path}");
    }

    let patch = r#"-p={"data": {"service-type": "clusterip"}}"#;
    plane.kubectl(["patch", "configmap/tomcat-operator-settings", "-n", operator.namespace(), patch]).await?;
    until("the setting to apply", async || Ok(get(&operator, "service/shop", "/spec/type").await? == "ClusterIP"))
        .await?;
    operator.roll_out_and_settle(&samples, PATIENCE).await?;

    let before = writes(&operator)?;
    operator.restart().await?;
    operator.roll_out_and_settle(&samples, PATIENCE).await?;
    assert_eq!(writes(&operator)?, before);

    plane.kubectl(["delete", "webapp", "storefront", "twin"]).await?;
    until("the downloader to go", async || {
        Ok(get(&operator, "deployment/shop", "/spec/template/spec/initContainers").await?.is_null())
    })
    .await?;
    plane.kubectl(["delete", "tomcat", "shop"]).await?;
    until("the children to go", async || {
        Ok(!plane.kubectl(["get", "deployment,service", "-o=name"]).await?.contains("shop"))
    })
    .await
}

#[tokio::test]
async fn a_thousand_settled_tomcats_cost_no_write_and_a_change_only_its_own() -> Result<()> {
    const TOMCATS: usize = 1000;
    let mut operator = TestOperator::start(PROGRAM).await?;
    let plane = operator.plane().clone();
    let tomcat = |number: usize, version: u8| {
        let (metadata, spec) = (json!({"name": format!("t{number}")}), json!({"version": version, "replicas": 1}));
        format!(
            "---\n{}\n",
            json!({"apiVersion": "tomcatoperator.io/v1", "kind": "Tomcat", "metadata": metadata, "spec": spec})
        )
    };
    plane.apply(&(0..TOMCATS).map(|number| tomcat(number, 10)).collect::<String>()).await?;
    // No pod runs here, so they settle as waiting for their Deployments.
    let settle = async |operator: &TestOperator| {
        eventually_within(5 * PATIENCE, "all to settle", async || {
            let status = operator.status().await?;
            let is_idle = status.controllers.iter().all(|it| it.queued == 0 && it.running.is_empty());
            Ok((is_idle && status.causes.iter().any(|cause| cause.count == TOMCATS)).then_some(()))
        })
        .await
    };
    settle(&operator).await?;
    operator.stop().await?;
    let before = writes(&operator)?.len();
    operator.run().await?;
    settle(&operator).await?;
    assert_eq!(writes(&operator)?.len(), before);

    let changed = plane.apply(&tomcat(7, 11)).await?;
    operator.settled(&changed[0]).await?;
    operator.stop().await?;
    assert_eq!(writes(&operator)?[before..], ["deployments/t7", "tomcats/t7/status"]);
    Ok(())
}

/// That each fault is reported and healed. How soon is for `unwedge drill` to judge, on a quiet machine.
#[tokio::test]
async fn every_fault_of_the_cluster_is_reported_and_heals() -> Result<()> {
    let drills = Drills::new(TestOperator::builder(PROGRAM).secure_metrics(), Samples::load("samples")?);
    let drills = drills.fault_duration(Duration::from_secs(4));
    let mut outcomes: Vec<_> =
        stream::iter(drill::ALL).map(|drill| drills.run(drill)).buffer_unordered(3).collect().await;
    outcomes.retain(|it| {
        !it.failures.is_empty() || it.skipped.is_some() || it.time_to_report.and(it.time_to_heal).is_none()
    });
    assert!(outcomes.is_empty(), "{outcomes:#?}");
    Ok(())
}
