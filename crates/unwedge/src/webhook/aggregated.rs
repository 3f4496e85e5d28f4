//! An API of the operator's own, which the API server proxies to.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;
use futures::{FutureExt, future::BoxFuture};
use http::{HeaderMap, StatusCode};
use k8s_openapi::api::{authentication::v1::UserInfo, core::v1::ConfigMap};
use rustls::{
    DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme,
    client::danger::HandshakeSignatureValid,
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{
    Body,
    gate::{Gate, wait_out},
    server::{Answer, Call, Endpoint},
};
use crate::{
    cache::Watch,
    controller::{Context, Reader, Setup},
    error::{Error, Result},
    key::Key,
};

const TRUST_NAMESPACE: &str = "kube-system";
const TRUST_NAME: &str = "extension-apiserver-authentication";

/// Serves one version of an API group, behind an APIService.
///
/// It gets only requests that the API server has authenticated, authorized and passed on. The path is whole, starting
/// with `/apis/GROUP/VERSION`, and a GET of just that must be answered with an `APIResourceList`.
///
/// ```
/// use k8s_openapi::api::authentication::v1::UserInfo;
/// use unwedge::{
///     Context, Operator, Result,
///     webhook::{ApiHandler, Body, http},
/// };
///
/// struct Empty;
///
/// impl ApiHandler for Empty {
///     async fn serve(&self, _: &http::Request<Vec<u8>>, _: &UserInfo, _: &Context) -> Result<http::Response<Body>> {
///         let list = r#"{"kind":"APIResourceList","apiVersion":"v1","groupVersion":"example.com/v1","resources":[]}"#;
///         Ok(http::Response::builder().header("content-type", "application/json").body(list.to_owned().into())?)
///     }
/// }
///
/// Operator::new("empty").api_service("example.com", "v1", |_| Empty);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an API handler",
    note = "implement `unwedge::webhook::ApiHandler` for it"
)]
pub trait ApiHandler: Send + Sync + 'static {
    /// Write it as an `async fn`. It has 27 s for the head of its answer, and any time for a [streamed](Body::stream)
    /// body. A read that must wait for its cache has it called again.
    fn serve(
        &self,
        request: &http::Request<Vec<u8>>,
        user: &UserInfo,
        cx: &Context,
    ) -> impl Future<Output = Result<http::Response<Body>>> + Send;
}

/// Where the API server publishes who its front proxy is.
pub(crate) fn trust(setup: &mut Setup) -> Reader<ConfigMap> {
    setup.reads(Watch::all().in_namespaces([TRUST_NAMESPACE]).named(TRUST_NAME))
}

pub(crate) struct Aggregated<H> {
    pub handler: H,
    pub trust: Reader<ConfigMap>,
    pub gate: Gate,
}

impl<H: ApiHandler> Aggregated<H> {
    async fn attempt(&self, call: &Call<'_>, request: &http::Request<Vec<u8>>) -> Result<Answer> {
        let mut segments = request.uri().path().split('/').skip(4);
        let namespace = segments.next().filter(|&first| first == "namespaces").and(segments.next());
        let (cx, _) = self.gate.enter(&Key::namespaced(namespace.unwrap_or_default(), ""), true)?;
        let trust = self.trust.get(&cx, Key::namespaced(TRUST_NAMESPACE, TRUST_NAME))?;
        let front_proxy = FrontProxy(trust.as_ref().and_then(|trust| trust.data.as_ref()));
        match front_proxy.has_signed(call.peer)?.then(|| front_proxy.user(request.headers())).flatten() {
            Some(user) => Ok(Answer { response: self.handler.serve(request, &user, &cx).await?, is_denial: false }),
            None => Ok(stranger()),
        }
    }
}

fn stranger() -> Answer {
    Answer {
        is_denial: true,
        ..Answer::refusal(StatusCode::UNAUTHORIZED, "only the API server may call this; go through it")
    }
}

impl<H: ApiHandler> Endpoint for Aggregated<H> {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Answer>> {
        async move {
            if call.peer.is_empty() {
                return Ok(stranger());
            }
            let request = http::Request::from_parts(call.head.clone(), Bytes::clone(&call.body).into());
            loop {
                match self.attempt(call, &request).await {
                    Err(error) => wait_out(error, call.deadline).await?,
                    answer => return answer,
                }
            }
        }
        .boxed()
    }

    fn gate(&self) -> Option<&Gate> {
        Some(&self.gate)
    }
}

struct FrontProxy<'a>(Option<&'a BTreeMap<String, String>>);

