//! The manager in a network of its own, which has only loopback.

use std::{fs, net::SocketAddr, process::Stdio};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;
use unwedge_testkit::eventually;

#[tokio::test]
async fn the_webhooks_port_is_bound_on_all_addresses() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (kubeconfig, log) = (folder.path().join("kubeconfig"), folder.path().join("log"));
    let nowhere = json!({
        "current-context": "it", "contexts": [{"name": "it", "context": {"cluster": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": "http://127.0.0.1:1"}}],
    });
    fs::write(&kubeconfig, nowhere.to_string())?;
    let mut jail = Command::new("bwrap");
    jail.args(["--unshare-user", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev"]);
    jail.args([env!("CARGO_BIN_EXE_hnc-manager"), "--webhook-server-port=9444", "--enable-internal-cert-management"]);
    jail.arg("--kubeconfig").arg(kubeconfig).stdin(Stdio::null()).stderr(fs::File::create(&log)?);
    let _running = jail.kill_on_drop(true).spawn().context("cannot run bwrap; install bubblewrap")?;

    let address = eventually("it to listen", async || {
        let log = fs::read_to_string(&log)?;
        let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let line = lines.find(|line| line["message"] == "listening" && line["endpoint"] == "webhooks");
        Ok(line.with_context(|| format!("its log is: {log}"))?["address"].as_str().map(String::from))
    });
    let address: SocketAddr = address.await?.parse()?;
    assert!(address.ip().is_unspecified() && address.port() == 9444, "{address}");
    Ok(())
}
