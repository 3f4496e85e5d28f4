use std::process::Stdio;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::{ControlPlane, OperatorBuilder, checks::chart::same_manifests, eventually};

use super::{get, serve_others_types};
use crate::rig::{PROGRAM, namespaces, operator};

/// YAML takes it for a number unless it is quoted.
const HOME: &str = "1e3";
const GREETING: &str = "{{ .Values.hello }}";
const IMAGE: &str = "--image=registry.example.com:5000/widgets:1.10";

struct Chart {
    plane: ControlPlane,
    folder: tempfile::TempDir,
}

impl Chart {
    async fn write(&self, operator: &OperatorBuilder) -> Result<()> {
        operator.manifests(&[&format!("--chart={}", self.folder.path().join("chart").display()), IMAGE]).await.map(drop)
    }

    async fn helm(&self, command: &str, values: Value) -> Result<String> {
        let [chart, file] = ["chart", "values.json"].map(|name| self.folder.path().join(name).display().to_string());
        std::fs::write(&file, values.to_string())?;
        self.plane.helm(command.split(' ').chain([&chart, "--values", &file, "--namespace", HOME])).await
    }

    async fn renders(&self, operator: &OperatorBuilder, values: Value, flags: &[&str]) -> Result<()> {
        let printed = operator.manifests(&[flags, &[IMAGE, "--namespace", HOME]].concat()).await?;
        same_manifests(&self.helm("template", values).await?, &printed)
    }

    async fn refuses(&self, values: Value, says: &str) {
        let refusal = self.helm("template", values).await.unwrap_err().to_string();
        assert!(refusal.contains(says), "{refusal}");
    }

    /// What the operator and its admin have added to the release's objects.
    async fn live_state(&self) -> Result<Value> {
        let state = [
            ("secret widgets-webhook-tls", "/data"),
            ("validatingwebhookconfiguration widgets", "/webhooks/0/clientConfig/caBundle"),
            ("crd timers.test.unwedge.dev", "/spec/conversion/webhook/clientConfig/caBundle"),
            ("configmap widgets-settings", "/data/loud"),
        ];
        let mut found = Vec::new();
        for (what, pointer) in state {
            found.extend(get(&self.plane, &format!("{what} -n {HOME}")).await?.pointer(pointer).cloned());
        }
        ensure!(found.len() == state.len(), "only {} parts are there", found.len());
        Ok(json!(found))
    }
}

fn widgets(greeting: &str) -> OperatorBuilder {
    operator("install").env("DEFAULT_GREETING", greeting)
}

#[tokio::test]
async fn a_chart_renders_the_manifests_and_never_costs_what_is_live() -> Result<()> {
    let chart = Chart { plane: ControlPlane::start().await?, folder: tempfile::tempdir()? };
    rendering(&chart).await?;
    life_of_a_release(&chart).await
}

async fn rendering(chart: &Chart) -> Result<()> {
    let (plain, on) = (operator("scripted"), json!({"enabled": true}));
    chart.write(&plain).await?;
    let values = json!({"namespacedRbac": true, "watchNamespaces": ["a", "on"], "serviceMonitor": on, "crds": {"enabled": false}});
    chart
        .renders(&plain, values, &["--namespaced-rbac", "--watch-namespaces=a,on", "--service-monitor", "--no-crds"])
        .await?;
    chart.refuses(json!({"namespacedRbac": true}), "give --watch-namespaces").await;
    chart.refuses(json!({"certManager": on}), "certManager").await;
    chart.refuses(json!({"image": {"tag": 1.10}}), "tag").await;
    chart.refuses(json!({"watchNamespaces": ["a\nb: c"]}), "watchNamespaces").await;

    let full = widgets(GREETING);
    chart.write(&full).await?;
    chart.helm("lint --strict", json!({})).await?;
    chart.renders(&full, json!({}), &[]).await?;
    let values =
        json!({"replicas": 0, "certManager": on, "serviceMonitor": on, "alerts": on, "watchNamespaces": ["a"]});
    let flags = ["--replicas=0", "--cert-manager", "--service-monitor", "--alerts", "--watch-namespaces=a"];
    chart.renders(&full, values, &flags).await
}

