//! The objects that a Tomcat owns.

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
use kube::ResourceExt;
use serde_json::{Value, from_value, json};

use crate::{
    api::{Tomcat, Webapp},
    settings::Settings,
};

const VOLUME: &str = "webapps-volume";
const DOWNLOADS: &str = "/data";

pub fn deployment(
    tomcat: &Tomcat,
    webapps: &[Arc<Webapp>],
    settings: &Settings,
    operator: &str,
) -> serde_json::Result<Deployment> {
    let pods = json!({"app": tomcat.name_any()});
    let server = json!({
        "name": "tomcat",
        "image": format!("{}:{}", settings.image_repository, tomcat.spec.version),
        "ports": [{"containerPort": 8080}],
        "readinessProbe": {"tcpSocket": {"port": 8080}},
        "volumeMounts": [{"name": VOLUME, "mountPath": "/usr/local/tomcat/webapps"}],
    });
    let pod = json!({
        "initContainers": webapps.iter().map(|webapp| downloader(webapp)).collect::<Vec<_>>(),
        "containers": [server],
        "volumes": [{"name": VOLUME, "emptyDir": {}}],
    });
    let template = json!({"metadata": {"labels": pods}, "spec": pod});
    let spec = json!({"replicas": tomcat.spec.replicas, "selector": {"matchLabels": pods}, "template": template});
    from_value(json!({"metadata": metadata(tomcat, operator), "spec": spec}))
}

pub fn service(tomcat: &Tomcat, settings: &Settings, operator: &str) -> serde_json::Result<Service> {
    let spec = json!({"type": settings.service_type, "selector": {"app": tomcat.name_any()}, "ports": [{"port": 80, "targetPort": 8080}]});
    from_value(json!({"metadata": metadata(tomcat, operator), "spec": spec}))
}

pub fn downloads(deployment: &Deployment, webapp: &Webapp) -> bool {
    let containers = deployment.spec.iter().flat_map(|spec| &spec.template.spec).flat_map(|pod| &pod.init_containers);
    containers.flatten().any(|container| container.command == Some(download_command(webapp)))
}

fn metadata(tomcat: &Tomcat, operator: &str) -> Value {
    json!({"name": tomcat.name_any(), "labels": {"app.kubernetes.io/managed-by": operator}})
}

/// Each new pod downloads the file before Tomcat starts, and does not become ready if that fails.
fn downloader(webapp: &Webapp) -> Value {
    json!({
        "name": format!("download-{}", webapp.uid().unwrap_or_default()),
        "image": "curlimages/curl:8.11.1",
        "command": download_command(webapp),
        "volumeMounts": [{"name": VOLUME, "mountPath": DOWNLOADS}],
    })
}

/// No shell runs this. The kubelet would still expand `$(NAME)` in it, unless each `$` is doubled.
fn download_command(webapp: &Webapp) -> Vec<String> {
    let file = format!("{DOWNLOADS}/{}", webapp.spec.war_file());
    let words = [
        "curl",
        "--fail",
        "--location",
        "--globoff",
        "--proto",
        "=http,https",
        "--output",
        &file,
        "--url",
        &webapp.spec.url,
    ];
    words.map(|word| word.replace('$', "$$")).into()
}
