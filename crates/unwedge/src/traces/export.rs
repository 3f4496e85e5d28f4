//! Sends spans to the collector, in batches, from the SDK's own thread. A pass only puts them into a bounded queue.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use opentelemetry::{InstrumentationScope, KeyValue, trace::TracerProvider};
use opentelemetry_otlp::WithExportConfig;
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{SdkTracer, SdkTracerProvider, SpanData, SpanExporter},
};
use parking_lot::Mutex;
use reqwest::Url;

use super::{endpoint, exporter_setting, variable};
use crate::{
    error::{Error, Result},
    health::{Flag, Health},
    status::SubjectKind,
};

const TRACES_LOST: &str = "TracesLost";
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

/// Set only if there is a collector.
pub(super) static TRACER: OnceLock<SdkTracer> = OnceLock::new();

pub(crate) enum Export {
    Off,
    On(SdkTracerProvider),
    /// Such variables are often set for a whole cluster, so a bad one is a problem and does not stop the start.
    Misconfigured {
        _problem: Flag,
    },
}

impl Export {
    pub fn start(operator: &str, replica: &str, health: &Arc<Health>) -> Self {
        let Some((variable, url)) = endpoint() else { return Self::Off };
        let mut flag = health.flag(SubjectKind::Task, None, "traces".into());
        let (exporter, collector) = match exporter(&variable, &url) {
            Ok(built) => built,
            Err(error) => {
                flag.raise(&lost(error));
                return Self::Misconfigured { _problem: flag };
            }
        };
        tracing::info!(collector, "sending traces");
        let provider = SdkTracerProvider::builder()
            .with_resource(resource(operator, replica))
            .with_batch_exporter(Reporting { exporter, collector, flag: Mutex::new(flag) })
            .build();
        let scope = InstrumentationScope::builder("unwedge").with_version(env!("CARGO_PKG_VERSION")).build();
        TRACER.get_or_init(|| provider.tracer_with_scope(scope));
        // For the author's own spans.
        opentelemetry::global::set_tracer_provider(provider.clone());
        Self::On(provider)
    }

    /// Sends what is queued. It blocks, but not for long.
    pub fn finish(&self) {
        if let Self::On(provider) = self
            && provider.shutdown_with_timeout(LONGEST_FLUSH).is_err()
        {
            tracing::warn!("the last spans are lost: the collector did not take them within {LONGEST_FLUSH:?}");
        }
    }
}

/// The exporter, and the collector's address without any password or token that its URL holds.
fn exporter(variable: &str, url: &str) -> Result<(opentelemetry_otlp::SpanExporter, String)> {
    let refuse = |message: String, fix| Err(Error::internal(message).fix(fix));
    let Some(mut url) = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https")) else {
        return refuse(format!("{variable} is not an HTTP URL"), "write it as http://HOST:4318");
    };
    if !variable.contains("_TRACES_") {
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
    }
    if let Some((name, protocol)) = exporter_setting("PROTOCOL")
        && !protocol.eq_ignore_ascii_case("http/protobuf")
    {
        let fix = "set it to http/protobuf, and use the collector's HTTP port, usually 4318";
        return refuse(format!("{name} is {protocol}, which this operator does not speak"), fix);
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().with_endpoint(url.as_str()).build();
    let exporter = exporter.map_err(|error| Error::internal(error).fix("mend the OTEL_EXPORTER_OTLP_ variables"))?;
    Ok((exporter, url.origin().ascii_serialization()))
}

/// Of two attributes with one key, the later holds.
fn resource(operator: &str, replica: &str) -> Resource {
    Resource::builder_empty()
        .with_service_name(operator.to_owned())
        .with_attribute(KeyValue::new("service.instance.id", replica.to_owned()))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)))
        .build()
}

/// It waits rather than fails, since a restart would not help and `--restart-after` must not ask for one.
fn lost(error: Error) -> Error {
    error.reason(TRACES_LOST).waiting()
}

/// Keeps the record of trouble in step with the latest export.
struct Reporting {
    exporter: opentelemetry_otlp::SpanExporter,
    collector: String,
    flag: Mutex<Flag>,
}

impl SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let exported = self.exporter.export(batch).await;
        let why = match &exported {
            Ok(()) => {
                self.flag.lock().clear();
                return exported;
            }
            Err(OTelSdkError::InternalFailure(why)) => why.clone(),
            Err(other) => other.to_string(),
        };
        let error = Error::internal(format!("cannot send spans to {}: {why}", self.collector));
        self.flag.lock().raise(&lost(error).fix("check that the collector is up, and takes OTLP over HTTP there"));
        exported
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}

impl fmt::Debug for Reporting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.collector)
    }
}
