//! What `hnc-manager` does beyond HNC, each timed once on the full tree.

use std::time::Duration;

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Service},
    rbac::v1::Role,
};
use kube::{Api, Resource, api::ListParams};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::{
    process::Command,
    time::{Instant, sleep},
};
use unwedge_testkit::{TestOperator, eventually_within};

use super::{PATIENCE, SOURCES, Tree};
use crate::{programs::Program, progress, report::markdown_table, spread::figure};

const LOOK_AGAIN: Duration = Duration::from_millis(200);

/// The title, the seconds and the manager's writes.
#[derive(Default)]
pub struct Timings(pub Vec<(&'static str, f64, usize)>);

impl Timings {
    async fn of(&mut self, tree: &Tree, title: &'static str, work: impl Future<Output = Result<()>>) -> Result<()> {
        progress(title);
        let (before, begun) = (tree.spent()?.writes, Instant::now());
        work.await?;
        let seconds = begun.elapsed().as_secs_f64();
        tree.rest().await?;
        self.0.push((title, seconds, tree.spent()?.writes - before));
        Ok(())
    }

    pub fn table(&self) -> String {
        let lines = self.0.iter().map(|(title, time, writes)| vec![(*title).into(), figure(*time), writes.to_string()]);
        markdown_table(["Beyond HNC", "Seconds", "Writes"], lines)
    }
}

/// The tree has `size` subnamespaces, of which `n1` and `n2` are children of the root.
pub async fn time(mut tree: Tree, size: usize) -> Result<Timings> {
    let (mut timings, all) = (Timings::default(), size + 2);
    timings.of(&tree, "`create --wait`, until Ready", tree.hns("create leaf -n n1 --wait")).await?;
    timings.of(&tree, "`why`", tree.hns("why role/role-0 -n leaf")).await?;
    timings.of(&tree, "`tree -A`", tree.hns("tree -A")).await?;
    timings.of(&tree, "`tree` of the root", tree.hns("tree n0")).await?;
    timings.of(&tree, "`describe` of the root", tree.hns("describe n0")).await?;
    timings.of(&tree, "`config describe`", tree.hns("config describe")).await?;
    timings.of(&tree, "`move --wait` of a leaf", tree.hns("move leaf --to n2 --wait")).await?;
    timings.of(&tree, "`set --name-pattern`", tree.hns("set n0 --name-pattern n[0-9]+|leaf")).await?;
    let named = format!("create n{} -n leaf --wait", size + 1);
    timings.of(&tree, "`create --wait` under a name pattern", tree.hns(&named)).await?;
    let branch = async {
        tree.hns("move n1 --to n2").await?;
        let lagging = "n1.tree.hnc.x-k8s.io/depth,!n2.tree.hnc.x-k8s.io/depth";
        tree.counts::<k8s_openapi::api::core::v1::Namespace>(lagging, 0).await
    };
    timings.of(&tree, "`move` of the largest branch, until all of it is relabelled", branch).await?;

    timings.of(&tree, "`config set-resource`", tree.hns("config set-resource services")).await?;
    tree.hns("config set-resource configmaps").await?;
    tree.rest().await?;
    for (title, round) in [("A Service reaches all", 1), ("Its update does", 2)] {
        let service = tree.spread::<Service>(round, json!({"spec": {"ports": [{"port": 80 + round}]}}), all);
        timings.of(&tree, title, service).await?;
    }
    let sealed = |round: u16| json!({"immutable": true, "data": {"round": round.to_string()}});
    timings.of(&tree, "An immutable ConfigMap reaches all", tree.spread::<ConfigMap>(1, sealed(1), all)).await?;
    let replaced = async {
        tree.0.plane().kubectl(["delete", "configmap", "shared", "-n", "n0"]).await?;
        tree.spread::<ConfigMap>(2, sealed(2), all).await
    };
    timings.of(&tree, "Its replacement does", replaced).await?;

    let tracked = "app.kubernetes.io/instance=bench";
    tree.0.plane().kubectl(["label", "roles", "role-0", "-n", "n0", tracked]).await?;
    tree.counts::<Role>(tracked, all + 1).await?;
    let marked = "--mark-copies-for=argocd,flux";
    let restarts = [
        ("A restart with `--mark-copies-for` rewrites every copy", vec![marked], tracked, 1),
        (
            "One with `--roles-mode=AllowPropagate` removes the Roles",
            vec![marked, "--roles-mode=AllowPropagate"],
            "hnc.x-k8s.io/inherited-from",
            0,
        ),
    ];
    for (title, flags, selector, left) in restarts {
        progress(title);
        let (before, builder) = (tree.spent()?.writes, TestOperator::builder(Program::Hnc.path()?).quiet());
        tree.0.stop().await?;
        let builder = flags.into_iter().fold(builder.plane(tree.0.plane()), |it, flag| it.flag(flag));
        let (mut next, begun) = (builder.install().await?, Instant::now());
        next.run().await?;
        tree = Tree(next);
        tree.counts::<Role>(selector, left).await?;
        tree.rest().await?;
        timings.0.push((title, begun.elapsed().as_secs_f64(), tree.spent()?.writes - before));
        ensure!(tree.spent()?.writes - before >= all * SOURCES, "not every copy has changed");
    }
    timings.of(&tree, "`delete` of a leaf", tree.hns(&format!("delete n{} -n leaf", size + 1))).await?;
    Ok(timings)
}

impl Tree {
    async fn hns(&self, line: &str) -> Result<()> {
        let mut hns = Command::new(Program::Hns.path()?);
        let output =
            hns.env_clear().env("KUBECONFIG", self.0.plane().kubeconfig()).args(line.split(' ')).output().await?;
        ensure!(output.status.success(), "kubectl hns {line}: {}", String::from_utf8_lossy(&output.stdout));
        Ok(())
    }

    /// Applies an object at the root, and waits for that version of its copies.
    async fn spread<K: Listed>(&self, round: u16, mut object: serde_json::Value, copies: usize) -> Result<()> {
        (object["apiVersion"], object["kind"]) = (json!(K::api_version(&())), json!(K::kind(&())));
        object["metadata"] = json!({"namespace": "n0", "name": "shared", "labels": {"round": round.to_string()}});
        self.0.plane().apply(&object.to_string()).await?;
        self.counts::<K>(&format!("round={round}"), copies + 1).await
    }

    async fn counts<K: Listed>(&self, selector: &str, count: usize) -> Result<()> {
        // One more than is expected tells as much as all of them.
        let params = ListParams::default().labels(selector).limit(u32::try_from(count)? + 1);
        eventually_within(PATIENCE, &format!("{count} objects with {selector}"), async || {
            if Api::<K>::all(self.0.client()).list_metadata(&params).await?.items.len() == count {
                return Ok(Some(()));
            }
            sleep(LOOK_AGAIN).await;
            Ok(None)
        })
        .await
    }
}

trait Listed: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug {}

impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug> Listed for K {}
