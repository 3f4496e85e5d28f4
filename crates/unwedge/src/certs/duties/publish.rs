//! Gives each target the Secret's bundle. Each has a key, and so a problem, of its own.

use jiff::Timestamp;
use serde_json::Value;

use super::vault::Vault;
use crate::{
    certs::{
        BundleTarget, Certificate, ServingCertificate,
        certificate::Terms,
        pem,
        plan::{Authority, Stored},
    },
    controller::{Context, Handler, Outcome, Reader, Setup},
    error::{Error, ErrorContext, Result, Retry, reason},
};

/// A target, and the watch on it.
pub(super) struct Recipient {
    pub target: BundleTarget,
    objects: Reader<Value>,
}

impl Recipient {
    pub fn all(c: &mut Setup, certificate: &Certificate) -> Vec<Self> {
        let recipient = |target: &BundleTarget| Self { objects: c.reads(target.watch()), target: target.clone() };
        certificate.targets.iter().map(recipient).collect()
    }

    /// One that does not exist calls nobody, and so lacks nothing. One that cannot be read may.
    pub fn may_lack(&self, cx: &Context, terms: &Terms, authority: &Authority) -> bool {
        let Ok(object) = self.objects.get(cx, self.target.name()) else { return true };
        let mut bundles = object.iter().flat_map(|object| self.target.bundles(object, terms));
        bundles.any(|bundle| !pem::authorities(&bundle).contains(authority))
    }
}

pub(super) struct Publish {
    vault: Vault,
    recipients: Vec<Recipient>,
    serving: ServingCertificate,
}

impl Publish {
    pub fn new(c: &mut Setup, certificate: &Certificate, serving: ServingCertificate) -> Self {
        certificate.targets.iter().for_each(|target| c.grant(target.watch().spec.rule(&["patch"])));
        Self { vault: Vault::new(c, certificate, &["get"]), recipients: Recipient::all(c, certificate), serving }
    }

    fn bundle_of(&self, stored: &Stored) -> Result<String> {
        stored.servable(Timestamp::now()).map(|_| pem::bundle(&stored.trusted)).ok_or_else(|| self.vault.unissued())
    }

    fn note_published(&self, target: &BundleTarget) {
        if self.serving.note_published(target) {
            self.vault.env.health.changed();
        }
    }

    /// There is nothing to publish to, and only a person can change that.
    fn idle(&self, target: &BundleTarget, error: Error) -> Result<Outcome> {
        self.note_published(target);
        Err(error.waiting().retry(Retry::OnChange))
    }
}

impl Handler for Publish {
    async fn handle(&self, cx: &Context) -> Result<Outcome> {
        let recipient = self.recipients.iter().find(|recipient| recipient.target.to_string() == cx.key().name());
        let (Recipient { target, objects }, terms) = (recipient.context("this is no target")?, &self.vault.terms);
        let Some(found) = objects.find(cx, target.name())? else {
            let error = Error::internal(format!("there is no {target}")).reason("TargetMissing");
            return self.idle(target, error.fix("the operator never creates it; apply the manifests that hold it"));
        };
        let object = found.decode()?;
        let held = target.bundles(&object, terms);
        if held.is_empty() {
            let (namespace, service) = (&terms.namespace, &terms.service);
            let error = Error::internal(format!("{target} does not call the Service {namespace}/{service}"));
            return self.idle(target, error.reason(reason::NOT_OURS).fix("apply the manifests that hold it again"));
        }

        let is_held = |bundle: &str| held.iter().all(|held| held == bundle.as_bytes());
        if !is_held(&self.bundle_of(&self.vault.read(cx)?.stored)?) {
            // Our cache may lag, and an older bundle must never replace a newer. This one is read after the target's
            // version, on which the write depends.
            let bundle = self.bundle_of(&self.vault.fetch().await?)?;
            if !is_held(&bundle) {
                self.vault.patch(&found.entry, target.patch(&object, terms, &bundle)).await?;
                tracing::info!("published the CA bundle");
            }
        }
        self.note_published(target);
        Ok(Outcome::Done)
    }
}
