//! What hierarchical quotas and subtree listing cost on one tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, ResourceQuota};
use kube::{Api, api::ListParams};
use serde_json::json;
use tokio::{
    process::Command,
    time::{Duration, Instant, sleep},
};
use unwedge_testkit::{TestOperator, eventually_within};

use super::{AT_ONCE, FAN_OUT, OBJECTS_PER_NAMESPACE, PATIENCE, Tree};
use crate::{
    Args, machine,
    programs::{self, Program},
    progress,
    report::{Findings, markdown_table},
    spread::{figure, quantile},
};

const CREATES: usize = 100;
const COMMANDS: usize = 5;
const LOOK_AGAIN: Duration = Duration::from_millis(100);
const LIMIT: &str = "1000000";

pub async fn run(args: &Args) -> Result<Findings> {
    programs::build(args, [Program::Hnc, Program::Hns]).await?;
    let size = args.objects / OBJECTS_PER_NAMESPACE;
    let builder = TestOperator::builder(Program::Hnc.path()?).flag("--enable-hrq").flag("--enable-subtree-listing");
    let tree = Tree(builder.quiet().controller_manager().start().await?);
    for name in ["n0", "plain"] {
        tree.0.plane().apply(&format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {name}}}}}")).await?;
    }
    progress(format!("building a tree of {size}, for quotas"));
    stream::iter(1..=size).map(|n| tree.add((n - 1) / FAN_OUT, n)).buffered(AT_ONCE).try_collect::<()>().await?;
    tree.rest().await?;
    stream::iter(0..=size).map(|n| create(&tree, format!("n{n}"))).buffered(AT_ONCE).try_collect::<Vec<_>>().await?;
    let leaf = format!("n{size}");
    let unlimited = creates(&tree, &leaf).await?;

    progress("setting the quotas");
    let quota = |version: &str, kind: &str, namespace: &str| {
        let (metadata, hard) = (json!({"namespace": namespace, "name": "cap"}), json!({"configmaps": LIMIT}));
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {"hard": hard}}).to_string()
    };
    tree.0.plane().apply(&quota("v1", "ResourceQuota", "plain")).await?;
    let (before, begun) = (tree.spent()?, Instant::now());
    tree.0.plane().apply(&quota("hnc.x-k8s.io/v1alpha2", "HierarchicalResourceQuota", "n0")).await?;
    let quotas = Api::<ResourceQuota>::all(tree.0.client());
    let generated = ListParams::default().fields("metadata.name=hrq.hnc.x-k8s.io");
    eventually_within(PATIENCE, "the quotas", async || {
        sleep(LOOK_AGAIN).await;
        Ok((quotas.list_metadata(&generated).await?.items.len() > size).then_some(()))
    })
    .await?;
    let (existing, set) = (begun.elapsed(), tree.spent()?);
    wait_for_count(&tree, size + 1 + CREATES).await?;
    let (counted, summed) = (begun.elapsed(), tree.spent()?);

    progress("creating under them");
    let (plain, limited) = (creates(&tree, "plain").await?, creates(&tree, &leaf).await?);
    let freed = failed_create(&tree, &leaf, size + 1 + 2 * CREATES).await?;
    let rows = [
        ("Set a quota on the root, until each namespace has its own: s", existing.as_secs_f64()),
        ("The same: writes", (set.writes - before.writes) as f64),
        ("The same, until kube-controller-manager has measured all: s", counted.as_secs_f64()),
        ("Until then: writes", (summed.writes - before.writes) as f64),
        ("Create with no quota: median ms", unlimited),
        ("Create under a ResourceQuota: median ms", plain),
        ("Create under the root's quota: median ms", limited),
        ("A create that is booked and then fails comes free: s", freed),
        ("`kubectl hns hrq`: median ms", command(&tree, "hrq -n n0", 2).await?),
        ("`kubectl hns get` on the root: median ms", command(&tree, "get cm -n n0", size + 2 + 2 * CREATES).await?),
        ("Peak RSS, MiB", tree.0.peak_rss()? as f64 / f64::from(1 << 20)),
    ];
    let lines = rows.into_iter().map(|(title, measured)| vec![title.into(), figure(measured)]);
    let legend =
        format!("{size} subnamespaces, {FAN_OUT} below each, with a ConfigMap each. {CREATES} creates in a row.");
    Ok(Findings {
        name: "hnc-quotas",
        blocks: vec![legend, markdown_table(["Quotas and listing", "Measured"], lines)],
        facts: machine::facts(args, tree.0.plane()).await,
        json: json!({"rows": BTreeMap::from(rows)}),
        chart: None,
        verdicts: Vec::new(),
    })
}

async fn wait_for_count(tree: &Tree, count: usize) -> Result<()> {
    let resource = Tree::resource("HierarchicalResourceQuota");
    let resource = kube::api::ApiResource { plural: "hierarchicalresourcequotas".into(), ..resource };
    let limits = Api::<kube::api::DynamicObject>::namespaced_with(tree.0.client(), "n0", &resource);
    eventually_within(PATIENCE, "the count", async || {
        sleep(LOOK_AGAIN).await;
        let used = limits.get("cap").await?.data["status"]["used"]["configmaps"].take();
        // A round number has a suffix.
        ensure!(used.as_str().map(|it| it.replace('k', "000")) == Some(count.to_string()), "it is {used}");
        Ok(Some(()))
    })
    .await
}

/// The seconds for which a create whose name is taken goes on being counted.
async fn failed_create(tree: &Tree, namespace: &str, count: usize) -> Result<f64> {
    // So that no recount is on its way already.
    sleep(Duration::from_secs(30)).await;
    wait_for_count(tree, count).await?;
    let maps = Api::<ConfigMap>::namespaced(tree.0.client(), namespace);
    let name = maps.list_metadata(&Default::default()).await?.items.pop().context("no ConfigMap")?.metadata.name;
    let (twin, begun) = (serde_json::from_value(json!({"metadata": {"name": name}}))?, Instant::now());
    ensure!(maps.create(&Default::default(), &twin).await.is_err(), "a name was given twice");
    wait_for_count(tree, count + 1).await?;
    wait_for_count(tree, count).await?;
    Ok(begun.elapsed().as_secs_f64())
}

/// Its time in ms.
async fn create(tree: &Tree, namespace: String) -> Result<f64> {
    let map: ConfigMap = serde_json::from_value(json!({"metadata": {"generateName": "map-"}}))?;
    let begun = Instant::now();
    Api::namespaced(tree.0.client(), &namespace).create(&Default::default(), &map).await?;
    Ok(begun.elapsed().as_secs_f64() * 1000.0)
}

async fn creates(tree: &Tree, namespace: &str) -> Result<f64> {
    let times: Vec<f64> = stream::iter(0..CREATES).then(|_| create(tree, namespace.into())).try_collect().await?;
    quantile(&times, 0.5).context("no creates")
}

async fn command(tree: &Tree, line: &str, lines: usize) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..COMMANDS {
        let (mut command, begun) = (Command::new(Program::Hns.path()?), Instant::now());
        let output =
            command.env_clear().env("KUBECONFIG", tree.0.plane().kubeconfig()).args(line.split(' ')).output().await?;
        times.push(begun.elapsed().as_secs_f64() * 1000.0);
        let text = String::from_utf8_lossy(&output.stdout);
        ensure!(output.status.success() && text.lines().count() == lines, "`{line}` prints {text}");
    }
    quantile(&times, 0.5).context("no commands")
}
