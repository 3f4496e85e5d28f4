//! Fills the Secret, and mends it.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{rest, vault::Vault, waiting};
use crate::{
    certs::{pem, plan::Stored},
    controller::{Context, Handler, Outcome},
    error::{Error, Result, reason},
};

pub(super) struct Issue {
    pub vault: Vault,
    /// What this replica serves from.
    pub loaded: Arc<Mutex<Stored>>,
}

impl Handler for Issue {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (contents, now) = (self.vault.read(cx)?, Timestamp::now());
        // Replicas that want different names, as during an upgrade, would overwrite each other without end.
        if let Some(pause) = self.loaded.lock().can_yield_for(now).filter(|_| contents.is_a_rivals(now)) {
            let error =
                Error::internal(format!("the Secret {} now holds a certificate for other names", self.vault.key));
            let fix =
                "let the upgrade finish, or give each certificate its own Secret; to take this one back, wipe its data";
            return Err(waiting(error.reason(reason::NOT_OURS).fix(fix), pause));
        }
        let issued = contents.stored.issued(&self.loaded.lock(), now, || pem::mint(&self.vault.terms, now))?;
        if self.vault.swap(&contents, &issued).await? {
            tracing::info!("put a valid certificate into the Secret");
        }
        Ok(rest(issued.current.map(|pair| pair.validity.left(now)).unwrap_or_default()))
    }
}
