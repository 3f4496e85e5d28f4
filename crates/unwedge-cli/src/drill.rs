//! `unwedge drill`: an operator and its samples, through the faults of a cluster.

use std::{num::NonZero, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser};
use comfy_table::{Table, presets};
use futures::{StreamExt, stream};
use unwedge_testkit::{
    converge::{Check, Convergence, Field, Report, Scenario},
    drill::{self, Drills, Outcome},
};

use crate::{
    output::{Format, remark, say, say_json},
    package,
};

/// Run an operator through faults of the cluster, time how it reports them and heals, and check that it converges. Exits 1 on a miss
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    package: package::Selection,
    /// How long each fault lasts
    #[arg(long, default_value = "60s", value_name = "DURATION", value_parser = crate::duration::parse)]
    fault_duration: Duration,
    /// Run only these drills and convergence checks
    #[arg(long, value_name = "NAME", num_args = 1.., value_delimiter = ',', value_parser = drill_name())]
    only: Vec<String>,
    /// A field that is random by design, which the convergence checks leave out, such as Secret:/data/password
    #[arg(long, value_name = "KIND:/POINTER")]
    ignore: Vec<Field>,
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

fn drill_name() -> PossibleValuesParser {
    let drills = drill::ALL.iter().map(|drill| PossibleValue::new(drill.name).help(drill.fault));
    let faults =
        ["It is killed after each write in turn", "Each watch is delayed in turn", "Each step is skipped in turn"];
    let checks =
        Check::FAULTS.into_iter().zip(faults).map(|(check, fault)| PossibleValue::new(check.name()).help(fault));
    PossibleValuesParser::new(drills.chain(checks))
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let built = args.package.build().await?;
    let folder = built.samples_path.display();
    ensure!(!built.samples.is_empty(), "a drill needs objects to reconcile; put some in {folder}");
    let is_chosen = |name: &str| args.only.is_empty() || args.only.iter().any(|only| only == name);

    let (chosen, mut outcomes): (Vec<_>, _) = (drill::ALL.iter().filter(|it| is_chosen(it.name)).collect(), Vec::new());
    if !chosen.is_empty() {
        let operator = built.operator.clone();
        let operator = if args.secure_metrics { operator.secure_metrics() } else { operator };
        let drills = Drills::new(operator, built.samples.clone()).fault_duration(args.fault_duration);
        // What would fail every drill alike is said once.
        drills.rehearse().await?;
        let (count, duration, jobs) = (chosen.len(), args.fault_duration, args.jobs);
        remark(format!("Drills: {count}. Faults last {duration:?}; up to {jobs} run at once."));
        let running = stream::iter(&chosen).map(|drill| drills.run(drill)).buffer_unordered(jobs.get());
        outcomes = running.inspect(|outcome| remark(format!("{}: {}", outcome.name, verdict(outcome)))).collect().await;
        outcomes.sort_by_key(|outcome| chosen.iter().position(|drill| drill.name == outcome.name));
        if args.output == Format::Text {
            print_text(&outcomes)?;
        }
    }

    // After the drills, whose times their work would spoil.
    let (checks, mut report): (Vec<_>, _) =
        (Check::FAULTS.into_iter().filter(|it| is_chosen(it.name())).collect(), None);
    if !checks.is_empty() {
        remark("Convergence checks: a clean run, then one for each fault.");
        let convergence = Convergence::new(built.operator, Scenario::of_samples(built.samples)).only(&checks);
        let convergence = args.ignore.into_iter().fold(convergence, Convergence::ignore);
        report = Some(convergence.on_run(|run| remark(run)).run().await?);
    }

    let passed = outcomes.iter().all(Outcome::passed) && report.as_ref().is_none_or(Report::passed);
    match (args.output, report) {
        (Format::Text, None) => {}
        (Format::Text, Some(report)) => format!("\n{report}").lines().try_for_each(say)?,
        (Format::Json, report) => print_json(&outcomes, report, passed, args.fault_duration)?,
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

fn print_json(outcomes: &[Outcome], report: Option<Report>, passed: bool, fault_duration: Duration) -> Result<()> {
    let mut drills = Vec::new();
    for outcome in outcomes {
        let mut drill = serde_json::to_value(outcome)?;
        drill["result"] = verdict(outcome).into();
        drills.push(drill);
    }
    let (seconds, runs) = (fault_duration.as_secs_f64(), report.unwrap_or_default().runs);
    say_json(&serde_json::json!({"passed": passed, "faultDuration": seconds, "drills": drills, "convergence": runs}))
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
