//! What an admission call costs, with the API server as the caller. Each contender runs alone.

use std::{
    fs,
    net::{SocketAddr, TcpListener},
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use http::Method;
use k8s_openapi::{ByteString, api::core::v1::Pod};
use serde_json::{Value, json};
use unwedge_bench_common::{ADMIT_NAME, ADMIT_PATH, Workload, default_pod};
use unwedge_testkit::{ObjectId, until};

use super::{rows::Measure, sheet::Sheet};
use crate::{
    Args,
    contender::install_name,
    load::Load,
    spread::quantile,
    stage::{HOME, Stage},
};

/// So that the connection is open and the heap has its size.
const WARM_UP_CALLS: usize = 100;
const MIN_CALLS: usize = 200;

pub async fn measure(stage: &Stage, sheet: &mut Sheet, args: &Args) -> Result<()> {
    for who @ (setup, workload) in sheet.contenders(stage.load, &[Measure::CallCpu, Measure::CallP99]) {
        let calls = MIN_CALLS.max(args.objects / 5);
        let pods: Vec<_> = Load::Pods.drafts(args.seed, WARM_UP_CALLS + calls).map(|draft| draft.object).collect();
        let unchanged = offer(stage, &pods[0]).await?;

        let (mut launch, address) =
            (stage.launch(setup, workload).await?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        launch.settings.webhook_address = Some(address);
        launch.settings.certificate = Some(stage.folder.path().display().to_string());
        let registered = register(stage, workload, address).await?;
        let mut contender = launch.start()?;
        let works =
            until("its first answers", async || does_its_work(stage, workload, &pods[0], &unchanged).await).await;
        works.map_err(|error| contender.failure(format!("does not do its work: {error:#}")))?;

        for pod in &pods[..WARM_UP_CALLS] {
            offer(stage, pod).await?;
        }
        let (before, mut waits) = (contender.rest().await?, Vec::new());
        for pod in &pods[WARM_UP_CALLS..] {
            let sent = Instant::now();
            offer(stage, pod).await?;
            waits.push(sent.elapsed().as_secs_f64() * 1e3);
        }
        sheet.note(who, Measure::CallCpu, (contender.rest().await? - before).as_secs_f64() * 1e6 / calls as f64);
        sheet.note(who, Measure::CallP99, quantile(&waits, 0.99).context("no call was made")?);

        for id in registered {
            id.api(stage.plane.client()).delete(&id.name, &Default::default()).await?;
        }
        stage.plane.admission_settled().await?;
    }
    Ok(())
}

/// Creates a Pod as a dry run, so that etcd has no part in the time.
async fn offer(stage: &Stage, pod: &Value) -> Result<String> {
    stage.send(Method::POST, &format!("{}?dryRun=All", Load::Pods.path(Some(HOME))), Some(pod.clone())).await
}

async fn does_its_work(stage: &Stage, workload: Workload, pod: &Value, unchanged: &str) -> Result<bool> {
    let (found, mut expected): (Pod, Pod) =
        (serde_json::from_str(&offer(stage, pod).await?)?, serde_json::from_str(unchanged)?);
    if workload == Workload::Defaulting {
        default_pod(&mut expected);
        ensure!(
            (found.metadata.labels, found.spec) == (expected.metadata.labels, expected.spec),
            "the Pod is not as it should be"
        );
        return Ok(true);
    }
    let mut unpinned = pod.clone();
    unpinned["spec"]["containers"][0]["image"] = json!("app:latest");
    Ok(offer(stage, &unpinned).await.is_err_and(|error| format!("{error:#}").contains("must be pinned")))
}

/// Gives every contender the same certificate, Service and configuration, under the names that unwedge expects. Through
/// a Service the API server speaks HTTP/1.1, as it does in a cluster.
async fn register(stage: &Stage, workload: Workload, address: SocketAddr) -> Result<Vec<ObjectId>> {
    let (name, service) = (install_name(workload), format!("{}-webhook", install_name(workload)));
    let made = rcgen::generate_simple_self_signed([format!("{service}.{HOME}.svc")])?;
    fs::write(stage.folder.path().join("tls.crt"), made.cert.pem())?;
    fs::write(stage.folder.path().join("tls.key"), made.signing_key.serialize_pem())?;
    let hook = json!({
        "name": ADMIT_NAME, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
        "clientConfig": {
            "service": {"namespace": HOME, "name": service, "port": address.port(), "path": ADMIT_PATH},
            "caBundle": ByteString(made.cert.pem().into()),
        },
    });
    let kind = if workload == Workload::Defaulting {
        "MutatingWebhookConfiguration"
    } else {
        "ValidatingWebhookConfiguration"
    };
    let objects = json!([
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": service}, "spec": {"type": "ExternalName", "externalName": address.ip()}},
        {"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "webhooks": [hook]},
    ]);
    stage.plane.apply(&objects.to_string()).await
}
