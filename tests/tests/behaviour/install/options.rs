use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::rig::operator;

async fn manifests(which: &str, flags: &[&str]) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&operator(which).manifests(flags).await?)?)
}

fn find<'a>(objects: &'a [Value], kind: &str, name: &Value) -> Result<&'a Value> {
    objects.iter().find(|it| it["kind"] == kind && it["metadata"]["name"] == *name).context(format!("no {kind} {name}"))
}

#[tokio::test]
async fn namespaced_rights_need_nothing_outside_namespaces() -> Result<()> {
    let flags = ["--namespaced-rbac", "--watch-namespaces=a", "--no-crds", "--service-monitor", "--alerts"];
    let objects = manifests("scripted", &[&flags[..], &["--monitoring-label=release=main"]].concat()).await?;
    assert!(objects.iter().all(|object| object["metadata"]["namespace"].is_string()));
    let [deployment, monitor, rules] =
        ["Deployment", "ServiceMonitor", "PrometheusRule"].map(|kind| find(&objects, kind, &json!("widgets")).unwrap());
    assert!(deployment.to_string().contains("--metrics-secure=false"));
    assert_eq!(monitor["spec"]["endpoints"][0]["scheme"], "http");
    assert!([monitor, rules].iter().all(|object| object["metadata"]["labels"]["release"] == "main"));
    let file = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../monitoring/alerts.yaml"))?;
    assert_eq!(rules["spec"], serde_saphyr::from_str::<Value>(&file)?);
    Ok(())
}

#[tokio::test]
async fn cert_manager_fills_the_mounted_secret_and_tells_every_caller() -> Result<()> {
    for (which, callers) in [("install", 2), ("webhooks/aggregated", 1)] {
        let objects = manifests(which, &["--cert-manager", "--namespace=home"]).await?;
        let inject = |object: &&Value| {
            object["metadata"]["annotations"]["cert-manager.io/inject-ca-from"] == "home/widgets-webhook"
        };
        assert_eq!(objects.iter().filter(inject).count(), callers, "{which}");
        let serving = &find(&objects, "Certificate", &json!("widgets-webhook"))?["spec"];
        let pod = &find(&objects, "Deployment", &json!("widgets"))?["spec"]["template"]["spec"];
        assert_eq!(pod["volumes"][0]["secret"]["secretName"], serving["secretName"]);
        assert_eq!(serving["dnsNames"][0], "widgets-webhook.home.svc");
        let ca = &find(&objects, "Issuer", &serving["issuerRef"]["name"])?["spec"]["ca"]["secretName"];
        let authority = &find(&objects, "Certificate", ca)?["spec"];
        assert_eq!((&authority["secretName"], &authority["isCA"]), (ca, &json!(true)));
        assert!(find(&objects, "Issuer", &authority["issuerRef"]["name"])?["spec"]["selfSigned"].is_object());
        assert!(!objects.iter().any(|object| object["kind"] == "Secret"));
    }
    Ok(())
}

#[tokio::test]
async fn an_option_that_cannot_work_is_refused_with_its_fix() -> Result<()> {
    for (which, flags, says) in [
        ("scripted", "--namespaced-rbac", "on configmaps, widgets.test.unwedge.dev; give --watch-namespaces"),
        ("install", "--namespaced-rbac --watch-namespaces=a", "validatingwebhookconfigurations"),
        ("scripted", "--cert-manager", "leave out --cert-manager"),
        ("scripted", "--monitoring-label=a=b,c=d", "KEY=VALUE"),
    ] {
        let refusal = operator(which).manifests(&Vec::from_iter(flags.split(' '))).await.unwrap_err().to_string();
        assert!(refusal.contains(says), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn a_chart_replaces_its_own_files_and_no_others() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (flag, file) = (format!("--chart={}", folder.path().display()), |name| folder.path().join(name));
    operator("scripted").manifests(&[&flag]).await?;
    fs::write(file("templates/mine.yaml"), "# mine")?;
    operator("scripted").manifests(&[&flag, "--name=other"]).await?;
    let exists = ["templates/mine.yaml", "templates/deployment-other.yaml", "templates/deployment-widgets.yaml"];
    assert_eq!(exists.map(|name| file(name).exists()), [true, true, false]);

    fs::write(file("values.yaml"), "mine: true")?;
    let refusal = operator("scripted").manifests(&[&flag]).await.unwrap_err().to_string();
    assert!(refusal.contains("values.yaml was not written by this command"), "{refusal}");
    assert_eq!(fs::read_to_string(file("values.yaml"))?, "mine: true");
    assert!(file("templates/deployment-other.yaml").exists());
    Ok(())
}
