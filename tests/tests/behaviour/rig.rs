//! One of the test operators, running, and shorthand for what the tests do to it.

use std::{
    ops::{Deref, DerefMut},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::{Value, json};
use tempfile::TempDir;
use unwedge::status::Cause;
use unwedge_testkit::{ObjectId, OperatorBuilder, Progress, TestOperator, eventually, until};

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_test-operator");
pub const GADGETS: &str = "gadgets.test.unwedge.dev";
pub const WIDGETS: &str = "widgets.test.unwedge.dev";

pub fn operator(which: &str) -> OperatorBuilder {
    TestOperator::builder(PROGRAM).env("OPERATOR", which)
}

/// `NAME` is in the namespace `default`; `NAMESPACE/NAME` is elsewhere.
pub fn widget(key: &str) -> ObjectId {
    let (namespace, name) = key.split_once('/').unwrap_or(("default", key));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("test.unwedge.dev", "v1", "Widget"));
    ObjectId { resource, namespace: Some(namespace.into()), name: name.into() }
}

/// For tests that something does *not* happen. Being slow can only make such a test pass.
pub async fn leave_alone(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

pub struct Rig {
    operator: TestOperator,
    switches: TempDir,
}

impl Deref for Rig {
    type Target = TestOperator;

    fn deref(&self) -> &TestOperator {
        &self.operator
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut TestOperator {
        &mut self.operator
    }
}

impl Rig {
    pub async fn install(builder: OperatorBuilder) -> Result<Self> {
        let switches = TempDir::new()?;
        Ok(Self { operator: builder.env("SWITCHES", switches.path()).install().await?, switches })
    }

    /// Returns once it is ready.
    pub async fn start(builder: OperatorBuilder) -> Result<Self> {
        let mut rig = Self::install(builder).await?;
        rig.run().await?;
        rig.ready().await?;
        Ok(rig)
    }

    pub fn switch(&self, name: &str, is_on: bool) -> Result<()> {
        let file = self.switches.path().join(name);
        Ok(if is_on { std::fs::write(file, "") } else { std::fs::remove_file(file) }?)
    }

    pub fn write_file(&self, name: &str, text: &str) -> Result<()> {
        std::fs::write(self.switches.path().join("unfinished"), text)?;
        Ok(std::fs::rename(self.switches.path().join("unfinished"), self.switches.path().join(name))?)
    }

    pub async fn put(&self, key: &str, spec: Value) -> Result<()> {
        self.put_object(key, json!({"spec": spec})).await
    }

    pub async fn put_object(&self, key: &str, mut object: Value) -> Result<()> {
        let id = widget(key);
        (object["apiVersion"], object["kind"]) = (json!(id.resource.api_version), json!("Widget"));
        object["metadata"]["name"] = json!(id.name);
        id.api(self.client()).patch(&id.name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await?;
        Ok(())
    }

    /// Widgets named `PREFIX-0` and so on.
    pub async fn put_many(&self, prefix: &str, count: usize, spec: Value) -> Result<()> {
        let put = async |number| self.put(&format!("{prefix}-{number}"), spec.clone()).await;
        stream::iter(0..count).map(put).buffer_unordered(8).try_collect().await
    }

    pub async fn live(&self, key: &str) -> Result<DynamicObject> {
        Ok(widget(key).api(self.client()).get(&widget(key).name).await?)
    }

    pub async fn delete(&self, key: &str) -> Result<()> {
        Ok(widget(key).api(self.client()).delete(&widget(key).name, &Default::default()).await.map(drop)?)
    }

    pub fn maps(&self) -> Api<ConfigMap> {
        Api::default_namespaced(self.client())
    }

    pub async fn put_map(&self, name: &str, text: &str) -> Result<()> {
        let map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"text": text}});
        self.maps().patch(name, &PatchParams::apply("test").force(), &Patch::Apply(map)).await?;
        Ok(())
    }

    /// Waits until the ConfigMap of that name has this text.
    pub async fn card_says(&self, name: &str, text: &str) -> Result<()> {
        until(&format!("card {name} to say {text}"), async || {
            Ok(self
                .maps()
                .get(name)
                .await?
                .data
                .is_some_and(|data| data.get("text").is_some_and(|found| found == text)))
        })
        .await
    }

    pub async fn done(&self, key: &str) -> Result<()> {
        until(&format!("{key} to be done"), async || {
            let progress = self.progress(&widget(key)).await?;
            ensure!(matches!(progress, Progress::Done), "it is {progress}");
            Ok(true)
        })
        .await
    }

    /// Waits until this Widget is stuck for this reason.
    pub async fn stuck(&self, key: &str, reason: &str) -> Result<Cause> {
        let id = widget(key);
        eventually(&format!("{key} to be stuck as {reason}"), async || {
            let entries = self.object_status(WIDGETS, id.namespace.as_deref(), &id.name).await?;
            let mut causes = entries.iter().flat_map(|entry| &entry.causes);
            causes.find(|cause| cause.reason == reason).cloned().with_context(|| format!("it is {entries:?}")).map(Some)
        })
        .await
    }

    /// Waits until `/statusz` has a cause that `fits`.
    pub async fn cause(&self, fits: impl Fn(&Cause) -> bool) -> Result<Cause> {
        eventually("a certain cause", async || {
            let causes = self.status().await?.causes;
            causes.iter().find(|cause| fits(cause)).cloned().with_context(|| format!("there are {causes:?}")).map(Some)
        })
        .await
    }

    /// Waits until nothing at all is stuck or due.
    pub async fn calm(&self) -> Result<()> {
        until("calm", async || {
            let status = self.status().await?;
            ensure!(status.causes.is_empty(), "there are {:?}", status.causes);
            let owns_all = status.leases.iter().all(|lease| lease.owned);
            Ok(status.ready && owns_all && status.controllers.iter().all(|it| it.queued == 0 && it.running.is_empty()))
        })
        .await
    }

    pub fn lines(&self, message: &str) -> Vec<Value> {
        self.logs().into_iter().filter(|line| line["message"] == message).collect()
    }

    /// How many passes have begun for keys of this name.
    pub fn passes(&self, name: &str) -> usize {
        self.lines("begin").iter().filter(|line| line["name"] == name).count()
    }

    pub async fn passes_reach(&self, name: &str, count: usize) -> Result<()> {
        until(&format!("pass {count} of {name}"), async || Ok(self.passes(name) >= count)).await
    }

    /// Waits until the last that a pass for this name has read is `expected`.
    pub async fn reads(&self, name: &str, expected: &str) -> Result<()> {
        until(&format!("{name} to read {expected:?}"), async || {
            let last = self.lines("read").into_iter().rfind(|line| line["name"] == name).context("no read yet")?;
            ensure!(last["found"] == expected, "it read {}", last["found"]);
            Ok(true)
        })
        .await
    }

    /// The writes that this process has sent, Leases and reviews aside. Counted at its own end, where none is late.
    pub async fn writes(&self) -> Result<usize> {
        let sent = self.metric("rest_client_requests_total", &[]).await?.unwrap_or_default() as usize;
        let requests = eventually("the audit log to catch up", async || {
            let mut requests = self.requests()?;
            let started = self.status().await?.started;
            requests.retain(|request| request.time >= started);
            Ok((requests.len() >= sent).then_some(requests))
        });
        Ok(requests
            .await?
            .iter()
            .filter(|it| it.is_write() && it.resource != "leases" && !it.resource.ends_with("reviews"))
            .count())
    }

    pub async fn lists(&self, resource: &str) -> Result<f64> {
        Ok(self.metric("unwedge_watch_lists_total", &[("resource", resource)]).await?.unwrap_or_default())
    }

    pub async fn namespaces(&self, names: &[&str]) -> Result<()> {
        self.plane().apply(&namespaces(names)).await.map(drop)
    }
}

pub fn namespaces(names: &[impl AsRef<str>]) -> String {
    names
        .iter()
        .map(|name| format!("---\n{{apiVersion: v1, kind: Namespace, metadata: {{name: {}}}}}\n", name.as_ref()))
        .collect()
}

/// The line of a test operator's source that holds `needle`, as an origin.
pub fn origin_of(file: &str, needle: &str) -> String {
    let source = std::fs::read_to_string(format!("{}/src/operators/{file}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    format!("tests/src/operators/{file}:{}", source.lines().position(|line| line.contains(needle)).unwrap() + 1)
}

/// A cluster-scoped CRD that no manifests hold.
pub fn gadgets(versions: &[&str]) -> String {
    let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == "v1", "schema": {"openAPIV3Schema": {"type": "object"}}});
    let names = json!({"plural": "gadgets", "kind": "Gadget"});
    let spec = json!({"group": "test.unwedge.dev", "scope": "Cluster", "names": names, "versions": versions.iter().map(version).collect::<Vec<_>>()});
    json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": GADGETS}, "spec": spec}).to_string()
}
