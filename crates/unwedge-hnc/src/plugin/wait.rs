//! Waits for the manager to act on an anchor.

use std::time::Duration;

use anyhow::{Result, bail};
use kube::Api;
use tokio::time::{Instant, sleep};

use super::{cluster::refused, connection::duration};
use crate::api::SubnamespaceAnchor;

const LOOK_AGAIN: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Wait {
    /// Return only once the anchor is Ready: the namespace has its labels and its copies
    #[arg(long)]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    timeout: Duration,
}

impl Wait {
    /// Until `lack` finds nothing to complain of. Its last complaint is the error, with the time that has passed.
    pub async fn until(&self, mut lack: impl AsyncFnMut() -> Result<Option<(String, String)>>) -> Result<()> {
        let begun = Instant::now();
        while let Some((what, why)) = lack().await? {
            if begun.elapsed() >= self.timeout {
                bail!("Error: {what} after {:?}; {why}", self.timeout);
            }
            sleep(LOOK_AGAIN.max(begun.elapsed() / 20).min(Duration::from_secs(1))).await;
        }
        Ok(())
    }

    /// Returns at once without `--wait`.
    pub async fn until_ready(&self, anchors: &Api<SubnamespaceAnchor>, name: &str) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        self.until(async || {
            let anchor = anchors.get(name).await.map_err(|error| refused("read subnamespace anchor", &error))?;
            let is_current = anchor.status.observed_generation == anchor.metadata.generation;
            let what = match &*anchor.status.status {
                // HNC's own CRD has no room for the condition.
                "Ok" if anchor.ready().is_none() || (anchor.was_ready() && is_current) => return Ok(None),
                "Ok" => "is not ready",
                "" | "Missing" => "does not exist",
                state => bail!("Error: the anchor is in the state {state}; choose another name"),
            };
            Ok(Some((format!("{name:?} {what}"), reason(&anchor))))
        })
        .await
    }
}

pub fn reason(anchor: &SubnamespaceAnchor) -> String {
    let given = anchor.ready().filter(|_| !anchor.was_ready()).map(|it| format!("{}: {}", it.reason, it.message));
    given.unwrap_or("ask `unwedge status` why".into())
}
