//! Declares webhooks, and starts and drains their server.

use super::vitals::Check;
use crate::{controller::Draft, error::Result, health::Task};

#[derive(clap::Args)]
pub(super) struct WebhookArgs {}

#[derive(Default)]
pub(super) struct Declared {}

impl Declared {
    pub fn assemble(self, _: &mut [Draft]) -> Result<Webhooks> {
        Ok(Webhooks {})
    }
}

#[derive(Clone)]
pub(super) struct Webhooks {}

pub(super) struct Listener {}

impl Webhooks {
    /// Before the first log line.
    pub fn bind(&self, _: &WebhookArgs) -> Result<Listener> {
        Ok(Listener {})
    }

    /// On the working runtime, before any watch or election starts.
    pub fn serve(&self, _: Listener) -> Result<Vec<Task>> {
        Ok(Vec::new())
    }

    /// The checks that take the place of `watches`. None without webhooks.
    pub fn readiness(&self) -> Option<Vec<Check>> {
        None
    }

    /// After the Leases are released, and while the caches still run.
    pub async fn drain(&self) {}
}
