//! The work of the two admission handlers.

use k8s_openapi::api::core::v1::{EnvVar, Pod};

pub const ADMIT_PATH: &str = "/admit";
/// The webhook's entry in its configuration.
pub const ADMIT_NAME: &str = "pods.bench.unwedge.dev";

/// Adds a label, and a variable to each container.
pub fn default_pod(pod: &mut Pod) {
    pod.metadata.labels.get_or_insert_default().insert("admitted".into(), "true".into());
    let spec = pod.spec.get_or_insert_default();
    for container in &mut spec.containers {
        let node = EnvVar { name: "NODE".into(), value: spec.node_name.clone(), value_from: None };
        container.env.get_or_insert_default().push(node);
    }
}

/// The paths of the images that are not pinned.
pub fn unpinned_images(pod: &Pod) -> impl Iterator<Item = String> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).enumerate();
    let unpinned =
        containers.filter(|(_, container)| container.image.as_ref().is_some_and(|it| it.ends_with(":latest")));
    unpinned.map(|(at, _)| format!("spec.containers[{at}].image"))
}
