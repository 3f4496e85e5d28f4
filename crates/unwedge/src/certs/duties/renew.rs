//! Replaces the certificate and its CA, with an overlap.

use std::time::Instant;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{LONGEST_REST, publish::Recipient, rest, vault::Vault, waiting};
use crate::{
    certs::{
        pem,
        plan::{Authority, Renewal, Step},
    },
    controller::{Context, Handler, Outcome},
    error::{Error, Result},
};

pub(super) struct Renew {
    pub vault: Vault,
    pub recipients: Vec<Recipient>,
    pub renewal: Mutex<Renewal>,
}

impl Handler for Renew {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (contents, terms, now) = (self.vault.read(cx)?, &self.vault.terms, Timestamp::now());
        let mut lacking = Vec::new();
        let is_published = |next: &Authority| {
            let behind = self.recipients.iter().filter(|recipient| recipient.may_lack(cx, terms, next));
            lacking.extend(behind.map(|recipient| recipient.target.to_string()));
            lacking.is_empty()
        };
        let mint = || pem::mint(terms, now);
        let step = self.renewal.lock().step(&contents.stored, (Instant::now(), now), is_published, mint)?;
        let (wait, pause) = match step {
            Step::Unissued => return Err(self.vault.unissued()),
            Step::Rest(pause) => return Ok(rest(pause)),
            Step::Store(stored, what) => {
                self.vault.swap(&contents, &stored).await?;
                tracing::info!("{what}");
                if stored.next.is_none() {
                    return Ok(rest(LONGEST_REST));
                }
                (Error::internal("the next CA is yet to be published").reason("Unpublished"), LONGEST_REST)
            }
            Step::Unpublished(pause) => {
                let error = Error::internal(format!("the next CA is not known to be in {}", lacking.join(", ")));
                (error.reason("Unpublished").fix("see what the publish duty reports"), pause)
            }
            Step::Settling(pause) => {
                (Error::internal("the API servers are given time to see the next CA").reason("Settling"), pause)
            }
        };
        Err(waiting(wait, pause))
    }
}
