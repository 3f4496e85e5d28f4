//! Gives the library's manifests HNC's names, so that applying them over HNC's replaces it in place.

use serde_json::{Value, json};
use unwedge::{ErrorContext, Result};

use super::flags::{CERTIFICATE_FOLDER, CommandLine};

const CRDS: &str = include_str!("../../manifests/crds.yaml");
const USER_ROLES: &str = include_str!("../../manifests/user-roles.yaml");
/// The values of the label `control-plane`: for the pods that may lead, and for those that only serve webhooks.
const MANAGERS: &str = "controller-manager";
const SERVERS: &str = "controller-manager-ha";

pub fn as_hncs(objects: &mut Vec<Value>, line: &CommandLine) -> Result<()> {
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").context("no Deployment")?;
    let metadata = deployment["metadata"].clone();
    let name = metadata["name"].as_str().unwrap_or_default();
    let leases = format!("{name}-leases");
    let servers = if line.flags.no_webhooks || line.flags.webhooks_only { SERVERS } else { MANAGERS };
    objects.retain_mut(|object| {
        let called = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match object["kind"].as_str().unwrap_or_default() {
            "ClusterRole" | "ClusterRoleBinding" if called == name => rename(object, "hnc-manager"),
            "Role" | "RoleBinding" if called == leases => rename(object, "hnc-leader-election"),
            // The wildcard holds all that the other roles would grant the manager.
            "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => return called.ends_with("-observer"),
            "Service" => object["spec"]["selector"] = selector(servers),
            "Deployment" => adapt_deployment(object, line),
            "Secret" => return line.flags.enable_internal_cert_management,
            _ => {}
        }
        true
    });
    let mut added: Vec<Value> = serde_saphyr::from_multiple(&[CRDS, USER_ROLES].join("---\n"))?;
    added.extend(port_of(&line.flags.metrics_addr).map(|port| metrics_service(metadata.clone(), port)));
    // After the Namespace, and before the webhooks.
    objects.splice(1..1, added);
    Ok(())
}

/// A Deployment's selector cannot change.
fn selector(pods: &str) -> Value {
    json!({"control-plane": pods})
}

fn rename(object: &mut Value, stem: &str) {
    let role = json!(format!("{stem}-role"));
    if object["roleRef"].is_object() {
        (object["metadata"]["name"], object["roleRef"]["name"]) = (json!(format!("{stem}-rolebinding")), role);
        return;
    }
    object["metadata"]["name"] = role;
    if object["kind"] == "ClusterRole" {
        // Only who has a right may grant it, and any RoleBinding may have to be copied.
        object["rules"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    }
}

fn port_of(address: &str) -> Option<u16> {
    address.rsplit_once(':')?.1.parse().ok()
}

fn adapt_deployment(deployment: &mut Value, CommandLine { flags, own, .. }: &CommandLine) {
    let pods = if flags.webhooks_only { SERVERS } else { MANAGERS };
    deployment["metadata"]["name"] = json!(flags.deployment());
    deployment["metadata"]["labels"]["control-plane"] = json!(pods);
    let labels = deployment["metadata"]["labels"].clone();
    deployment["spec"]["selector"]["matchLabels"] = selector(pods);
    deployment["spec"]["template"]["metadata"]["labels"] = labels;
    let pod = &mut deployment["spec"]["template"]["spec"];
    let container = &mut pod["containers"][0];
    container["name"] = json!("manager");
    container["args"] = json!(own);
    let ports = [
        ("probes", port_of(&flags.health_probe_bind_address)),
        ("metrics", port_of(&flags.metrics_addr)),
        ("webhooks", Some(flags.webhook_server_port).filter(|_| !flags.no_webhooks)),
    ];
    container["ports"] =
        ports.iter().filter_map(|(name, port)| Some(json!({"name": name, "containerPort": (*port)?}))).collect();
    container["resources"] = json!({"requests": {"cpu": "100m", "memory": "64Mi"}});
    if !flags.no_webhooks && !flags.enable_internal_cert_management {
        container["volumeMounts"] = json!([{"name": "cert", "mountPath": CERTIFICATE_FOLDER, "readOnly": true}]);
        pod["volumes"] = json!([{"name": "cert", "secret": {"secretName": "hnc-webhook-server-cert"}}]);
    }
}

fn metrics_service(mut metadata: Value, port: u16) -> Value {
    metadata["name"] = json!("hnc-controller-manager-metrics-service");
    metadata["labels"]["control-plane"] = json!(MANAGERS);
    metadata["annotations"] =
        json!({"prometheus.io/scrape": "true", "prometheus.io/scheme": "http", "prometheus.io/port": port.to_string()});
    let ports = json!([{"name": "metrics", "port": 8080, "targetPort": "metrics"}]);
    let spec = json!({"selector": selector(MANAGERS), "ports": ports});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})
}
