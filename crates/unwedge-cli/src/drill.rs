//! `unwedge drill`: an operator and its samples, through the faults of a cluster.

use std::{num::NonZero, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use comfy_table::{Table, presets};
use futures::{StreamExt, stream};
use unwedge_testkit::drill::{self, Drill, Drills, Outcome};

use crate::{
    output::{Format, remark, say, say_json},
    package,
};

/// Run an operator through faults of the cluster, and time how it reports them and heals. Exits 1 on a miss
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    package: package::Selection,
    /// How long each fault lasts
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = crate::duration::parse)]
    fault_duration: Duration,
    /// Run only these drills
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = drill_name())]
    only: Vec<&'static Drill>,
    /// Serve metrics with TLS and reviews, and check that they stay readable through each fault
    #[arg(long)]
    secure_metrics: bool,
    /// How many drills run at once, each on a control plane of its own
    #[arg(short, long, default_value = "6", value_name = "N")]
    jobs: NonZero<usize>,
    /// The format of the results
    #[arg(short, long, default_value = "text", value_name = "FORMAT")]
    output: Format,
}

fn drill_name() -> impl TypedValueParser<Value = &'static Drill> {
    let names = drill::ALL.iter().map(|drill| PossibleValue::new(drill.name).help(drill.fault));
    PossibleValuesParser::new(names).try_map(|name| drill::named(&name))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let built = args.package.build().await?;
    let folder = built.samples_path.display();
    ensure!(!built.samples.is_empty(), "a drill needs objects to reconcile; put some in {folder}");
    let operator = if args.secure_metrics { built.operator.secure_metrics() } else { built.operator };
    let drills = Drills::new(operator, built.samples).fault_duration(args.fault_duration);
    // What would fail every drill alike is said once.
    drills.rehearse().await?;

    let is_chosen = |drill: &&Drill| args.only.is_empty() || args.only.iter().any(|only| only.name == drill.name);
    let chosen: Vec<_> = drill::ALL.iter().filter(is_chosen).collect();
    remark(format!(
        "Drills: {}. Faults last {:?}; up to {} run at once.",
        chosen.len(),
        args.fault_duration,
        args.jobs
    ));
    let running = stream::iter(&chosen).map(|drill| drills.run(drill)).buffer_unordered(args.jobs.get());
    let finished = running.inspect(|outcome| remark(format!("{}: {}", outcome.name, verdict(outcome))));
    let mut outcomes: Vec<_> = finished.collect().await;
    outcomes.sort_by_key(|outcome| chosen.iter().position(|drill| drill.name == outcome.name));

    let passed = outcomes.iter().all(Outcome::passed);
    match args.output {
        Format::Text => print_text(&outcomes)?,
        Format::Json => print_json(&outcomes, passed, args.fault_duration)?,
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn verdict(outcome: &Outcome) -> &'static str {
    match (outcome.passed(), &outcome.skipped) {
        (false, _) => "missed",
        (true, Some(_)) => "skipped",
        (true, None) => "passed",
    }
}

fn print_json(outcomes: &[Outcome], passed: bool, fault_duration: Duration) -> Result<()> {
    let mut drills = Vec::new();
    for outcome in outcomes {
        let mut drill = serde_json::to_value(outcome)?;
        drill["result"] = verdict(outcome).into();
        drills.push(drill);
    }
    say_json(&serde_json::json!({"passed": passed, "faultDuration": fault_duration.as_secs_f64(), "drills": drills}))
}

fn print_text(outcomes: &[Outcome]) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table.set_header([
        "DRILL",
        "REASON",
        "REPORTED",
        "TARGET",
        "HEALED",
        "TARGET",
        "REQUESTS",
        "CONNECTIONS",
        "RESULT",
    ]);
    for outcome in outcomes {
        let time = |seconds: Option<f64>| seconds.map_or("-".into(), |seconds| format!("{seconds:.2} s"));
        table.add_row([
            outcome.name.to_owned(),
            outcome.reason.to_owned(),
            time(outcome.time_to_report),
            format!("{} s", outcome.report_target),
            time(outcome.time_to_heal),
            format!("{} s", outcome.heal_target),
            outcome.requests.to_string(),
            outcome.connections.to_string(),
            verdict(outcome).to_owned(),
        ]);
    }
    table.trim_fmt().lines().try_for_each(say)?;
    outcomes.iter().filter(|outcome| verdict(outcome) != "passed").try_for_each(explain)
}

fn explain(outcome: &Outcome) -> Result<()> {
    say("")?;
    say(format!("{} {}:", outcome.name, verdict(outcome)))?;
    for reason in outcome.misses().iter().chain(&outcome.skipped) {
        say(format!("  - {reason}"))?;
    }
    if !outcome.passed() {
        outcome.log.iter().try_for_each(|line| say(format!("  | {line}")))?;
    }
    Ok(())
}
