//! Builds the contenders' programs, beside the benchmark's own.

use std::{collections::BTreeSet, env, path::PathBuf};

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use crate::{Args, progress};

const GO_MODULE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/contenders/controller-runtime");
/// Naming the benchmark too keeps the features of dependencies as they were built for it.
const PACKAGES: [&str; 6] = [
    "-ptomcat-operator",
    "-punwedge-bench",
    "-punwedge-cli",
    "-punwedge-hnc",
    "-punwedge-bench-ours",
    "-punwedge-bench-kube",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Program {
    Unwedge,
    /// Apart, so that the memory of the other rows is that of an operator with no webhooks.
    Webhook,
    Cache,
    Cli,
    CliPlugin,
    Hnc,
    Tomcat,
    Hns,
    Kube,
    KubeMimalloc,
    Floor,
    ControllerRuntime,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Self::Unwedge => "bench-unwedge",
            Self::Webhook => "bench-webhook",
            Self::Cache => "bench-cache",
            Self::Cli => "unwedge",
            Self::CliPlugin => "kubectl-unwedge",
            Self::Hnc => "hnc-manager",
            Self::Tomcat => "tomcat-operator",
            Self::Hns => "kubectl-hns",
            Self::Kube => "bench-kube",
            Self::KubeMimalloc => "bench-kube-mimalloc",
            Self::Floor => "bench-floor",
            Self::ControllerRuntime => "bench-controller-runtime",
        }
    }

    pub fn path(self) -> Result<PathBuf> {
        Ok(env::current_exe().context("cannot tell where the benchmark's program is")?.with_file_name(self.name()))
    }
}

pub async fn build(args: &Args, programs: impl IntoIterator<Item = Program>) -> Result<()> {
    let programs: BTreeSet<_> = programs.into_iter().collect();
    if !args.no_build {
        progress("building the contenders");
        let (go, rust): (Vec<&Program>, _) = programs.iter().partition(|it| **it == Program::ControllerRuntime);
        for program in go {
            let status = Command::new("go").args(["build", "-C", GO_MODULE, "-o"]).arg(program.path()?).status().await;
            let advice = "cannot run go; install Go, or leave controller-runtime out with --contenders unwedge,kube";
            ensure!(status.context(advice)?.success(), "the controller-runtime contender does not build");
        }
        if !rust.is_empty() {
            let mut build = cargo();
            match cfg!(debug_assertions) {
                true => build.args(["build", "--workspace"]),
                false => build.args(["build", "--release"]).args(PACKAGES),
            };
            build.args(rust.iter().map(|program| format!("--bin={}", program.name())));
            let status = build.status().await.context("cannot run cargo; put it on the PATH, or use --no-build")?;
            ensure!(status.success(), "the Rust contenders do not build");
        }
    }
    for program in programs {
        let path = program.path()?;
        let advice = "run without --no-build, in the dev or release profile, for this machine's own target";
        ensure!(path.is_file(), "there is no {}; {advice}", path.display());
    }
    Ok(())
}

pub fn cargo() -> Command {
    let mut cargo = unwedge_testkit::cargo();
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo
}
