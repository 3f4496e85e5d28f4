//! One path of the server: its endpoint, its metrics, and its entry in the record of trouble.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, StatusCode, header, request::Parts};
use parking_lot::Mutex;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use rustls::pki_types::CertificateDer;
use serde_json::json;
use tokio::time::Instant;

use super::Body;
use crate::{
    client::classified,
    error::{Error, Result, clipped, reason},
    health::{Flag, Health, catch_async},
    status::{State, SubjectKind},
    webhook::gate::Gate,
};

/// Where calls fail and succeed by turns, the problem is one, and lasts.
const HEALED_BY_SUCCESS_AFTER: Duration = Duration::from_secs(2);
/// No further call may ever come.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(60);
/// controller-runtime's bounds from 0.1 ms to 10 s, and two between each pair.
const LATENCY_BOUNDS: [f64; 17] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0];

pub(crate) struct Call<'a> {
    pub head: Parts,
    pub body: Bytes,
    /// The client's certificates. It holds the key of the first, and no more is known.
    pub peer: &'a [CertificateDer<'static>],
    /// A little before the caller gives up.
    pub deadline: Instant,
}

pub(crate) trait Endpoint: Send + Sync {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Answer>>;

    /// What its calls wait for.
    fn gate(&self) -> Option<&Gate> {
        None
    }

    /// Whether its handler's own state is built.
    fn is_ready(&self) -> bool {
        true
    }
}

pub(crate) struct Answer {
    pub response: http::Response<Body>,
    pub is_denial: bool,
}

impl Answer {
    pub fn json(body: Vec<u8>) -> Self {
        let mut response = http::Response::new(body.into());
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        Self { response, is_denial: false }
    }

    /// A `Status`, whose message the API server passes on to its own client.
    pub fn refusal(code: StatusCode, message: &str) -> Self {
        let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": message,
        });
        let mut answer = Self::json(status.to_string().into());
        *answer.response.status_mut() = code;
        answer
    }

    pub fn malformed(why: &dyn std::error::Error) -> Self {
        Self::refusal(StatusCode::BAD_REQUEST, &format!("this is not a review: {why}"))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Admission,
    Conversion,
    /// It takes any method, and all below its path.
    Api,
}

type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    requests: Family<Labels, Counter>,
    denials: Family<Labels, Counter>,
    in_flight: Family<Labels, Gauge>,
    latency: Family<Labels, Histogram, fn() -> Histogram>,
    panics: Counter,
    conversion_panics: Counter,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let (requests, denials, in_flight, panics, conversion_panics) = Default::default();
        let buckets: fn() -> Histogram = || Histogram::new(LATENCY_BOUNDS);
        let all = Self {
            requests,
            denials,
            in_flight,
            panics,
            conversion_panics,
            latency: Family::new_with_constructor(buckets),
        };
        registry.register("unwedge_webhook_denials", "Calls that were answered with a denial", all.denials.clone());
        let registry = registry.sub_registry_with_prefix("controller_runtime");
        registry.register("webhook_requests", "Calls, by HTTP code", all.requests.clone());
        registry.register("webhook_requests_in_flight", "Calls being answered", all.in_flight.clone());
        registry.register("webhook_latency_seconds", "Time of a call", all.latency.clone());
        registry.register("webhook_panics", "Calls that panicked", all.panics.clone());
        registry.register("conversion_webhook_panics", "Conversions that panicked", all.conversion_panics.clone());
        all
    }
}

pub(crate) struct Route {
    pub(super) path: String,
    pub(super) purpose: Purpose,
    pub(super) endpoint: Box<dyn Endpoint>,
    /// With the time of the last failure, while it is raised.
    flag: Mutex<(Flag, Option<Instant>)>,
    requests: Family<Labels, Counter>,
    answered: Counter,
    denials: Counter,
    panics: Counter,
    pub(super) in_flight: Gauge,
    latency: Histogram,
}

impl Route {
    pub fn new(
        path: String,
        purpose: Purpose,
        endpoint: Box<dyn Endpoint>,
        health: &Arc<Health>,
        metrics: &Metrics,
    ) -> Self {
        let labels = vec![("webhook", path.clone())];
        metrics.requests.get_or_create_owned(&code_labels(&path, StatusCode::INTERNAL_SERVER_ERROR));
        Self {
            flag: Mutex::new((health.flag(SubjectKind::Webhook, None, (&path).into()), None)),
            requests: metrics.requests.clone(),
            answered: metrics.requests.get_or_create_owned(&code_labels(&path, StatusCode::OK)),
            denials: metrics.denials.get_or_create_owned(&labels),
            panics: if purpose == Purpose::Conversion { &metrics.conversion_panics } else { &metrics.panics }.clone(),
            in_flight: metrics.in_flight.get_or_create_owned(&labels),
            latency: metrics.latency.get_or_create_owned(&labels),
            path,
            purpose,
            endpoint,
        }
    }

    /// A failure, a panic or a hang costs this call alone.
    pub(super) async fn answer(&self, call: &Call<'_>) -> Answer {
        let timed_out = |_| {
            let error = Error::internal("the handler did not answer in time").reason(reason::TIMED_OUT);
            error.fix("find what it waits for; if it needs longer, raise Hook::timeout_seconds")
        };
        let answering =
            async { tokio::time::timeout_at(call.deadline, self.endpoint.answer(call)).await.map_err(timed_out)? };
        match catch_async(answering).await.map_err(classified) {
            Ok(answer) => {
                self.clear_after(HEALED_BY_SUCCESS_AFTER);
                answer
            }
            Err(error) => {
                self.panics.inc_by((error.reason_word() == reason::PANICKED).into());
                let (flag, failed_at) = &mut *self.flag.lock();
                flag.raise(&error);
                *failed_at = Some(Instant::now());
                let is_waiting = error.0.state == State::Waiting;
                let code = if is_waiting { StatusCode::SERVICE_UNAVAILABLE } else { StatusCode::INTERNAL_SERVER_ERROR };
                Answer::refusal(code, &clipped(format!("{}: {error}", error.reason_word())))
            }
        }
    }

    pub(super) fn count(&self, answer: &Answer, took: Duration) {
        match answer.response.status() {
            StatusCode::OK => self.answered.inc(),
            code => self.requests.get_or_create(&code_labels(&self.path, code)).inc(),
        };
        self.denials.inc_by(answer.is_denial.into());
        self.latency.observe(took.as_secs_f64());
    }

    pub(super) fn forget_old_trouble(&self) {
        self.clear_after(FORGOTTEN_AFTER);
    }

    fn clear_after(&self, calm: Duration) {
        let (flag, failed_at) = &mut *self.flag.lock();
        if failed_at.take_if(|at| at.elapsed() >= calm).is_some() {
            flag.clear();
        }
    }
}

fn code_labels(path: &str, code: StatusCode) -> Labels {
    vec![("webhook", path.into()), ("code", code.as_str().into())]
}
