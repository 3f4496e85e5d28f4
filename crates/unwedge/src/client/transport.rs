//! Sends a request: with credentials, under a deadline, and never twice.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Method, Request, Response, header};
use hyper::body::Incoming;
use kube::client::ConfigExt;
use tokio::time::Instant;
use tower::{ServiceBuilder, ServiceExt, service_fn, util::BoxCloneSyncService};

use super::{Body, Credentials, Deadline, Fault, connection::Connections, note_effect};
use crate::{
    error::{BoxError, Error, Result, reason},
    health::Health,
};

/// A credential plugin is not run more often than this, however many calls fail.
const MIN_SESSION_AGE: Duration = Duration::from_millis(500);

/// A client with connections of its own. Making one does no I/O.
#[derive(Clone)]
pub(crate) struct Client(Arc<Shared>);

struct Shared {
    credentials: Arc<Credentials>,
    user_agent: HeaderValue,
    health: Arc<Health>,
    session: tokio::sync::Mutex<Option<Arc<Session>>>,
}

/// One reading of the credentials, and the connections made with it.
struct Session {
    service: BoxCloneSyncService<Request<kube::client::Body>, Response<Incoming>, BoxError>,
    host: String,
    made: Instant,
    freshness: Freshness,
}

/// Spoilt by a 401 or a dead connection. The next call then reads the credentials again, and connects anew.
#[derive(Clone, Default)]
pub(super) struct Freshness(Arc<AtomicBool>);

impl Freshness {
    pub fn spoil(&self) {
        self.0.store(true, Relaxed);
    }
}

impl Client {
    pub fn new(credentials: Arc<Credentials>, operator: &str, health: Arc<Health>) -> Self {
        // The server takes the part before the slash as the field manager of a write that names none.
        let user_agent = HeaderValue::try_from(format!("{operator}/unwedge-{}", env!("CARGO_PKG_VERSION")));
        let user_agent = user_agent.unwrap_or(HeaderValue::from_static("unwedge"));
        Self(Arc::new(Shared { credentials, user_agent, health, session: Default::default() }))
    }

    /// A client whose calls never queue behind this one's.
    pub fn apart(&self) -> Self {
        let Shared { credentials, user_agent, health, .. } = &*self.0;
        let (credentials, user_agent, health) = (credentials.clone(), user_agent.clone(), health.clone());
        Self(Arc::new(Shared { credentials, user_agent, health, session: Default::default() }))
    }

    pub fn is_in_cluster(&self) -> bool {
        self.0.credentials.is_in_cluster()
    }

    /// Reads the credentials now, so that a bad kubeconfig is found at the start. Returns the server's address.
    pub async fn prepare(&self) -> Result<String> {
        Ok(self.session().await?.host.clone())
    }

    /// Any status from 400 up is a fault.
    pub async fn send(
        &self,
        mut request: Request<kube::client::Body>,
        deadline: Deadline,
    ) -> Result<Response<Body>, Fault> {
        let (method, uri, sent) = (request.method().clone(), request.uri().clone(), Instant::now());
        if method != Method::GET {
            note_effect();
        }
        request.headers_mut().insert(header::USER_AGENT, self.0.user_agent.clone());

        let (limit, expiry) = (deadline.for_headers(), sent + deadline.for_headers());
        let session = tokio::time::timeout_at(expiry, self.session()).await;
        let session = session.unwrap_or_else(|_| Err(Error::internal(format!("no credentials within {limit:?}"))));
        let session = session.map_err(Fault::no_credentials)?;

        let answer = match tokio::time::timeout_at(expiry, session.service.clone().oneshot(request)).await {
            Ok(answer) => answer.map_err(|error| Fault::unreachable(&*error)),
            Err(_) => Err(Fault::silence(&format!("no answer within {limit:?}"))),
        };
        let status = answer.as_ref().map(Response::status);
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        self.0.health.metrics.count_request(code, method.as_str(), &session.host);
        tracing::trace!(%method, path = uri.path(), code, elapsed = ?sent.elapsed(), "API call");

        let response = answer.inspect_err(|_| session.freshness.spoil())?;
        if response.status().as_u16() < 400 {
            return Ok(Body::wrap(response, deadline, sent, session.freshness.clone()));
        }
        let (head, body) = Body::wrap(response, Deadline::Call, Instant::now(), session.freshness.clone()).into_parts();
        let fault = Fault::refusal(&method, uri.path(), &head, &body.bytes().await?);
        if fault.reason == reason::UNAUTHORIZED {
            session.freshness.spoil();
        }
        Err(fault)
    }

    async fn session(&self) -> Result<Arc<Session>> {
        let mut current = self.0.session.lock().await;
        let is_usable =
            |session: &&Arc<Session>| !session.freshness.0.load(Relaxed) || session.made.elapsed() < MIN_SESSION_AGE;
        if let Some(session) = current.as_ref().filter(is_usable) {
            return Ok(session.clone());
        }
        let credentials = self.0.credentials.clone();
        #[expect(clippy::disallowed_methods, reason = "awaited here, under the call's deadline")]
        let opened = tokio::task::spawn_blocking(move || Session::open(&credentials)).await;
        Ok(current.insert(Arc::new(opened.map_err(Error::internal)??)).clone())
    }
}

impl Session {
    /// Blocks: it reads files, and may run a credential plugin.
    fn open(credentials: &Credentials) -> Result<Self> {
        // With both ring and aws-lc in a build, rustls would panic rather than choose. The author's choice stands.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let config = credentials.load()?;
        let service = || -> Result<_, BoxError> {
            let connections = Arc::new(Connections::new(&config)?);
            let service = ServiceBuilder::new()
                .layer(config.base_uri_layer())
                .option_layer(config.auth_layer()?)
                .layer(config.extra_headers_layer()?)
                .service(service_fn(move |request| {
                    let connections = connections.clone();
                    async move { connections.send(request).await }
                }));
            Ok(BoxCloneSyncService::new(service))
        };
        let explain =
            |error| Error::internal(error).within("cannot use the credentials").fix("mend them in the kubeconfig");
        let server = &config.cluster_url;
        let Some(host) = server.host().filter(|_| server.scheme().is_some()) else {
            let error = Error::internal(format!("the kubeconfig's server, {server}, is not a URL"));
            return Err(error.fix("write it as https://HOST:PORT"));
        };
        let host = server.port().map_or_else(|| host.into(), |port| format!("{host}:{port}"));
        Ok(Self { service: service().map_err(explain)?, host, made: Instant::now(), freshness: Freshness::default() })
    }
}
