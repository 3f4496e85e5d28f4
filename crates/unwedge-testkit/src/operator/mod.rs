//! An operator's program, installed on a plane and run as its ServiceAccount.

mod access;
mod builder;
mod endpoints;
mod install;
mod logs;
mod progress;
mod rollout;
mod router;
mod upgrade;
mod webhooks;

use std::{
    fs,
    path::PathBuf,
    process::{ExitStatus, Output},
    sync::Arc,
};

pub use access::Rights;
use anyhow::{Context, Result, ensure};
pub use builder::OperatorBuilder;
pub use endpoints::{Endpoint, Reply};
use install::Install;
pub use progress::Progress;
pub use router::Router;
use rustix::process::Signal;
pub(crate) use webhooks::UNCHECKED;

use crate::{
    ControlPlane, ObjectId, Proxy, Request,
    host::{Process, Scratch},
};

/// One replica of an operator, with a [`Proxy`] of its own between it and the API server.
///
/// Dropping it kills the process, and the plane too unless something else holds that.
pub struct TestOperator {
    /// The latest run. It is kept after it ends, for its log.
    process: Option<Process>,
    addresses: endpoints::Addresses,
    /// Its place behind the router, if it has webhooks.
    backend: Option<Arc<router::Backend>>,
    proxy: Proxy,
    folder: Scratch,
    pub(crate) install: Arc<Install>,
}

impl TestOperator {
    /// Starts a plane, applies the output of `PROGRAM manifests`, and starts `PROGRAM run`.
    pub async fn start(program: impl Into<PathBuf>) -> Result<Self> {
        Self::builder(program).start().await
    }

    /// Options for an operator.
    pub fn builder(program: impl Into<PathBuf>) -> OperatorBuilder {
        OperatorBuilder::new(program.into())
    }

    fn new(install: Arc<Install>) -> Result<Self> {
        let (proxy, folder) = (Proxy::start(install.plane.address())?, Scratch::new()?);
        folder.write("kubeconfig", install.plane.kubeconfig_through(proxy.address(), &install.token_file())?)?;
        Ok(Self { process: None, addresses: Default::default(), backend: None, proxy, folder, install })
    }

    /// Another replica of the same install, not yet running.
    pub fn replica(&self) -> Result<Self> {
        Self::new(self.install.clone())
    }

    /// The plane that it is installed on.
    pub fn plane(&self) -> &ControlPlane {
        &self.install.plane
    }

    /// The plane's admin client.
    pub fn client(&self) -> kube::Client {
        self.plane().client()
    }

    /// The proxy that carries all of this replica's API traffic.
    pub fn proxy(&self) -> &Proxy {
        &self.proxy
    }

    /// The name of the manifests' Deployment.
    pub fn name(&self) -> &str {
        &self.install.name
    }

    /// The namespace of the manifests' Deployment.
    pub fn namespace(&self) -> &str {
        &self.install.namespace
    }

    /// The user name of its ServiceAccount.
    pub fn user(&self) -> String {
        format!("system:serviceaccount:{}:{}", self.namespace(), self.install.account)
    }

    /// The objects of its manifests.
    pub fn installed(&self) -> &[ObjectId] {
        &self.install.objects
    }

    /// Applies its manifests again, which brings back a CRD or a right that a test took away.
    pub async fn reinstall(&self) -> Result<()> {
        self.plane().apply_objects(&self.install.manifests).await.map(drop)
    }

