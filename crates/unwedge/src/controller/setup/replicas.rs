//! Set-up for duties that every replica has, and for what the framework's own controllers need.

use super::Setup;
use crate::status::SubjectKind;

impl Setup {
    /// Runs this controller's passes on every replica, with no Lease. Its writes must each carry a `resourceVersion`,
    /// or create; others are refused.
    pub fn on_every_replica(&mut self) {
        self.plan.core.state.lock().is_on_every_replica = true;
    }

    /// Has its stuck keys count as broken parts of this kind, for which `/statusz` answers 503.
    pub(crate) fn reports_as(&mut self, subject: SubjectKind) {
        self.plan.core.state.lock().subject = Some(subject);
    }

    /// Adds an object to the manifests.
    pub(crate) fn ships(&mut self, object: serde_json::Value) {
        self.plan.objects.push(object);
    }
}
