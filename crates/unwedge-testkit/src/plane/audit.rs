//! The requests that the API server received.

use std::{collections::HashSet, fs};

use anyhow::{Context, Result};
use jiff::Timestamp;
use k8s_openapi::api::authorization::v1::{SubjectAccessReview, SubjectAccessReviewSpec};
use serde::Deserialize;

use super::ControlPlane;

pub(super) const LOG: &str = "audit.log";
pub(super) const POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: ['system:apiserver']}
- {level: Request, resources: [{group: authorization.k8s.io, resources: [subjectaccessreviews]}]}
- {level: Metadata}
";

/// One request, from the audit log. A field that does not apply is empty.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// Who sent it. Empty if the credentials were refused.
    pub user: String,
    /// The `User-Agent` header.
    pub user_agent: String,
    /// As RBAC spells it: `get`, `list`, `watch`, `create`, `update`, `patch`, `delete` or `deletecollection`.
    pub verb: String,
    /// The API group.
    pub group: String,
    /// The plural, such as `deployments`.
    pub resource: String,
    /// Such as `status`.
    pub subresource: String,
    /// The namespace.
    pub namespace: String,
    /// The object's name.
    pub name: String,
    /// The path and query.
    pub uri: String,
    /// The HTTP status of the answer.
    pub code: u16,
    /// When it arrived.
    pub time: Timestamp,
    /// What a SubjectAccessReview asked.
    pub review: Option<SubjectAccessReviewSpec>,
}

impl Request {
    /// Whether it asked for a change, granted or not.
    pub fn is_write(&self) -> bool {
        matches!(self.verb.as_str(), "create" | "update" | "patch" | "delete" | "deletecollection")
    }
}

impl ControlPlane {
    /// Every request so far but the server's own, in order of answer. A watch counts once, when it opens.
    ///
    /// The server writes an entry just after it answers, so wait for one that you expect.
    pub fn requests(&self) -> Result<Vec<Request>> {
        let log = fs::read(self.0.folder.join(LOG)).context("cannot read the audit log")?;
        // A line that does not parse is still being written, or was when the server was killed.
        let events = log.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice::<Event>(line).ok());
        let mut seen = HashSet::new();
        Ok(events.filter(|event| seen.insert(event.audit_id.clone())).map(Request::from).collect())
    }

    /// The [`requests`](Self::requests) of one user, such as `system:serviceaccount:NAMESPACE:NAME`.
    pub fn requests_by(&self, user: &str) -> Result<Vec<Request>> {
        Ok(self.requests()?.into_iter().filter(|request| request.user == user).collect())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Event {
    #[serde(rename = "auditID")]
    audit_id: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    verb: String,
    user: User,
    user_agent: String,
    object_ref: ObjectRef,
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
    request_object: Option<SubjectAccessReview>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ObjectRef {
    api_group: String,
    resource: String,
    subresource: String,
    namespace: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u16,
}

impl From<Event> for Request {
    fn from(event: Event) -> Self {
        let ObjectRef { api_group, resource, subresource, namespace, name } = event.object_ref;
        Self {
            user: event.user.username,
            user_agent: event.user_agent,
            verb: event.verb,
            group: api_group,
            resource,
            subresource,
            namespace,
            name,
            uri: event.request_uri,
            code: event.response_status.code,
            time: event.request_received_timestamp,
            review: event.request_object.map(|review| review.spec),
        }
    }
}
