//! The HTTPS server behind the Service: its limits, its readiness, and its drain.

mod body;
mod route;

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

pub use body::Body;
use body::Share;
use http::{HeaderValue, Method, StatusCode, header, request::Parts};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
pub(crate) use route::{Answer, Call, Endpoint, Metrics, Purpose, Route};
use rustls::pki_types::CertificateDer;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep, timeout, timeout_at},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    error::{Error, Result},
    listener::{self, Seat},
};

const MAX_CONNECTIONS: usize = 512;
const MAX_HEADER_BYTES: usize = 64 << 10;
/// Two objects of the most that the API server takes, and their envelope.
const MAX_REVIEW_BYTES: usize = 7 << 20;
/// A conversion may hold a whole list.
const MAX_CONVERSION_BYTES: usize = 64 << 20;
const HANDSHAKE: Duration = Duration::from_secs(10);
/// Longer than the API server's 90 s, so that it is never we who close a connection that it is about to use.
const IDLE: Duration = Duration::from_secs(120);
/// The most that the API server waits.
const LONGEST_CALL: Duration = Duration::from_secs(30);
pub(crate) const LONGEST_DRAIN: Duration = Duration::from_secs(20);
const SWEEP: Duration = Duration::from_secs(10);

pub(crate) struct Server {
    routes: Vec<Route>,
    held_bytes: Arc<AtomicUsize>,
    is_draining: AtomicBool,
    last_heard: Mutex<Instant>,
}

impl Server {
    pub fn new(routes: Vec<Route>) -> Result<Self> {
        let mut paths = foldhash::HashSet::default();
        if let Some(twice) = routes.iter().find(|route| !paths.insert(route.path.clone())) {
            return Err(Error::internal(format!("two webhooks are served at {}", twice.path))
                .fix("give each its own name and path"));
        }
        let (held_bytes, is_draining) = Default::default();
        Ok(Self { routes, held_bytes, is_draining, last_heard: Mutex::new(Instant::now()) })
    }

    pub async fn serve(&self, listener: &TcpListener, tls: &TlsAcceptor) -> Result<()> {
        let sweep = async {
            loop {
                sleep(SWEEP).await;
                self.routes.iter().for_each(Route::forget_old_trouble);
            }
        };
        tokio::select! {
            ended = listener::accept(listener, MAX_CONNECTIONS, |stream, seat| self.converse(stream, seat, tls)) => ended,
            never = sweep => never,
        }
    }

