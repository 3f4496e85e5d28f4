//! Declares certificates.

use super::Operator;
use crate::certs::{Certificate, ServingCertificate};

impl Operator {
    /// Keeps a certificate issued, renewed, loaded and published, and puts its Secret and rights into the manifests.
    /// See [`Certificate`] for an example.
    pub fn certificate(&mut self, certificate: Certificate) -> ServingCertificate {
        certificate.declare(&mut self.drafts)
    }
}
