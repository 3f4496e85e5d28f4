//! Who may write. Every request passes here, so a raw client is held to the same rule as a handle.

use std::{sync::Arc, time::Instant};

use http::{Method, Request, header};
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;

use super::Fault;

/// These keep the election going, or only ask a question.
const EXEMPT_PATHS: [&str; 3] =
    ["/apis/coordination.k8s.io/", "/apis/authentication.k8s.io/", "/apis/authorization.k8s.io/"];

/// The Lease behind a pass.
pub(crate) trait Fence: Send + Sync {
    /// False once no write may be sent. Otherwise `end_write` follows.
    fn begin_write(&self, now: Instant) -> bool;
    /// A write that is not `settled` may still land.
    fn end_write(&self, begun: Instant, is_settled: bool);
}

#[derive(Clone)]
pub(crate) enum Authority {
    Unguarded,
    /// A pass, for as long as its Lease lasts.
    Leased(Arc<dyn Fence>),
    /// Code that runs on every replica at once: the server must be able to refuse all but one.
    Conditional,
    ReadOnly,
}

tokio::task_local! {
    static AUTHORITY: Authority;
}

impl Authority {
    pub fn over<F: Future>(self, work: F) -> impl Future<Output = F::Output> {
        AUTHORITY.scope(self, work)
    }
}

/// A write under a Lease, from its sending to its answer.
pub(super) struct InFlight {
    fence: Arc<dyn Fence>,
    begun: Instant,
    pub is_settled: bool,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.fence.end_write(self.begun, self.is_settled);
    }
}

pub(super) async fn admit(request: &mut Request<Body>) -> Result<Option<InFlight>, Fault> {
    // An exec is a GET.
    let is_read = request.method() == Method::GET && !request.headers().contains_key(header::UPGRADE);
    if is_read || EXEMPT_PATHS.iter().any(|path| request.uri().path().starts_with(path)) {
        return Ok(None);
    }
    let (authority, begun) = (AUTHORITY.try_with(Clone::clone).unwrap_or(Authority::Unguarded), Instant::now());
    let (why, fix) = match &authority {
        Authority::Unguarded => return Ok(None),
        Authority::Leased(fence) if fence.begin_write(begun) => {
            return Ok(Some(InFlight { fence: fence.clone(), begun, is_settled: false }));
        }
        Authority::Leased(_) => ("this replica no longer holds the Lease of the pass's key", None),
        Authority::Conditional => (
            "every replica runs this code, so it may only create, or write with a resourceVersion",
            Some("give the write the resourceVersion that was read, or enqueue a key and write in its pass"),
        ),
        Authority::ReadOnly => ("an observer may not write", Some("write in the pass itself")),
    };
    let bytes = request.body_mut().collect().await.map_err(|error| Fault::malformed(&error))?.to_bytes();
    let body = serde_json::from_slice(&bytes).unwrap_or_default();
    *request.body_mut() = bytes.into();
    let is_allowed = is_dry_run(request, &body)
        || (matches!(authority, Authority::Conditional) && is_conditional(request.method(), &body));
    if is_allowed { Ok(None) } else { Err(Fault::not_owner(request.method(), request.uri().path(), why, fix)) }
}

fn is_dry_run(request: &Request<Body>, body: &Value) -> bool {
    // The server reads a deletion's options from its body, if it has one.
    if request.method() == Method::DELETE && !body.is_null() {
        return body["dryRun"][0] == "All";
    }
    let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    query.any(|(name, value)| name == "dryRun" && value == "All") && !request.headers().contains_key(header::UPGRADE)
}

fn is_conditional(method: &Method, body: &Value) -> bool {
    let is_given = |version: &Value| version.as_str().is_some_and(|version| !version.is_empty());
    match (method, body) {
        (&Method::POST, _) => true,
        (&Method::DELETE, _) => is_given(&body["preconditions"]["resourceVersion"]),
        (_, Value::Array(json_patch)) => {
            json_patch.iter().any(|step| step["path"] == "/metadata/resourceVersion" && is_given(&step["value"]))
        }
        _ => is_given(&body["metadata"]["resourceVersion"]),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn code_with_no_lease_may_send_only_what_is_safe_to_repeat() {
        let (map, versioned) = ("/api/v1/namespaces/n/configmaps/m", json!({"metadata": {"resourceVersion": "7"}}));
        let tested = json!([{"op": "test", "path": "/metadata/resourceVersion", "value": "7"}]);
        let cases = [
            ("GET", map, json!(null), true, true),
            ("PATCH", "/apis/coordination.k8s.io/v1/namespaces/n/leases/l", json!({}), true, true),
            ("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", json!({}), true, true),
            ("PUT", &format!("{map}?dryRun=All"), json!({}), true, true),
            ("DELETE", map, json!({"dryRun": ["All"]}), true, true),
            ("DELETE", &format!("{map}?dryRun=All"), json!({}), false, false),
            ("POST", map, json!({}), true, false),
            ("PUT", map, versioned.clone(), true, false),
            ("PATCH", map, versioned, true, false),
            ("PATCH", map, tested, true, false),
            ("DELETE", map, json!({"preconditions": {"resourceVersion": "7"}}), true, false),
            ("DELETE", map, json!({"preconditions": {"uid": "u"}}), false, false),
            ("PUT", map, json!({"metadata": {"resourceVersion": ""}}), false, false),
            ("PATCH", map, json!([{"op": "remove", "path": "/data"}]), false, false),
        ];
        for (method, uri, body, if_conditional, if_read_only) in cases {
            for (authority, expected) in [(Authority::Conditional, if_conditional), (Authority::ReadOnly, if_read_only)]
            {
                let sent = body.to_string().into_bytes();
                let mut request = Request::builder().method(method).uri(uri).body(sent.clone().into()).unwrap();
                assert_eq!(authority.over(admit(&mut request)).await.is_ok(), expected, "{method} {uri} {body}");
                assert_eq!(request.into_body().collect_bytes().await.unwrap(), sent);
            }
        }
        let mut exec = Request::get("/exec").header(header::UPGRADE, "websocket").body(Body::empty()).unwrap();
        assert!(Authority::Conditional.over(admit(&mut exec)).await.is_err());
    }
}
