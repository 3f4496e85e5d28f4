//! Runs an operator as a kubelet would, in bubblewrap. `UNWEDGE_POD_PROGRAM` names another one, such as a release build.

use std::{
    fs::{self, File},
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use k8s_openapi::{
    api::core::v1::{self, Secret},
    jiff::Timestamp,
};
use kube::{Api, Client, Config, api::PostParams};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::{Child, Command};
use unwedge::webhook::http;
use unwedge_testkit::{ControlPlane, PATIENCE, TestOperator, eventually, until};

use super::{get, serve_others_types};
use crate::rig::PROGRAM;

const HOME: &str = "shop";
const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

struct Pod {
    plane: ControlPlane,
    spec: Value,
    folder: TempDir,
}

impl Pod {
    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn account(&self) -> Result<&str> {
        self.spec["serviceAccountName"].as_str().context("no account")
    }

    /// Swaps a link, as the kubelet does. The token holds for as long as a new Secret of that name exists.
    async fn project(&self, name: &str) -> Result<String> {
        self.plane.kubectl(["create", "secret", "generic", name, "-n", HOME]).await?;
        let bound = ["--bound-object-kind=Secret", "--bound-object-name", name, "-n", HOME];
        let token = self.plane.kubectl([&["create", "token", self.account()?][..], &bound].concat()).await?;
        let volume = self.file("account");
        fs::create_dir_all(volume.join(name))?;
        let ca = fs::read_to_string(self.plane.ca_file())?;
        for (file, text) in [("token", token.trim()), ("namespace", HOME), ("ca.crt", &ca)] {
            fs::write(volume.join(name).join(file), text)?;
            if !volume.join(file).is_symlink() {
                symlink(format!("..data/{file}"), volume.join(file))?;
            }
        }
        symlink(name, volume.join("..next"))?;
        fs::rename(volume.join("..next"), volume.join("..data"))?;
        Ok(token.trim().into())
    }

    fn start(&self, program: &Path, is_secure: bool) -> Result<Child> {
        let (container, server) = (&self.spec["containers"][0], self.plane.address());
        ensure!(container["securityContext"]["readOnlyRootFilesystem"] == true);
        let [user, group] = ["runAsUser", "runAsGroup"].map(|id| self.spec["securityContext"][id].to_string());
        let mut jail = Command::new("bwrap");
        jail.args(["--unshare-user", "--uid", &user, "--gid", &group, "--cap-drop", "ALL", "--die-with-parent"]);
        jail.args(["--unshare-pid", "--as-pid-1", "--info-fd", "1", "--proc", "/proc", "--dev", "/dev", "--clearenv"]);
        // The C library, as in a distroless image. There is no /tmp, /etc or home.
        jail.args(["/lib", "/lib64", "/usr/lib"].iter().flat_map(|folder| ["--ro-bind-try", folder, folder]));
        jail.arg("--ro-bind").arg(program).arg("/operator");
        jail.arg("--ro-bind").arg(self.file("account")).args([ACCOUNT_FOLDER, "--remount-ro", "/"]);
        jail.args(["--setenv", "KUBERNETES_SERVICE_HOST", &server.ip().to_string(), "--setenv", "HOSTNAME", "pod-1"]);
        jail.args(["--setenv", "KUBERNETES_SERVICE_PORT", &server.port().to_string()]);
        for variable in container["env"].as_array().into_iter().flatten() {
            jail.arg("--setenv").args(["name", "value"].map(|field| variable[field].as_str().unwrap_or_default()));
        }
        jail.arg("/operator").args(serde_json::from_value::<Vec<String>>(container["args"].clone())?);
        jail.args(
            ["health-probe", "metrics", "local", "webhook"].map(|name| format!("--{name}-bind-address=127.0.0.1:0")),
        );
        // On loopback it would otherwise be open.
        jail.arg(format!("--metrics-secure={is_secure}")).stdin(Stdio::null()).kill_on_drop(true);
        jail.stdout(File::create(self.file("info"))?).stderr(File::create(self.file("log"))?);
        jail.spawn().context("cannot run bwrap; install bubblewrap")
    }

    async fn address(&self, endpoint: &str) -> Result<String> {
        eventually("it to listen", async || {
            let log = fs::read_to_string(self.file("log"))?;
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let line = lines.find(|line| line["message"] == "listening" && line["endpoint"] == endpoint);
            Ok(line.with_context(|| format!("its log is: {log}"))?["address"].as_str().map(String::from))
        })
        .await
    }
}

async fn fetch(server: &str, path: &str, token: Option<&str>) -> Result<String> {
    let mut config = Config::new(server.parse()?);
    (config.accept_invalid_certs, config.default_retry) = (true, false);
    (config.root_cert, config.auth_info.token) = (Some(Vec::new()), token.map(Into::into));
    Ok(Client::try_from(config)?.request_text(http::Request::get(path).body(Vec::new())?).await?)
}

fn is_refused(answer: Result<String>, code: u16) -> bool {
    matches!(answer.map_err(anyhow::Error::downcast), Err(Ok(kube::Error::Api(status))) if status.code == code)
}

#[tokio::test]
async fn through_kustomize_it_runs_as_a_restricted_pod_is_scraped_and_outlives_its_token() -> Result<()> {
    let other =
        std::env::var_os("UNWEDGE_POD_PROGRAM").map(fs::canonicalize).transpose().context("UNWEDGE_POD_PROGRAM")?;
    let (program, plane, folder) =
        (other.clone().unwrap_or(PROGRAM.into()), ControlPlane::start().await?, TempDir::new()?);
    serve_others_types(&plane).await?;

    // Only an operator without webhooks can be moved by kustomize.
    let flags =
        ["--service-monitor", "--alerts", "--image=widgets", "-n", if other.is_some() { HOME } else { "elsewhere" }];
    let manifests = TestOperator::builder(&program).env("OPERATOR", "scripted").manifests(&flags).await?;
    let env = json!([{"op": "add", "path": "/spec/template/spec/containers/0/env", "value": [{"name": "OPERATOR", "value": "scripted"}]}]);
    let kustomization = json!({
        "resources": ["operator.yaml"], "namespace": HOME, "images": [{"name": "widgets", "newTag": "2"}],
        "patches": [{"target": {"kind": "Deployment"}, "patch": env.to_string()}],
    });
    let file = |name| folder.path().join(name).display().to_string();
    fs::write(file("operator.yaml"), manifests)?;
    fs::write(file("kustomization.yaml"), kustomization.to_string())?;
    fs::write(file("built.yaml"), plane.kubectl(["kustomize", &file("")]).await?)?;
    plane.kubectl(["apply", "--server-side", "-f", &file("built.yaml")]).await?;
    plane.start_controller_manager().await?;

    let template = get(&plane, &format!("deployments -n {HOME}")).await?["items"][0]["spec"]["template"].take();
    assert_eq!(template["spec"]["containers"][0]["image"], "widgets:2");
    is_restricted(&plane, &template).await?;
    let (endpoint, scrapers_token) = how_to_scrape(&plane, &template).await?;

    let pod = Pod { plane: plane.clone(), spec: template["spec"].clone(), folder };
    let first_token = pod.project("first").await?;
    let mut running = pod.start(&program, endpoint["scheme"] == "https")?;
    let probes = format!("http://{}", pod.address("probes").await?);
    let passes = async |probe: &str| {
        let path = pod.spec["containers"][0][probe]["httpGet"]["path"].as_str().context("no path")?;
        fetch(&probes, path, None).await.map(|_| true)
    };
    until("readiness", async || Ok(passes("readinessProbe").await? && passes("livenessProbe").await?)).await?;
    let [scheme, path] = ["scheme", "path"].map(|field| endpoint[field].as_str().unwrap_or_default());
    let (metrics, token) = (format!("{scheme}://{}", pod.address("metrics").await?), scrapers_token.as_deref());
    let leads = async || {
        let text = fetch(&metrics, path, token).await?;
        let line = text.lines().find(|line| line.starts_with("leader_election_master_status"));
        Ok(line.and_then(|line| line.rsplit(' ').next()?.parse().ok()) == Some(1.0))
    };
    until("a scrape to show that it leads", leads).await?;
    if token.is_some() {
        assert!(is_refused(fetch(&metrics, path, None).await, 401));
        until("the token to be for /metrics alone", async || {
            Ok(is_refused(fetch(&metrics, "/statusz", token).await, 403))
        })
        .await?;
    }

    pod.project("second").await?;
    plane.kubectl(["delete", "secret", "first", "-n", HOME]).await?;
    let server = format!("https://{}", plane.address());
    until("the first token to lapse", async || Ok(is_refused(fetch(&server, "/api", Some(&first_token)).await, 401)))
        .await?;
    let (lapsed, user) = (Timestamp::now(), format!("system:serviceaccount:{HOME}:{}", pod.account()?));
    until("a call with the second", async || Ok(plane.requests_by(&user)?.iter().any(|request| request.time > lapsed)))
        .await?;
    until("it to go on", async || Ok(passes("readinessProbe").await? && leads().await?)).await?;

    // Process 1 gets only the signals that it handles.
    let info: Value = serde_json::from_str(&fs::read_to_string(pod.file("info"))?)?;
    ensure!(Command::new("sh").args(["-c", &format!("kill -s TERM {}", info["child-pid"])]).status().await?.success());
    assert!(tokio::time::timeout(PATIENCE, running.wait()).await??.success());
    Ok(())
}

async fn is_restricted(plane: &ControlPlane, template: &Value) -> Result<()> {
    plane.kubectl(["label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted"]).await?;
    let (pods, dry) =
        (Api::<v1::Pod>::namespaced(plane.client(), HOME), PostParams { dry_run: true, ..Default::default() });
    let pod = |spec: &Value| serde_json::from_value(json!({"metadata": {"name": "p"}, "spec": spec}));
    let mut lax = template["spec"].clone();
    lax["securityContext"] = Value::Null;
    until("the level to hold", async || {
        Ok(is_refused(pods.create(&dry, &pod(&lax)?).await.map(|_| String::new()).map_err(Into::into), 403))
    })
    .await?;
    Ok(pods.create(&dry, &pod(&template["spec"])?).await.map(drop)?)
}

/// Follows the ServiceMonitor to the pod's port, as the Prometheus Operator does. Returns its endpoint and token.
async fn how_to_scrape(plane: &ControlPlane, template: &Value) -> Result<(Value, Option<String>)> {
    let selects = |selector: &Value, object: &Value| {
        selector.as_object().is_some_and(|it| it.iter().all(|(key, value)| object["metadata"]["labels"][key] == *value))
    };
    let named = |list: &Value, name: &Value| list.as_array()?.iter().find(|it| it["name"] == *name).cloned();
    let monitor = get(plane, &format!("servicemonitors -n {HOME}")).await?["items"][0]["spec"].take();
    let (endpoint, services) = (&monitor["endpoints"][0], get(plane, &format!("services -n {HOME}")).await?);
    let service =
        services["items"].as_array().into_iter().flatten().find(|it| selects(&monitor["selector"]["matchLabels"], it));
    let service = &service.context("it selects no Service")?["spec"];
    let port = named(&service["ports"], &endpoint["port"]).context("the Service lacks its port")?;
    let port = named(&template["spec"]["containers"][0]["ports"], &port["targetPort"]).context("the pod lacks it")?;
    assert!(selects(&service["selector"], template) && port["name"] == "metrics");

    let credentials = &endpoint["authorization"]["credentials"];
    let Some((name, key)) = credentials["name"].as_str().zip(credentials["key"].as_str()) else {
        return Ok((endpoint.clone(), None));
    };
    assert_eq!(endpoint["tlsConfig"]["insecureSkipVerify"], true);
    let secrets = Api::<Secret>::namespaced(plane.client(), HOME);
    let token =
        eventually("the token", async || Ok(secrets.get(name).await?.data.and_then(|mut data| data.remove(key))));
    Ok((endpoint.clone(), Some(String::from_utf8(token.await?.0)?)))
}
