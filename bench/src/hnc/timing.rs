//! The times that scripts written for HNC rely on, on a small tree, and those of types that come and go.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use unwedge_testkit::{ControlPlane, Rights, TestOperator, until};

use crate::{
    Args, machine,
    programs::Program,
    progress,
    report::{Findings, Verdict, markdown_table},
    spread::figure,
};

const HNC: &str = "hnc.x-k8s.io/v1alpha2";
const CONFIG: &str = "/apis/hnc.x-k8s.io/v1alpha2/hncconfigurations/config";
const CATS: &str = "cats.example.com";
/// Of `--fault-seconds`. By default, probes are then further apart than the target.
const LONG_OUTAGE: u32 = 4;
/// For this long after a CRD is established, the server holds each creation back for 2 s.
const CRD_IS_NEW: Duration = Duration::from_secs(5);

struct Clock {
    plane: ControlPlane,
    /// The title, the seconds measured and the target.
    rows: Vec<(String, f64, f64)>,
}

pub async fn run(args: &Args) -> Result<Findings> {
    progress("timing hnc-manager");
    // The kit would shorten the drain, which is the manager's own here.
    let builder = TestOperator::builder(Program::Hnc.path()?).run_flag("--webhook-drain=3s");
    let mut manager = builder.quiet().start().await?;
    let mut clock = Clock { plane: manager.plane().clone(), rows: Vec::new() };
    clock.changes().await?;
    clock.types(&manager, Duration::from_secs(args.fault_seconds.into()) * LONG_OUTAGE).await?;
    clock.pause(&mut manager).await?;

    let verdicts: Vec<_> = clock.rows.iter().map(|(_, measured, target)| Verdict::of(measured <= target)).collect();
    let lines = clock.rows.iter().zip(&verdicts).map(|((title, measured, target), verdict)| {
        vec![title.clone(), figure(*measured), format!("at most {target}"), verdict.to_string()]
    });
    let legend =
        "Seconds from the start of a change until the API server shows its effect, on three namespaces. One run.";
    Ok(Findings {
        name: "hnc-timing",
        blocks: vec![legend.into(), markdown_table(["hnc-manager", "Measured", "Target", "Verdict"], lines)],
        facts: machine::facts(args, manager.plane()).await,
        json: json!({"rows": BTreeMap::from_iter(clock.rows.iter().map(|(title, measured, _)| (title, measured)))}),
        chart: None,
        verdicts,
    })
}

