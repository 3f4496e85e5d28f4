//! Gives the library's manifests HNC's names, so that applying them over HNC's replaces it in place.

use serde_json::{Value, json};
use unwedge::{ErrorContext, Result};

use super::flags::{CERTIFICATE_FOLDER, CommandLine, Flags};

const CRDS: &str = include_str!("../../manifests/crds.yaml");
const USER_ROLES: &str = include_str!("../../manifests/user-roles.yaml");
/// The values of the label `control-plane`: for the pods that may lead, and for those that only serve webhooks.
const MANAGERS: &str = "controller-manager";
const SERVERS: &str = "controller-manager-ha";
/// They shape the manifests, and mean nothing to a running manager.
const NOT_PASSED_ON: [&str; 4] = ["--name", "--stock-policy", "--ha", "--ha-replicas"];

pub fn as_hncs(objects: &mut Vec<Value>, line: &CommandLine) -> Result<()> {
    let at = objects.iter().position(|object| object["kind"] == "Deployment").context("no Deployment")?;
    let metadata = objects[at]["metadata"].clone();
    let deployments = deployments(&objects[at], line);
    objects.splice(at..=at, deployments);
    let name = metadata["name"].as_str().unwrap_or_default();
    let (flags, leases) = (&line.flags, format!("{name}-leases"));
    let servers = if flags.ha || flags.no_webhooks || flags.webhooks_only { SERVERS } else { MANAGERS };
    objects.retain_mut(|object| {
        let called = object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        match object["kind"].as_str().unwrap_or_default() {
            // The metrics are open, as HNC's are.
            _ if called.ends_with("-scraper") => return false,
            "ServiceMonitor" => scrape_plainly(&mut object["spec"]["endpoints"][0]),
            "ClusterRole" | "ClusterRoleBinding" if called == name => rename(object, "hnc-manager"),
            "Role" | "RoleBinding" if called == leases => rename(object, "hnc-leader-election"),
            // The wildcard holds all that the other roles would grant the manager.
            "ClusterRole" | "ClusterRoleBinding" | "Role" | "RoleBinding" => return called.ends_with("-observer"),
            "Service" if object["spec"]["ports"][0]["name"] == "webhooks" => {
                object["spec"]["selector"] = selector(servers)
            }
            "Secret" => return flags.enable_internal_cert_management,
            _ => {}
        }
        true
    });
    let mut added: Vec<Value> = serde_saphyr::from_multiple(&[CRDS, USER_ROLES].join("---\n"))?;
    added.extend(port_of(&flags.metrics_addr).map(|port| metrics_service(metadata.clone(), port)));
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

fn scrape_plainly(endpoint: &mut Value) {
    endpoint["scheme"] = json!("http");
    if let Some(fields) = endpoint.as_object_mut() {
        fields.retain(|field, _| field != "tlsConfig" && field != "authorization");
    }
}

fn deployments(generic: &Value, CommandLine { flags, own, .. }: &CommandLine) -> Vec<Value> {
    let is_passed_on = |flag: &&String| !NOT_PASSED_ON.contains(&flag.split('=').next().unwrap_or_default());
    let make = |name: String, further: Option<&str>| {
        let args = own.iter().filter(is_passed_on).map(String::as_str).chain(further).collect();
        let leads = !flags.webhooks_only && further != Some("--webhooks-only");
        let serves = !flags.no_webhooks && further != Some("--no-webhooks");
        adapted(generic.clone(), flags, Duties { name, args, leads, serves })
    };
    if !flags.ha {
        return vec![make(flags.deployment(), None)];
    }
    let mut servers = make(format!("{}-ha", flags.deployment()), Some("--webhooks-only"));
    servers["spec"]["replicas"] = json!(flags.ha_replicas);
    vec![make(flags.deployment(), Some("--no-webhooks")), servers]
}

/// What tells one Deployment from another.
struct Duties<'a> {
    name: String,
    args: Vec<&'a str>,
    leads: bool,
    serves: bool,
}

fn adapted(mut deployment: Value, flags: &Flags, Duties { name, args, leads, serves }: Duties<'_>) -> Value {
    let pods = if leads { MANAGERS } else { SERVERS };
    deployment["metadata"]["name"] = json!(name);
    deployment["metadata"]["labels"]["control-plane"] = json!(pods);
    let labels = deployment["metadata"]["labels"].clone();
    deployment["spec"]["selector"]["matchLabels"] = selector(pods);
    deployment["spec"]["template"]["metadata"]["labels"] = labels;
    let pod = &mut deployment["spec"]["template"]["spec"];
    let container = &mut pod["containers"][0];
    container["name"] = json!("manager");
    container["args"] = json!(args);
    let ports = [
        ("probes", port_of(&flags.health_probe_bind_address)),
        ("metrics", port_of(&flags.metrics_addr)),
        ("webhooks", Some(flags.webhook_server_port).filter(|_| serves)),
    ];
    container["ports"] =
        ports.iter().filter_map(|(name, port)| Some(json!({"name": name, "containerPort": (*port)?}))).collect();
    container["resources"] = json!({"requests": {"cpu": "100m", "memory": "64Mi"}});
    if serves && !flags.enable_internal_cert_management {
        container["volumeMounts"] = json!([{"name": "cert", "mountPath": CERTIFICATE_FOLDER, "readOnly": true}]);
        pod["volumes"] = json!([{"name": "cert", "secret": {"secretName": "hnc-webhook-server-cert"}}]);
    } else {
        container.as_object_mut().map(|fields| fields.remove("volumeMounts"));
        pod.as_object_mut().map(|fields| fields.remove("volumes"));
    }
    deployment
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
