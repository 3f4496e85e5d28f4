//! Traces over OTLP: a span for each pass and each API call.
//!
//! Spans do not go through `tracing`, so that they depend neither on the log's level nor on its subscriber, and hold
//! only what is named here: never a message, a body or a header.

#[cfg(not(feature = "otlp"))]
mod absent;
#[cfg(feature = "otlp")]
mod export;
#[cfg(feature = "otlp")]
mod span;

#[cfg(not(feature = "otlp"))]
pub(crate) use absent::{Export, Span};
#[cfg(feature = "otlp")]
pub(crate) use {export::Export, span::Span};

/// The variable that names the collector, and its value. None unless the environment asks for traces.
fn endpoint() -> Option<(String, String)> {
    let says = |name, word: &str| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
    exporter_setting("ENDPOINT").filter(|_| !says("OTEL_SDK_DISABLED", "true") && !says("OTEL_TRACES_EXPORTER", "none"))
}

/// The variable for traces goes before the one for all signals.
fn exporter_setting(setting: &str) -> Option<(String, String)> {
    let names = ["TRACES_", ""].map(|signal| format!("OTEL_EXPORTER_OTLP_{signal}{setting}"));
    names.into_iter().find_map(|name| variable(&name).map(|value| (name, value)))
}

/// An empty one counts as unset.
fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}
