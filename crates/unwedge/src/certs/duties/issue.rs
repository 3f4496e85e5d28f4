//! Fills the Secret, and mends it.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{rest, vault::Vault};
use crate::{
    certs::{pem, plan::Stored},
    controller::{Context, Handler, Outcome},
    error::Result,
};

pub(super) struct Issue {
    pub vault: Vault,
    /// What this replica serves from.
    pub loaded: Arc<Mutex<Stored>>,
}

impl Handler for Issue {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (contents, now) = (self.vault.read(cx)?, Timestamp::now());
        let issued = contents.stored.issued(&self.loaded.lock(), now, || pem::mint(&self.vault.terms, now))?;
        if self.vault.swap(&contents, &issued).await? {
            tracing::info!("put a valid certificate into the Secret");
        }
        Ok(rest(issued.current.map(|pair| pair.validity.left(now)).unwrap_or_default()))
    }
}
