//! Installing with real kubectl, kustomize and Helm.

mod helm;
mod options;
mod pod;

use anyhow::Result;
use serde_json::{Value, json};
use unwedge_testkit::ControlPlane;

/// `what` is as for `kubectl get`.
async fn get(plane: &ControlPlane, what: &str) -> Result<Value> {
    Ok(serde_json::from_str(&plane.kubectl(["get", "--output=json"].into_iter().chain(what.split(' '))).await?)?)
}

/// The types of the Prometheus Operator and of cert-manager, with no schemas.
async fn serve_others_types(plane: &ControlPlane) -> Result<()> {
    let (prometheus, certificates) = ("monitoring.coreos.com", "cert-manager.io");
    let types = [
        (prometheus, "ServiceMonitor"),
        (prometheus, "PrometheusRule"),
        (certificates, "Issuer"),
        (certificates, "Certificate"),
    ];
    let definitions = types.map(|(group, kind)| {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": "Namespaced", "names": {"plural": plural, "kind": kind}, "versions": versions},
        })
    });
    plane.apply(&json!(definitions).to_string()).await.map(drop)
}
