//! A real control plane on loopback.

mod accounts;
mod admission;
mod apply;
mod audit;
mod crds;
mod etcd;
mod helm;
mod namespaces;
mod pki;
mod servers;
mod slate;
mod throttle;

use std::{ffi::OsStr, net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
pub use apply::ObjectId;
pub(crate) use apply::split_type_name;
pub use audit::Request;
pub use etcd::Snapshot;
use kube::{Client, Config, config::Kubeconfig};
pub use pki::ADMIN;
use serde_json::json;
use servers::Servers;
pub(crate) use slate::Slate;
pub use throttle::Throttle;

use crate::{
    PATIENCE,
    binaries::Binaries,
    host::{self, Port, Scratch},
};

/// etcd and kube-apiserver, with RBAC and an audit log. There is no kubelet, so no Pod ever runs.
///
/// Clones share the servers, which end with the last clone. A plane belongs to the tokio runtime that started it.
#[derive(Clone)]
pub struct ControlPlane(Arc<Shared>);

struct Shared {
    servers: tokio::sync::Mutex<Servers>,
    client: Client,
    /// It retries nothing, so that waiting for the server sees each answer.
    prober: Client,
    config: Config,
    http: reqwest::Client,
    binaries: Binaries,
    options: ControlPlaneBuilder,
    api_port: Port,
    etcd_port: Port,
    etcd_peer_port: Port,
    /// Last, so that the servers are gone before their files are.
    folder: Scratch,
}

/// The options of a [`ControlPlane`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ControlPlaneBuilder {
    controller_manager: bool,
    controller_manager_flags: Vec<String>,
    api_server_flags: Vec<String>,
}

impl ControlPlaneBuilder {
    /// Also runs kube-controller-manager: see [`ControlPlane::start_controller_manager`]. Default: off.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Adds a flag for kube-apiserver, after the kit's own.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Adds a flag for kube-controller-manager, after the kit's own.
    pub fn controller_manager_flag(mut self, flag: impl Into<String>) -> Self {
        self.controller_manager_flags.push(flag.into());
        self
    }

    /// Starts the servers, and waits until they are ready.
    pub async fn start(self) -> Result<ControlPlane> {
        // With both ring and aws-lc in a build, rustls would panic rather than choose. The test's choice stands.
        rustls::crypto::aws_lc_rs::default_provider().install_default().ok();
        let binaries = Binaries::find().await?;
        let (folder, api_port) = (Scratch::new()?, Port::reserve()?);
        pki::write(&folder)?;
        let file = |name| serde_json::to_value(folder.join(name)).context("set TMPDIR to a path that is UTF-8");
        let admin = json!({"client-certificate": file("admin.crt")?, "client-key": file("admin.key")?});
        let kubeconfig = accounts::kubeconfig(api_port.address, &folder.join("ca.crt"), admin)?;
        let kubeconfig = Kubeconfig::read_from(folder.write("kubeconfig", kubeconfig)?)?;
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
        config.proxy_url = None;
        let client = Client::try_from(config.clone())?;
        config.default_retry = false;

        let plane = ControlPlane(Arc::new(Shared {
            servers: Default::default(),
            client,
            prober: Client::try_from(config.clone())?,
            config,
            http: reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build()?,
            binaries,
            options: self,
            api_port,
            etcd_port: Port::reserve()?,
            etcd_peer_port: Port::reserve()?,
            folder,
        }));
        plane.start_api_server().await?;
        if plane.0.options.controller_manager {
            plane.start_controller_manager().await?;
        }
        Ok(plane)
    }
}

impl ControlPlane {
    /// Starts a plane with the default options.
    pub async fn start() -> Result<Self> {
        Self::builder().start().await
    }

    /// Options for a plane.
    pub fn builder() -> ControlPlaneBuilder {
        ControlPlaneBuilder::default()
    }

    /// A client with all rights, in the namespace `default`. It is never throttled, and bypasses every proxy.
    pub fn client(&self) -> Client {
        self.0.client.clone()
    }

    /// The same, but it does not retry after a 429, 503 or 504, so that a test sees each failure.
    pub fn client_without_retries(&self) -> Client {
        self.0.prober.clone()
    }

    /// A client of that user, who has only the rights that a test grants. It retries nothing.
    ///
    /// ```
    /// # fn example(plane: &unwedge_testkit::ControlPlane) -> anyhow::Result<()> {
    /// let client = plane.client_as("ada", &["approvers"])?;
    /// # Ok(()) }
    /// ```
    pub fn client_as(&self, user: &str, groups: &[&str]) -> Result<Client> {
        let mut config = self.0.config.clone();
        config.auth_info.impersonate = Some(user.into());
        config.auth_info.impersonate_groups = Some(groups.iter().map(|&group| group.into()).collect());
        Ok(config.try_into()?)
    }

    /// A kubeconfig with all rights.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.folder.join("kubeconfig")
    }

    /// Where the API server listens. It stays the same through restarts.
    pub fn address(&self) -> SocketAddr {
        self.0.api_port.address
    }

    /// The PEM certificate of the authority behind the API server's certificate.
    pub fn ca_file(&self) -> PathBuf {
        self.0.folder.join("ca.crt")
    }

    /// A client for servers that the kit itself started, on loopback. It checks no certificate, since an operator's
    /// is self-signed.
    pub(crate) fn http(&self) -> &reqwest::Client {
        &self.0.http
    }

    /// The kubectl that matches the servers.
    pub fn kubectl_path(&self) -> Result<PathBuf> {
        self.0.binaries.path("kubectl")
    }

    /// kubectl, with the flags that point it at this plane as the admin and keep it out of the home folder.
    pub fn kubectl_command(&self) -> Result<tokio::process::Command> {
        let mut kubectl = tokio::process::Command::from(host::command(self.kubectl_path()?));
        kubectl.arg(flag("kubeconfig", self.kubeconfig())).arg(flag("cache-dir", self.0.folder.join("kubectl")));
        kubectl.env("KUBERC", "off").kill_on_drop(true);
        Ok(kubectl)
    }

    /// Runs kubectl as the admin, and returns what it printed. If it fails, the error holds its complaint. It
    /// gets twice [`PATIENCE`] to end, so that a `--timeout` of its own comes first.
    pub async fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        let mut kubectl = self.kubectl_command()?;
        let output = tokio::time::timeout(PATIENCE * 2, kubectl.args(args).output()).await;
        let output = output.with_context(|| format!("kubectl has not ended in {:?}", PATIENCE * 2))?;
        let output = output.context("cannot run kubectl")?;
        ensure!(output.status.success(), "kubectl failed: {}", String::from_utf8_lossy(&output.stderr).trim());
        Ok(String::from_utf8(output.stdout)?)
    }
}

/// `--name=path`, for any path.
fn flag(name: &str, path: PathBuf) -> std::ffi::OsString {
    [OsStr::new(&format!("--{name}=")), path.as_os_str()].into_iter().collect()
}