async fn life_of_a_release(chart: &Chart) -> Result<()> {
    let (plane, on) = (&chart.plane, json!({"enabled": true}));
    serve_others_types(plane).await?;
    plane.apply(&namespaces(&["a"])).await?;
    // Its own namespace among the watched ones gives two Roles there.
    let watched = json!(["a", HOME]);
    chart.helm("install --create-namespace shop", json!({"watchNamespaces": watched})).await?;
    let edit = ["patch", "configmap", "widgets-settings", "-n", HOME, "--patch", r#"{"data": {"loud": "true"}}"#];
    plane.kubectl(edit).await?;
    let widget = "{apiVersion: test.unwedge.dev/v1, kind: Widget, metadata: {name: mine, namespace: a}, spec: {}}";
    eventually("Widgets to be served", async || plane.apply(widget).await.map(Some)).await?;

    let container = async || -> Result<Value> {
        Ok(get(plane, &format!("deployment widgets -n {HOME}")).await?["spec"]["template"]["spec"]["containers"][0]
            .take())
    };
    let mut run = tokio::process::Command::new(PROGRAM);
    run.args(serde_json::from_value::<Vec<String>>(container().await?["args"].take())?).env("OPERATOR", "install");
    run.args(["--namespace", HOME, "--kubeconfig"]).arg(plane.kubeconfig_for(HOME, "widgets").await?);
    run.args(["health-probe", "metrics", "webhook"].map(|name| format!("--{name}-bind-address=127.0.0.1:0")));
    let mut running = run.stderr(Stdio::null()).kill_on_drop(true).spawn()?;
    eventually("a certificate and its bundles", async || chart.live_state().await.map(Some)).await?;
    // So that it cannot mend what the upgrade might break.
    running.kill().await?;
    let before = chart.live_state().await?;

    chart.write(&widgets("a later release's")).await?;
    let values = json!({
        "watchNamespaces": watched, "serviceMonitor": on, "alerts": {"enabled": true, "labels": {"release": "main"}},
        "image": {"tag": "2", "imagePullPolicy": "Always"}, "resources": {"limits": {"memory": "1Gi"}},
        "extraArgs": ["--log-level=debug", "{{ x }}: #"], "extraEnv": [{"name": "A", "value": "on"}],
        "podLabels": {"team": "7", "app.kubernetes.io/name": "unselectable"}, "nodeSelector": {"disk": "ssd"},
        "podSecurityContext": {"runAsUser": null},
    });
    chart.helm("upgrade shop", values).await?;
    assert_eq!(chart.live_state().await?, before);
    let settings = get(plane, &format!("configmap widgets-settings -n {HOME}")).await?;
    assert!(settings["data"]["_example"].to_string().contains("a later release"));
    let (pod, container) =
        (get(plane, &format!("deployment widgets -n {HOME}")).await?["spec"]["template"].take(), container().await?);
    assert_eq!(
        (&container["image"], &container["imagePullPolicy"]),
        (&json!("registry.example.com:5000/widgets:2"), &json!("Always"))
    );
    assert_eq!(
        container["resources"],
        json!({"limits": {"memory": "1Gi"}, "requests": {"cpu": "10m", "memory": "32Mi"}})
    );
    assert!(container["args"].to_string().ends_with(r#""--log-level=debug","{{ x }}: #"]"#));
    assert_eq!(container["env"], json!([{"name": "A", "value": "on"}]));
    assert_eq!(pod["metadata"]["labels"], json!({"team": "7", "app.kubernetes.io/name": "widgets"}));
    assert_eq!(
        (&pod["spec"]["nodeSelector"]["disk"], &pod["spec"]["securityContext"]["runAsUser"]),
        (&json!("ssd"), &Value::Null)
    );
    assert_eq!(
        get(plane, &format!("prometheusrule widgets -n {HOME}")).await?["metadata"]["labels"]["release"],
        "main"
    );

    plane.helm(["uninstall", "shop", "--namespace", HOME]).await?;
    assert_eq!(get(plane, "deployments,validatingwebhookconfigurations -A").await?["items"], json!([]));
    // The same release takes its CRDs back, and keeps them even when it no longer lists them.
    chart.helm("install shop", json!({})).await?;
    chart.helm("upgrade shop", json!({"crds": {"enabled": false}})).await?;
    for kept in ["crd widgets.test.unwedge.dev", "widget mine -n a", &format!("namespace {HOME}")] {
        assert_eq!(get(plane, kept).await?["metadata"]["deletionTimestamp"], Value::Null, "{kept}");
    }
    Ok(())
}

#[tokio::test]
async fn a_flag_beside_the_chart_is_not_offered_as_a_value() -> Result<()> {
    let folder = tempfile::tempdir()?;
    operator("scripted").manifests(&[&format!("--chart={}", folder.path().display()), "--watch-namespaces=a"]).await?;
    let values = std::fs::read_to_string(folder.path().join("values.yaml"))?;
    assert!(values.contains("namespacedRbac:") && !values.contains("watchNamespaces:"), "{values}");
    Ok(())
}
