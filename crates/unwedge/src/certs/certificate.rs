//! What an author declares, and the names that follow from it.

use std::{path::PathBuf, time::Duration};

use rustls::pki_types::ServerName;

use super::{
    BundleTarget,
    plan::{LONGEST_LIFETIME, SHORTEST_LIFETIME},
    stored::CURRENT,
};
use crate::{
    error::{Error, Result},
    names::{is_dns_subdomain, is_service_name},
};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(90 * 24 * 3600);

/// A serving certificate for a Service in the operator's namespace, with a CA of its own.
///
/// ```
/// use unwedge::certs::{Certificate, BundleTarget};
///
/// let certificate = Certificate::new("api")
///     .service("metrics-api")
///     .ca_name("Metrics API CA")
///     .publish_to(BundleTarget::ApiService("v1.metrics.example.com".into()));
/// let serving = unwedge::Operator::new("metrics").certificate(certificate);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Certificate {
    pub(super) purpose: String,
    service: Option<String>,
    secret: Option<String>,
    ca_name: Option<String>,
    hosts: Vec<String>,
    lifetime: Duration,
    pub(super) targets: Vec<BundleTarget>,
    pub(super) folder: Option<PathBuf>,
    /// The names of the certificate and the key in that folder.
    pub(crate) files: [String; 2],
}

/// A [`Certificate`] for one install.
pub(super) struct Terms {
    pub namespace: String,
    pub service: String,
    pub secret: String,
    pub ca_name: String,
    pub hosts: Vec<String>,
    pub lifetime: Duration,
}

/// A certificate that someone else keeps: what they must issue, and where a pod mounts it.
pub(crate) struct Mount {
    pub secret: String,
    pub folder: PathBuf,
    pub hosts: Vec<String>,
    pub ca_name: String,
}

impl Certificate {
    /// `purpose` is one lower-case word. It names the duties, and is part of the default names.
    pub fn new(purpose: &str) -> Self {
        let (service, secret, ca_name, hosts, targets, folder) = Default::default();
        let (purpose, files) = (purpose.into(), CURRENT.map(String::from));
        Self { purpose, service, secret, ca_name, hosts, lifetime: DEFAULT_LIFETIME, targets, folder, files }
    }

    /// The Service that it is for. The default is `OPERATOR-PURPOSE`.
    pub fn service(self, name: &str) -> Self {
        Self { service: Some(name.into()), ..self }
    }

    pub(crate) fn has_other_service_than(&self, name: &str) -> bool {
        self.service.as_ref().is_some_and(|own| own != name)
    }

    /// The Secret that holds it, which the manifests ship empty. The default is `OPERATOR-PURPOSE-tls`.
    pub fn secret(self, name: &str) -> Self {
        Self { secret: Some(name.into()), ..self }
    }

    /// The common name of its CA. The default is `OPERATOR-PURPOSE-ca`.
    pub fn ca_name(self, name: &str) -> Self {
        Self { ca_name: Some(name.into()), ..self }
    }

    /// Makes it valid for a DNS name or an IP address, beside the Service's names.
    pub fn host(mut self, host: &str) -> Self {
        self.hosts.push(host.to_ascii_lowercase());
        self
    }

    /// How long each new certificate and its CA last, from 10 s to 10 years. The default is 90 days. Both are
    /// replaced when half of that is over.
    pub fn lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime, ..self }
    }

    /// Keeps this object's `caBundle` right.
    pub fn publish_to(mut self, target: BundleTarget) -> Self {
        if !self.targets.contains(&target) {
            self.targets.push(target);
        }
        self
    }

    /// Serves `tls.crt` and `tls.key` from this folder, and reloads them when they change. Whoever writes them, such
    /// as cert-manager, then has the other duties: nothing is issued or published.
    pub fn mounted(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    pub(crate) fn mount(&self, operator: &str, namespace: &str) -> Option<Mount> {
        let Terms { secret, hosts, ca_name, .. } = self.terms(operator, namespace);
        Some(Mount { secret, folder: self.folder.clone()?, hosts, ca_name })
    }

    pub(super) fn terms(&self, operator: &str, namespace: &str) -> Terms {
        let named = |given: &Option<String>, suffix| {
            given.clone().unwrap_or_else(|| format!("{operator}-{}{suffix}", self.purpose))
        };
        let (service, namespace) = (named(&self.service, ""), namespace.to_owned());
        let own = [".svc", ".svc.cluster.local", ""].map(|suffix| format!("{service}.{namespace}{suffix}"));
        Terms {
            hosts: own.into_iter().chain([service.clone()]).chain(self.hosts.clone()).collect(),
            secret: named(&self.secret, "-tls"),
            ca_name: named(&self.ca_name, "-ca"),
            lifetime: self.lifetime,
            service,
            namespace,
        }
    }
}

impl Terms {
    pub fn validate(&self) -> Result<()> {
        let refuse = |what: String, fix: &str| Err(Error::internal(what).fix(fix));
        let plain = "use lower-case letters, digits and inner '-', and at most 63 of them";
        if !is_service_name(&self.service) {
            return refuse(format!("{:?} cannot name a Service", self.service), &format!("{plain}, a letter first"));
        }
        if !is_dns_subdomain(&self.secret) {
            return refuse(format!("{:?} cannot name a Secret", self.secret), plain);
        }
        if self.ca_name.trim().is_empty() || self.ca_name == self.hosts[0] {
            return refuse(format!("{:?} cannot name a CA", self.ca_name), "give it a name of its own");
        }
        if let Some(host) = self.hosts.iter().find(|host| ServerName::try_from(host.as_str()).is_err()) {
            return refuse(format!("{host:?} is no DNS name or IP address"), "leave out scheme, port and wildcard");
        }
        if !(SHORTEST_LIFETIME..=LONGEST_LIFETIME).contains(&self.lifetime) {
            return refuse(format!("a certificate cannot last {:?}", self.lifetime), "choose from 10 s to 10 years");
        }
        Ok(())
    }
}
