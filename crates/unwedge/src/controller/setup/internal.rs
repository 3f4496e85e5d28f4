//! What the framework's own controllers take from a set-up, beside the handles.

use std::sync::{Arc, atomic::AtomicBool};

use super::Setup;
use crate::{
    controller::{Env, Reader},
    error::Result,
    status::SubjectKind,
};

impl Setup {
    pub(crate) fn env(&self) -> Arc<Env> {
        self.env.clone()
    }

    /// Stops the start if this is an error.
    pub(crate) fn requires(&mut self, checked: Result<()>) {
        self.mistakes.extend(checked.err());
    }

    /// Has its stuck keys count as broken parts of this kind, for which `/statusz` answers 503.
    pub(crate) fn reports_as(&mut self, subject: SubjectKind) {
        self.plan.core.state.lock().subject = Some(subject);
    }

    /// While this is set, the replica cannot do its job.
    pub(crate) fn lacks_settings(&self) -> Arc<AtomicBool> {
        self.env.lacks_settings.clone()
    }

    /// Adds an object to the manifests.
    pub(crate) fn ships(&mut self, object: serde_json::Value) {
        self.plan.objects.push(object);
    }

    /// No controller begins until this cache has synced or broken. Their first passes would only be told to wait.
    pub(crate) fn holds_up_all_controllers<T>(&mut self, reader: &Reader<T>) {
        let others = self.env.controllers().into_iter().filter(|core| core.id != self.plan.core.id);
        others.for_each(|core| core.listen_to(&reader.feed));
    }
}
