//! An operator as a program: its builder, its commands, and the order in which it starts and stops.

mod admin;
mod args;
mod certs;
mod install;
mod logging;
mod run;
mod settings;
mod summary;
mod vitals;
mod webhooks;

use std::{ffi::OsString, io::Write, process::ExitCode, sync::Arc};

use args::{Command, Names};
pub use install::Chart;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use prometheus_client::registry::{Metric, Registry};
use tokio::runtime::Runtime;
use webhooks::Parts;

use crate::{
    bounds::CustomType,
    client::Credentials,
    controller::{Blueprint, Controller, Draft, Env, Setup},
    error::{Error, Result},
    status::Status,
};

/// Passes mostly wait, and a second thread would be woken for each event. `TOKIO_WORKER_THREADS` overrides this.
const WORKER_THREADS: usize = 1;

type ManifestEdit = Box<dyn FnOnce(&mut Vec<serde_json::Value>) -> Result<()>>;
type HealthCallback = Arc<dyn Fn(&Status) + Send + Sync>;

/// A whole operator program. The [crate's front page](crate) has an example.
///
/// Registration does no I/O; all happens in [`Operator::main`].
pub struct Operator {
    name: String,
    crds: Vec<CustomResourceDefinition>,
    drafts: Vec<Draft>,
    callbacks: Vec<HealthCallback>,
    metrics: Registry,
    webhooks: webhooks::Declared,
    edits: Vec<ManifestEdit>,
    chart: Option<Chart>,
}

/// An operator whose controllers are set up for one install.
struct Assembled {
    env: Arc<Env>,
    blueprints: Vec<Blueprint>,
    webhooks: webhooks::Webhooks,
}

impl Operator {
    /// `name` is the default for `--name`, from which everything in the manifests is named.
    pub fn new(name: &str) -> Self {
        let (crds, drafts, callbacks, metrics, webhooks, edits) = Default::default();
        Self { name: name.into(), crds, drafts, callbacks, metrics, webhooks, edits, chart: None }
    }

    /// Puts a type's CustomResourceDefinition into the manifests.
    pub fn crd<T: CustomType>(&mut self) {
        self.crds.push(T::crd());
    }

    /// Adds a controller. `build` asks for its handles, and returns a [`Reconciler`](crate::Reconciler) or a
    /// [`Handler`](crate::Handler). The name shows in logs and metrics, and is part of its field manager.
    pub fn controller<K, C: Controller<K>>(&mut self, name: &str, build: impl FnOnce(&mut Setup) -> C + 'static) {
        self.drafts.push(Draft::new(name, build));
    }

    /// Calls `callback` at the start, and then whenever a cause of trouble comes or goes, a part breaks or heals, or a
    /// probe changes its answer. Changes in quick succession may share a call. It must not block.
    ///
    /// ```
    /// unwedge::Operator::new("pager").on_health_change(|status| {
    ///     for cause in &status.causes {
    ///         eprintln!("{} stuck: {}", cause.count, cause.reason);
    ///     }
    /// });
    /// ```
    pub fn on_health_change(&mut self, callback: impl Fn(&Status) + Send + Sync + 'static) {
        self.callbacks.push(Arc::new(callback));
    }

    /// Serves a metric of your own on `/metrics`.
    ///
    /// ```
    /// use unwedge::prometheus_client::metrics::counter::Counter;
    ///
    /// let sent: Counter = Counter::default();
    /// unwedge::Operator::new("mailer").metric("mails_sent", "Mails handed to the relay", sent.clone());
    /// ```
    pub fn metric(&mut self, name: &str, help: &str, metric: impl Metric) {
        self.metrics.register(name, help, metric);
    }

    /// Changes the objects that `manifests` prints: to add some, or to keep the names of an earlier product. `check`
    /// still asks for the rights that were declared.
    ///
    /// ```
    /// unwedge::Operator::new("shop").edit_manifests(|objects| {
    ///     for deployment in objects.iter_mut().filter(|object| object["kind"] == "Deployment") {
    ///         deployment["spec"]["template"]["spec"]["priorityClassName"] = "system-cluster-critical".into();
    ///     }
    ///     Ok(())
    /// });
    /// ```
    pub fn edit_manifests(&mut self, edit: impl FnOnce(&mut Vec<serde_json::Value>) -> Result<()> + 'static) {
        self.edits.push(Box::new(edit));
    }

