//! Faults in the cluster's history: compaction, and going back to a snapshot.

use std::{fs, io, path::Path};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ControlPlane;
use crate::host::Scratch;

/// `unwedge` in base64. The API server keeps its own keys under `/registry`.
const SPARE_KEY: &str = "dW53ZWRnZQ==";

/// All that etcd held at one moment.
pub struct Snapshot(Scratch);

impl ControlPlane {
    /// etcd's revision: no object has a higher resourceVersion.
    pub async fn revision(&self) -> Result<u64> {
        self.etcd("range", json!({"key": SPARE_KEY})).await
    }

    /// Writes to etcd until its revision is above this one. No object changes.
    pub async fn advance_revision_past(&self, revision: u64) -> Result<()> {
        while self.etcd("put", json!({"key": SPARE_KEY})).await? <= revision {}
        Ok(())
    }

    /// Drops all history, so that a watch from any earlier resourceVersion, or an earlier continue token, gets 410.
    ///
    /// It restarts the API server, whose watch cache holds history too.
    pub async fn compact(&self) -> Result<()> {
        self.stop_api_server().await;
        // A watch may resume from just before the oldest revision, so that must be one that no client has seen.
        self.advance_revision_past(self.revision().await? + 1).await?;
        self.etcd("compaction", json!({"revision": self.revision().await?, "physical": true})).await?;
        self.start_api_server().await
    }

    /// Copies etcd's data. No connection is disturbed.
    pub async fn snapshot(&self) -> Result<Snapshot> {
        let (servers, snapshot) = (self.0.servers.lock().await, Scratch::new()?);
        let etcd = servers.etcd.as_ref().context("etcd is not running")?;
        // What a paused etcd has on disk is what a crash would leave, and it recovers from that.
        etcd.pause()?;
        let copied = copy_data(&self.0.folder.join("etcd"), &snapshot.join("etcd"));
        etcd.signal(Signal::CONT)?;
        copied.context("cannot copy etcd's data")?;
        Ok(Snapshot(snapshot))
    }

    /// Takes etcd back to a snapshot, revision included, and restarts the servers.
    pub async fn restore(&self, snapshot: &Snapshot) -> Result<()> {
        let had_controller_manager = {
            let mut servers = self.0.servers.lock().await;
            let had_controller_manager = std::mem::take(&mut *servers).controller_manager.is_some();
            let data = self.0.folder.join("etcd");
            fs::remove_dir_all(&data)?;
            copy_data(&snapshot.0.join("etcd"), &data).context("cannot copy the snapshot")?;
            had_controller_manager
        };
        self.start_api_server().await?;
        if had_controller_manager {
            self.start_controller_manager().await?;
        }
        Ok(())
    }

    /// Returns the revision.
    pub(super) async fn etcd(&self, method: &str, request: Value) -> Result<u64> {
        let answer: Value = self.ask_etcd(method, request).await?;
        Ok(answer["header"]["revision"].as_str().context("etcd's answer has no revision")?.parse()?)
    }

    /// Calls etcd's JSON gateway, since not every set of binaries has etcdctl.
    pub(super) async fn ask_etcd<T: DeserializeOwned>(&self, method: &str, request: Value) -> Result<T> {
        let url = format!("http://{}/v3/kv/{method}", self.0.etcd_port.address);
        let response = self.http().post(url).body(request.to_string()).send().await?;
        let (status, body) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "etcd refused the {method}: {body}");
        Ok(serde_json::from_str(&body)?)
    }
}

fn copy_data(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            copy_data(&from, &to)?;
        } else if from.extension().is_none_or(|extension| extension != "tmp") {
            fs::copy(from, to)?;
        }
    }
    Ok(())
}
