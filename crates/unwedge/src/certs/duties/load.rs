//! Serves what the Secret holds. While that is unusable, the last good certificate stays.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;

use super::{rest, vault::Vault};
use crate::{
    certs::{Certificate, ServingCertificate, pem, plan::Stored, serving::Loaded},
    controller::{Context, Env, Handler, Outcome, Setup},
    error::Result,
};

pub(super) struct Load {
    pub vault: Vault,
    pub loaded: Arc<Mutex<Stored>>,
    pub outlet: Outlet,
}

impl Handler for Load {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let (stored, now) = (self.vault.read(cx)?.stored, Timestamp::now());
        let Some(pair) = stored.servable(now) else {
            // Before the first is issued, nothing has gone wrong.
            if self.outlet.serving.bundle().is_some() {
                self.outlet.count_failure();
            }
            return Err(self.vault.unissued());
        };
        let ((certified, _), validity) = (pem::certified(&pair.chain, &pair.key)?, pair.validity);
        self.outlet.serve(Loaded { certified, validity, bundle: Some(pem::bundle(&stored.trusted)) });
        *self.loaded.lock() = stored;
        Ok(rest(validity.left(now)))
    }
}

/// All that hears of a loaded certificate: the handle, the metrics, the log and the probes.
pub(super) struct Outlet {
    env: Arc<Env>,
    purpose: String,
    serving: ServingCertificate,
}

impl Outlet {
    pub fn new(c: &Setup, certificate: &Certificate, serving: ServingCertificate) -> Self {
        Self { env: c.env(), purpose: certificate.purpose.clone(), serving }
    }

    pub fn count_failure(&self) {
        self.env.health.metrics.count_certificate_read(false);
    }

    pub fn serve(&self, loaded: Loaded) {
        self.env.health.metrics.count_certificate_read(true);
        let validity = loaded.validity;
        if self.serving.serve(loaded) {
            let (metrics, labels) = (&self.env.health.metrics, vec![("certificate", self.purpose.clone())]);
            metrics.certificate_start.get_or_create(&labels).set(validity.from.as_second());
            metrics.certificate_expiry.get_or_create(&labels).set(validity.until.as_second());
            tracing::info!(expires = %validity.until, "serving a new certificate");
            self.env.health.changed();
        }
    }
}