    /// Reads the command line, and does what it says: `run`, `manifests` or `check`.
    ///
    /// It brings its own async runtime, so call it from a plain `fn main`, and return its result.
    #[must_use = "return it from `fn main`, or a failure would exit with 0"]
    pub fn main(self) -> ExitCode {
        self.main_with_args(std::env::args_os().skip(1))
    }

    /// [`main`](Self::main), for a program that has flags of its own: it takes those out, and passes the rest here,
    /// without the program's name. [`edit_manifests`](Self::edit_manifests) can hand them on to the Deployment.
    ///
    /// ```no_run
    /// let (own, rest): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|arg| arg.starts_with("--region="));
    /// let code = unwedge::Operator::new("shop").main_with_args(rest);
    /// ```
    #[must_use = "return it from `fn main`, or a failure would exit with 0"]
    pub fn main_with_args(self, args: impl IntoIterator<Item = impl Into<OsString>>) -> ExitCode {
        let (name, args) = (self.name.clone(), args.into_iter().map(Into::into).collect());
        let (line, code) = match Command::parse(&name, args).map(|command| self.execute(command)) {
            Ok(Ok(code)) => return code,
            Ok(Err(error)) => (error.0.fix.iter().fold(error.to_string(), |line, fix| format!("{line}; {fix}")), 1),
            Err(help) if !help.use_stderr() => help.exit(),
            Err(usage) => (one_line(&usage), 2),
        };
        writeln!(std::io::stderr(), "{name}: {}", line.replace(char::is_control, " ")).ok();
        ExitCode::from(code)
    }

    fn execute(mut self, command: Command) -> Result<ExitCode> {
        args::install_name(&self.name).map_err(|fix| Error::internal("this cannot name an operator").fix(fix))?;
        if tokio::runtime::Handle::try_current().is_ok() {
            return Err(Error::internal("Operator::main was called inside a runtime").fix("remove #[tokio::main]"));
        }
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
            builder.worker_threads(WORKER_THREADS);
        }
        let runtime = builder.enable_all().build()?;
        let result = match command {
            Command::Run(args) => {
                logging::start(args.log_format, args.log_level);
                let assembled = self.assemble(&runtime, &args.names, args.connection.credentials());
                assembled.and_then(|assembled| run::run(&runtime, assembled, &args, self.callbacks, self.metrics))
            }
            Command::Manifests(args) => print(&self.manifests(&runtime, args)?).map(|()| ExitCode::SUCCESS),
            Command::Check(args) => {
                let assembled = self.assemble(&runtime, &args.names, args.connection.credentials())?;
                let (report, is_fine) = runtime.block_on(install::check(&assembled, &args))?;
                print(&report).map(|()| ExitCode::from(u8::from(!is_fine)))
            }
        };
        // Not waiting: a pass that blocks its thread would hold the exit for ever.
        runtime.shutdown_background();
        result
    }

    fn assemble(&mut self, runtime: &Runtime, names: &Names, credentials: Credentials) -> Result<Assembled> {
        let _inside = runtime.enter();
        let env = Env::new(names.install(&self.name, credentials.is_in_cluster()), credentials);
        let (crds, metrics, drafts) = (&mut self.crds, &mut self.metrics, std::mem::take(&mut self.drafts));
        let parts = Parts { env: &env, files: &names.files, crds, metrics, drafts, blueprints: Vec::new() };
        let (blueprints, webhooks) = std::mem::take(&mut self.webhooks).assemble(parts)?;
        Ok(Assembled { env, blueprints, webhooks })
    }
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// clap's complaint and its tips, without the usage.
fn one_line(usage: &clap::Error) -> String {
    let text = usage.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let lines: Vec<_> = lines.filter(|line| !line.is_empty()).map(|line| line.trim_start_matches("error: ")).collect();
    format!("{}; see --help", lines.join("; "))
}
