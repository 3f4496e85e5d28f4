//! Settings that follow a ConfigMap.

mod calls;
mod edits;
mod install;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, api::Patch};
use serde_json::{Value, json};
use unwedge::status::{Problem, SubjectKind};

use crate::rig::Rig;

fn settings(rig: &Rig) -> (Api<ConfigMap>, String) {
    (Api::namespaced(rig.client(), rig.namespace()), format!("{}-settings", rig.name()))
}

/// A key that is null is removed.
async fn set(rig: &Rig, data: Value) -> Result<()> {
    let (maps, name) = settings(rig);
    Ok(maps.patch(&name, &Default::default(), &Patch::Merge(json!({"data": data}))).await.map(drop)?)
}

async fn example(rig: &Rig) -> Result<String> {
    let (maps, name) = settings(rig);
    Ok(maps.get(&name).await?.data.unwrap_or_default().remove("_example").unwrap_or_default())
}

async fn problem(rig: &Rig, reason: &str) -> Result<Problem> {
    Ok(rig.cause(|cause| cause.subject == SubjectKind::Settings && cause.reason == reason).await?.examples.remove(0))
}
