//! Which address answers what, and to whom.

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, StatusCode, header, request::Parts};
use prometheus_client::{encoding::prometheus_text, registry::Registry};

use super::{gauges, page, probes, reviews::Reviews};
use crate::{error::Result, key::Key, operator::vitals::Vitals};

pub(super) type Response = http::Response<String>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Access {
    Probes,
    /// `/metrics` and `/statusz` for anyone, which is for loopback addresses.
    Open,
    /// Both, over TLS, for callers whom the API server vouches for.
    Reviewed,
    /// `/metrics` for anyone. `/statusz` holds names and messages, so it stays closed.
    MetricsOnly,
}

impl Access {
    pub fn for_metrics(is_loopback: bool, secure: Option<bool>) -> Self {
        match (secure.unwrap_or(!is_loopback), is_loopback) {
            (true, _) => Self::Reviewed,
            (false, true) => Self::Open,
            (false, false) => Self::MetricsOnly,
        }
    }

    fn closes(self, path: &str) -> bool {
        self == Self::MetricsOnly && path != "/metrics"
    }
}

pub(super) struct Routes {
    pub vitals: Arc<Vitals>,
    pub reviews: Reviews,
    pub own_metrics: Registry,
}

impl Routes {
    pub async fn answer(&self, access: Access, request: Parts) -> Response {
        if ![Method::GET, Method::HEAD].contains(&request.method) {
            return plain(StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n");
        }
        if access == Access::Probes {
            return probes::answer(&self.vitals, &request.uri);
        }
        let path = request.uri.path();
        if !["/metrics", "/statusz"].contains(&path) {
            return plain(StatusCode::NOT_FOUND, "this address serves /metrics and /statusz\n");
        }
        if access.closes(path) {
            return plain(
                StatusCode::FORBIDDEN,
                "with --metrics-secure=false, /statusz is only on --local-bind-address\n",
            );
        }
        if access == Access::Reviewed
            && let Err(refusal) = self.reviews.admit(&request).await
        {
            return refusal;
        }
        let answer = if path == "/metrics" { self.metrics() } else { self.statusz(&request) };
        answer.unwrap_or_else(|error| plain(StatusCode::INTERNAL_SERVER_ERROR, format!("{error}\n")))
    }

    fn metrics(&self) -> Result<Response> {
        let mut text = String::new();
        prometheus_text::encode(&mut text, &gauges::read(&self.vitals.status(), self.vitals.env.caches.runtime()))?;
        prometheus_text::encode(&mut text, &self.vitals.env.health.metrics.registry)?;
        prometheus_text::encode(&mut text, &self.own_metrics)?;
        Ok(respond(StatusCode::OK, "text/plain; version=0.0.4; charset=utf-8", text))
    }

    fn statusz(&self, request: &Parts) -> Result<Response> {
        let mut status = self.vitals.status();
        let param = |name| params(&request.uri, name).next();
        let asked = match (param("resource"), param("name")) {
            (None, None) => None,
            (Some(resource), Some(name)) => {
                let key = Key::namespaced(&param("namespace").unwrap_or_default(), &name);
                status.object = self.vitals.object(&resource.to_lowercase(), &key);
                Some(format!("{resource} {key}"))
            }
            _ => {
                return Ok(plain(
                    StatusCode::BAD_REQUEST,
                    "ask for an object as ?resource=PLURAL.GROUP&namespace=NS&name=NAME\n",
                ));
            }
        };
        let code = if status.healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        let mut response = if wants_page(&request.headers) {
            let (policy, page) = page::render(&status, asked.as_deref())?;
            let mut response = respond(code, "text/html; charset=utf-8", page);
            response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy.try_into()?);
            response
        } else {
            respond(code, "application/json", serde_json::to_string_pretty(&status)? + "\n")
        };
        response.headers_mut().insert(header::VARY, HeaderValue::from_static("accept"));
        response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
        Ok(response)
    }
}

/// True if the caller names HTML, and ranks it above JSON.
fn wants_page(headers: &HeaderMap) -> bool {
    let rank = |wanted: &str| {
        let ranges = headers.get_all(header::ACCEPT).iter().filter_map(|value| value.to_str().ok());
        let mut ranges = ranges.flat_map(|list| list.split(',')).map(|range| range.split(';').map(str::trim));
        let quality = ranges.find_map(|mut parts| {
            let is_wanted = parts.next()?.eq_ignore_ascii_case(wanted);
            is_wanted.then(|| parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0))
        });
        quality.unwrap_or(0.0_f32)
    };
    rank("text/html") > rank("application/json")
}

pub(super) fn params<'a>(uri: &'a http::Uri, name: &'a str) -> impl Iterator<Item = String> + 'a {
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    pairs.filter(move |(other, _)| other == name).map(|(_, value)| value.into_owned())
}

pub(super) fn plain(code: StatusCode, text: impl Into<String>) -> Response {
    respond(code, "text/plain; charset=utf-8", text.into())
}

fn respond(code: StatusCode, content_type: &'static str, body: String) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = code;
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_who_prefers_html_gets_the_page() {
        let cases = [
            ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", true),
            ("application/json;q=0.5, Text/HTML", true),
            ("*/*", false),
            ("application/json, text/html", false),
            ("text/html; q=0", false),
        ];
        for (accept, expected) in cases {
            let headers = HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(accept))]);
            assert_eq!(wants_page(&headers), expected, "{accept}");
        }
    }

    /// Tests listen on loopback only, so the other addresses are decided here.
    #[test]
    fn off_loopback_statusz_is_never_open() {
        assert_eq!(Access::for_metrics(false, None), Access::Reviewed);
        assert_eq!(Access::for_metrics(false, Some(true)), Access::Reviewed);
        let insecure = Access::for_metrics(false, Some(false));
        assert!(insecure.closes("/statusz") && !insecure.closes("/metrics"));
    }
}
