//! kubectl's flags for reaching a cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use unwedge::plugin::KubectlFlags;

use super::cluster::Cluster;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection, as for kubectl")]
pub struct Connection {
    /// The namespace to work in
    #[arg(long, short, global = true)]
    pub namespace: Option<String>,
    /// How long to wait for each answer, such as 30s or 2m. Default: 60s
    #[arg(long, global = true, value_name = "DURATION", value_parser = duration)]
    pub request_timeout: Option<Duration>,
    #[command(flatten)]
    flags: KubectlFlags,
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let with_unit = || text.parse::<jiff::SignedDuration>().ok()?.try_into().ok();
    let seconds = text.parse::<u32>().ok().map(|seconds| Duration::from_secs(seconds.into()));
    seconds.or_else(with_unit).ok_or("write it as 30s or 2m")
}

impl Connection {
    pub async fn open(&self) -> Result<Cluster> {
        let mut config = self.flags.config().await.context("Error: cannot find a cluster")?;
        config.default_namespace = self.namespace.clone().unwrap_or(config.default_namespace);
        config.read_timeout = Some(self.request_timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|limit| !limit.is_zero());
        config.connect_timeout = config.connect_timeout.into_iter().chain(config.read_timeout).min();
        Ok(Cluster(config.try_into()?))
    }
}