impl FrontProxy<'_> {
    fn setting(&self, name: &str) -> &str {
        self.0.and_then(|data| data.get(&format!("requestheader-{name}"))).map_or("", |text| text)
    }

    /// None if it is malformed.
    fn list(&self, name: &str) -> Option<Vec<String>> {
        match self.setting(name) {
            "" | "null" => Some(Vec::new()),
            list => serde_json::from_str(list).ok(),
        }
    }

    fn has_signed(&self, chain: &[CertificateDer<'_>]) -> Result<bool> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(
            CertificateDer::pem_slice_iter(self.setting("client-ca-file").as_bytes()).flatten(),
        );
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), aws_lc_rs::default_provider().into());
        let (verifier, names) = verifier.build().ok().zip(self.list("allowed-names")).ok_or_else(|| {
            let error = Error::internal(format!("the ConfigMap {TRUST_NAMESPACE}/{TRUST_NAME} names no front proxy"));
            error.fix("start kube-apiserver with its --requestheader-* and --proxy-client-* flags")
        })?;
        let Some((leaf, rest)) = chain.split_first() else { return Ok(false) };
        let is_allowed = |(_, leaf): (_, x509_parser::certificate::X509Certificate<'_>)| {
            let name = leaf.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
            names.is_empty() || names.iter().any(|allowed| Some(&**allowed) == name)
        };
        Ok(verifier.verify_client_cert(leaf, rest, UnixTime::now()).is_ok()
            && x509_parser::parse_x509_certificate(leaf).is_ok_and(is_allowed))
    }

    fn user(&self, headers: &HeaderMap) -> Option<UserInfo> {
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let values = |setting| -> Vec<_> {
            self.list(setting).iter().flatten().flat_map(|name| headers.get_all(name)).map(text).collect()
        };
        let mut extra = BTreeMap::<_, Vec<_>>::new();
        for prefix in self.list("extra-headers-prefix")? {
            for (name, value) in headers {
                if let Some(key) = name.as_str().strip_prefix(&prefix.to_lowercase()) {
                    let key = percent_encoding::percent_decode_str(key).decode_utf8_lossy().into_owned();
                    extra.entry(key).or_default().push(text(value));
                }
            }
        }
        Some(UserInfo {
            username: Some(values("username-headers").into_iter().find(|name| !name.is_empty())?),
            uid: values("uid-headers").into_iter().next(),
            groups: Some(values("group-headers")),
            extra: Some(extra),
        })
    }
}

/// Has a client prove that it holds the key of its certificate, if it has one. Who signed that is checked at each
/// request, against what the cluster trusts then.
#[derive(Debug)]
struct AnyClient(WebPkiSupportedAlgorithms);

pub(crate) fn any_client() -> Arc<dyn ClientCertVerifier> {
    Arc::new(AnyClient(aws_lc_rs::default_provider().signature_verification_algorithms))
}

type Checked<T> = Result<T, rustls::Error>;

impl ClientCertVerifier for AnyClient {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Checked<ClientCertVerified> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls12_signature(message, cert, signed, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        verify_tls13_signature(message, cert, signed, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

    use super::*;

    /// What the ConfigMap holds, and certificates that its CA signed for the proxy and for another.
    fn cluster() -> (BTreeMap<String, String>, [CertificateDer<'static>; 2]) {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let signed = ["proxy", "other"].map(|name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params.signed_by(&KeyPair::generate().unwrap(), &authority).unwrap().der().clone()
        });
        let settings = [
            ("client-ca-file", &*authority.pem()),
            ("allowed-names", r#"["proxy"]"#),
            ("username-headers", r#"["X-User"]"#),
            ("extra-headers-prefix", r#"["X-Extra-"]"#),
        ];
        (settings.map(|(name, value)| (format!("requestheader-{name}"), value.to_owned())).into(), signed)
    }

    #[test]
    fn only_an_allowed_name_from_the_right_ca_passes() {
        let ((mut data, [proxy, other]), (_, [impostor, _])) = (cluster(), cluster());
        let passes =
            |data: &_, leaf: &CertificateDer| FrontProxy(Some(data)).has_signed(std::slice::from_ref(leaf)).ok();
        assert_eq!([&proxy, &other, &impostor].map(|leaf| passes(&data, leaf)), [Some(true), Some(false), Some(false)]);
        data.insert("requestheader-allowed-names".into(), "[]".into());
        assert_eq!([&other, &impostor].map(|leaf| passes(&data, leaf)), [Some(true), Some(false)]);
        data.insert("requestheader-allowed-names".into(), "proxy".into());
        assert_eq!([passes(&data, &other), passes(&BTreeMap::new(), &proxy)], [None, None]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_damaged_certificate_never_passes(at: prop::sample::Index, flip in 1..=255u8) {
            let (data, [proxy, _]) = cluster();
            let mut bytes = proxy.to_vec();
            *at.get_mut(&mut bytes) ^= flip;
            prop_assert_eq!(FrontProxy(Some(&data)).has_signed(&[bytes.into()]).ok(), Some(false));
        }

        #[test]
        fn a_user_needs_a_name_and_may_have_any_extras(name in "[!-~]{0,3}", key in "(%2f|%ff|%|a){0,4}") {
            let headers = [("x-user".to_owned(), name.clone()), (format!("x-extra-{key}"), "v".to_owned())];
            let headers = HeaderMap::try_from(&std::collections::HashMap::from(headers))?;
            let user = FrontProxy(Some(&cluster().0)).user(&headers);
            let seen = user.map(|user| (user.username, user.extra.map(|extra| extra.len())));
            prop_assert_eq!(seen, (!name.is_empty()).then_some((Some(name), Some(1))));
        }
    }
}