    /// Why its stateful handlers are not ready.
    ///
    /// A first list may be failing for want of our own conversion, which gets no calls until the replica is ready.
    pub fn unreadiness(&self) -> Option<&'static str> {
        let converts = self.routes.iter().any(|route| route.purpose == Purpose::Conversion);
        let gates = || self.routes.iter().filter_map(|route| route.endpoint.gate());
        if converts && gates().any(|gate| gate.is_refused()) {
            gates().for_each(|gate| gate.waive_readiness());
        }
        let unreadiness = |Route { endpoint, .. }: &Route| endpoint.gate()?.unreadiness(|| endpoint.is_ready());
        self.routes.iter().filter_map(unreadiness).min()
    }

    /// Goes on serving until no call has come for `quiet`, since calls reach a pod for a while after it turns unready.
    pub async fn drain(&self, quiet: Duration) {
        self.is_draining.store(true, Relaxed);
        *self.last_heard.lock() = Instant::now();
        let calm = async {
            while self.last_heard.lock().elapsed() < quiet || self.routes.iter().any(|route| route.in_flight.get() > 0)
            {
                sleep(Duration::from_millis(20)).await;
            }
        };
        if timeout(LONGEST_DRAIN, calm).await.is_err() {
            tracing::warn!("closing the webhook server, though calls still come");
        }
    }

    async fn converse(&self, stream: TcpStream, seat: Arc<Seat>, tls: &TlsAcceptor) -> Option<()> {
        *self.last_heard.lock() = Instant::now();
        let stream = timeout(HANDSHAKE, tls.accept(stream)).await.ok()?.ok()?;
        let peer = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let service = service_fn(|request| async {
            let mut response = self.answer(request, &peer, &seat).await.response;
            // The caller would otherwise keep this connection, wherever the Service now points.
            if self.is_draining.load(Relaxed) {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
                *self.last_heard.lock() = Instant::now();
            }
            Ok::<_, Infallible>(response)
        });
        http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE)
            .max_buf_size(MAX_HEADER_BYTES)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service)
            .await
            .ok()
    }

    async fn answer(&self, request: http::Request<Incoming>, peer: &[CertificateDer<'static>], seat: &Seat) -> Answer {
        let (started, (head, body)) = (Instant::now(), request.into_parts());
        let serves = |route: &&Route| match head.uri.path().strip_prefix(&route.path) {
            Some(rest) => rest.is_empty() || (route.purpose == Purpose::Api && rest.starts_with('/')),
            None => false,
        };
        let Some(route) = self.routes.iter().find(serves) else {
            return Answer::refusal(
                StatusCode::NOT_FOUND,
                "no webhook is served at this path; apply the manifests of the version that runs",
            );
        };
        let _in_flight = InFlight::enter(&route.in_flight);
        let (mut share, deadline) = (Share::of(&self.held_bytes), started + patience(head.uri.query()));
        let limit = if route.purpose == Purpose::Conversion { MAX_CONVERSION_BYTES } else { MAX_REVIEW_BYTES };
        let body = match refusal_of(&head).filter(|_| route.purpose != Purpose::Api) {
            Some(refusal) => Err(refusal),
            None => timeout_at(deadline, share.read(body, limit))
                .await
                .unwrap_or_else(|_| Err(Answer::refusal(StatusCode::REQUEST_TIMEOUT, "the body did not come in time"))),
        };
        let mut answer = match body {
            Ok(body) => {
                let _occupied = seat.occupy();
                route.answer(&Call { head, body, peer, deadline }).await
            }
            Err(refusal) => refusal,
        };
        share.pass_to(&mut answer);
        route.count(&answer, started.elapsed());
        answer
    }
}

fn refusal_of(head: &Parts) -> Option<Answer> {
    let media_type = head.headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
    if head.method != Method::POST {
        Some(Answer::refusal(StatusCode::METHOD_NOT_ALLOWED, "send a review with POST"))
    } else if !media_type.is_some_and(|name| name.trim().eq_ignore_ascii_case("application/json")) {
        Some(Answer::refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send a review as application/json"))
    } else {
        None
    }
}

/// Nine tenths of the caller's `timeout`, so that it hears why a call failed.
fn patience(query: Option<&str>) -> Duration {
    let seconds = |pair: &str| pair.strip_prefix("timeout=")?.strip_suffix('s')?.parse().ok();
    let asked = query.unwrap_or_default().split('&').find_map(seconds).filter(|&seconds| seconds > 0);
    asked.map_or(LONGEST_CALL, Duration::from_secs).min(LONGEST_CALL) * 9 / 10
}

/// A call is dropped half-way if its caller hangs up.
struct InFlight<'a>(&'a Gauge);

impl<'a> InFlight<'a> {
    fn enter(gauge: &'a Gauge) -> Self {
        gauge.inc();
        Self(gauge)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.dec();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_timeout_leaves_some_time_and_not_too_much(query in "(.{0,4}&)?timeout=[-+]?[0-9]{0,22}[.m]?s?") {
            prop_assert!((900..=27_000).contains(&patience(Some(&query)).as_millis()));
        }
    }

    #[test]
    fn the_answer_comes_before_the_caller_gives_up() {
        assert_eq!(patience(Some("a=b&timeout=2s")), Duration::from_millis(1800));
    }
}
