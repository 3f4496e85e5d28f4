//! The objects that hold a `caBundle`, and where in them it is.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::{
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use serde_json::{Value, json};

use super::certificate::Terms;
use crate::cache::Watch;

/// An object, by name, that tells the API server which CA to trust.
///
/// Only its `caBundle` is written, and only where it points to the certificate's Service or to one of its hosts. If
/// it is deleted, it is not made again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum BundleTarget {
    /// A ValidatingWebhookConfiguration.
    ValidatingWebhooks(String),
    /// A MutatingWebhookConfiguration.
    MutatingWebhooks(String),
    /// The conversion webhook of a CustomResourceDefinition.
    Conversion(String),
    /// An APIService.
    ApiService(String),
}

impl BundleTarget {
    pub(super) fn name(&self) -> &str {
        let (Self::ValidatingWebhooks(name)
        | Self::MutatingWebhooks(name)
        | Self::Conversion(name)
        | Self::ApiService(name)) = self;
        name
    }

    pub(super) fn watch(&self) -> Watch<Value> {
        let watch = match self {
            Self::ValidatingWebhooks(_) => Watch::<ValidatingWebhookConfiguration>::all().decode_as(),
            Self::MutatingWebhooks(_) => Watch::<MutatingWebhookConfiguration>::all().decode_as(),
            Self::Conversion(_) => Watch::<CustomResourceDefinition>::all().decode_as(),
            Self::ApiService(_) => Watch::<APIService>::all().decode_as(),
        };
        watch.named(self.name())
    }

    /// The bundle of each place that calls us. One that is no base64 is empty.
    pub(super) fn bundles(&self, object: &Value, terms: &Terms) -> Vec<Vec<u8>> {
        let callers: Vec<_> = match self {
            Self::Conversion(_) => vec![&object["spec"]["conversion"]["webhook"]["clientConfig"]],
            Self::ApiService(_) => vec![&object["spec"]],
            _ => object["webhooks"].as_array().into_iter().flatten().map(|hook| &hook["clientConfig"]).collect(),
        };
        let bundle = |caller: &Value| STANDARD.decode(caller["caBundle"].as_str()?).ok();
        callers.into_iter().filter(|it| calls_us(it, terms)).map(|it| bundle(it).unwrap_or_default()).collect()
    }

    /// A merge patch that gives `bundle` to each place that calls us, of which there must be one.
    pub(super) fn patch(&self, object: &Value, terms: &Terms, bundle: &str) -> Value {
        let bundle = json!(STANDARD.encode(bundle));
        match self {
            Self::Conversion(_) => json!({"spec": {"conversion": {"webhook": {"clientConfig": {"caBundle": bundle}}}}}),
            Self::ApiService(_) => json!({"spec": {"caBundle": bundle}}),
            _ => {
                let mut hooks = object["webhooks"].clone();
                let all = hooks.as_array_mut().into_iter().flatten();
                for hook in all.filter(|hook| calls_us(&hook["clientConfig"], terms)) {
                    hook["clientConfig"]["caBundle"] = bundle.clone();
                }
                json!({"webhooks": hooks})
            }
        }
    }
}

impl std::fmt::Display for BundleTarget {
    /// As kubectl takes it.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let kind = match self {
            Self::ValidatingWebhooks(_) => "validatingwebhookconfiguration",
            Self::MutatingWebhooks(_) => "mutatingwebhookconfiguration",
            Self::Conversion(_) => "customresourcedefinition",
            Self::ApiService(_) => "apiservice",
        };
        write!(f, "{kind}/{}", self.name())
    }
}

/// Two installs may share a CRD, and must not take turns at its bundle.
fn calls_us(caller: &Value, terms: &Terms) -> bool {
    let url = caller["url"].as_str().and_then(|url| url.parse::<http::Uri>().ok());
    match url.as_ref().and_then(http::Uri::host) {
        Some(host) => terms.hosts.iter().any(|ours| ours.eq_ignore_ascii_case(host.trim_matches(['[', ']']))),
        None => caller["service"]["name"] == *terms.service && caller["service"]["namespace"] == *terms.namespace,
    }
}
