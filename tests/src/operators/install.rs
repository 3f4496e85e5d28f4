//! An operator with all that an install can hold, and with text that looks like a template.

use serde::{Deserialize, Serialize};
use unwedge::Operator;

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "test.unwedge.dev", version = "v1", kind = "Letter", namespaced)]
pub struct LetterSpec {
    /// Such as `Dear {{ .Name }},` or {{{ fail "raw" }}}.
    ///
    /// ---
    /// {{- end }}
    text: String,
}

pub fn add(op: &mut Operator) {
    op.crd::<Letter>();
    super::settings::add(op, "speaker");
    super::webhooks::add(op, "conversion");
}
