//! A handler's answer, and its form on the wire. No I/O.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;
use serde_json::{Value, json};

use super::request::{Review, member};

/// A handler's answer. It allows the request unless it holds a denial or a field error.
///
/// Field errors are reported together, as the API server reports its own.
///
/// ```
/// # use unwedge::webhook::Verdict;
/// # let (old_class, class, size) = (Some("fast"), "fast", 0);
/// let mut verdict = Verdict::allow();
/// if size == 0 {
///     verdict.invalid("spec.size", "must be at least 1");
/// }
/// verdict.immutable("spec.class", old_class, class);
/// verdict.warn("spec.zone is deprecated; use spec.zones");
/// assert!(!verdict.is_allowed());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use = "a verdict counts only if the handler returns it"]
pub struct Verdict {
    denial: Option<Denial>,
    fields: Vec<FieldError>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Denial {
    code: u16,
    reason: String,
    message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct FieldError {
    field: String,
    reason: &'static str,
    message: String,
}

impl Verdict {
    /// Allows the request, until something is added that does not.
    pub fn allow() -> Self {
        Self { denial: None, fields: Vec::new(), warnings: Vec::new() }
    }

    /// Denies the request with an HTTP code from 400 up, and a reason such as `Forbidden` or `Conflict`.
    pub fn deny(code: u16, reason: &str, message: impl Into<String>) -> Self {
        Self { denial: Some(Denial { code, reason: reason.into(), message: message.into() }), ..Self::allow() }
    }

    /// Says that the field at a path, such as `spec.ports[2].name`, has a wrong value, and what it must be.
    pub fn invalid(&mut self, path: impl Into<String>, message: impl Into<String>) {
        self.fields.push(FieldError { field: path.into(), reason: "FieldValueInvalid", message: message.into() });
    }

    /// Says that a field must be set.
    pub fn required(&mut self, path: impl Into<String>) {
        self.fields.push(FieldError {
            field: path.into(),
            reason: "FieldValueRequired",
            message: "must be set".into(),
        });
    }

    /// Refuses a change to a field. `old` is none for a creation. Neither value is shown, since it may be secret.
    pub fn immutable<V: PartialEq>(&mut self, path: impl Into<String>, old: Option<V>, new: V) {
        if old.is_some_and(|old| old != new) {
            let message = "cannot be changed; delete the object and create it anew".into();
            self.fields.push(FieldError { field: path.into(), reason: "FieldValueForbidden", message });
        }
    }

    /// Adds a warning, which kubectl prints whether or not the request is allowed.
    pub fn warn(&mut self, warning: impl AsRef<str>) {
        // The server drops a warning that holds a control character.
        let lines = warning.as_ref().lines().map(|line| line.replace(char::is_control, " "));
        self.warnings.extend(lines.filter(|line| !line.trim().is_empty()));
    }

    /// Whether it lets the request through.
    pub fn is_allowed(&self) -> bool {
        self.denial.is_none() && self.fields.is_empty()
    }

    /// The AdmissionReview that answers `review`. The patch is sent only if the request is allowed.
    pub(super) fn answer(&self, review: &Review<'_>, patch: Option<&[u8]>) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer<'a> {
            api_version: &'a str,
            kind: &'a str,
            response: Response<'a>,
        }
        #[derive(Serialize)]
        #[serde(rename_all = "camelCase")]
        struct Response<'a> {
            uid: &'a str,
            allowed: bool,
            #[serde(skip_serializing_if = "Option::is_none")]
            status: Option<Value>,
            #[serde(skip_serializing_if = "Option::is_none")]
            patch_type: Option<&'a str>,
            #[serde(skip_serializing_if = "Option::is_none")]
            patch: Option<String>,
            #[serde(skip_serializing_if = "<[_]>::is_empty")]
            warnings: &'a [String],
        }
        let allowed = self.is_allowed();
        let patch = patch.filter(|_| allowed).map(|patch| BASE64_STANDARD.encode(patch));
        let response = Response {
            uid: &review.uid,
            allowed,
            status: (!allowed).then(|| self.status(review)),
            patch_type: patch.as_ref().map(|_| "JSONPatch"),
            patch,
            warnings: &self.warnings,
        };
        serde_json::to_vec(&Answer { api_version: &review.api_version, kind: "AdmissionReview", response })
    }

    fn status(&self, review: &Review<'_>) -> Value {
        let denial = self.denial.as_ref();
        let (code, reason) = denial.map_or((422, "Invalid"), |denial| (denial.code, &*denial.reason));
        let fields = self.fields.iter().map(|error| format!("{}: {}", error.field, error.message));
        let parts: Vec<_> = denial.map(|denial| denial.message.clone()).into_iter().chain(fields).collect();
        let mut status = json!({"status": "Failure", "code": code, "reason": reason, "message": parts.join("; ")});
        if !self.fields.is_empty() {
            let [group, kind] = ["group", "kind"].map(|name| member(review.kind, name));
            status["details"] = json!({"group": group, "kind": kind, "name": review.name, "causes": self.fields});
        }
        status
    }
}
