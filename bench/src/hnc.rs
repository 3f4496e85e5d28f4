//! `hnc-manager` on one tree: what it costs to build, to fill, to extend and to start on.

mod additions;
pub mod quotas;
pub mod timing;

use std::{collections::BTreeMap, fs, time::Duration};

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use unwedge_testkit::{TestOperator, eventually_within, until};

use crate::{
    Args, machine,
    programs::{self, Program},
    progress,
    report::{Findings, Verdict, markdown_table},
    spread::figure,
};

/// The default of `--objects` then gives the size that the targets are for.
const OBJECTS_PER_NAMESPACE: usize = 20;
const TARGET_SIZE: usize = 500;
const FAN_OUT: usize = 5;
const SOURCES: usize = 10;
const LEAVES: usize = 10;
const AT_ONCE: usize = 8;
const PATIENCE: Duration = Duration::from_secs(1800);
const LOOK_AGAIN: Duration = Duration::from_millis(500);
const HNC: (&str, &str) = ("hnc.x-k8s.io", "v1alpha2");

#[derive(Clone, Copy, Default)]
struct Spent {
    writes: usize,
    cpu: f64,
}

pub async fn run(args: &Args) -> Result<Findings> {
    programs::build(args, [Program::Hnc, Program::Hns]).await?;
    let size = args.objects / OBJECTS_PER_NAMESPACE;
    let mut tree = Tree(TestOperator::builder(Program::Hnc.path()?).quiet().start().await?);
    tree.0.ready().await?;
    tree.0.plane().apply("{apiVersion: v1, kind: Namespace, metadata: {name: n0}}").await?;
    tree.wait_for_copies(0).await?;

    progress(format!("building a tree of {size}"));
    let start = tree.spent()?;
    stream::iter(1..=size).map(|n| tree.add((n - 1) / FAN_OUT, n)).buffered(AT_ONCE).try_collect::<()>().await?;
    tree.rest().await?;
    let built = tree.spent()?;

    progress("making the copies");
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get", "list"]}]);
    for n in 0..SOURCES {
        let metadata = json!({"namespace": "n0", "name": format!("role-{n}")});
        let role =
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": metadata, "rules": rules});
        tree.0.plane().apply(&role.to_string()).await?;
    }
    tree.wait_for_copies(size * SOURCES).await?;
    let filled = tree.spent()?;

    progress("adding leaves");
    for n in size + 1..=size + LEAVES {
        tree.add(0, n).await?;
    }
    tree.wait_for_copies((size + LEAVES) * SOURCES).await?;
    let (extended, peak) = (tree.spent()?, tree.0.peak_rss()?);

    progress("restarting");
    tree.0.restart().await?;
    tree.0.ready().await?;
    until("the first passes", async || {
        sleep(LOOK_AGAIN).await;
        Ok(tree.0.metric("hnc_reconcilers_hierconfig_total", &[]).await? > Some(size as f64))
    })
    .await?;
    tree.rest().await?;
    let (restarted, peak) = (tree.spent()?, peak.max(tree.0.peak_rss()?));

    let facts = machine::facts(args, tree.0.plane()).await;
    let additions = additions::time(tree, size + LEAVES).await?;

    let writes = |from: Spent, to: Spent| (to.writes - from.writes) as f64;
    // The last field says whether the target holds at any size.
    let rows = [
        ("Build the tree: writes", writes(start, built), 3000.0, false),
        ("Build the tree: CPU s", built.cpu - start.cpu, 3.0, false),
        ("Make the copies: writes", writes(built, filled), 5050.0, false),
        ("Make the copies: CPU s", filled.cpu - built.cpu, 2.5, false),
        ("Add one leaf: CPU ms", (extended.cpu - filled.cpu) * 1000.0 / LEAVES as f64, 20.0, true),
        ("Restart: writes", writes(extended, restarted), 0.0, true),
        ("Restart: CPU s", restarted.cpu, 0.5, false),
        ("Peak RSS, MiB", peak as f64 / f64::from(1 << 20), 32.0, false),
    ];
    let verdicts = rows.map(|(_, measured, target, is_for_any_size)| match is_for_any_size || size == TARGET_SIZE {
        true => Verdict::of(measured <= target),
        false => Verdict::NoTarget,
    });
    let lines = rows.iter().zip(verdicts).map(|((title, measured, target, _), verdict)| {
        let target = if verdict == Verdict::NoTarget { String::new() } else { format!("at most {target}") };
        vec![(*title).into(), figure(*measured), target, verdict.to_string()]
    });
    let legend = format!("{size} subnamespaces, {FAN_OUT} below each, and {SOURCES} Roles at the root. One run.");
    Ok(Findings {
        name: "hnc",
        blocks: vec![
            legend,
            markdown_table(["hnc-manager", "Measured", "Target", "Verdict"], lines),
            additions.table(),
        ],
        facts,
        json: json!({"rows": BTreeMap::from(rows.map(|(title, measured, ..)| (title, measured))), "additions": additions.0}),
        chart: None,
        verdicts: verdicts.into(),
    })
}

/// Its namespaces are `n0`, the root, and so on.
struct Tree(TestOperator);

impl Tree {
    fn resource(kind: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(HNC.0, HNC.1, kind))
    }

    async fn add(&self, parent: usize, child: usize) -> Result<()> {
        let resource = Self::resource("SubnamespaceAnchor");
        let anchors = Api::namespaced_with(self.0.client(), &format!("n{parent}"), &resource);
        let anchor = DynamicObject::new(&format!("n{child}"), &resource);
        until("the parent to exist", async || Ok(anchors.create(&Default::default(), &anchor).await.map(|_| true)?))
            .await
    }

    async fn wait_for_copies(&self, copies: usize) -> Result<()> {
        let configs = Api::<DynamicObject>::all_with(self.0.client(), &Self::resource("HNCConfiguration"));
        eventually_within(PATIENCE, "the copies", async || {
            sleep(LOOK_AGAIN).await;
            let types = configs.get("config").await?.data["status"]["resources"].take();
            let is_done = |it: &Value| it["resource"] == "roles" && it["numPropagatedObjects"] == copies;
            ensure!(types.as_array().is_some_and(|types| types.iter().any(is_done)), "the status has {types}");
            Ok(Some(()))
        })
        .await
    }

    /// Until no pass has been due or under way at two looks in a row.
    async fn rest(&self) -> Result<()> {
        let (mut calm, deadline) = (0, Instant::now() + PATIENCE);
        while calm < 2 {
            ensure!(Instant::now() < deadline, "the manager does not come to rest");
            sleep(LOOK_AGAIN).await;
            let is_idle = self.0.status().await?.controllers.iter().all(|it| it.queued == 0 && it.running.is_empty());
            calm = if is_idle { calm + 1 } else { 0 };
        }
        Ok(())
    }

    /// The writes of all its runs, Leases and reviews aside, and the CPU time of this one.
    fn spent(&self) -> Result<Spent> {
        let mut nanos = 0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.pid()?))? {
            let stat = fs::read_to_string(thread?.path().join("schedstat")).unwrap_or_default();
            nanos += stat.split(' ').next().and_then(|first| first.parse::<u64>().ok()).unwrap_or_default();
        }
        let counts = |resource: &str| resource != "leases" && !resource.ends_with("reviews");
        let writes = self.0.requests()?.iter().filter(|it| it.is_write() && counts(&it.resource)).count();
        Ok(Spent { writes, cpu: Duration::from_nanos(nanos).as_secs_f64() })
    }
}
