//! Whether an object has become what its spec asks for, by the signs of its kind. No I/O.

use serde_json::Value;

/// Why the object is not ready, if it is not.
pub(super) fn unreadiness(group: &str, kind: &str, object: &Value) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let count = |name: &str| status[name].as_i64().unwrap_or(0);
    let counts = |wanted: i64, names: &[&str]| {
        names.iter().find(|name| count(name) != wanted).map(|name| format!("{name} is {}, not {wanted}", count(name)))
    };
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    let phase = |wanted: &str| {
        let phase = status["phase"].as_str().unwrap_or("unknown");
        (phase != wanted).then(|| format!("its phase is {phase}, not {wanted}"))
    };
    let has_address = || {
        let is_pending = status["loadBalancer"]["ingress"].as_array().is_none_or(Vec::is_empty);
        is_pending.then(|| "its load balancer has no address yet".to_owned())
    };
    let needs = |name: &str| unless_true(status, name);

    if !object["metadata"]["deletionTimestamp"].is_null() {
        return Some("it is being deleted".into());
    }
    let observed = status["observedGeneration"].as_i64().or((group == "apps").then_some(0));
    if observed.zip(object["metadata"]["generation"].as_i64()).is_some_and(|(observed, wanted)| observed < wanted) {
        return Some("its controller has not seen its latest spec".into());
    }
    match (group, kind) {
        ("apps", "Deployment") => counts(replicas, &["updatedReplicas", "replicas", "availableReplicas"]),
        ("apps", "ReplicaSet") => counts(replicas, &["replicas", "availableReplicas"]),
        ("apps", "StatefulSet") => {
            let strategy = &spec["updateStrategy"];
            let held_back = strategy["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let to_update = if strategy["type"] == "OnDelete" { 0 } else { replicas - held_back };
            let behind = (count("updatedReplicas") < to_update).then(|| counts(to_update, &["updatedReplicas"]));
            behind.flatten().or_else(|| counts(replicas, &["replicas", "readyReplicas"]))
        }
        ("apps", "DaemonSet") => {
            counts(count("desiredNumberScheduled"), &["updatedNumberScheduled", "numberAvailable"])
        }
        ("batch", "Job") if needs("Failed").is_none() => {
            Some(format!("it has failed{}", why(condition(status, "Failed"))))
        }
        ("batch", "Job") => needs("Complete"),
        ("", "Pod") => phase("Succeeded").and(needs("Ready")),
        ("", "PersistentVolumeClaim") => phase("Bound"),
        ("", "Namespace") => phase("Active"),
        ("", "Service") if spec["type"] == "LoadBalancer" => has_address(),
        ("networking.k8s.io", "Ingress") => has_address(),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => needs("Established"),
        ("apiregistration.k8s.io", "APIService") => needs("Available"),
        // Built-in kinds with nothing to wait for have a dotless or k8s.io group. Others follow the convention.
        _ if !group.contains('.') || (group.ends_with(".k8s.io") && condition(status, "Ready").is_null()) => None,
        _ => needs("Ready"),
    }
}

fn condition<'a>(status: &'a Value, name: &str) -> &'a Value {
    status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == name).unwrap_or(&Value::Null)
}

fn unless_true(status: &Value, name: &str) -> Option<String> {
    let condition = condition(status, name);
    let state = condition["status"].as_str().unwrap_or("not set");
    (state != "True").then(|| format!("its condition {name} is {state}{}", why(condition)))
}

fn why(condition: &Value) -> String {
    let words = ["reason", "message"].into_iter().filter_map(|name| condition[name].as_str());
    words.filter(|text| !text.is_empty()).map(|text| format!(": {text}")).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_is_ready_by_its_own_signs() {
        let is = |name, state| json!({"conditions": [{"type": name, "status": state, "reason": "Why"}]});
        let rolled = |updated, all| json!({"observedGeneration": 2, "updatedReplicas": updated, "replicas": all, "availableReplicas": 2, "readyReplicas": 2});
        let two = json!({"replicas": 2});
        let canary = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 1}}});
        let nodes = |available| json!({"observedGeneration": 2, "desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": available});
        let none = json!({});
        let cases = [
            (
                "apps",
                "Deployment",
                &json!({"replicas": 0}),
                json!({}),
                Some("its controller has not seen its latest spec"),
            ),
            ("apps", "Deployment", &two, rolled(1, 2), Some("updatedReplicas is 1, not 2")),
            ("apps", "Deployment", &two, rolled(2, 3), Some("replicas is 3, not 2")),
            ("apps", "Deployment", &two, rolled(2, 2), None),
            ("apps", "StatefulSet", &two, rolled(1, 2), Some("updatedReplicas is 1, not 2")),
            ("apps", "StatefulSet", &canary, rolled(1, 2), None),
            ("apps", "DaemonSet", &none, nodes(2), Some("numberAvailable is 2, not 3")),
            ("apps", "DaemonSet", &none, nodes(3), None),
            ("batch", "Job", &none, json!({}), Some("its condition Complete is not set")),
            ("batch", "Job", &none, is("Failed", "True"), Some("it has failed: Why")),
            ("batch", "Job", &none, is("Complete", "True"), None),
            ("", "Pod", &none, is("Ready", "False"), Some("its condition Ready is False: Why")),
            ("", "Pod", &none, json!({"phase": "Succeeded"}), None),
            ("", "PersistentVolumeClaim", &none, json!({"phase": "Pending"}), Some("its phase is Pending, not Bound")),
            ("", "Service", &json!({"type": "LoadBalancer"}), json!({}), Some("its load balancer has no address yet")),
            ("", "Service", &none, json!({}), None),
            ("rbac.authorization.k8s.io", "Role", &none, json!(null), None),
            ("example.com", "Database", &none, json!(null), Some("its condition Ready is not set")),
            (
                "example.com",
                "Database",
                &none,
                json!({"observedGeneration": 1}),
                Some("its controller has not seen its latest spec"),
            ),
            ("example.com", "Database", &none, is("Ready", "True"), None),
        ];
        for (group, kind, spec, status, expected) in cases {
            let object = json!({"metadata": {"generation": 2}, "spec": spec, "status": status});
            assert_eq!(unreadiness(group, kind, &object).as_deref(), expected, "{kind} {object}");
        }
    }
}
