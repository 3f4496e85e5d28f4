//! Starts and stops etcd, kube-apiserver and kube-controller-manager.

use std::process::Command;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::Api;

use super::{ControlPlane, audit, flag, pki::FRONT_PROXY};
use crate::host::{self, Process};

const CONTROLLERS: &str =
    "namespace,garbagecollector,serviceaccount,serviceaccount-token,clusterrole-aggregation,resourcequota";

#[derive(Default)]
pub(super) struct Servers {
    pub controller_manager: Option<Process>,
    pub api_server: Option<Process>,
    pub etcd: Option<Process>,
}

impl ControlPlane {
    /// Kills the API server, as a crash would. Its port refuses connections until it is started again.
    pub async fn stop_api_server(&self) {
        self.0.servers.lock().await.api_server = None;
    }

    /// Starts the API server unless it runs, and waits until it is ready.
    pub async fn start_api_server(&self) -> Result<()> {
        let mut servers = self.0.servers.lock().await;
        if servers.etcd.is_none() {
            servers.etcd = Some(self.run_etcd().await?);
        }
        if servers.api_server.is_none() {
            servers.api_server = Some(self.run_api_server().await?);
        }
        Ok(())
    }

    /// Starts kube-controller-manager unless it runs: garbage collection, namespace deletion, default
    /// ServiceAccounts, role aggregation and quotas.
    ///
    /// Its garbage collector looks for new types only every 30 s, so install CRDs first.
    pub async fn start_controller_manager(&self) -> Result<()> {
        let mut servers = self.0.servers.lock().await;
        if servers.controller_manager.is_some() {
            return Ok(());
        }
        let folder = &self.0.folder;
        let mut command = self.server("kube-controller-manager")?;
        command.args(["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]);
        command.arg(format!("--controllers={CONTROLLERS}"));
        command.args([flag("kubeconfig", self.kubeconfig()), flag("root-ca-file", self.ca_file())]);
        command.arg(flag("service-account-private-key-file", folder.join("accounts.key")));
        command.args(&self.0.options.controller_manager_flags);
        let process = Process::spawn(command, folder.join("kube-controller-manager.log"))?;
        let accounts = Api::<ServiceAccount>::default_namespaced(self.client());
        process.eventually("to work", async || Ok(accounts.get_opt("default").await?)).await?;
        servers.controller_manager = Some(process);
        Ok(())
    }

    /// Kills kube-controller-manager, as a crash would.
    pub async fn stop_controller_manager(&self) {
        self.0.servers.lock().await.controller_manager = None;
    }

    async fn run_etcd(&self) -> Result<Process> {
        let (clients, peers) = (self.0.etcd_port.address, self.0.etcd_peer_port.address);
        let mut command = self.server("etcd")?;
        command.arg(flag("data-dir", self.0.folder.join("etcd"))).args([
            format!("--listen-client-urls=http://{clients}"),
            format!("--advertise-client-urls=http://{clients}"),
            format!("--listen-peer-urls=http://{peers}"),
            format!("--initial-advertise-peer-urls=http://{peers}"),
            format!("--initial-cluster=default=http://{peers}"),
        ]);
        // A lone member still waits out an election before it serves.
        command.args(["--unsafe-no-fsync", "--heartbeat-interval=50", "--election-timeout=250"]);
        let process = Process::spawn(command, self.0.folder.join("etcd.log"))?;
        process.eventually("to listen", async || Ok(Some(tokio::net::TcpStream::connect(clients).await?))).await?;
        Ok(process)
    }

    async fn run_api_server(&self) -> Result<Process> {
        let folder = &self.0.folder;
        let mut command = self.server("kube-apiserver")?;
        command.args([
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            // The server dials Service addresses for webhooks, so those are on loopback too.
            "--service-cluster-ip-range=127.96.0.0/16",
            "--authorization-mode=RBAC",
            "--service-account-issuer=unwedge-testkit",
            // It would refuse Pods until a controller manager has made their ServiceAccount.
            "--disable-admission-plugins=ServiceAccount",
            "--allow-privileged=true",
            "--audit-log-maxsize=100000",
            "--requestheader-username-headers=X-Remote-User",
            "--requestheader-group-headers=X-Remote-Group",
            "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        ]);
        command.arg(format!("--requestheader-allowed-names={FRONT_PROXY}"));
        command.arg(format!("--secure-port={}", self.address().port()));
        command.arg(format!("--etcd-servers=http://{}", self.0.etcd_port.address));
        command.arg(flag("audit-policy-file", folder.write("audit-policy.yaml", audit::POLICY)?));
        let files = [
            ("audit-log-path", audit::LOG),
            ("client-ca-file", "ca.crt"),
            ("requestheader-client-ca-file", "front-proxy-ca.crt"),
            ("proxy-client-cert-file", "front-proxy.crt"),
            ("proxy-client-key-file", "front-proxy.key"),
            ("tls-cert-file", "server.crt"),
            ("tls-private-key-file", "server.key"),
            ("service-account-key-file", "accounts.key"),
            ("service-account-signing-key-file", "accounts.key"),
        ];
        command.args(files.map(|(name, file)| flag(name, folder.join(file)))).args(&self.0.options.api_server_flags);

        let process = Process::spawn(command, folder.join("kube-apiserver.log"))?;
        let namespaces = Api::<Namespace>::all(self.0.prober.clone());
        let is_ready = async || {
            self.0.prober.request_text(http::Request::get("/readyz").body(Vec::new())?).await?;
            // Readiness does not wait for the built-in namespaces.
            namespaces.get("kube-system").await?;
            Ok(namespaces.get_opt("default").await?)
        };
        process.eventually("to be ready", is_ready).await?;
        Ok(process)
    }

    fn server(&self, program: &str) -> Result<Command> {
        let mut command = host::command(self.0.binaries.path(program)?);
        // Trades memory for CPU: a start is mostly allocation.
        command.env("GOGC", "300");
        Ok(command)
    }
}
