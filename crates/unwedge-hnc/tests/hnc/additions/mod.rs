//! What the manager and the plugin do beyond HNC, as kubectl's users meet it.

mod anchors;
mod copies;
mod moves;
mod why;

use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::{TestOperator, eventually, until};

use crate::rig::*;

/// Stops the manager at a chosen step, for as long as an object has the label `pin`.
const PINS: &str = r#"
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: pins}
spec:
  matchConstraints:
    objectSelector: {matchExpressions: [{key: pin, operator: Exists}]}
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [namespaces]}
    - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [configmaps]}
    - {apiGroups: [hnc.x-k8s.io], apiVersions: ["*"], operations: [DELETE], resources: [subnamespaceanchors]}
  validations:
  - {reason: Forbidden, message: it is pinned, expression: "!request.userInfo.username.endsWith('hnc-controller-manager')"}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: pins}
spec: {policyName: pins, validationActions: [Deny]}
"#;

/// Real kubectl, with the plugin on its path.
struct Kubectl<'a>(&'a TestOperator);

impl Kubectl<'_> {
    /// What it printed, or that as an error.
    async fn run(&self, line: &str) -> Result<String> {
        let mut kubectl = tokio::process::Command::new(self.0.plane().kubectl_path()?);
        kubectl.env_clear().env("PATH", Path::new(env!("CARGO_BIN_EXE_kubectl-hns")).parent().context("no folder")?);
        kubectl.env("KUBECONFIG", self.0.plane().kubeconfig()).env("HOME", self.0.kubeconfig().with_extension("home"));
        let output = kubectl.args(line.split(' ')).kill_on_drop(true).output().await?;
        let text = String::from_utf8([output.stdout, output.stderr].concat())?;
        ensure!(output.status.success(), "kubectl {line}: {text}");
        Ok(text)
    }

    async fn fails(&self, line: &str, words: &str) -> Result<()> {
        let result = self.run(line).await;
        ensure!(result.as_ref().is_err_and(|error| error.to_string().contains(words)), "kubectl {line}: {result:?}");
        Ok(())
    }

    /// For a command that changes nothing, or a dry run.
    async fn comes_to_say(&self, line: &str, words: &[&str]) -> Result<()> {
        until(&format!("kubectl {line} to say {words:?}"), async || {
            let text = self.run(line).await.unwrap_or_else(|error| error.to_string());
            ensure!(words.iter().all(|words| text.contains(words)), "it says {text}");
            Ok(true)
        })
        .await
    }

    /// The command that asks the server whether it would create an anchor.
    fn trial(&self, metadata: Value, user: &str) -> Result<String> {
        let file = self.0.kubeconfig().with_extension("anchor.json");
        let anchor = json!({"apiVersion": "hnc.x-k8s.io/v1alpha2", "kind": "SubnamespaceAnchor", "metadata": metadata});
        std::fs::write(&file, anchor.to_string())?;
        Ok(format!("create -f {} --dry-run=server --as {user}", file.display()))
    }

    /// Makes the user an `admin` of a namespace, and so of its descendants.
    async fn grant(&self, user: &str, namespace: &str) -> Result<()> {
        self.run(&format!("create rolebinding {user} -n {namespace} --clusterrole=admin --user={user}")).await?;
        let ask = format!("auth can-i update hierarchyconfigurations.hnc.x-k8s.io -n {namespace} --as {user}");
        eventually("the right", async || self.run(&ask).await.map(|_| Some(()))).await
    }
}

fn pinned(is_pinned: bool) -> Value {
    labels(json!({"pin": is_pinned.then_some("")}))
}

async fn list_types(admin: &User, mode_of_config_maps: &str) -> Result<()> {
    let mut types = Vec::from(["secrets", "services", "jobs", "deployments"].map(|it| json!({"resource": it})));
    types.insert(0, json!({"resource": "configmaps", "mode": mode_of_config_maps}));
    admin.configure(json!(types)).await.map(drop)
}

/// Waits for the reason of an anchor's `Ready`, at its present generation.
async fn is_ready_for(admin: &User, anchor: &str, reason: &str) -> Result<()> {
    let look = |it: &Value| {
        let (ready, generation) = (&it["status"]["conditions"][0], &it["metadata"]["generation"]);
        let is_current =
            it["status"]["observedGeneration"] == *generation && ready["observedGeneration"] == *generation;
        json!([ready["type"], ready["status"] == "True", ready["reason"], is_current])
    };
    admin.sees(&format!("Anchor {anchor}"), look, json!(["Ready", reason == "CopiesInPlace", reason, true])).await
}

#[tokio::test]
async fn what_hncs_users_asked_for_works() -> Result<()> {
    let flags = ["--managed-namespace-label=team", "--roles-mode=allowpropagate", "--mark-copies-for=argocd,flux"];
    let builder = flags.into_iter().fold(manager(), |it, flag| it.flag(flag));
    let (mut operator, admin) = start(builder.run_flag("--lease-duration=3s").controller_manager()).await?;
    operator.plane().apply(PINS).await?;
    list_types(&admin, "Propagate").await?;
    guards(&operator, "deployments").await?;
    let kubectl = Kubectl(&operator);
    admin.roots(&["probe"]).await?;
    let probe = format!("label namespace probe pin= --dry-run=server --as {}", operator.user());
    kubectl.comes_to_say(&probe, &["it is pinned"]).await?;

    // The first two mostly wait for namespaces to be deleted.
    tokio::try_join!(anchors::orphans(&kubectl, &admin), copies::held_while_terminating(&operator, &admin), async {
        anchors::readiness(&kubectl, &admin).await?;
        anchors::names(&kubectl, &admin).await?;
        copies::all(&kubectl, &admin).await?;
        why::all(&kubectl, &admin).await?;
        moves::all(&kubectl, &admin).await
    })?;
    moves::across_a_crash(&mut operator, &admin).await?;
    copies::after_an_outage(&operator, &admin).await
}
