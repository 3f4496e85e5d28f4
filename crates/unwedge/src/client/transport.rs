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

use super::{Body, Credentials, Deadline, Fault, connection::Connections, guard, note_effect};
use crate::{
    error::{BoxError, Error, Result, reason},
    health::Health,
    traces::Span,
};

/// Credentials that could be read are not read again sooner than this, however many calls fail.
const MIN_LOGIN_AGE: Duration = Duration::from_millis(500);

/// A client with connections of its own. Making one does no I/O.
#[derive(Clone)]
pub(crate) struct Client(Arc<Shared>, Option<Duration>);

struct Shared {
    credentials: Arc<Credentials>,
    user_agent: HeaderValue,
    health: Arc<Health>,
    login: tokio::sync::Mutex<Option<Arc<Login>>>,
}

/// One reading of the credentials, and the connections made with it.
struct Login {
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
        Self(Arc::new(Shared { credentials, user_agent, health, login: Default::default() }), None)
    }

    /// A client whose calls never queue behind this one's.
    pub fn apart(&self) -> Self {
        let Shared { credentials, user_agent, health, .. } = &*self.0;
        let (credentials, user_agent, health) = (credentials.clone(), user_agent.clone(), health.clone());
        Self(Arc::new(Shared { credentials, user_agent, health, login: Default::default() }), None)
    }

    /// The same connections, for calls that are better tried again than waited for.
    pub fn impatient(&self, limit: Duration) -> Self {
        Self(self.0.clone(), Some(limit))
    }

    pub fn is_in_cluster(&self) -> bool {
        self.0.credentials.is_in_cluster()
    }

    /// Reads the credentials now, so that a bad kubeconfig is found at the start. Returns the server's address.
    pub async fn prepare(&self) -> Result<String> {
        Ok(self.login_within(Deadline::Call.for_headers()).await?.host.clone())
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

        let deadline = self.1.map_or(deadline, Deadline::Within);
        let (limit, expiry) = (deadline.for_headers(), sent + deadline.for_headers());
        let login = self.login_within(limit).await.map_err(Fault::no_credentials)?;

        // Last, so that no wait comes between the look at the Lease and the sending.
        let in_flight = guard::admit(&mut request).await?;
        let span = Span::call(&mut request, &login.host);
        let answer = match tokio::time::timeout_at(expiry, login.service.clone().oneshot(request)).await {
            Ok(answer) => answer.map_err(|error| Fault::unreachable(&*error)),
            Err(_) => Err(Fault::silence(&format!("no answer within {limit:?}"))),
        };
        let status = answer.as_ref().map(Response::status);
        span.end_call(status.map_err(|fault| fault.reason));
        if let Some(mut write) = in_flight {
            // These three say only that the wait for the outcome was given up.
            write.is_settled = status.is_ok_and(|status| !matches!(status.as_u16(), 502..=504));
        }
        let code = status.as_ref().map_or("<error>", |status| status.as_str());
        self.0.health.metrics.count_request(code, method.as_str(), &login.host);
        tracing::trace!(%method, path = uri.path(), code, elapsed = ?sent.elapsed(), "API call");

        let response = answer.inspect_err(|_| login.freshness.spoil())?;
        if response.status().as_u16() < 400 {
            return Ok(Body::wrap(response, deadline, sent, login.freshness.clone()));
        }
        let for_refusal = self.1.map_or(Deadline::Call, Deadline::Within);
        let (head, body) = Body::wrap(response, for_refusal, Instant::now(), login.freshness.clone()).into_parts();
        let fault = Fault::refusal(&method, uri.path(), &head, &body.bytes().await?);
        if fault.reason == reason::UNAUTHORIZED {
            login.freshness.spoil();
        }
        Err(fault)
    }

    async fn login_within(&self, limit: Duration) -> Result<Arc<Login>> {
        let late = |_| {
            Error::internal(format!("no credentials within {limit:?}")).fix("see what the credential plugin waits for")
        };
        tokio::time::timeout(limit, self.login()).await.map_err(late)?
    }

    async fn login(&self) -> Result<Arc<Login>> {
        let mut current = self.0.login.lock().await;
        let is_usable = |login: &&Arc<Login>| !login.freshness.0.load(Relaxed) || login.made.elapsed() < MIN_LOGIN_AGE;
        if let Some(login) = current.as_ref().filter(is_usable) {
            return Ok(login.clone());
        }
        let credentials = self.0.credentials.clone();
        #[expect(clippy::disallowed_methods, reason = "awaited here, under the call's deadline")]
        let opened = tokio::task::spawn_blocking(move || Login::open(&credentials)).await;
        Ok(current.insert(Arc::new(opened.map_err(Error::internal)??)).clone())
    }
}

impl Login {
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
