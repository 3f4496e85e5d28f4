//! The manifests, and the ways in which they run the manager.

mod pod;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use unwedge_testkit::{ControlPlane, TestOperator, checks::chart::same_manifests, until};

use crate::rig::*;

const CONFIGURATION: &str = "Webhooks hnc-validating-webhook-configuration";

struct Manifests(Vec<Value>);

impl Manifests {
    fn with(flags: &str) -> Result<Self> {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_hnc-manager"));
        let output = command.arg("manifests").args(flags.split_whitespace()).output()?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Ok(Self(serde_saphyr::from_multiple(&String::from_utf8(output.stdout)?)?))
    }

    fn names(&self, kind: &str) -> Vec<&str> {
        let of_kind = self.0.iter().filter(|it| it["kind"] == kind);
        let mut names: Vec<_> = of_kind.filter_map(|it| it["metadata"]["name"].as_str()).collect();
        names.sort();
        names
    }

    fn get(&self, kind: &str, name: &str) -> Result<&Value> {
        self.0.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == name).context(format!("no {name}"))
    }

    fn pod(&self) -> Result<&Value> {
        Ok(&self.get("Deployment", self.names("Deployment")[0])?["spec"]["template"])
    }

    fn passes(&self, flag: &str) -> Result<bool> {
        Ok(self.pod()?["spec"]["containers"][0]["args"].as_array().context("no args")?.contains(&json!(flag)))
    }

    fn selects(&self, service: &str, pod: &Value) -> Result<bool> {
        let selector = self.get("Service", service)?["spec"]["selector"].as_object().context("no selector")?;
        Ok(selector.iter().all(|(key, value)| pod["metadata"]["labels"][key] == *value))
    }
}

#[test]
fn the_manifests_have_hncs_names() -> Result<()> {
    let (stock, metrics) = (Manifests::with("")?, "hnc-controller-manager-metrics-service");
    let crds = ["hierarchicalresourcequotas", "hierarchyconfigurations", "hncconfigurations", "subnamespaceanchors"];
    assert_eq!(stock.names("CustomResourceDefinition"), crds.map(|plural| format!("{plural}.hnc.x-k8s.io")));
    for (kind, names) in [
        ("Namespace", "hnc-system"),
        ("Deployment", "hnc-controller-manager"),
        ("Service", "hnc-controller-manager-metrics-service hnc-webhook-service"),
        ("Secret", "hnc-webhook-server-cert"),
        ("MutatingWebhookConfiguration", "hnc-mutating-webhook-configuration"),
        ("ValidatingWebhookConfiguration", "hnc-validating-webhook-configuration"),
        ("ClusterRole", "hnc-admin hnc-controller-manager-observer hnc-edit hnc-manager-role hnc-view"),
        ("ClusterRoleBinding", "hnc-manager-rolebinding"),
        ("Role", "hnc-leader-election-role"),
        ("RoleBinding", "hnc-leader-election-rolebinding"),
    ] {
        assert_eq!(stock.names(kind).join(" "), names);
    }
    let (pod, service) = (stock.pod()?, stock.get("Service", metrics)?);
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["name"], "manager");
    assert_eq!(pod["metadata"]["labels"]["control-plane"], "controller-manager");
    assert!(stock.selects(metrics, pod)? && stock.selects("hnc-webhook-service", pod)?);
    assert_eq!(service["spec"]["ports"], json!([{"name": "metrics", "port": 8080, "targetPort": "metrics"}]));
    assert_eq!(container["ports"][1], json!({"name": "metrics", "containerPort": 8080}));
    assert_eq!(service["metadata"]["annotations"]["prometheus.io/scrape"], "true");
    Ok(())
}

#[test]
fn the_manifests_follow_the_flags() -> Result<()> {
    let (stock, own) = (Manifests::with("")?, Manifests::with("--namespace trees --enable-hrq --stock-policy=false")?);
    assert!(!json!(own.0).to_string().contains("hnc-system"));
    assert!(own.passes("--enable-hrq")? && own.passes("--excluded-namespace=trees")?);
    for flag in ["--nopropagation-label=cattle.io/creator=norman", "--excluded-namespace=kube-public"] {
        assert!(stock.passes(flag)? && !own.passes(flag)?, "{flag}");
    }

    let leader = Manifests::with("--no-webhooks --enable-internal-cert-management")?;
    for (flags, name) in [("--webhooks-only", "hnc-controller-manager-ha"), ("--webhooks-only --name x", "x")] {
        let servers = Manifests::with(flags)?;
        assert_eq!(servers.names("Deployment"), [name]);
        let shared = |it: &Manifests| Vec::from_iter(it.0.iter().filter(|it| it["kind"] != "Deployment").cloned());
        assert_eq!(shared(&servers), shared(&leader), "applying one must not undo the other");
        assert_eq!(servers.pod()?["spec"]["serviceAccountName"], leader.pod()?["spec"]["serviceAccountName"]);
        assert!(leader.selects("hnc-webhook-service", servers.pod()?)?);
        assert!(!leader.selects("hnc-webhook-service", leader.pod()?)?);
    }
    assert!(!Manifests::with("--no-webhooks")?.0.iter().any(|it| it["webhooks"].is_array()));
    Ok(())
}

