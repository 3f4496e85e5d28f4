use std::{
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};
use tokio::{process::Command, sync::OnceCell};
use unwedge::internals::summary::{ANNOTATION, FIELD_MANAGER, LABEL, Published, lease_name};
use unwedge_testkit::{ControlPlane, OperatorBuilder, TestOperator, eventually};

pub const GREETINGS: &str = "greetings.example.unwedge.dev";

pub async fn greeter() -> Result<OperatorBuilder> {
    static PROGRAM: OnceCell<PathBuf> = OnceCell::const_new();
    Ok(TestOperator::builder(PROGRAM.get_or_try_init(|| crate::examples::program("greeter")).await?))
}

/// A Greeting in `default`. The template `good` works, `bad` makes it fail, and any other makes it wait.
pub async fn greet(plane: &ControlPlane, name: &str, template: &str) -> Result<()> {
    let map = |name, data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data});
    let greeting = json!({
        "apiVersion": "example.unwedge.dev/v1", "kind": "Greeting", "metadata": {"name": name},
        "spec": {"who": "you", "template": template},
    });
    let objects = json!([map("good", json!({"text": "Hi"})), map("bad", json!({})), greeting]);
    plane.apply(&objects.to_string()).await.map(drop)
}

#[derive(Debug)]
pub struct Answer {
    pub code: Option<i32>,
    /// Standard output, then standard error.
    pub text: String,
}

impl Answer {
    pub async fn of(command: &mut Command) -> Result<Self> {
        let output = command.stdin(Stdio::null()).kill_on_drop(true).output().await?;
        Ok(Self { code: output.status.code(), text: String::from_utf8([output.stdout, output.stderr].concat())? })
    }

    pub fn is(self, code: i32, parts: &[&str]) -> Result<Self> {
        let has_all = parts.iter().all(|part| self.text.contains(part));
        ensure!(
            self.code == Some(code) && has_all,
            "expected {code} and {parts:?}, but got {:?}:\n{}",
            self.code,
            self.text
        );
        Ok(self)
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.text).with_context(|| self.text.clone())
    }
}

/// The `unwedge` program with this `KUBECONFIG`.
pub struct Cli(pub PathBuf);

impl Cli {
    pub fn without_cluster() -> Self {
        Self(Path::new(env!("CARGO_TARGET_TMPDIR")).join("no-such-kubeconfig"))
    }

    /// `line` is split at spaces.
    pub async fn run(&self, line: &str) -> Result<Answer> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_unwedge"));
        Answer::of(command.env_clear().env("KUBECONFIG", &self.0).args(line.split(' '))).await
    }

    pub async fn comes_to_say(&self, line: &str, code: i32, parts: &[&str]) -> Result<Answer> {
        eventually(&format!("`unwedge {line}`"), async || self.run(line).await?.is(code, parts).map(Some)).await
    }
}

pub fn leases(operator: &TestOperator) -> Api<Lease> {
    Api::namespaced(operator.client(), operator.namespace())
}

pub async fn lease_names(operator: &TestOperator) -> Result<Vec<String>> {
    let list = leases(operator).list(&ListParams::default()).await?;
    Ok(list.into_iter().filter_map(|lease| lease.metadata.name).collect())
}

pub async fn own_lease(operator: &TestOperator) -> Result<String> {
    Ok(lease_name(operator.name(), &operator.status().await?.replica))
}

/// Waits for the replica's Lease.
pub async fn published(operator: &TestOperator) -> Result<Published> {
    let name = own_lease(operator).await?;
    eventually("its summary", async || Ok(Published::on(&leases(operator).get(&name).await?))).await
}

/// The Lease of a healthy replica `pod_SUFFIX`, with these fields of its summary replaced.
pub fn summary_lease(operator: &str, suffix: &str, fields: Value) -> Value {
    let (replica, now) = (format!("pod_{suffix}"), Timestamp::now());
    let mut summary = json!({
        "version": 1, "operator": operator, "replica": replica, "started": now, "written": now, "ready": true,
        "live": true, "cut": false, "causes": [], "controllers": [],
    });
    for (name, value) in fields.as_object().into_iter().flatten() {
        summary[name] = value.clone();
    }
    let metadata = json!({
        "name": lease_name(operator, &replica), "labels": {LABEL: operator},
        "annotations": {ANNOTATION: summary.to_string()},
    });
    let spec = json!({"holderIdentity": summary["replica"]});
    json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec})
}

/// Stores a Lease as if it had been written so many minutes ago, by the server's clock and by its replica's.
pub async fn plant(api: &Api<Lease>, mut lease: Value, by_server: i64, by_replica: i64) -> Result<String> {
    let ago = |minutes| Timestamp::now() - SignedDuration::from_mins(minutes);
    let name = lease["metadata"]["name"].as_str().context("it has no name")?.to_owned();
    lease["spec"]["renewTime"] = format!("{:.6}", ago(by_replica)).into();
    let as_replica = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..Default::default() };
    let mut stored = api.create(&as_replica, &serde_json::from_value(lease)?).await?;
    for entry in stored.metadata.managed_fields.iter_mut().flatten().filter_map(|entry| entry.time.as_mut()) {
        entry.0 = ago(by_server);
    }
    // The server drops a write that changes nothing but these times.
    stored.metadata.labels.get_or_insert_default().insert("planted".into(), "yes".into());
    api.replace(&name, &Default::default(), &stored).await?;
    Ok(name)
}
