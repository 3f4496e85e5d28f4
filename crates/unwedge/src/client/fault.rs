//! Sorts what can go wrong with a call by its cause, and names the fix.

use std::{error::Error as StdError, sync::Arc, time::Duration};

use http::{Method, header, response::Parts};
use kube::core::Status;

use crate::error::{self, Error, Retry, reason};

/// A proxy's error page can be long, and a `Retry-After` of hours would be as good as stuck.
const MAX_PLAIN_BYTES: usize = 300;
const MAX_RETRY_AFTER_SECONDS: u32 = 600;
const PRIORITY_LEVEL: &str = "x-kubernetes-pf-prioritylevel-uid";

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Fault {
    pub reason: &'static str,
    message: String,
    fix: Option<String>,
    /// What the server said, if it answered.
    pub status: Option<Box<Status>>,
    /// Nothing was heard for many seconds, so anything may have happened to the server.
    pub was_silent: bool,
    /// For a 429 for want of room: the UID of the priority level, or nothing if another limiter sent it.
    pub full_level: Option<Arc<str>>,
}

impl Fault {
    fn new(reason: &'static str, message: String, fix: Option<&str>) -> Self {
        Self { reason, message, fix: fix.map(Into::into), status: None, was_silent: false, full_level: None }
    }

    pub fn unreachable(error: &(dyn StdError + 'static)) -> Self {
        if error.is::<kube::client::AuthError>() {
            return Self::no_credentials(Error::internal(error::chain(error)));
        }
        let mut fault = Self::lost(&error::chain(error));
        if error::sources(error).any(|it| matches!(it.downcast_ref(), Some(rustls::Error::InvalidCertificate(_)))) {
            fault.fix =
                Some("check the kubeconfig's certificate-authority and server, and this machine's clock".into());
        }
        fault
    }

    pub fn lost(what: &str) -> Self {
        let fix = "check that the API server is up, and the network and any proxy in between";
        Self::new(reason::UNREACHABLE, format!("cannot reach the API server: {what}"), Some(fix))
    }

    pub fn silence(what: &str) -> Self {
        Self { was_silent: true, ..Self::lost(what) }
    }

    pub fn no_credentials(error: Error) -> Self {
        Self::new(reason::UNAUTHORIZED, error.to_string(), error.0.fix.as_deref())
    }

    pub fn malformed(error: &(dyn StdError + 'static)) -> Self {
        Self::new(reason::FAILED, format!("the API server's answer makes no sense: {}", error::chain(error)), None)
    }

    pub(super) fn not_owner(method: &Method, path: &str, why: &str, fix: Option<&str>) -> Self {
        Self::new(reason::NOT_OWNER, format!("{method} {path} was not sent: {why}"), fix)
    }

    pub fn type_missing(what: &str) -> Self {
        let fix = "install its CustomResourceDefinition, with that version served";
        Self::new(reason::TYPE_MISSING, format!("the API server does not serve {what}"), Some(fix))
    }

    /// An answer with a status from 400 up.
    pub(super) fn refusal(method: &Method, path: &str, head: &Parts, body: &[u8]) -> Self {
        let parsed = serde_json::from_slice::<Status>(body).ok().filter(Status::is_failure);
        // A limiter answers in plain text. A Status is about the one type or object, such as a cache that is starting.
        let level = || head.headers.get(PRIORITY_LEVEL).and_then(|uid| uid.to_str().ok()).unwrap_or_default().into();
        let full_level = (head.status == 429 && parsed.is_none()).then(level);
        let mut status = parsed.unwrap_or_else(|| {
            let text = String::from_utf8_lossy(&body[..body.len().min(MAX_PLAIN_BYTES)]);
            Status::failure(&format!("{}: {}", head.status, text.trim()), "")
        });
        status.code = head.status.as_u16();
        let retry_after = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        if let Some(seconds) = retry_after {
            status.details.get_or_insert_with(no_details).retry_after_seconds = seconds;
        }
        if status.code == 404 && status.details.as_ref().is_none_or(|details| details.name.is_empty()) {
            return Self::type_missing(path);
        }
        if method != Method::GET && path.starts_with("/api/v1/") && path.split('/').nth(5) == Some("secrets") {
            withhold_values(&mut status);
        }
        Self { full_level, ..Self::of_status(status) }
    }

    pub fn of_status(status: Status) -> Self {
        let (reason, fix) = match status.code {
            401 => (reason::UNAUTHORIZED, Some("check that the ServiceAccount exists and its token is current".into())),
            403 => (reason::FORBIDDEN, grant_for(&status.message)),
            429 => (reason::THROTTLED, Some("if it lasts, give the account's FlowSchema more room".into())),
            502..=504 => (reason::UNREACHABLE, None),
            _ => (reason::FAILED, None),
        };
        let message = match status.code {
            401 => "the API server does not accept the operator's credentials".into(),
            _ => status.message.clone(),
        };
        Self { reason, message, fix, status: Some(status.boxed()), was_silent: false, full_level: None }
    }

    /// The API error in a chain of causes, ours or kube's.
    pub fn behind(error: &Error) -> Option<Self> {
        error.sources().find_map(|source| match source.downcast_ref() {
            Some(kube::Error::Api(status)) => Some(Self::of_status((**status).clone())),
            _ => source.downcast_ref::<Self>().cloned(),
        })
    }

    pub fn code(&self) -> Option<u16> {
        self.status.as_ref().map(|status| status.code)
    }

    pub fn retry_after(&self) -> Option<Duration> {
        let seconds = self.status.as_ref()?.details.as_ref()?.retry_after_seconds;
        (seconds > 0).then(|| Duration::from_secs(seconds.min(MAX_RETRY_AFTER_SECONDS).into()))
    }

    /// The server has no history for the resourceVersion that was asked for: it is too old, or from its future.
    pub fn is_expired(&self) -> bool {
        let causes = self.status.iter().flat_map(|status| &status.details).flat_map(|details| &details.causes);
        self.code() == Some(410) || causes.into_iter().any(|cause| cause.reason == "ResourceVersionTooLarge")
    }

    /// The server refused this one request for what it holds or where it goes, and no grant would mend that.
    pub fn is_about_the_object(&self) -> bool {
        matches!(self.code(), Some(400 | 404 | 409 | 413 | 422)) || (self.code() == Some(403) && self.fix.is_none())
    }

    pub fn into_error(self) -> Error {
        classified(Error::internal(self))
    }
}

impl Error {
    /// The HTTP status with which the API server refused, if that is among the causes.
    pub fn status_code(&self) -> Option<u16> {
        Fault::behind(self)?.code()
    }
}

/// Fills in the reason, the fix and the pace of an error whose chain holds an API error.
pub(crate) fn classified(mut error: Error) -> Error {
    let Some(fault) = Fault::behind(&error) else { return error };
    if error.0.retry == Retry::Paced {
        if let Some(pause) = fault.retry_after() {
            error.0.retry = Retry::After(pause);
        } else if fault.code() == Some(409) {
            error.0.retry = Retry::Conflict;
        }
    }
    error.0.reason.get_or_insert(fault.reason);
    error.0.fix = error.0.fix.take().or(fault.fix);
    error
}

/// Reads RBAC's refusal. Quotas and admission refuse with 403 as well, and no grant mends those.
fn grant_for(message: &str) -> Option<String> {
    let (_, rest) = message.split_once("User \"")?;
    let (user, rest) = rest.split_once("\" cannot ")?;
    let (verb, rest) = rest.split_once(" resource \"")?;
    let (resource, rest) = rest.split_once("\" in API group \"")?;
    let (group, rest) = rest.split_once('"')?;
    let namespace = rest.strip_prefix(" in the namespace \"").and_then(|rest| Some(rest.split_once('"')?.0));
    let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let target = super::Resource::new(group, plural).with_subresource(subresource);
    let place = namespace.map_or("cluster-wide".into(), |namespace| format!("in namespace {namespace}"));
    Some(format!("grant {user} the verb {verb} on {target} {place}; applying the operator's manifests again does that"))
}

/// Validation and admission quote what they refuse, so of a Secret only the names of the fields are kept.
fn withhold_values(status: &mut Status) {
    if matches!(status.code, 401 | 404 | 409 | 429) || (status.code == 403 && grant_for(&status.message).is_some()) {
        return;
    }
    let mut fields = String::new();
    for cause in status.details.iter_mut().flat_map(|details| &mut details.causes) {
        cause.message.clear();
        fields += &format!("; {} {}", cause.field, cause.reason);
    }
    let (code, reason) = (status.code, &status.reason);
    status.message =
        format!("the Secret was refused ({code} {reason}{fields}); the server's words may hold its values");
}

fn no_details() -> kube::core::response::StatusDetails {
    let [name, group, kind, uid] = Default::default();
    kube::core::response::StatusDetails { name, group, kind, uid, causes: Vec::new(), retry_after_seconds: 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_by_rbac_names_the_grant() {
        let cases = [
            (
                r#"x is forbidden: User "me" cannot patch resource "cats/status" in API group "a.io" in the namespace "n""#,
                Some("grant me the verb patch on cats.a.io/status in namespace n;"),
            ),
            (
                r#"pods is forbidden: User "me" cannot list resource "pods" in API group "" at the cluster scope"#,
                Some("grant me the verb list on pods cluster-wide;"),
            ),
            (r#"pods "x" is forbidden: exceeded quota: q"#, None),
        ];
        for (message, expected) in cases {
            let fix = grant_for(message);
            assert_eq!(fix.as_deref().and_then(|fix| fix.split_inclusive(';').next()), expected);
        }
    }
}
