//! The flags for a certificate that someone else keeps, as controller-runtime spells them.

use crate::certs::Certificate;

#[derive(clap::Args, Clone)]
pub(in crate::operator) struct CertificateFiles {
    /// A folder with the webhooks' certificate, as from cert-manager [default: it issues and publishes its own]
    #[arg(long, value_name = "FOLDER", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    webhook_cert_path: Option<String>,
    /// The certificate's file in that folder [default: tls.crt]
    #[arg(long, value_name = "FILE", requires = "webhook_cert_path")]
    webhook_cert_name: Option<String>,
    /// The key's file in that folder [default: tls.key]
    #[arg(long, value_name = "FILE", requires = "webhook_cert_path")]
    webhook_cert_key: Option<String>,
}

impl CertificateFiles {
    pub fn folder(&self) -> Option<&str> {
        self.webhook_cert_path.as_deref()
    }

    /// Where controller-runtime looks, unless a folder was given.
    pub fn mount_by_default(&mut self) {
        self.webhook_cert_path.get_or_insert_with(|| "/tmp/k8s-webhook-server/serving-certs".into());
    }

    /// Those that were given.
    pub fn flags(&self) -> impl Iterator<Item = String> {
        let flags =
            [("path", &self.webhook_cert_path), ("name", &self.webhook_cert_name), ("key", &self.webhook_cert_key)];
        flags.into_iter().filter_map(|(name, value)| Some(format!("--webhook-cert-{name}={}", value.as_ref()?)))
    }

    pub(super) fn apply_to(&self, certificate: Certificate) -> Certificate {
        let mut certificate = self.folder().into_iter().fold(certificate, Certificate::mounted);
        for (file, given) in certificate.files.iter_mut().zip([&self.webhook_cert_name, &self.webhook_cert_key]) {
            given.iter().for_each(|given| file.clone_from(given));
        }
        certificate
    }
}
