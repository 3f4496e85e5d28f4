//! What a pass sees only one version of.

use std::sync::Arc;

use crate::{controller::Context, error::Result};

impl Context {
    /// What the first `read` to succeed in this pass gave. It holds one type: an operator has one struct of settings.
    pub(crate) fn snapshot<T: Send + Sync + 'static>(&self, read: impl FnOnce() -> Result<Arc<T>>) -> Result<Arc<T>> {
        let taken = || self.snapshot.get()?.clone().downcast().ok();
        if let Some(taken) = taken() {
            return Ok(taken);
        }
        let fresh = read()?;
        self.snapshot.get_or_init(|| fresh.clone());
        Ok(taken().unwrap_or(fresh))
    }
}
