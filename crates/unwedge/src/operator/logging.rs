//! The log: text or JSON, one line an event, on standard error.

use std::{io::Write, sync::OnceLock};

use serde::Serializer;
use serde_json::Value;
use tracing::{
    Event, Level, Subscriber,
    field::{Field, Visit},
    span,
};
use tracing_subscriber::{
    Layer, Registry,
    filter::{Targets, filter_fn},
    fmt,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
    reload,
    util::SubscriberInitExt,
};

use super::args::LogFormat;
use crate::settings::LogLevels;

/// These log headers and bodies, so tokens and Secrets too. What they know reaches the log through our errors.
const SILENCED: [&str; 8] =
    ["h2", "hyper", "hyper_rustls", "hyper_util", "kube_client", "rustls", "tower", "tower_http"];

/// The means to change the levels, and the level of the command line.
static LEVELS: OnceLock<(reload::Handle<Targets, Registry>, Level)> = OnceLock::new();

/// Does nothing if the author has set up a subscriber already.
pub(super) fn start(format: LogFormat, level: Level) {
    let text = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => text.with_ansi(false).boxed(),
        LogFormat::Json => JsonLines.boxed(),
    };
    // Each call site remembers the verdict until the next reload, so a line that is off takes no lock.
    let (levels, handle) = reload::Layer::new(targets(&LogLevels::default(), level));
    let silence = filter_fn(|line| !is_silenced(line.target()));
    if tracing_subscriber::registry().with(levels).with(silence).with(lines).try_init().is_ok() {
        LEVELS.get_or_init(|| (handle, level));
    }
}

pub(super) fn set_levels(levels: &LogLevels) {
    match LEVELS.get() {
        Some((handle, flag)) => drop(handle.reload(targets(levels, *flag))),
        None => tracing::warn!("the setting log-level has no effect, since this operator sets up its own log"),
    }
}

fn targets(levels: &LogLevels, flag: Level) -> Targets {
    Targets::new().with_default(levels.default.unwrap_or(flag.into())).with_targets(levels.modules.iter().cloned())
}

/// By the crate's whole name. `Targets` goes by prefix, and would silence an operator named `hypervisor` too.
fn is_silenced(target: &str) -> bool {
    target.split("::").next().is_some_and(|name| SILENCED.contains(&name))
}

/// Puts a span's fields beside the event's, so that one query finds an author's lines and ours. The stock format
/// nests them, and gives the span's own name the same key as the object's.
struct JsonLines;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for JsonLines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, cx: Context<'_, S>) {
        let mut fields = Fields::default();
        attributes.record(&mut fields);
        cx.span(id).into_iter().for_each(|span| span.extensions_mut().insert(std::mem::take(&mut fields)));
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, cx: Context<'_, S>) {
        if let Some(span) = cx.span(id) {
            span.extensions_mut().get_mut::<Fields>().into_iter().for_each(|fields| values.record(fields));
        }
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let (now, level) = (format!("{:.6}", jiff::Timestamp::now()), event.metadata().level().as_str());
        let mut fields = Fields(vec![("timestamp", now.into()), ("level", level.into()), ("message", "".into())]);
        for span in cx.event_scope(event).into_iter().flat_map(|scope| scope.from_root()) {
            for (name, value) in span.extensions().get::<Fields>().into_iter().flat_map(|fields| &fields.0) {
                fields.set(name, value.clone());
            }
        }
        event.record(&mut fields);
        let mut line = Vec::new();
        if serde_json::Serializer::new(&mut line).collect_map(fields.0).is_ok() {
            line.push(b'\n');
            std::io::stderr().write_all(&line).ok();
        }
    }
}

#[derive(Default)]
struct Fields(Vec<(&'static str, Value)>);

impl Fields {
    fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        match self.0.iter_mut().find(|(known, _)| *known == name) {
            Some((_, known)) => *known = value.into(),
            None => self.0.push((name, value.into())),
        }
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field.name(), format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field.name(), value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field.name(), value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field.name(), value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field.name(), value);
    }

    fn record_f64(&mut self, field: &Field, value: f64) {
        self.set(field.name(), value);
    }
}