    /// The kubeconfig that it runs with.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.join("kubeconfig")
    }

    /// The file that the kubeconfig takes its token from.
    pub fn token_file(&self) -> PathBuf {
        self.install.token_file()
    }

    /// The requests of its ServiceAccount, from the audit log.
    pub fn requests(&self) -> Result<Vec<Request>> {
        self.plane().requests_by(&self.user())
    }

    /// Runs `PROGRAM check` as the operator's ServiceAccount.
    pub async fn check(&self) -> Result<Output> {
        let mut command = tokio::process::Command::from(self.install.options.command());
        command.arg("check").args(&self.install.options.flags).arg("--kubeconfig").arg(self.kubeconfig());
        Ok(command.kill_on_drop(true).output().await?)
    }

    /// Starts the process, and waits until it listens. Its log starts afresh.
    pub async fn run(&mut self) -> Result<()> {
        self.spawn()?;
        let (secure, router) = (self.install.options.secure_metrics, self.install.router.as_ref());
        let listening = async || Ok(endpoints::Addresses::from_log(&self.log_lines(), secure, router.is_some()));
        self.addresses = self.process()?.eventually("to log, at level info, where it listens", listening).await?;
        let addresses = self.addresses.probes.zip(self.addresses.webhooks);
        self.backend = router.zip(addresses).map(|(router, (probes, webhooks))| router.add(probes, webhooks));
        Ok(())
    }

    /// Starts the process and waits for nothing: for a test that expects it to [exit](Self::wait).
    pub fn spawn(&mut self) -> Result<()> {
        ensure!(!self.is_running(), "the operator is running already; stop it first");
        let Install { options, args, router, .. } = &*self.install;
        let mut command = options.command();
        command.args(args).args(&options.flags).arg("--kubeconfig").arg(self.kubeconfig());
        command.args(["health-probe", "metrics", "local"].map(|name| format!("--{name}-bind-address=127.0.0.1:0")));
        // The router has no lag unless it is told to, so there is little to wait for.
        command.args(router.iter().flat_map(|_| ["--webhook-bind-address=127.0.0.1:0", "--webhook-drain=500ms"]));
        command.arg(if options.text_logs { "--log-format=text" } else { "--log-format=json" });
        command.args(options.secure_metrics.then_some("--metrics-secure=true")).args(&options.run_flags);
        (self.addresses, self.backend) = Default::default();
        self.process = Some(Process::spawn(command, self.folder.join("operator.log"))?);
        Ok(())
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn stop(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait().await
    }

    /// [`stop`](Self::stop), then [`run`](Self::run).
    pub async fn restart(&mut self) -> Result<()> {
        self.stop().await?;
        self.run().await
    }

    /// Sends a signal, such as `Signal::KILL` or `Signal::STOP`.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        self.backend.iter().filter(|_| signal == Signal::TERM).for_each(|backend| backend.note_termination());
        self.process()?.signal(signal)
    }

    /// Waits for the process to exit.
    pub async fn wait(&self) -> Result<ExitStatus> {
        self.process()?.wait().await
    }

    /// Whether the process was started, and has not exited.
    pub fn is_running(&self) -> bool {
        self.process.as_ref().is_some_and(|process| matches!(process.exit_status(), Ok(None)))
    }

    /// Fails, with the exit status and the end of the log, unless the process is running.
    pub fn ensure_running(&self) -> Result<()> {
        self.process()?.ensure_running()
    }

    /// The process id.
    pub fn pid(&self) -> Result<u32> {
        Ok(self.process()?.pid())
    }

    /// Resident memory, in bytes. Linux only.
    pub fn rss(&self) -> Result<u64> {
        self.memory("VmRSS:")
    }

    /// The most resident memory so far, in bytes. Linux only.
    pub fn peak_rss(&self) -> Result<u64> {
        self.memory("VmHWM:")
    }

    fn memory(&self, field: &str) -> Result<u64> {
        self.ensure_running()?;
        let path = format!("/proc/{}/status", self.pid()?);
        let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let kibibytes = status.lines().find_map(|line| line.strip_prefix(field)?.trim().strip_suffix(" kB"));
        Ok(kibibytes.with_context(|| format!("{path} has no {field}"))?.parse::<u64>()? * 1024)
    }

    pub(crate) fn process(&self) -> Result<&Process> {
        self.process.as_ref().context("the operator was installed but never started; call `run` first")
    }
}

impl Drop for TestOperator {
    fn drop(&mut self) {
        // A test that returns an error does not panic, so this cannot tell a failure. The test harness can.
        if let Some(process) = self.process.as_ref().filter(|_| !self.install.options.quiet) {
            eprintln!("{}", process.tail());
        }
    }
}
