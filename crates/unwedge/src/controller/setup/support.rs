//! What the framework's own controllers take from a set-up, beside the handles.

use std::sync::Arc;

use super::Setup;
use crate::{client::Rule, controller::Env, error::Result};

impl Setup {
    pub(crate) fn env(&self) -> Arc<Env> {
        self.env.clone()
    }

    /// A right for calls through the operator's own client.
    pub(crate) fn needs(&mut self, rule: Rule) {
        self.grant(rule);
    }

    /// Stops the start if this is an error.
    pub(crate) fn requires(&mut self, checked: Result<()>) {
        self.mistakes.extend(checked.err());
    }
}
