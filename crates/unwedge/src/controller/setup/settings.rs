//! Set-up that only the controller of the settings needs.

use super::Setup;
use crate::{controller::Reader, error::Result};

impl Setup {
    /// Stops the program from starting if this is an error.
    pub(crate) fn require(&mut self, verdict: Result<()>) {
        self.mistakes.extend(verdict.err());
    }

    /// No controller begins until this cache has synced or broken. Their first passes would only be told to wait.
    pub(crate) fn holds_up_all_controllers<T>(&mut self, reader: &Reader<T>) {
        let others = self.env.controllers().into_iter().filter(|core| core.id != self.plan.core.id);
        others.for_each(|core| core.listen_to(&reader.feed));
    }
}
