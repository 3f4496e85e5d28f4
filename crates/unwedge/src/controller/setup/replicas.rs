//! Set-up for duties that every replica has.

use super::Setup;
use crate::controller::share::Placement;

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
}
