//! Kubernetes Events on a reconciler's object.

mod outbox;
mod recorder;

use std::{sync::Arc, time::Instant};

use k8s_openapi::api::core::v1::Event as KubeEvent;
use outbox::{Event, Outbox, Series};
use parking_lot::Mutex;
pub use recorder::Recorder;
use serde_json::json;
use tokio::sync::Notify;

use super::{Context, core::Core};
use crate::{
    client::{ApiType, Authority, Fault},
    error::{Error, Result, clipped, reason},
    health::{Now, Pacing},
    status::{State, SubjectKind},
};

/// Where Kubernetes keeps the events of objects that have no namespace.
pub(super) const NAMESPACE_OF_CLUSTER_EVENTS: &str = "default";

/// Puts Events on a reconciler's own object, for `kubectl describe`. From [`Setup::events`](crate::Setup::events).
///
/// No call waits. A repeat raises the count of its event, which is sent once a minute. An object gets ten different
/// events, and then one more each minute; the rest are dropped, and counted in `unwedge_events_dropped_total`.
///
/// ```
/// # fn example(events: &unwedge::Events, cx: &unwedge::Context) {
/// events.normal(cx, "Rotated", "the key was 90 days old");
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Events(Arc<Shared>);

#[derive(Default)]
struct Shared {
    outbox: Mutex<Outbox>,
    has_news: Notify,
}

impl Events {
    /// Something happened that needs no action. `reason` is one word in UpperCamelCase.
    pub fn normal(&self, cx: &Context, reason: &'static str, message: impl Into<String>) {
        self.record(cx, false, reason, message.into());
    }

    /// Something may need action. A pass that fails gets one by itself.
    pub fn warning(&self, cx: &Context, reason: &'static str, message: impl Into<String>) {
        self.record(cx, true, reason, message.into());
    }

    pub(super) fn report(&self, cx: &Context, error: &Error) {
        self.record(cx, error.0.state != State::Waiting, error.reason_word(), error.to_string());
    }

    fn record(&self, cx: &Context, is_warning: bool, reason: &'static str, message: String) {
        let event = cx.subject.get().map(|subject| {
            let ApiType { api_version, kind, .. } = subject.entry.api_type().clone();
            let (key, uid) = (subject.entry.key.clone(), subject.entry.uid().into());
            Event { api_version, kind, key, uid, is_warning, reason, message: clipped(message), component: None }
        });
        self.post(cx, event);
    }

    fn post(&self, cx: &Context, event: Option<Event>) {
        match event.is_some_and(|event| self.0.outbox.lock().record(event, Now::read())) {
            true => self.0.has_news.notify_one(),
            false => drop(cx.core.metrics.dropped_events.inc()),
        }
    }

    pub(super) async fn keep_sending(self, core: Arc<Core>) -> Result<()> {
        let (mut flag, mut pacing) = (core.flag(SubjectKind::Task, "events".into()), Pacing::default());
        let mut failing_since = foldhash::HashMap::default();
        loop {
            let next = self.0.outbox.lock().next(Instant::now());
            let series = match next {
                Ok(series) => series,
                Err(Some(at)) => {
                    tokio::time::timeout_at(at.into(), self.0.has_news.notified()).await.ok();
                    continue;
                }
                Err(None) => {
                    self.0.has_news.notified().await;
                    continue;
                }
            };
            let namespace = series.event.key.namespace();
            match write(&core, &series).await {
                Err(fault) if !fault.is_about_the_object() => {
                    let age = failing_since.entry(namespace.map(String::from)).or_insert_with(Instant::now).elapsed();
                    let pause = fault.retry_after().unwrap_or_default().max(pacing.probe(age));
                    let is_everywhere = reason::OF_THE_SERVER.contains(&fault.reason);
                    flag.raise(&fault.into_error().within("cannot send events"));
                    match is_everywhere {
                        true => tokio::time::sleep(pause).await,
                        false => self.0.outbox.lock().postpone(namespace, Instant::now() + pause),
                    }
                }
                // As in a namespace that is being deleted. No retry mends that, and the others should not wait.
                written => {
                    core.metrics.dropped_events.inc_by(written.is_err().into());
                    self.0.outbox.lock().sent(&series, Instant::now());
                    failing_since.remove(&namespace.map(String::from));
                    if failing_since.is_empty() {
                        flag.clear();
                    }
                }
            }
        }
    }
}

/// An apply, since the server may have let the event expire between two sends.
async fn write(core: &Core, Series { event, count, first, last, .. }: &Series) -> Result<(), Fault> {
    let Event { api_version, kind, key, uid, is_warning, reason, message, component } = event;
    let name = format!("{}.{:x}", if uid.is_empty() { "absent" } else { uid }, first.as_nanosecond());
    let body = json!({
        "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
        "involvedObject": {"apiVersion": api_version, "kind": kind, "namespace": key.namespace().unwrap_or_default(), "name": key.name(), "uid": uid},
        "type": if *is_warning { "Warning" } else { "Normal" }, "reason": reason, "message": message,
        "count": count, "firstTimestamp": format!("{first:.0}"), "lastTimestamp": format!("{last:.0}"),
        "source": {"component": component.unwrap_or(&core.field_manager)},
    });
    let path = ApiType::of::<KubeEvent>().path(key.namespace().or(Some(NAMESPACE_OF_CLUSTER_EVENTS)), &[&name]);
    // It tells of a pass that had its Lease, and no other replica writes under this name.
    Authority::Unguarded.over(core.client.apply(&path, &core.field_manager, &body)).await.map(drop)
}