fn object(api_version: &str, kind: &str, path: &str, spec: Value) -> Value {
    let (namespace, name) = path.split_once('/').unzip();
    let metadata = json!({"namespace": namespace, "name": name.unwrap_or(path)});
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

fn cats(version: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = [json!({"name": version, "served": true, "storage": true, "schema": schema})];
    let names = json!({"kind": "Cat", "plural": "cats"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", CATS, spec)
}

fn cat(version: &str, name: &str) -> (Value, String) {
    let source = object(&format!("example.com/{version}"), "Cat", &format!("top/{name}"), json!({}));
    (source, format!("/apis/example.com/{version}/namespaces/sub/cats/{name}"))
}

fn config(mode: &str) -> Value {
    object(HNC, "HNCConfiguration", "config", json!({"resources": [{"resource": "cats", "mode": mode}]}))
}

impl Clock {
    async fn apply(&self, object: &Value) -> Result<Instant> {
        let begun = Instant::now();
        self.plane.apply(&object.to_string()).await.map(|_| begun)
    }

    /// Enters the time until the object at `path` holds the words, or with `!` before them until it does not.
    async fn time(&mut self, title: &str, target: u8, begun: Instant, path: &str, words: &str) -> Result<()> {
        until(title, async || {
            let text = match self.plane.client().request_text(http::Request::get(path).body(Vec::new())?).await {
                Err(kube::Error::Api(status)) if status.code == 404 => String::new(),
                answer => answer?,
            };
            let holds = words.strip_prefix('!').map_or(text.contains(words), |words| !text.contains(words));
            ensure!(holds, "the server has {text:?}");
            Ok(true)
        })
        .await?;
        self.rows.push((title.into(), begun.elapsed().as_secs_f64(), target.into()));
        Ok(())
    }

    async fn changes(&mut self) -> Result<()> {
        sleep(CRD_IS_NEW).await;
        for name in ["top", "full"] {
            self.apply(&object("v1", "Namespace", name, json!({}))).await?;
        }
        let begun = self.apply(&object(HNC, "SubnamespaceAnchor", "top/sub", json!({}))).await?;
        self.time("A subnamespace", 5, begun, "/api/v1/namespaces/sub", "subnamespace-of").await?;
        let begun =
            self.apply(&object(HNC, "HierarchyConfiguration", "full/hierarchy", json!({"parent": "top"}))).await?;
        let hierarchy = |namespace| format!("/apis/{HNC}/namespaces/{namespace}/hierarchyconfigurations/hierarchy");
        self.time("A move shows in the tree", 2, begun, &hierarchy("top"), "\"full\"").await?;
        let mut annotated = object("v1", "Namespace", "full", json!({}));
        annotated["metadata"]["annotations"] = json!({"hnc.x-k8s.io/subnamespace-of": "top"});
        let begun = self.apply(&annotated).await?;
        self.time("A condition", 2, begun, &hierarchy("full"), "SubnamespaceAnchorMissing").await?;
        self.time("Its summary", 2, begun, CONFIG, "SubnamespaceAnchorMissing").await?;

        let (source, copy) = cat("v1", "first");
        self.apply(&cats("v1")).await?;
        self.apply(&source).await?;
        sleep(CRD_IS_NEW).await;
        let begun = self.apply(&config("Propagate")).await?;
        self.time("Copies, after a type is listed", 2, begun, &copy, "inherited-from").await?;
        let begun = self.apply(&config("Remove")).await?;
        self.time("No copies, after the mode Remove", 2, begun, &copy, "!inherited-from").await?;
        let begun = self.apply(&config("Propagate")).await?;
        self.time("Copies, after the mode Propagate", 2, begun, &copy, "inherited-from").await?;
        let (source, copy) = cat("v1", "second");
        let begun = self.apply(&source).await?;
        self.time("A copy of a new source", 2, begun, &copy, "inherited-from").await
    }

    async fn types(&mut self, manager: &TestOperator, outage: Duration) -> Result<()> {
        let begun = Instant::now();
        self.plane.delete_crd(CATS).await?;
        self.time("A deleted CRD has a condition", 5, begun, CONFIG, "ResourceNotFound").await?;
        let ((source, copy), begun) = (cat("v2", "third"), self.apply(&cats("v2")).await?);
        self.apply(&source).await?;
        self.time("It resumes in another version", 5, begun, &copy, "inherited-from").await?;

        // So that no check that the CRD has set off is still to come.
        sleep(Duration::from_secs(6)).await;
        let begun = Instant::now();
        manager.revoke(Rights::Type(CATS)).await?;
        self.time("An idle type that is forbidden has a condition", 5, begun, CONFIG, "OutOfSync").await?;
        let (source, copy) = cat("v2", "fourth");
        self.apply(&source).await?;
        sleep(outage).await;
        let begun = Instant::now();
        manager.reinstall().await?;
        self.time(&format!("It resumes, after {} s", outage.as_secs()), 5, begun, &copy, "inherited-from").await?;
        self.time("Its condition goes", 5, begun, CONFIG, "!OutOfSync").await
    }

    async fn pause(&mut self, manager: &mut TestOperator) -> Result<()> {
        let begun = Instant::now();
        manager.stop().await?;
        self.rows.push(("The manager stops".into(), begun.elapsed().as_secs_f64(), 5.0));
        self.plane
            .kubectl(["delete", "validatingwebhookconfiguration", "hnc-validating-webhook-configuration"])
            .await?;
        self.plane.admission_settled().await?;
        let (source, copy) = cat("v2", "meanwhile");
        self.apply(&source).await?;
        let begun = Instant::now();
        manager.reinstall().await?;
        manager.run().await?;
        manager.ready().await?;
        self.time("It works, after it is applied again", 30, begun, &copy, "inherited-from").await
    }
}