#[test]
fn one_command_gives_the_pair_and_someone_issues_its_certificate() -> Result<()> {
    for (flags, is_internal) in [("--ha", true), ("--ha --cert-manager", false)] {
        let pair = Manifests::with(flags)?;
        let [leader, servers] =
            ["", "-ha"].map(|end| pair.get("Deployment", &format!("hnc-controller-manager{end}")).unwrap());
        assert_eq!(json!([leader["spec"]["replicas"], servers["spec"]["replicas"]]), json!([1, 3]));
        let (leader, servers) = (&leader["spec"]["template"], &servers["spec"]["template"]);
        assert!(pair.passes("--no-webhooks")? && servers.to_string().contains("--webhooks-only"));
        assert!(pair.selects("hnc-webhook-service", servers)? && !pair.selects("hnc-webhook-service", leader)?);
        assert_eq!(pair.passes("--enable-internal-cert-management")?, is_internal);
        assert_eq!(pair.names("Secret").len(), usize::from(is_internal));
        assert!(leader["spec"]["volumes"].is_null());
        if !is_internal {
            let secret = &pair.get("Certificate", "hnc-webhook-service")?["spec"]["secretName"];
            assert_eq!(
                [secret, &servers["spec"]["volumes"][0]["secret"]["secretName"]],
                ["hnc-webhook-server-cert"; 2]
            );
            for configuration in pair.0.iter().filter(|it| it["webhooks"].is_array()) {
                let from = &configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"];
                assert_eq!(from, "hnc-system/hnc-webhook-service");
            }
        }
    }
    let scraped = Manifests::with("--service-monitor")?;
    let endpoint = &scraped.get("ServiceMonitor", "hnc-controller-manager")?["spec"]["endpoints"][0];
    assert_eq!((&endpoint["scheme"], &endpoint["authorization"]), (&json!("http"), &Value::Null));
    assert!(scraped.selects("hnc-controller-manager-metrics", scraped.pod()?)?);
    Ok(())
}

