//! The main table: each row measured for each contender, and held against its target.

mod admitting;
mod chart;
mod keep;
mod rows;
mod sheet;
mod standing;
mod waiting;
mod watching;
mod writing;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
pub use keep::keep;
use rows::Row;
use serde_json::json;
use sheet::Sheet;
use standing::Standing;

use crate::{
    Args,
    args::choose,
    load::Load,
    machine::{self, Facts},
    programs, progress,
    report::{Findings, Verdict, markdown_table},
    setup::Setup,
    spread::{Spread, figure},
    stage::Stage,
};

pub async fn run(args: &Args) -> Result<Findings> {
    let plan = Plan::new(args)?;
    plan.build().await?;
    let (mut sheet, mut facts) = (plan.blank.clone(), Facts::new());
    for load in plan.loads() {
        facts = plan.measure(&plan.start(load).await?, &mut sheet).await?;
    }
    Ok(plan.findings(sheet, facts))
}

/// What the command line asks to have measured.
struct Plan<'a> {
    args: &'a Args,
    rows: Vec<&'static Row>,
    blank: Sheet,
    baseline: Sheet,
}

impl<'a> Plan<'a> {
    fn new(args: &'a Args) -> Result<Self> {
        let rows: Vec<_> = choose("--rows", &args.rows, rows::ALL, |row| row.name.into())?.collect();
        let setups = args.setups()?;
        let blank = Sheet::blank(rows.iter().flat_map(|row| setups.iter().filter_map(|&setup| row.cell(setup))));
        ensure!(blank.cells().next().is_some(), "those contenders are in none of those rows; choose others");
        let baseline = args.baseline.as_ref().map(|path| Sheet::read(path, args)).transpose()?.unwrap_or_default();
        let plan = Self { args, rows, blank, baseline };
        if args.check {
            plan.ensure_judgeable()?;
        }
        Ok(plan)
    }

    /// `--check` must not pass because something was left out. Any value shows whether a row could be judged.
    fn ensure_judgeable(&self) -> Result<()> {
        let mut rehearsal = self.blank.clone();
        self.blank.cells().for_each(|cell| rehearsal.note((cell.setup, cell.workload), cell.measure, 1.0));
        rehearsal.fill_from(&self.baseline);
        for row in &self.rows {
            let is_judged = Standing::of(row, &rehearsal).verdict() != Verdict::Unjudged;
            ensure!(
                is_judged,
                "--check needs unwedge and a peer in {}; widen --contenders, or add --baseline",
                row.name
            );
        }
        Ok(())
    }

    async fn build(&self) -> Result<()> {
        programs::build(self.args, self.blank.cells().map(|cell| cell.setup.program(cell.workload))).await
    }

    fn loads(&self) -> BTreeSet<Load> {
        self.blank.cells().map(|cell| Load::of(cell.workload)).collect()
    }

    async fn start(&self, load: Load) -> Result<Stage> {
        progress(format!("loading {load:?}"));
        Stage::start(load, load.drafts(self.args.seed, self.args.objects)).await
    }

    async fn measure(&self, stage: &Stage, sheet: &mut Sheet) -> Result<Facts> {
        for repeat in 1..=self.args.repeats {
            progress(format!("{:?}, repeat {repeat} of {}", stage.load, self.args.repeats));
            watching::measure_lists(stage, sheet).await?;
            waiting::measure(stage, sheet, self.args.seed).await?;
            writing::measure(stage, sheet).await?;
            admitting::measure(stage, sheet, self.args).await?;
            watching::measure(stage, sheet).await?;
        }
        Ok(machine::facts(self.args, &stage.plane).await)
    }

    fn findings(&self, mut sheet: Sheet, facts: Facts) -> Findings {
        let Args { seed, objects, repeats, baseline, .. } = self.args;
        sheet.fill_from(&self.baseline);
        let standings: Vec<_> = self.rows.iter().map(|row| Standing::of(row, &sheet)).collect();
        let mut legend = format!("{objects} objects. The median of {repeats}, with the lowest and the highest.");
        if baseline.is_some() {
            legend += " The set-ups that did not run have the figures of an earlier run.";
        }
        let row_json = |it: &Standing| {
            let (best, ratio) = (it.best.map(|(peer, _)| peer), it.ratio().map(|ratio| ratio.median));
            json!({"name": it.row.name, "best": best, "ratio": ratio, "target": it.row.target, "verdict": it.verdict()})
        };
        let rows: Vec<_> = standings.iter().map(row_json).collect();
        Findings {
            name: "table",
            blocks: vec![legend, ratios(&standings), self.medians(&sheet)],
            facts,
            json: json!({"seed": seed, "objects": objects, "rows": rows, "series": sheet.series()}),
            chart: chart::svg(&standings),
            verdicts: standings.iter().map(Standing::verdict).collect(),
        }
    }

    fn medians(&self, sheet: &Sheet) -> String {
        let setups: BTreeSet<Setup> = sheet.cells().map(|cell| cell.setup).collect();
        let line = |row: &&Row| {
            let median = |&setup| row.cell(setup).and_then(|cell| sheet.spread(cell)).map(|it| figure(it.median));
            let medians = setups.iter().map(|setup| median(setup).unwrap_or_default());
            [format!("{}, {}", row.name, row.measure.unit())].into_iter().chain(medians).collect()
        };
        let header = ["Medians".to_owned()].into_iter().chain(setups.iter().map(Setup::to_string));
        markdown_table(header, self.rows.iter().map(line))
    }
}

fn ratios(standings: &[Standing]) -> String {
    let text = |spread: Option<Spread>| spread.map(|spread| spread.to_string()).unwrap_or_default();
    let line = |standing: &Standing| {
        vec![
            format!("{}, {}", standing.row.title, standing.row.measure.unit()),
            text(standing.ours),
            standing.best.map(|(peer, spread)| format!("{spread} {peer}")).unwrap_or_default(),
            text(standing.ratio()),
            standing.target(),
            standing.verdict().to_string(),
        ]
    };
    markdown_table(["Row", "unwedge", "Best peer", "Times less", "Target", "Verdict"], standings.iter().map(line))
}
