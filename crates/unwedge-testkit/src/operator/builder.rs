//! The options of an operator under test.

use std::{ffi::OsString, path::PathBuf, process::Command, sync::Arc};

use anyhow::Result;

use super::{TestOperator, install::Install, webhooks};
use crate::{ControlPlane, host};

/// The options of a [`TestOperator`].
#[derive(Clone)]
#[must_use]
pub struct OperatorBuilder {
    pub(super) program: PathBuf,
    pub(super) flags: Vec<String>,
    pub(super) run_flags: Vec<String>,
    pub(super) secure_metrics: bool,
    pub(super) text_logs: bool,
    pub(super) quiet: bool,
    /// Whether the admin can write while the webhooks do not answer.
    pub(crate) spares_admin: bool,
    /// The same for validating webhooks alone.
    pub(crate) validators_spare_admin: bool,
    plane: Option<ControlPlane>,
    controller_manager: bool,
    env: Vec<(OsString, OsString)>,
}

impl OperatorBuilder {
    pub(super) fn new(program: PathBuf) -> Self {
        Self {
            program,
            flags: Vec::new(),
            run_flags: Vec::new(),
            secure_metrics: false,
            text_logs: false,
            quiet: false,
            spares_admin: false,
            validators_spare_admin: false,
            plane: None,
            controller_manager: false,
            env: Vec::new(),
        }
    }

    /// Installs into this plane. Default: a new one.
    pub fn plane(mut self, plane: &ControlPlane) -> Self {
        self.plane = Some(plane.clone());
        self
    }

    /// Starts kube-controller-manager once the manifests are applied, so that it knows their CRDs. Default: off.
    pub fn controller_manager(mut self) -> Self {
        self.controller_manager = true;
        self
    }

    /// Sets `--name`. Default: the operator's own.
    pub fn name(self, name: &str) -> Self {
        self.flag(format!("--name={name}"))
    }

    /// Sets `--namespace`, where the operator itself lives. Default: the operator's own choice.
    pub fn namespace(self, namespace: &str) -> Self {
        self.flag(format!("--namespace={namespace}"))
    }

    /// Adds a flag for `manifests`, `run` and `check`, such as `--watch-namespaces=a,b`.
    pub fn flag(mut self, flag: impl Into<String>) -> Self {
        self.flags.push(flag.into());
        self
    }

    /// Adds a flag for `run` alone. It overrides the kit's and the manifests' flags.
    pub fn run_flag(mut self, flag: impl Into<String>) -> Self {
        self.run_flags.push(flag.into());
        self
    }

    /// Sets an environment variable for every subcommand.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Serves the metrics address with TLS and reviews, as in a cluster. Default: plain.
    pub fn secure_metrics(mut self) -> Self {
        self.secure_metrics = true;
        self
    }

    /// Logs text. Default: JSON.
    pub fn text_logs(mut self) -> Self {
        self.text_logs = true;
        self
    }

    /// Does not print the end of the operator's log when it is dropped. Default: it is printed, and `cargo test`
    /// shows it for tests that fail.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Applies the manifests, but leaves it to [`TestOperator::run`] to start the operator.
    pub async fn install(self) -> Result<TestOperator> {
        let mut manifests = Install::manifests(&self).await?;
        if self.validators_spare_admin {
            manifests.iter_mut().filter(|manifest| !webhooks::is_mutating(manifest)).for_each(webhooks::spare_admin);
        }
        let plane = match &self.plane {
            Some(plane) => plane.clone(),
            None => ControlPlane::start().await?,
        };
        let controller_manager = self.controller_manager;
        let install = Install::apply(self, plane, manifests).await?;
        install.plane.warm_up_crds(&install.objects).await?;
        if controller_manager {
            install.plane.start_controller_manager().await?;
        }
        TestOperator::new(Arc::new(install))
    }

    /// Applies the manifests, starts the operator, and waits until it listens. It need not be ready yet, unless it
    /// has webhooks, without which its objects could not be written.
    pub async fn start(self) -> Result<TestOperator> {
        let mut operator = self.install().await?;
        operator.run().await?;
        if operator.install.router.is_some() {
            operator.ready().await?;
        }
        Ok(operator)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = host::command(&self.program);
        command.envs(self.env.iter().cloned());
        command
    }
}
