//! Set-up for duties that every replica has, and for what the framework's own controllers need.

use std::sync::{Arc, atomic::AtomicBool};

use super::Setup;
use crate::{controller::share::Placement, status::SubjectKind};

impl Setup {
    /// Runs this controller's passes on every replica, with no Lease: for what each replica needs for itself.
    ///
    /// They may create, and write with a `resourceVersion`, so that the server lets only one replica win. Any other
    /// write is refused as `NotOwner`.
    ///
    /// ```
    /// # fn example(c: &mut unwedge::Setup) {
    /// c.on_every_replica();
    /// # }
    /// ```
    pub fn on_every_replica(&mut self) {
        self.plan.core.state.lock().share.placement = Placement::EveryReplica;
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
}
