//! `unwedge dev`: an operator and its samples, on a control plane of their own.

mod session;
mod sources;
mod view;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use session::Session;
use sources::{Sources, modified};
use unwedge_testkit::{ObjectId, Progress, TestOperator, printable};
use view::View;

use crate::{duration, output::say, package};

/// Build an operator, run it on a local control plane with its samples, show each object's state, and restart it when
/// its sources change
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    package: package::Selection,
    /// Exit once the samples have settled: 0 if each is done or waits with a reason, 1 if any fails
    #[arg(long)]
    once: bool,
    /// How long --once waits for the samples to settle
    #[arg(long, requires = "once", default_value = "2m", value_name = "DURATION", value_parser = duration::parse)]
    timeout: Duration,
    /// Also show the operator's log
    #[arg(long)]
    logs: bool,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let built = args.package.build().await?;
    let sources = (!args.once).then(|| Sources::watch(&built.compiled, &built.samples_path)).transpose()?;
    let build_time = modified(&built.compiled.executable);
    say("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1.")?;
    let mut operator = built.operator.controller_manager().text_logs().install().await?;
    say("There is no kubelet, so no Pod runs: Deployments are marked as rolled out instead.")?;
    if let Some(sources) = sources {
        explain_access(&operator)?;
        Session::new(operator, built.program, sources, built.samples_path, args.logs).run(build_time).await?;
    } else {
        start(&mut operator).await?;
        let samples = built.samples.apply(operator.plane()).await?;
        say(format!("Applied {} objects from {}.", samples.len(), built.samples_path.display()))?;
        once(&operator, &mut View::new(&operator, args.logs)?, &samples, args.timeout).await?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns once its objects can be written.
async fn start(operator: &mut TestOperator) -> Result<()> {
    operator.run().await?;
    say(format!("{} runs as {}.", operator.name(), operator.user()))?;
    if let Ok(router) = operator.router() {
        operator.ready().await?;
        say(format!("Its webhooks are called through {}, which stands in for their Service.", router.address()))?;
    }
    Ok(())
}

async fn once(operator: &TestOperator, view: &mut View, samples: &[ObjectId], timeout: Duration) -> Result<()> {
    let settled = tokio::select! {
        settled = operator.roll_out_and_settle(samples, timeout) => settled,
        error = view.follow(operator) => return Err(error),
    };
    view.refresh(operator).await?;
    let settled = settled?;

    let failing = samples.iter().zip(&settled).filter(|(_, progress)| matches!(progress, Progress::Failing(_)));
    let failing: String =
        failing.map(|(id, progress)| format!("\n  {id}: {}", printable(&progress.to_string()))).collect();
    ensure!(failing.is_empty(), "samples fail:{failing}");
    let done = settled.iter().filter(|progress| matches!(progress, Progress::Done)).count();
    let waiting = settled.iter().filter(|progress| matches!(progress, Progress::Waiting(_))).count();
    say(format!("The samples have settled: {done} done, {waiting} waiting."))
}

fn explain_access(operator: &TestOperator) -> Result<()> {
    let plane = operator.plane();
    say("")?;
    say("To work with it from another terminal:")?;
    say(format!("  export KUBECONFIG={}", quoted(&plane.kubeconfig())))?;
    say(format!("  {} get all", quoted(&plane.kubectl_path()?)))?;
    say("Saving a source file rebuilds and restarts the operator, and keeps the cluster.")?;
    say("Ctrl-C stops it all, and discards the cluster.")?;
    say("")
}

/// A path as a shell must be given it.
fn quoted(path: &std::path::Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into_owned()
}
