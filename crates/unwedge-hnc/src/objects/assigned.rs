//! The fields that the cluster gives each object for itself, and those that it lets nobody change.

use serde_json::Value;

use super::Type;

/// The pointer to a map, and a key in it.
type Field = (&'static str, &'static str);

const JOB: [Field; 5] = [
    ("/spec", "selector"),
    ("/metadata/labels", "controller-uid"),
    ("/metadata/labels", "batch.kubernetes.io/controller-uid"),
    ("/spec/template/metadata/labels", "controller-uid"),
    ("/spec/template/metadata/labels", "batch.kubernetes.io/controller-uid"),
];

/// Those that an update has to send back. A Service's it need not: the server keeps the ones that still apply.
fn fields(r#type: &Type, object: &Value) -> &'static [Field] {
    match (&*r#type.group, &*r#type.plural) {
        ("batch", "jobs") if object["spec"]["manualSelector"] != true => &JOB,
        ("apps", "deployments") => &[("/metadata/annotations", "deployment.kubernetes.io/revision")],
        ("apps", "daemonsets") => &[("/metadata/annotations", "deprecated.daemonset.template.generation")],
        _ => &[],
    }
}

fn remove(map: Option<&mut Value>, key: &str) {
    map.and_then(Value::as_object_mut).and_then(|map| map.remove(key));
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None"
}

pub fn strip(r#type: &Type, object: &mut Value) {
    for (map, key) in fields(r#type, object) {
        remove(object.pointer_mut(map), key);
    }
    if r#type.is("", "services") {
        let addresses = if is_headless(object) { &[][..] } else { &["clusterIP", "clusterIPs"] };
        for key in addresses.iter().chain(&["healthCheckNodePort"]) {
            remove(object.get_mut("spec"), key);
        }
        let ports = object.pointer_mut("/spec/ports").and_then(Value::as_array_mut);
        ports.into_iter().flatten().for_each(|port| remove(Some(port), "nodePort"));
    }
}

/// Gives the `copy` that is to replace `present` what that was assigned.
pub fn keep_assigned(r#type: &Type, present: &Value, copy: &mut Value) {
    for (map, key) in fields(r#type, copy) {
        let value = present.pointer(map).and_then(|map| map.get(key));
        if let Some((map, value)) = copy.pointer_mut(map).and_then(Value::as_object_mut).zip(value) {
            map.insert((*key).into(), value.clone());
        }
    }
}

/// Whether the server would refuse to put `source`, with all that it was assigned, in the place of a user's object.
/// Such an object outlasted HNC, which sent just that.
pub fn is_shielded(r#type: &Type, present: &Value, source: &Value) -> bool {
    let has_address = |it: &Value| it["spec"]["clusterIP"].as_str().is_some_and(|it| !matches!(it, "" | "None"));
    match (&*r#type.group, &*r#type.plural) {
        ("", "services") => has_address(source) || (is_headless(source) && has_address(present)),
        ("batch", "jobs") => source["spec"]["manualSelector"] != true,
        _ => false,
    }
}

/// Whether no update can turn `present` into `copy`. This is never guessed from a refusal, which may have other causes.
pub fn must_be_recreated(r#type: &Type, present: &Value, copy: &Value) -> bool {
    let differs = |pointer: &str| present.pointer(pointer) != copy.pointer(pointer);
    let both = |holds: fn(&Value) -> bool| holds(present) && holds(copy);
    let is_sealed = || present["immutable"] == true && ["/immutable", "/data", "/binaryData"].into_iter().any(differs);
    match (&*r#type.group, &*r#type.plural) {
        ("", "configmaps") => is_sealed(),
        ("", "secrets") => is_sealed() || differs("/type"),
        ("", "services") => {
            is_headless(present) != is_headless(copy)
                || (both(|it| it["spec"]["type"] != "ExternalName") && differs("/spec/ipFamilies/0"))
                || (both(|it| it["spec"]["type"] == "LoadBalancer") && differs("/spec/loadBalancerClass"))
        }
        _ => r#type.is_role_binding() && differs("/roleRef"),
    }
}
