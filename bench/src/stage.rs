//! A control plane with a load on it, and the edits that the benchmark makes there.

use std::{cell::Cell, collections::BTreeSet, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, Request, header};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, CustomResourceExt, Resource, api::ListParams};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::time::{MissedTickBehavior, interval};
use unwedge_bench_common::{MARK_LABEL, Settings, Widget, Workload};
use unwedge_testkit::{ADMIN, ControlPlane};

use crate::{
    contender::{Launch, install_name},
    load::{Draft, FIRST_REVISION, Load},
    setup::Setup,
};

/// Where the contenders' ServiceAccounts are.
pub const HOME: &str = "default";
/// The name of the ClusterRole that they all have, and of its binding.
pub const ROLE: &str = "bench";
const LOADERS: usize = 8;

pub struct Stage {
    pub plane: ControlPlane,
    pub load: Load,
    /// The namespace and the URL path of each object of the load.
    objects: Vec<(String, String)>,
    /// Numbers each edit and each mark.
    edits: Cell<u64>,
    pub folder: TempDir,
}

impl Stage {
    /// Starts a plane, and creates `drafts` on it.
    pub async fn start(load: Load, drafts: impl Iterator<Item = Draft>) -> Result<Self> {
        let folder = TempDir::new().context("cannot make a temporary folder; set TMPDIR")?;
        // Our own requests would be most of the audit log.
        let rules = json!([{"level": "None", "users": [ADMIN, "system:apiserver"]}, {"level": "Metadata"}]);
        let policy = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        let policy_file = folder.path().join("audit-policy.json");
        std::fs::write(&policy_file, policy.to_string())?;
        let plane = ControlPlane::builder().api_server_flag(format!("--audit-policy-file={}", policy_file.display()));
        let mut stage =
            Self { plane: plane.start().await?, load, objects: Vec::new(), edits: Cell::new(FIRST_REVISION), folder };
        stage.install().await?;
        stage.objects = stage.create_all(drafts).await?;
        Ok(stage)
    }

    /// Applies the CRD and the contenders' rights.
    pub async fn install(&self) -> Result<()> {
        let group = "rbac.authorization.k8s.io";
        let (api_version, metadata) = (format!("{group}/v1"), json!({"name": ROLE}));
        let (reads, writes) = (["get", "list", "watch"], ["get", "list", "watch", "create", "update", "patch"]);
        let rules = json!([
            {"apiGroups": [""], "resources": ["pods", "secrets"], "verbs": reads},
            {"apiGroups": [""], "resources": ["configmaps"], "verbs": writes},
            {"apiGroups": [Widget::group(&())], "resources": ["widgets", "widgets/status"], "verbs": writes},
            {"apiGroups": ["admissionregistration.k8s.io"], "resources": ["*"], "verbs": reads},
            {"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": ["list", "watch", "create", "patch", "delete"]},
        ]);
        let role = json!({"apiVersion": api_version, "kind": "ClusterRole", "metadata": metadata, "rules": rules});
        let binding = json!({
            "apiVersion": api_version, "kind": "ClusterRoleBinding", "metadata": metadata,
            "roleRef": {"apiGroup": group, "kind": "ClusterRole", "name": ROLE},
            "subjects": [{"apiGroup": group, "kind": "Group", "name": format!("system:serviceaccounts:{HOME}")}],
        });
        self.plane.apply(&json!([role, binding, Widget::crd()]).to_string()).await.map(drop)
    }

    /// Creates objects and their namespaces, and returns the namespace and the path of each.
    pub async fn create_all(&self, drafts: impl Iterator<Item = Draft>) -> Result<Vec<(String, String)>> {
        let with_namespaces = stream::unfold((drafts, BTreeSet::new()), async |(mut drafts, mut made)| {
            let draft = drafts.next()?;
            let is_new = made.insert(draft.namespace.clone());
            let outcome = if is_new { self.make_namespace(&draft.namespace).await } else { Ok(()) };
            Some((outcome.map(|()| draft), (drafts, made)))
        });
        let create = async |draft: Result<Draft>| {
            let draft = draft?;
            anyhow::Ok((draft.namespace.clone(), self.create(draft).await?))
        };
        with_namespaces.map(create).buffered(LOADERS).try_collect().await
    }

    async fn make_namespace(&self, name: &str) -> Result<()> {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.plane.apply(&namespace.to_string()).await.map(drop)
    }

    /// Returns the new object's path.
    pub async fn create(&self, draft: Draft) -> Result<String> {
        let collection = self.load.path(Some(&draft.namespace));
        let path = format!("{collection}/{}", draft.name);
        self.send(Method::POST, &format!("{collection}?fieldManager=creator"), Some(draft.object)).await?;
        if let Some(status) = draft.status {
            self.patch(&format!("{path}/status?fieldManager=kubelet"), json!({"status": status})).await?;
        }
        Ok(path)
    }