#[tokio::test]
async fn the_chart_renders_the_manifests_and_comes_off_cleanly() -> Result<()> {
    let (plane, folder) = (ControlPlane::start().await?, tempfile::tempdir()?);
    let chart = folder.path().display().to_string();
    manager().manifests(&["--chart", &chart, "--image=hnc:1"]).await?;
    let helm = async |line: &str| plane.helm(line.split_whitespace().chain([&chart, "--namespace=trees"])).await;
    helm("lint --strict").await?;
    let all = "--set ha.enabled=true,hrq.enabled=true,subtreeListing.enabled=true";
    let own_exclusions = "--stock-policy=false --nopropagation-label=cattle.io/creator=norman";
    for (values, flags) in [
        ("", ""),
        ("--set hrq.enabled=true", "--enable-hrq"),
        ("--set ha.enabled=true,ha.manager.replicas=5,manager.replicas=2", "--ha --ha-replicas=5 --replicas=2"),
        ("--set certManager.enabled=true,serviceMonitor.enabled=true", "--cert-manager --service-monitor"),
        (&format!("{all},certManager.enabled=true"), "--ha --enable-hrq --enable-subtree-listing --cert-manager"),
        (
            "--set hncExcludeNamespaces={a,on}",
            &format!("{own_exclusions} --excluded-namespace=a --excluded-namespace=on"),
        ),
        ("--set-json hncExcludeNamespaces=[]", own_exclusions),
    ] {
        let flags: Vec<_> = flags.split_whitespace().chain(["--namespace=trees", "--image=hnc:1"]).collect();
        same_manifests(&helm(&format!("template {values}")).await?, &manager().manifests(&flags).await?)
            .context(values.to_owned())?;
    }

    // No pod ever runs here, so the APIService is unavailable and the webhooks refuse all that they cover.
    helm("install hnc --create-namespace").await?;
    helm(&format!("upgrade hnc {all} --set ha.manager.nodeSelector.disk=ssd,image.tag=v2")).await?;
    let show = async |line: &str| plane.kubectl(line.split(' ')).await;
    let servers = show("get deployment hnc-controller-manager-ha -n trees -o json").await?;
    assert!(servers.contains(r#""disk": "ssd""#) && servers.contains(r#""image": "hnc:v2""#));
    assert!(show("get apiservices -o name").await?.contains("resources.hnc.x-k8s.io"));
    plane.helm(["uninstall", "hnc", "--namespace=trees"]).await?;
    assert!(!show("get apiservices -o name").await?.contains("resources.hnc.x-k8s.io"));
    assert_eq!(show("get deployments,validatingwebhookconfigurations -A -o name").await?, "");
    assert_eq!(show("get crds -o name").await?.lines().count(), 4);
    Ok(())
}

async fn reasons(operator: &TestOperator) -> Result<Vec<String>> {
    Ok(operator.status().await?.causes.into_iter().map(|cause| cause.reason).collect())
}

/// HNC's own configuration lacks two of the webhooks.
pub async fn under_hncs_manifests(operator: &TestOperator, admin: &User) -> Result<()> {
    let hooks = async || -> Result<Vec<Value>> {
        Ok(serde_json::from_value(admin.get(CONFIGURATION).await?["webhooks"].take())?)
    };
    let mut theirs = hooks().await?;
    let added = ["excludednamespaces.hnc.x-k8s.io", "namespacesubresources.hnc.x-k8s.io"];
    theirs.retain(|hook| added.iter().all(|name| hook["name"] != *name));
    theirs.iter_mut().for_each(|hook| hook["rules"] = json!([]));
    admin.patch(CONFIGURATION, json!({"webhooks": theirs})).await?;
    guards(operator, "roles").await?;
    idle(operator).await?;
    assert!(!reasons(operator).await?.contains(&"WebhooksOff".into()));

    operator.reinstall().await?;
    until("the CA", async || Ok(hooks().await?.iter().all(|hook| hook["clientConfig"]["caBundle"].is_string())))
        .await?;
    operator.plane().admission_settled().await
}

/// A leader that has no certificate, and a replica that only serves, in place of a manager that has stopped.
pub async fn as_a_pair(stopped: &TestOperator, admin: &User) -> Result<()> {
    let on_the_plane = || manager().plane(stopped.plane());
    let flags = ["--no-webhooks", "--enable-hrq", "--suppress-object-tags=false"];
    let (leader, _) = start(flags.into_iter().fold(on_the_plane(), |it, flag| it.flag(flag))).await?;
    let (server, _) = start(on_the_plane().flag("--webhooks-only").name("servers")).await?;
    admin.roots(&["top"]).await?;
    admin.grow(&["top>low"]).await?;
    admin.configure(json!([{"resource": "configmaps"}])).await?;
    guards(&leader, "configmaps").await?;
    let has_the_type = async || Ok(server.status().await?.controllers.iter().any(|it| it.name == "copy-configmaps"));
    until("the replica to know the type", has_the_type).await?;
    admin.create("ConfigMap top/shared", json!({})).await?;
    admin.inherits("ConfigMap low/shared", "top").await?;
    denied(admin.delete("ConfigMap low/shared").await, 403, "cannot delete object propagated");

    admin.delete(CONFIGURATION).await?;
    leader.plane().admission_settled().await?;
    admin.create("Role low/lost", json!({})).await?;
    admin.create("Role top/lost", json!({})).await?;
    admin.inherits("Role low/lost", "top").await?;
    idle(&leader).await?;
    admin.create("Quota top/cap", json!({"spec": {"hard": {"pods": 1}}})).await?;
    admin.has("ResourceQuota low/hrq.hnc.x-k8s.io", "/spec/hard", json!({"pods": "1"})).await?;
    assert!(!reasons(&leader).await?.contains(&"WebhooksOff".into()));
    assert_eq!(leader.get(leader.plain_endpoint(), "/statusz").await?.code, 200);
    metrics(&leader).await
}

async fn metrics(leader: &TestOperator) -> Result<()> {
    let text = leader.get(leader.plain_endpoint(), "/metrics").await?.body;
    let mut types: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# TYPE hnc_")).collect();
    types.sort();
    let names = [
        "namespace_conditions",
        "reconcilers_hierconfig_concurrent_peak",
        "reconcilers_hierconfig_hierconfig_writes_total",
        "reconcilers_hierconfig_namespace_writes_total",
        "reconcilers_hierconfig_total",
        "reconcilers_object_concurrent_peak",
        "reconcilers_object_overwrites_total",
        "reconcilers_object_total",
        "reconcilers_object_writes_total",
    ];
    assert_eq!(types, names.map(|name| format!("{name} gauge")));
    assert_eq!(text.lines().filter(|line| line.starts_with("hnc_namespace_conditions{Condition=")).count(), 8);
    let role = [("GroupKind", "Role.rbac.authorization.k8s.io")];
    for name in &names[1..] {
        let labels = if name.contains("object") { &role[..] } else { &[] };
        assert!(leader.metric(&format!("hnc_{name}"), labels).await? >= Some(1.0), "{name}");
    }
    let overwrites = "hnc_reconcilers_object_overwrites_total";
    assert_eq!(leader.metric(overwrites, &role).await?, Some(1.0));
    assert_eq!(leader.metric(overwrites, &[("GroupKind", "ConfigMap")]).await?, Some(0.0));
    Ok(())
}
