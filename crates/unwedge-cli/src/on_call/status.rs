//! `unwedge status`: every operator, with its replicas and all that is stuck.

use std::process::ExitCode;

use anyhow::Result;
use comfy_table::{Table, presets};
use unwedge_testkit::printable;

use super::{
    Options,
    cluster::{Cluster, path_segment},
    report::{Operator, Replica, Report},
    survey::Survey,
    trouble::{Trouble, indented, span},
};

/// A crash loop leaves one at each start.
const QUIET_REPLICAS_SHOWN: usize = 5;

/// Show every operator in the cluster, and what is stuck. Exits 1 unless all is known to be fine
#[derive(clap::Args)]
pub struct Args {
    /// Show only the operators that live in this namespace [default: all]
    #[arg(short, long, value_parser = path_segment)]
    namespace: Option<String>,
    /// Show the operators of all namespaces, whatever --namespace says
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    options: Options,
}

pub async fn run(Args { namespace, all_namespaces, options }: Args) -> Result<ExitCode> {
    let report = match options.statusz.open(options.request_timeout)? {
        Some(statusz) => Report::of_status(&statusz.get(&[]).await?),
        None => {
            let cluster = Cluster::connect(&options.cluster, options.request_timeout).await?;
            Report::of_survey(Survey::of_all(&cluster, namespace.as_deref().filter(|_| !all_namespaces)).await?)
        }
    };
    options.answer(report.verdict, &report, text(&report))
}

fn text(report: &Report) -> Vec<String> {
    let mut paragraphs: Vec<_> = report.operators.iter().map(operator).collect();
    paragraphs.extend(report.unknowns.iter().map(|unknown| vec![format!("Unknown: {unknown}")]));
    let lacks_messages = |it: &&Operator| it.causes.iter().any(|cause| cause.message.is_none());
    if let Some(operator) = report.operators.iter().find(lacks_messages) {
        let forward = port_forward(operator.namespace.as_deref().unwrap_or_default(), &operator.name);
        paragraphs.push(vec![format!("For messages and fixes, run `{forward}` and add --url localhost:8080.")]);
    }
    paragraphs.join(&String::new())
}

pub(super) fn port_forward(namespace: &str, operator: &str) -> String {
    format!("kubectl -n {namespace} port-forward deploy/{operator} 8080")
}

fn operator(operator: &Operator) -> Vec<String> {
    let mut lines = vec![format!("{}: {}", operator.title(), operator.verdict)];
    let (quiet, heard): (Vec<_>, Vec<_>) = operator.replicas.iter().partition(|replica| replica.quiet);
    if !operator.replicas.is_empty() {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(["REPLICA", "STATE", "HOLDS", "READY", "UP", "HEARD"]);
        table.add_rows(heard.into_iter().chain(quiet.iter().copied().take(QUIET_REPLICAS_SHOWN)).map(row));
        table.column_iter_mut().for_each(|column| _ = column.set_padding((2, 0)));
        lines.extend(table.trim_fmt().lines().map(String::from));
    }
    if quiet.len() > QUIET_REPLICAS_SHOWN {
        lines.push(format!("  and {} more that are quiet", quiet.len() - QUIET_REPLICAS_SHOWN));
    }
    lines.extend(indented(operator.causes.iter().flat_map(Trouble::lines)));
    lines.extend(operator.unknowns.iter().map(|unknown| format!("  Unknown: {unknown}")));
    lines
}

fn row(replica: &Replica) -> [String; 6] {
    let state = match replica {
        Replica { quiet: true, .. } => "quiet".into(),
        Replica { live: Some(false), .. } => "not live".into(),
        _ => replica.verdict.to_string(),
    };
    let ready = replica.ready.map(|ready| if ready { "yes" } else { "no" }.into());
    let heard = replica.heard_seconds_ago.map(|seconds| format!("{} ago", span(seconds)));
    [Some(printable(&replica.name)), Some(state), replica.holds.clone(), ready, replica.up_seconds.map(span), heard]
        .map(|cell| cell.unwrap_or_else(|| "?".into()))
}