    pub fn objects(&self) -> usize {
        self.objects.len()
    }

    /// The paths of the load's objects: all, or those of one namespace.
    pub fn paths(&self, namespace: Option<&str>) -> Vec<&str> {
        let inside = self.objects.iter().filter(|(own, _)| namespace.is_none_or(|namespace| own == namespace));
        inside.map(|(_, path)| &**path).collect()
    }

    pub fn first_path(&self) -> Result<&str> {
        Ok(&self.objects.first().context("the load is empty")?.1)
    }

    pub fn next_number(&self) -> u64 {
        self.edits.update(|edits| edits + 1);
        self.edits.get()
    }

    /// Changes an object, and returns the edit's number. For a Widget, that is its new revision.
    pub async fn edit(&self, path: &str) -> Result<u64> {
        let number = self.next_number();
        let patch = match self.load {
            Load::Widgets | Load::Parents => json!({"spec": {"revision": number}}),
            Load::Pods | Load::Secrets | Load::Admission => {
                json!({"metadata": {"annotations": {"bench/edit": number.to_string()}}})
            }
        };
        self.patch(path, patch).await.map(|()| number)
    }

    /// Edits the objects in turn, one at a time and at least `gap` apart, so that no reader gets events in batches.
    pub async fn edit_in_turn(&self, paths: &[&str], edits: usize, gap: Duration) -> Result<()> {
        let mut pace = interval(gap);
        pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
        for path in paths.iter().cycle().take(edits) {
            pace.tick().await;
            self.edit(path).await?;
        }
        Ok(())
    }

    /// Gives an object a mark above all before it, which a contender reports when a pass meets it.
    pub async fn mark(&self, path: &str) -> Result<u64> {
        let mark = self.next_number();
        self.patch(path, json!({"metadata": {"labels": {MARK_LABEL: mark.to_string()}}})).await.map(|()| mark)
    }

    pub async fn patch(&self, path: &str, patch: Value) -> Result<()> {
        self.send(Method::PATCH, path, Some(patch)).await.map(drop)
    }

    /// A request as the admin. The answer is not decoded, which leaves the CPU to the server.
    pub async fn send(&self, method: Method, uri: &str, body: Option<Value>) -> Result<String> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(&method).uri(uri).header(header::CONTENT_TYPE, content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        self.plane.client().request_text(request).await.with_context(|| format!("cannot {method} {uri}"))
    }

    pub async fn widgets(&self, namespace: Option<&str>) -> Result<Vec<Widget>> {
        let client = self.plane.client();
        let api = namespace.map_or_else(|| Api::all(client.clone()), |name| Api::namespaced(client.clone(), name));
        Ok(api.list(&Default::default()).await?.items)
    }

    /// A contender with a ServiceAccount of its own. One that writes is kept to its own namespace.
    pub async fn launch(&self, setup: Setup, workload: Workload) -> Result<Launch> {
        let kubeconfig = self.plane.kubeconfig_for(HOME, &account(setup, workload)).await?;
        if setup == Setup::Unwedge {
            // The last one was killed, and the next would wait out its Leases.
            self.leases().delete_collection(&Default::default(), &Self::leases_of(workload)).await?;
        }
        Ok(Launch { setup, settings: self.settings(setup, workload), kubeconfig, buckets: 1 })
    }

    pub fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.plane.client(), HOME)
    }

    pub fn leases_of(workload: Workload) -> ListParams {
        ListParams::default().labels(&format!("{}={}", unwedge::internals::leases::LABEL, install_name(workload)))
    }

    pub fn settings(&self, setup: Setup, workload: Workload) -> Settings {
        let namespace = (workload == Workload::Children).then(|| setup.to_string());
        let objects = self.paths(namespace.as_deref()).len();
        Settings { namespace, ..Settings::new(workload, objects) }
    }

    /// What such a contender has asked of the server since then, from the audit log.
    pub fn requests(
        &self,
        setup: Setup,
        workload: Workload,
        since: Timestamp,
    ) -> Result<Vec<unwedge_testkit::Request>> {
        let mut requests = self.plane.requests_by(&user(&account(setup, workload)))?;
        requests.retain(|request| request.time >= since);
        Ok(requests)
    }
}

fn account(setup: Setup, workload: Workload) -> String {
    format!("{setup}-{workload}")
}

pub fn user(account: &str) -> String {
    format!("system:serviceaccount:{HOME}:{account}")
}
