//! The Secret, as all duties read and write it.

use std::sync::Arc;

use http::Method;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use crate::{
    cache::{Entry, Watch},
    certs::{Certificate, certificate::Terms, plan::Stored, stored::Data},
    client::{ApiType, Fault, Rule},
    controller::{Context, Env, Reader, Setup},
    error::{Error, Result, Retry, reason},
    key::Key,
};

pub(super) struct Vault {
    pub key: Key,
    pub terms: Terms,
    pub env: Arc<Env>,
    secrets: Reader<Secret>,
}

/// One version of the Secret.
pub(super) struct Contents {
    pub stored: Stored,
    data: Data,
    entry: Arc<Entry>,
}

impl Contents {
    /// Whether its certificate is sound and valid, but for other names than ours.
    pub fn is_a_rivals(&self, now: Timestamp) -> bool {
        self.stored.current.is_none() && Stored::decode_anyones(&self.data).servable(now).is_some()
    }
}

impl Vault {
    /// `verbs` are what the duty needs beyond watching.
    pub fn new(c: &mut Setup, certificate: &Certificate, verbs: &[&str]) -> Self {
        let env = c.env();
        let terms = certificate.terms(c.operator_name(), c.operator_namespace());
        c.requires(terms.validate());
        c.grant(Rule::of::<Secret>(verbs).named(&terms.secret).in_own_namespace());
        let secrets = c.reads(Watch::all().named(&terms.secret).in_own_namespace());
        Self { key: Key::namespaced(&terms.namespace, &terms.secret), terms, env, secrets }
    }

    /// With no `data`, so that applying it again leaves ours alone. The operator may not create it, since whoever
    /// creates a Secret can have it filled with any ServiceAccount's token.
    pub fn ship(&self, c: &mut Setup) {
        let metadata = json!({"name": self.terms.secret, "namespace": self.terms.namespace});
        c.ships(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque"}));
    }

    pub fn read(&self, cx: &Context) -> Result<Contents> {
        let Some(found) = self.secrets.find(cx, &self.key)?.filter(|found| !found.is_deleting()) else {
            let error = Error::internal(format!("there is no Secret {}", self.key)).reason("SecretMissing");
            return Err(error.fix("apply the operator's manifests again").waiting().retry(Retry::OnChange));
        };
        let secret: Secret = found.entry.decode()?;
        if let Some(other) = secret.type_.filter(|name| name != "Opaque") {
            let error = Error::internal(format!("the Secret {} is someone else's: its type is {other}", self.key));
            let fix = "mount it as the certificate's folder, or delete it and apply the operator's manifests again";
            return Err(error.reason(reason::NOT_OURS).fix(fix).permanent());
        }
        let data = secret.data.unwrap_or_default();
        Ok(Contents { stored: Stored::decode(&data, &self.terms), data, entry: found.entry })
    }

    /// Asks the server, whatever the cache says.
    pub async fn fetch(&self) -> Result<Stored> {
        let path = ApiType::of::<Secret>().path(self.key.namespace(), &[self.key.name()]);
        let secret: Secret = self.env.client.get(&path).await.map_err(Fault::into_error)?;
        Ok(Stored::decode(&secret.data.unwrap_or_default(), &self.terms))
    }

    /// Returns whether there was anything to change.
    pub async fn swap(&self, old: &Contents, new: &Stored) -> Result<bool> {
        let changes = new.changes_to(&old.data);
        if !changes.is_empty() {
            self.patch(&old.entry, json!({"data": changes})).await?;
        }
        Ok(!changes.is_empty())
    }

    /// Merges `patch` into exactly this version of an object.
    pub async fn patch(&self, entry: &Entry, mut patch: Value) -> Result<()> {
        patch["metadata"] = json!({"resourceVersion": entry.version()});
        let path = entry.api_type().path(entry.key.namespace(), &[entry.key.name()]);
        let uri = format!("{path}?fieldManager={}", self.env.install.field_manager("certificates"));
        let written = self.env.client.write(Method::PATCH, &uri, &patch).await;
        let what = || format!("cannot write {} {}", entry.api_type().kind, entry.key);
        written.map(drop).map_err(|fault| fault.into_error().within(what()))
    }

    /// For the duties that come after issuing.
    pub fn unissued(&self) -> Error {
        Error::internal(format!("the Secret {} holds no valid certificate yet", self.key)).reason("Unissued").waiting()
    }
}
