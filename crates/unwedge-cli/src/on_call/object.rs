//! What an object and its events say of it. Its spec and data are never looked at.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::api::DynamicObject;
use serde::Serialize;
use serde_json::Value;

use super::trouble::{Verdict, seconds_between};

const EVENTS_SHOWN: usize = 5;

#[derive(Debug, Default)]
pub struct Facts {
    pub conditions: Vec<Condition>,
    /// What keeps it from being done.
    pub findings: Vec<(Verdict, String)>,
    /// It has a true `Ready` condition that is about its present spec.
    pub is_ready: bool,
    /// Seconds since anything but its status was written.
    pub unchanged_for: Option<u64>,
    /// Its controller, as `KIND.GROUP/NAME`.
    pub owner: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub age_seconds: Option<u64>,
    /// It is about an earlier generation.
    pub outdated: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Happening {
    pub r#type: String,
    pub reason: String,
    pub message: String,
    pub count: i32,
    pub age_seconds: Option<u64>,
}

impl Facts {
    pub fn of(object: &DynamicObject, now: Timestamp) -> Self {
        let (metadata, status) = (&object.metadata, &object.data["status"]);
        let is_behind = |holder: &Value| {
            holder["observedGeneration"].as_i64().zip(metadata.generation).is_some_and(|(seen, is)| seen < is)
        };
        let condition = |condition: &Value| {
            let text = |field: &str| condition[field].as_str().unwrap_or_default().to_owned();
            Condition {
                r#type: text("type"),
                status: text("status"),
                reason: text("reason"),
                message: text("message"),
                age_seconds: text("lastTransitionTime").parse().ok().map(|since| seconds_between(since, now)),
                outdated: is_behind(condition) || is_behind(status),
            }
        };
        let conditions: Vec<_> = status["conditions"].as_array().into_iter().flatten().map(condition).collect();
        let named = |name: &str| conditions.iter().find(|condition| condition.r#type == name);

        let mut findings = Vec::new();
        if metadata.deletion_timestamp.is_some() {
            let finalizers = metadata.finalizers.as_deref().unwrap_or_default().join(", ");
            let held = if finalizers.is_empty() { String::new() } else { format!(", and waits for {finalizers}") };
            findings.push((Verdict::Waiting, format!("It is being deleted{held}.")));
        }
        if is_behind(status) || named("Ready").is_some_and(|ready| ready.outdated) {
            findings.push((Verdict::Waiting, "Its status is about an earlier version of its spec.".into()));
        } else if named("Stalled").is_some_and(|stalled| stalled.status == "True") {
            findings.push((Verdict::Failing, "Its Stalled condition is True.".into()));
        } else if let Some(ready) = named("Ready").filter(|ready| ready.status != "True") {
            findings.push((Verdict::Waiting, format!("Its Ready condition is {}.", ready.status)));
        }

        let writes = metadata.managed_fields.iter().flatten().filter(|it| it.subresource.as_deref() != Some("status"));
        let changed = writes.filter_map(|it| it.time.as_ref()).chain(&metadata.creation_timestamp).map(|it| it.0).max();
        let owner = metadata.owner_references.iter().flatten().find(|owner| owner.controller == Some(true));
        Self {
            is_ready: findings.is_empty() && named("Ready").is_some(),
            unchanged_for: changed.map(|changed| seconds_between(changed, now)),
            owner: owner.map(|owner| match owner.api_version.split_once('/') {
                Some((group, _)) => format!("{}.{group}/{}", owner.kind, owner.name),
                None => format!("{}/{}", owner.kind, owner.name),
            }),
            conditions,
            findings,
        }
    }
}

/// The last few, oldest first.
pub fn latest(events: Vec<Event>, now: Timestamp) -> Vec<Happening> {
    let happening = |event: Event| {
        let series = event.series.unwrap_or_default();
        let precise = [series.last_observed_time, event.event_time].map(|time| time.map(|time| time.0));
        let coarse = [event.last_timestamp, event.metadata.creation_timestamp].map(|time| time.map(|time| time.0));
        let last = precise[0].or(coarse[0]).or(precise[1]).or(coarse[1]);
        Happening {
            r#type: event.type_.unwrap_or_default(),
            reason: event.reason.unwrap_or_default(),
            message: event.message.unwrap_or_default(),
            count: series.count.or(event.count).unwrap_or(1),
            age_seconds: last.map(|last| seconds_between(last, now)),
        }
    };
    let mut all: Vec<_> = events.into_iter().map(happening).collect();
    all.sort_by_key(|event| std::cmp::Reverse(event.age_seconds.unwrap_or(u64::MAX)));
    all.split_off(all.len().saturating_sub(EVENTS_SHOWN))
}
