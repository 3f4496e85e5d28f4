//! The objects for the Prometheus Operator.

use serde_json::{Value, json};

use super::{
    manifests::{labels, object},
    roles::bound_role,
};
use crate::{
    controller::Install,
    error::Result,
    operator::{admin::METRICS_PORT, args::ManifestArgs},
};

const ALERTS: &str = include_str!("../../../alerts.yaml");
const COMPONENT_LABEL: &str = "app.kubernetes.io/component";

pub(super) fn objects(install: &Install, args: &ManifestArgs) -> Result<Vec<Value>> {
    let for_prometheus = |kind, spec: Value| {
        let body = json!({"spec": spec});
        let mut made = object(install, "monitoring.coreos.com/v1", kind, Some(&install.namespace), &install.name, body);
        args.monitoring_label.iter().for_each(|(key, value)| made["metadata"]["labels"][key] = json!(value));
        made
    };
    let mut objects = Vec::new();
    if args.service_monitor {
        // The alert rules know a target that has never answered by its job.
        let job =
            json!({"action": "replace", "targetLabel": "job", "replacement": format!("unwedge-{}", install.name)});
        let mut endpoint = json!({"port": "metrics", "path": "/metrics", "scheme": "http", "relabelings": [job]});
        if !args.namespaced_rbac {
            objects.extend(secure(install, &mut endpoint));
        }
        let service = service(install);
        let spec = json!({"selector": {"matchLabels": service["metadata"]["labels"]}, "endpoints": [endpoint]});
        objects.extend([service, for_prometheus("ServiceMonitor", spec)]);
    }
    if args.alerts {
        objects.push(for_prometheus("PrometheusRule", serde_saphyr::from_str(ALERTS)?));
    }
    Ok(objects)
}

fn service(install: &Install) -> Value {
    let ports = json!([{"name": "metrics", "port": METRICS_PORT, "targetPort": "metrics"}]);
    let body = json!({"spec": {"selector": labels(install), "ports": ports}});
    let name = format!("{}-metrics", install.name);
    let mut service = object(install, "v1", "Service", Some(&install.namespace), &name, body);
    service["metadata"]["labels"][COMPONENT_LABEL] = json!("metrics");
    service
}

/// The endpoint's certificate is self-signed, so it is not shown Prometheus's own token but one that can only scrape.
fn secure(install: &Install, endpoint: &mut Value) -> Vec<Value> {
    let (name, home) = (format!("{}-scraper", install.name), Some(&*install.namespace));
    endpoint["scheme"] = json!("https");
    endpoint["tlsConfig"] = json!({"insecureSkipVerify": true});
    endpoint["authorization"] = json!({"type": "Bearer", "credentials": {"name": name, "key": "token"}});
    let account = object(install, "v1", "ServiceAccount", home, &name, json!({}));
    let mut token =
        object(install, "v1", "Secret", home, &name, json!({"type": "kubernetes.io/service-account-token"}));
    token["metadata"]["annotations"] = json!({"kubernetes.io/service-account.name": name});
    let rules = json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]});
    [[account, token], bound_role(install, &name, &name, None, rules)].concat()
}
