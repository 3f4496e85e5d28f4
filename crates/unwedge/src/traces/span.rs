//! The spans, and all that they hold.

use futures::future::Either;
use http::{HeaderName, HeaderValue, Request, StatusCode, Uri};
use opentelemetry::{
    Context, KeyValue,
    context::FutureExt,
    trace::{SpanBuilder, SpanKind, Status, TraceContextExt},
};

use super::export::TRACER;
use crate::{error::Error, key::Key, status::State};

const OUTCOME: &str = "unwedge.outcome";
const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// Empty, and free, unless there is a collector.
pub(crate) struct Span(Option<Context>);

impl Span {
    /// A child of the span that the calling code runs under, if there is one.
    fn start(describe: impl FnOnce() -> SpanBuilder) -> Self {
        Self(TRACER.get().map(|tracer| Context::current_with_span(describe().start(tracer))))
    }

    pub fn pass(controller: &str, key: &Key, id: u64) -> Self {
        Self::start(|| {
            let namespace = key.namespace().map(|namespace| KeyValue::new("unwedge.namespace", namespace.to_owned()));
            let attributes = [
                KeyValue::new("unwedge.controller", controller.to_owned()),
                KeyValue::new("unwedge.name", key.name().to_owned()),
                KeyValue::new("unwedge.pass", format!("{id:016x}")),
            ];
            SpanBuilder::from_name(format!("pass {controller}"))
                .with_attributes(attributes.into_iter().chain(namespace))
        })
    }

    /// Makes this the parent of the spans that `work` starts.
    pub fn over<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        match &self.0 {
            Some(context) => Either::Left(work.with_context(context.clone())),
            None => Either::Right(work),
        }
    }

    pub fn end_pass(mut self, error: Option<&Error>) {
        let Some(context) = self.0.take() else { return };
        let span = context.span();
        span.set_attribute(KeyValue::new(OUTCOME, error.map_or("done", |error| error.0.state.as_str())));
        if let Some(error) = error {
            span.set_attribute(KeyValue::new("unwedge.reason", error.reason_word()));
            span.set_attributes(
                error.0.origin.iter().map(|origin| KeyValue::new("unwedge.origin", origin.to_string())),
            );
            if error.0.state != State::Waiting {
                span.set_status(Status::error(error.reason_word()));
            }
        }
        span.end();
    }

    /// Also tells the server which span the request belongs to.
    pub fn call<B>(request: &mut Request<B>, server: &str) -> Self {
        let started = Self::start(|| {
            let attributes = [
                KeyValue::new("http.request.method", request.method().to_string()),
                KeyValue::new("url.path", request.uri().path().to_owned()),
                KeyValue::new("unwedge.server", server.to_owned()),
            ];
            let name = call_name(request.method().as_str(), request.uri());
            SpanBuilder::from_name(name).with_kind(SpanKind::Client).with_attributes(attributes)
        });
        if let Some(span) = started.0.as_ref().map(Context::span) {
            let ids = span.span_context();
            let parent = format!("00-{}-{}-{:02x}", ids.trace_id(), ids.span_id(), u8::from(ids.is_sampled()));
            request.headers_mut().extend(HeaderValue::try_from(parent).map(|value| (TRACEPARENT, value)));
        }
        started
    }

    /// With the status of the answer, or the reason why there was none.
    pub fn end_call(mut self, answer: Result<StatusCode, &'static str>) {
        let Some(context) = self.0.take() else { return };
        let span = context.span();
        span.set_attributes(answer.map(|code| KeyValue::new("http.response.status_code", i64::from(code.as_u16()))));
        let failure = match &answer {
            Ok(code) => (code.as_u16() >= 400).then(|| code.as_str()),
            Err(reason) => Some(*reason),
        };
        if let Some(failure) = failure {
            span.set_attribute(KeyValue::new("error.type", failure.to_owned()));
            span.set_status(Status::error(failure.to_owned()));
        }
        span.end();
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        if let Some(context) = &self.0 {
            context.span().set_attribute(KeyValue::new(OUTCOME, "cancelled"));
        }
    }
}

/// Such as `PATCH widgets/status`. Collectors group by name, so it holds no object's.
fn call_name(method: &str, uri: &Uri) -> String {
    let is_watch = uri.query().unwrap_or_default().split('&').any(|pair| matches!(pair, "watch=true" | "watch=1"));
    let verb = if is_watch { "WATCH" } else { method };
    let segments: Vec<_> = uri.path().split('/').skip(1).collect();
    let below_version = match &segments[..] {
        ["api", _, rest @ ..] | ["apis", _, _, rest @ ..] => rest,
        _ => &[],
    };
    match below_version {
        ["namespaces", _, part @ ("status" | "finalize")] => format!("{verb} namespaces/{part}"),
        ["namespaces", _, plural, _, part, ..] => format!("{verb} {plural}/{part}"),
        ["namespaces", _, plural, ..] | [plural] | [plural, _] => format!("{verb} {plural}"),
        [plural, _, part, ..] => format!("{verb} {plural}/{part}"),
        [] => verb.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_named_by_its_type_and_never_by_its_object() {
        for (uri, name) in [
            ("/api/v1/namespaces/n/pods/p/log", "GET pods/log"),
            ("/api/v1/namespaces/n/secrets/s", "GET secrets"),
            ("/api/v1/namespaces/n", "GET namespaces"),
            ("/api/v1/namespaces/n/status", "GET namespaces/status"),
            ("/api/v1/nodes/n/proxy/any/path", "GET nodes/proxy"),
            ("/apis/a.io/v1/cats?limit=1&watch=true", "WATCH cats"),
            ("/apis/a.io/v1", "GET"),
            ("/version", "GET"),
        ] {
            assert_eq!(call_name("GET", &Uri::from_static(uri)), name);
        }
    }
}
