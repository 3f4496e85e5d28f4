//! `--enable-hrq` is accepted, so that existing manifests work. Nobody may take it for a limit that holds.

use unwedge::{Context, Handler, Outcome, Result, Setup};

pub const CONTROLLER: &str = "quotas";

pub struct Unenforced;

impl Unenforced {
    pub fn new(c: &mut Setup) -> Self {
        c.trigger(CONTROLLER).enqueue("enable-hrq");
        Self
    }
}

impl Handler for Unenforced {
    async fn handle(&self, _: &Context) -> Result<Outcome> {
        let message = "--enable-hrq is given, but this manager enforces and counts no HierarchicalResourceQuota; \
                       limit each namespace with a ResourceQuota, and remove the flag";
        Ok(Outcome::waiting("QuotasNotEnforced", message))
    }
}
