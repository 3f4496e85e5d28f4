//! Helm, pointed at a plane.

use std::ffi::OsStr;

use anyhow::{Context, Result, ensure};

use super::{ControlPlane, flag};
use crate::{binaries::Binaries, host};

impl ControlPlane {
    /// Runs Helm as the admin, and returns what it printed. If it fails, the error holds its complaint.
    ///
    /// Helm is downloaded on first use: version 4, or 3 with `UNWEDGE_HELM=3`.
    pub async fn helm(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        let mut helm = tokio::process::Command::from(host::command(Binaries::helm().await?));
        // `HELM_KUBEAPISERVER` would lead it to another cluster.
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("HELM_")) {
            helm.env_remove(name);
        }
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"];
        helm.envs(homes.map(|name| (name, self.0.folder.join("helm")))).kill_on_drop(true);
        let output =
            helm.arg(flag("kubeconfig", self.kubeconfig())).args(args).output().await.context("cannot run helm")?;
        let (said, complaint) = (String::from_utf8(output.stdout)?, String::from_utf8_lossy(&output.stderr));
        ensure!(output.status.success(), "helm failed: {}\n{said}", complaint.trim());
        Ok(said)
    }
}
