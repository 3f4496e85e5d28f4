//! `unwedge dev`: an operator and its samples, on a control plane of their own.

mod view;

use std::{process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use unwedge_testkit::{ObjectId, Progress, TestOperator, printable};
use view::View;

use crate::{duration, output::say, package};

/// Build an operator, run it on a local control plane with its samples, and show each object's state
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
    say("Starting etcd, kube-apiserver and kube-controller-manager on 127.0.0.1.")?;
    let operator = built.operator.controller_manager().text_logs().start().await?;
    say(format!("{} runs as {}.", operator.name(), operator.user()))?;
    say("There is no kubelet, so no Pod runs: Deployments are marked as rolled out instead.")?;
    if let Ok(router) = operator.router() {
        say(format!("Its webhooks are called through {}, which stands in for their Service.", router.address()))?;
    }

    let samples = built.samples.apply(operator.plane()).await?;
    say(format!("Applied {} objects from {}.", samples.len(), built.samples_path.display()))?;

    let mut view = View::new(&operator, args.logs)?;
    if args.once {
        return once(&operator, &mut view, &samples, args.timeout).await.map(|()| ExitCode::SUCCESS);
    }
    explain_access(&operator)?;
    Err(view.follow().await)
}

async fn once(operator: &TestOperator, view: &mut View<'_>, samples: &[ObjectId], timeout: Duration) -> Result<()> {
    let settled = tokio::select! {
        settled = operator.settle(samples, timeout) => settled,
        error = view.follow() => return Err(error),
    };
    view.refresh().await?;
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
    say(format!("Status: {}", operator.url(operator.plain_endpoint(), "/statusz")?))?;
    say(format!("Log:    {}", operator.log_file()?.display()))?;
    say("Ctrl-C stops it all, and discards the cluster.")?;
    say("")
}

/// A path as a shell must be given it.
fn quoted(path: &std::path::Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).unwrap_or_default().into_owned()
}
