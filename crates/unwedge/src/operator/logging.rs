use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use super::args::LogFormat;

/// These log headers and bodies, so tokens and Secrets too. What they know reaches the log through our errors.
const SILENCED: [&str; 6] = ["h2", "hyper", "hyper_util", "kube_client", "rustls", "tower"];

/// Does nothing if the author has set up a subscriber already.
pub(super) fn start(format: LogFormat, level: Level) {
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let levels = Targets::new().with_default(level).with_targets(SILENCED.map(|target| (target, LevelFilter::OFF)));
    tracing_subscriber::registry().with(lines).with(levels).try_init().ok();
}
