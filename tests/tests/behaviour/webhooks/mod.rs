//! Webhooks, with the API server as the caller.

mod admission;
mod aggregated;
mod conversion;
mod drills;
mod manifests;
mod mounted;
mod registration;
mod restarts;
mod round_trips;
mod server;
mod settings;
mod stateful;

use anyhow::{Result, bail};
use kube::{
    api::{DynamicObject, PostParams},
    core::Status,
};
use serde_json::{Value, json};

use crate::rig::{Rig, widget};

/// Creates a Widget as a dry run, and returns it as it would be stored.
async fn offer(rig: &Rig, key: &str, mut object: Value) -> Result<DynamicObject> {
    let id = widget(key);
    (object["apiVersion"], object["kind"]) = (json!(id.resource.api_version), json!("Widget"));
    object["metadata"]["name"] = json!(id.name);
    let dry_run = PostParams { dry_run: true, ..Default::default() };
    Ok(id.api(rig.plane().client_without_retries()).create(&dry_run, &serde_json::from_value(object)?).await?)
}

fn refusal<T>(outcome: Result<T, impl Into<anyhow::Error>>) -> Result<Box<Status>> {
    match outcome.map_err(|error| error.into().downcast()) {
        Err(Ok(kube::Error::Api(status))) => Ok(status),
        Err(other) => bail!("it failed otherwise: {other:?}"),
        Ok(_) => bail!("it was not refused"),
    }
}
