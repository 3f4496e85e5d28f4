//! The certificate that this replica serves.

use std::{collections::BTreeSet, fmt, sync::Arc};

use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

use super::{BundleTarget, plan::Validity};

/// Gives a TLS server the present certificate, for each new connection. Clones are cheap, and share it.
///
/// ```
/// use std::sync::Arc;
/// use unwedge::certs::{Certificate, rustls};
///
/// let serving = unwedge::Operator::new("shop").certificate(Certificate::new("api"));
/// let tls = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
///     .with_safe_default_protocol_versions()?
///     .with_no_client_auth()
///     .with_cert_resolver(Arc::new(serving.clone()));
/// assert!(!serving.is_valid(), "the operator is not running yet");
/// # Ok::<(), rustls::Error>(())
/// ```
#[derive(Clone)]
pub struct ServingCertificate(Arc<RwLock<State>>);

struct State {
    loaded: Option<Loaded>,
    unpublished: BTreeSet<BundleTarget>,
}

pub(super) struct Loaded {
    pub certified: Arc<CertifiedKey>,
    pub validity: Validity,
    pub bundle: Option<String>,
}

impl ServingCertificate {
    pub(super) fn new(targets: &[BundleTarget]) -> Self {
        Self(Arc::new(RwLock::new(State { loaded: None, unpublished: targets.iter().cloned().collect() })))
    }

    /// Whether there is a certificate that is valid now.
    pub fn is_valid(&self) -> bool {
        self.0.read().loaded.as_ref().is_some_and(|loaded| loaded.validity.covers(Timestamp::now()))
    }

    /// Whether each target has held the bundle once since the start. One that is deleted, or that calls someone else,
    /// is not waited for.
    pub fn is_published(&self) -> bool {
        self.0.read().unpublished.is_empty()
    }

    /// The CAs that a caller is to trust, as PEM. None until a certificate is loaded, and for a mounted one that has
    /// no `ca.crt`.
    pub fn bundle(&self) -> Option<String> {
        self.0.read().loaded.as_ref()?.bundle.clone()
    }

    /// Returns whether it is another certificate than before.
    pub(super) fn serve(&self, loaded: Loaded) -> bool {
        let certified = loaded.certified.clone();
        self.0.write().loaded.replace(loaded).is_none_or(|old| old.certified.cert != certified.cert)
    }

    /// Returns whether that is news.
    pub(super) fn note_published(&self, target: &BundleTarget) -> bool {
        self.0.write().unpublished.remove(target)
    }
}

impl ResolvesServerCert for ServingCertificate {
    /// One that has expired is still served: the caller's error then says so.
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.read().loaded.as_ref()?.certified.clone())
    }
}

impl fmt::Debug for ServingCertificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServingCertificate").field(&self.0.read().loaded.as_ref().map(|it| it.validity)).finish()
    }
}
