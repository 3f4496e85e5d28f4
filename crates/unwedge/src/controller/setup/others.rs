//! Set-up for objects that are neither a reconciler's own nor its children.

use k8s_openapi::api::core::v1::Event;

use super::Setup;
use crate::{
    client::Rule,
    controller::{Events, Reader, Recorder, Writer, events::NAMESPACE_OF_CLUSTER_EVENTS},
};

impl Setup {
    /// Writes a reader's objects. Grants `verbs` on them: any of `create`, `update`, `patch` and `delete`.
    pub fn writes<T>(&mut self, reader: &Reader<T>, verbs: &[&str]) -> Writer<T> {
        self.grant(reader.feed.spec.rule(verbs));
        // Another controller may have declared the reader, and this one must see its own writes there.
        self.plan.router(&reader.feed);
        Writer::new(reader.feed.clone())
    }

    /// Puts Events on any object, with this `source.component`. Grants `create` and `patch` on Events wherever the
    /// operator watches, and in `default`, where those of an object with no namespace go.
    pub fn recorder(&mut self, component: &'static str) -> Recorder {
        let rule = Rule::of::<Event>(&["create", "patch"]);
        if self.env.install.namespaces(&rule.scope) != [None] {
            self.grant(rule.clone().in_namespaces([NAMESPACE_OF_CLUSTER_EVENTS]));
        }
        self.grant(rule);
        let (events, core) = (Events::default(), self.plan.core.clone());
        let recorder = Recorder { events: events.clone(), component };
        self.task("recorder", move || events.clone().keep_sending(core.clone()));
        recorder
    }
}
