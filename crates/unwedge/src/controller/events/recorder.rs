//! Events on any object.

use k8s_openapi::api::core::v1::ObjectReference;

use super::{Events, outbox::Event};
use crate::{controller::Context, error::clipped, key::Key};

/// Puts Events on objects other than a reconciler's own. From [`Setup::recorder`](crate::Setup::recorder).
///
/// It has the limits of [`Events`], and never waits.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kube::Resource;
/// # fn example(c: &mut unwedge::Setup, cx: &unwedge::Context, pod: &Pod) {
/// let recorder = c.recorder("descheduler");
/// // In a pass:
/// recorder.warning(cx, &pod.object_ref(&()), "Evicted", "its node is overloaded");
/// # }
/// ```
#[derive(Clone)]
pub struct Recorder {
    pub(in crate::controller) events: Events,
    pub(in crate::controller) component: &'static str,
}

impl Recorder {
    /// Something happened to an object that needs no action. `reason` is one word in UpperCamelCase.
    pub fn normal(&self, cx: &Context, about: &ObjectReference, reason: &'static str, message: impl Into<String>) {
        self.record(cx, about, false, reason, message.into());
    }

    /// Something may need action. The object need not exist.
    pub fn warning(&self, cx: &Context, about: &ObjectReference, reason: &'static str, message: impl Into<String>) {
        self.record(cx, about, true, reason, message.into());
    }

    fn record(&self, cx: &Context, about: &ObjectReference, is_warning: bool, reason: &'static str, message: String) {
        let [api_version, kind, namespace, name, uid] =
            [&about.api_version, &about.kind, &about.namespace, &about.name, &about.uid]
                .map(|field| field.clone().unwrap_or_default());
        let (key, message, component) = (Key::namespaced(&namespace, &name), clipped(message), Some(self.component));
        self.events.post(cx, Some(Event { api_version, kind, key, uid, is_warning, reason, message, component }));
    }
}
