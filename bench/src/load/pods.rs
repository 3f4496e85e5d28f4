//! Pods as Deployments make them and a kubelet reports on them.

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use unwedge_bench_common::{GROUP_LABEL, GROUP_SIZE, ListBy};

use super::{Draft, hex, image, namespace, phrase, word};

const TEMPLATES: usize = 200;
const TOKEN_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const EARLIEST_START: Timestamp = Timestamp::constant(1_780_000_000, 0);

struct Template {
    namespace: String,
    pod: Value,
    /// One for each container.
    digests: Vec<String>,
}

pub fn drafts(mut rng: Rng, objects: usize) -> impl Iterator<Item = Draft> {
    let templates: Vec<_> = (0..TEMPLATES).map(|number| template(&mut rng, number)).collect();
    (0..objects).map(move |number| {
        let Template { namespace, pod, digests } = &templates[number % TEMPLATES];
        let (mut object, node) = (pod.clone(), number / GROUP_SIZE);
        let name =
            format!("{}{}{number:x}", pod["metadata"]["generateName"].as_str().unwrap_or_default(), hex(&mut rng, 3));
        object["metadata"]["name"] = json!(name);
        object["metadata"]["labels"][GROUP_LABEL] = json!(ListBy::Label.value(number % (objects / GROUP_SIZE)));
        object["spec"]["nodeName"] = json!(ListBy::Index.value(node));
        let status = Some(status(&mut rng, pod, digests, node));
        Draft { namespace: namespace.clone(), name, object, status }
    })
}

fn template(rng: &mut Rng, number: usize) -> Template {
    let (app, hash) = (format!("{}-{number}", phrase(rng, "-", 2)), hex(rng, 10));
    let (owner, token_volume) = (format!("{app}-{hash}"), format!("kube-api-access-{}", hex(rng, 5)));
    let uid = [8, 4, 4, 4, 12].map(|digits| hex(rng, digits)).join("-");
    let metadata = json!({
        "generateName": format!("{owner}-"),
        "labels": {"app": app, "pod-template-hash": hash, "app.kubernetes.io/part-of": word(rng), "tier": word(rng)},
        "annotations": {"checksum/config": hex(rng, 64), "prometheus.io/scrape": "true", "prometheus.io/port": "9090"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": owner, "uid": uid, "controller": true}],
    });
    let count = [1, 1, 1, 2, 2, 3][rng.usize(..6)];
    let containers: Vec<_> = (0..count).map(|index| container(rng, index, &app, &token_volume)).collect();
    let token_sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
    ]);
    let mut spec = json!({
        "containers": containers,
        "serviceAccountName": app,
        "securityContext": {"runAsNonRoot": true, "runAsUser": rng.u16(1000..)},
        "volumes": [
            {"name": "config", "configMap": {"name": format!("{app}-config")}},
            {"name": token_volume, "projected": {"sources": token_sources}},
        ],
    });
    if rng.bool() {
        let apart = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"});
        let preferred = json!([{"weight": 100, "podAffinityTerm": apart}]);
        spec["affinity"] = json!({"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": preferred}});
    }
    let digests = (0..count).map(|_| hex(rng, 64)).collect();
    Template { namespace: namespace(number), pod: json!({"metadata": metadata, "spec": spec}), digests }
}

fn container(rng: &mut Rng, index: u16, app: &str, token_volume: &str) -> Value {
    let variables = if index == 0 { rng.usize(5..16) } else { rng.usize(1..5) };
    let variable = |number| {
        let name = format!("{}_{number}", phrase(rng, "_", 2).to_uppercase());
        match rng.u8(..6) {
            0 => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": app, "key": word(rng)}}}),
            1 => json!({"name": name, "value": hex(rng, 24)}),
            _ => json!({"name": name, "value": phrase(rng, ".", 3)}),
        }
    };
    let env: Vec<_> = (0..variables).map(variable).collect();
    let (port, memory) = (8080 + index, format!("{}Mi", 64 << rng.u8(..4)));
    let mut container = json!({
        "name": format!("{}-{index}", word(rng)),
        "image": image(rng),
        "args": [format!("--listen=:{port}"), format!("--{}={}", phrase(rng, "-", 2), rng.u16(..))],
        "env": env,
        "ports": [{"name": format!("http-{index}"), "containerPort": port}],
        "resources": {"requests": {"cpu": format!("{}m", 50 * rng.u16(1..10)), "memory": memory}, "limits": {"memory": memory}},
        "volumeMounts": [
            {"name": "config", "mountPath": format!("/etc/{app}")},
            {"name": token_volume, "mountPath": TOKEN_PATH, "readOnly": true},
        ],
    });
    if index == 0 {
        container["livenessProbe"] = json!({"httpGet": {"path": "/livez", "port": port}});
        container["readinessProbe"] = json!({"httpGet": {"path": "/readyz", "port": port}});
    }
    container
}

fn status(rng: &mut Rng, pod: &Value, digests: &[String], node: usize) -> Value {
    let started = EARLIEST_START + SignedDuration::from_secs(rng.i64(0..3_000_000));
    let mut soon = || started + SignedDuration::from_secs(rng.i64(0..30));
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": soon()}));
    let containers = pod["spec"]["containers"].as_array().into_iter().flatten().zip(digests);
    let running = |(container, digest): (&Value, &String)| {
        json!({
            "name": container["name"],
            "image": container["image"],
            "imageID": format!("images.example/sha256:{digest}"),
            "containerID": format!("containerd://{}", hex(rng, 64)),
            "ready": true,
            "started": true,
            "restartCount": rng.u8(..3),
            "state": {"running": {"startedAt": started}},
        })
    };
    let containers: Vec<_> = containers.map(running).collect();
    let host_ip = format!("127.1.{}.{}", node / 250 % 250, 1 + node % 250);
    let pod_ip = format!("127.2.{}.{}", node % 250, rng.u8(1..250));
    json!({
        "phase": "Running",
        "startTime": started,
        "conditions": conditions,
        "containerStatuses": containers,
        "hostIP": host_ip,
        "hostIPs": [{"ip": host_ip}],
        "podIP": pod_ip,
        "podIPs": [{"ip": pod_ip}],
    })
}
