//! The objects of one install.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, json};

use super::{cert_manager, monitoring, roles};
use crate::{
    certs::Mount,
    controller::{Install, declare_conditions},
    error::Result,
    operator::{
        Assembled,
        admin::{METRICS_PORT, PROBE_PORT},
        args::ManifestArgs,
        webhooks::{Needs, WEBHOOK_PORT},
    },
};

const NAME_LABEL: &str = "app.kubernetes.io/name";
/// `nonroot` in distroless images.
const USER: u32 = 65532;
/// The passes' grace, the release of the Leases and the longest drain, with time to spare.
const GRACE_WITH_WEBHOOKS_SECONDS: u32 = 60;

pub(super) fn manifests(
    operator: &Assembled,
    crds: &[CustomResourceDefinition],
    image: &str,
    args: &ManifestArgs,
) -> Result<Vec<Value>> {
    let install = &operator.env.install;
    let mut objects = Vec::from_iter((!args.namespaced_rbac).then(|| namespace(install)));
    // Without the install's label, since all installs share them.
    for crd in crds {
        objects.push(definition(operator, crd)?);
    }
    objects.push(object(install, "v1", "ServiceAccount", Some(&install.namespace), &install.name, json!({})));
    objects.extend(roles::objects(operator, args.namespaced_rbac)?);
    let shipped = operator.blueprints.iter().flat_map(|blueprint| &blueprint.objects);
    let (mut shipped, mut deployment) = (Vec::from_iter(shipped.cloned()), deployment(install, image, args));
    if let Some(needs) = operator.webhooks.needs() {
        shipped.push_mut(needs.service.clone())["spec"]["selector"] = labels(install);
        shipped.extend_from_slice(&needs.api_services);
        serve_webhooks(&mut deployment["spec"]["template"]["spec"], needs);
    }
    shipped.iter_mut().for_each(|object| object["metadata"]["labels"][NAME_LABEL] = json!(install.name));
    // These come last: once they exist, whatever they cover is refused until the operator runs.
    let is_configuration = |object: &Value| object["webhooks"].is_array();
    let (configurations, others): (Vec<_>, Vec<_>) = shipped.into_iter().partition(is_configuration);
    objects.extend(others);
    let before_the_pods = objects.len();
    objects.extend([deployment].into_iter().chain(monitoring::objects(install, args)?).chain(configurations));
    if args.cert_manager {
        let issuers = cert_manager::hand_over(install, operator.webhooks.needs(), &mut objects)?;
        objects.splice(before_the_pods..before_the_pods, issuers);
    }
    Ok(objects)
}

pub(super) fn object(
    install: &Install,
    api_version: &str,
    kind: &str,
    namespace: Option<&str>,
    name: &str,
    mut body: Value,
) -> Value {
    (body["apiVersion"], body["kind"]) = (json!(api_version), json!(kind));
    body["metadata"] = json!({"name": name, "labels": labels(install)});
    if let Some(namespace) = namespace {
        body["metadata"]["namespace"] = json!(namespace);
    }
    body
}

fn definition(operator: &Assembled, crd: &CustomResourceDefinition) -> Result<Value> {
    let mut definition = serde_json::to_value(crd)?;
    let mut kept = operator.blueprints.iter().flat_map(|blueprint| &blueprint.conditions_of);
    if kept.any(|api_type| Some(api_type.resource.to_string()) == crd.metadata.name) {
        definition["spec"]["versions"].as_array_mut().into_iter().flatten().for_each(declare_conditions);
    }
    Ok(definition)
}

pub(super) fn labels(install: &Install) -> Value {
    json!({NAME_LABEL: install.name})
}

fn namespace(install: &Install) -> Value {
    // Bare, since it may hold other people's pods, which a policy of ours must not lock out.
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": install.namespace}})
}

fn deployment(install: &Install, image: &str, options: &ManifestArgs) -> Value {
    let Install { name, namespace, .. } = install;
    let mut args = [vec!["run".to_owned()], install.flags()].concat();
    // The pod knows its own, which kustomize may have changed.
    args.retain(|arg| !arg.starts_with("--namespace="));
    args.push("--log-format=json".into());
    args.push(format!("--health-probe-bind-address=:{PROBE_PORT}"));
    args.push(format!("--metrics-bind-address=:{METRICS_PORT}"));
    args.extend(options.namespaced_rbac.then(|| "--metrics-secure=false".into()));
    let probe = |path, period| json!({"httpGet": {"path": path, "port": "probes"}, "periodSeconds": period, "timeoutSeconds": 3});
    let container = json!({
        "name": "operator",
        "image": image,
        "args": args,
        "ports": [{"name": "probes", "containerPort": PROBE_PORT}, {"name": "metrics", "containerPort": METRICS_PORT}],
        "livenessProbe": probe("/livez", 10),
        "readinessProbe": probe("/readyz", 5),
        "resources": {"requests": {"cpu": "10m", "memory": "32Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let pod = json!({
        "serviceAccountName": name,
        "securityContext": {"runAsNonRoot": true, "runAsUser": USER, "runAsGroup": USER, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    });
    let spec = json!({
        "replicas": options.replicas,
        // The new replica is ready, with warm caches, before the old one hands over.
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
        "selector": {"matchLabels": labels(install)},
        "template": {"metadata": {"labels": labels(install)}, "spec": pod},
    });
    object(install, "apps/v1", "Deployment", Some(namespace), name, json!({"spec": spec}))
}

fn serve_webhooks(pod: &mut Value, needs: &Needs) {
    let add = |list: &mut Value, items: Vec<Value>| {
        *list = list.as_array().into_iter().flatten().cloned().chain(items).collect()
    };
    pod["terminationGracePeriodSeconds"] = json!(GRACE_WITH_WEBHOOKS_SECONDS);
    if let Some(Mount { secret, folder, .. }) = &needs.mount {
        pod["volumes"] = json!([{"name": "certificate", "secret": {"secretName": secret}}]);
        let mount = json!({"name": "certificate", "mountPath": folder.to_string_lossy(), "readOnly": true});
        pod["containers"][0]["volumeMounts"] = json!([mount]);
    }
    let (container, address) = (&mut pod["containers"][0], format!("--webhook-bind-address=:{WEBHOOK_PORT}"));
    add(&mut container["ports"], vec![json!({"name": "webhooks", "containerPort": WEBHOOK_PORT})]);
    add(&mut container["args"], needs.flags.iter().chain([&address]).map(|flag| json!(flag)).collect());
    // Requests may be waiting for the first replica.
    container["readinessProbe"]["periodSeconds"] = json!(2);
}
