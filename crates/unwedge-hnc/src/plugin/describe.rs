//! `describe`.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::{ResourceExt, api::ListParams};
use serde::Serialize;

use super::{
    cluster::{Cluster, refused},
    output::{Output, age, condition, table},
};
use crate::api::{self, Condition, HierarchyConfiguration};

#[derive(clap::Args)]
pub struct Describe {
    #[arg(value_name = "NAMESPACE")]
    name: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Description {
    name: String,
    parent: Option<String>,
    children: Vec<String>,
    /// The state of each, by name.
    anchors: BTreeMap<String, String>,
    allow_cascading_deletion: bool,
    #[serde(skip_serializing_if = "String::is_empty")]
    subnamespace_name_pattern: String,
    conditions: Vec<Condition>,
    events: Vec<Sighting>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sighting {
    last_seen: Option<Timestamp>,
    pub reason: String,
    pub object: String,
    pub message: String,
}

impl Describe {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let name = self.name;
        cluster.ensure_exists(&name).await?;
        let HierarchyConfiguration { spec, status, .. } = cluster.hierarchy(&name).await?;
        let anchors = cluster.anchors(&name).await?.into_iter().map(|it| (it.name_any(), it.status.status));
        let description = Description {
            parent: spec.parent().map(String::from),
            children: status.children,
            anchors: anchors.collect(),
            allow_cascading_deletion: spec.allow_cascading_deletion,
            subnamespace_name_pattern: spec.subnamespace_name_pattern,
            conditions: status.conditions,
            events: events(cluster, &name).await?,
            name,
        };
        self.output.print(&description, as_text)
    }
}

/// The newest of each reason and object, newest first.
pub async fn events(cluster: &Cluster, namespace: &str) -> Result<Vec<Sighting>> {
    let ours = ListParams::default().fields(&format!("source={}", api::GROUP));
    let events = cluster.api::<Event>(namespace)?.list(&ours).await.map_err(|error| refused("list events", &error))?;
    let sighting = |event: Event| {
        let about = event.involved_object;
        let [kind, namespace, name] = [about.kind, about.namespace, about.name].map(Option::unwrap_or_default);
        Sighting {
            last_seen: event.last_timestamp.map(|time| time.0),
            reason: event.reason.unwrap_or_default(),
            object: format!("{kind}:{namespace}/{name}"),
            message: event.message.unwrap_or_default(),
        }
    };
    let (mut sightings, mut seen): (Vec<_>, _) = (events.into_iter().map(sighting).collect(), HashSet::new());
    sightings.sort_by_key(|it| Reverse(it.last_seen));
    sightings.retain(|it| seen.insert((it.reason.clone(), it.object.clone())));
    Ok(sightings)
}

fn as_text(it: &Description) -> String {
    let section = |title: &str, items: Vec<String>| match items.is_empty() {
        true => format!("  No {}", title.to_lowercase()),
        false => format!("  {title}:\n  - {}", items.join("\n  - ")),
    };
    let pending = |state: &str| format!(" ({state} subnamespace)");
    let mut children: BTreeMap<_, _> = it.anchors.iter().map(|(name, state)| (name, pending(state))).collect();
    for child in &it.children {
        children.insert(child, if it.anchors.contains_key(child) { " (subnamespace)".into() } else { String::new() });
    }
    let row = |it: &Sighting| {
        vec![it.last_seen.map(age).unwrap_or_default(), it.reason.clone(), it.object.clone(), it.message.clone()]
    };
    let events = table(vec!["Last Seen", "Reason", "Object", "Message"], it.events.iter().map(row));
    let pattern = match &*it.subnamespace_name_pattern {
        "" => String::new(),
        pattern => format!("\n  Subnamespace Name Pattern: {pattern}"),
    };
    let lines = [
        format!("Hierarchy configuration for namespace {}", it.name),
        it.parent.as_ref().map_or("  No parent".into(), |parent| format!("  Parent: {parent}")),
        section("Children", children.iter().map(|(name, note)| format!("{name}{note}")).collect()),
        format!("  Allows Cascading Deletion: {}{pattern}", it.allow_cascading_deletion),
        section("Conditions", it.conditions.iter().map(condition).collect()),
        match it.events.is_empty() {
            true => "\nNo recent HNC events for objects in this namespace".into(),
            false => format!("\nEvents from the objects in namespace {}\n{events}", it.name),
        },
    ];
    lines.join("\n")
}
