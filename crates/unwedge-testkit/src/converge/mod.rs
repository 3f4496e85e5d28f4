//! Checks that an operator ends up in the same state, whatever befalls it on the way.
//!
//! A [`Scenario`] is run cleanly, and then once for each fault of each [`Check`]. After every step, the objects must be
//! as in the clean run, the operator must have created and deleted no more than it did there, and it must stop writing.
//!
//! ```no_run
//! use unwedge_testkit::{Samples, TestOperator, converge::{Convergence, Scenario}};
//!
//! # async fn test(program: &str) -> anyhow::Result<()> {
//! let scenario = Scenario::of_samples(Samples::load("samples")?);
//! let convergence = Convergence::new(TestOperator::builder(program), scenario);
//! let report = convergence.ignore("Secret:/data/password".parse()?).run().await?;
//! assert!(report.passed(), "{report}");
//! # Ok(())
//! # }
//! ```

mod checkpoint;
mod fields;
mod place;
mod play;
mod report;
mod rest;
mod scenario;
mod stage;
mod steady;
mod tap;

use anyhow::Result;
pub use fields::Field;
use play::{Fault, Reference};
pub use report::{Check, Difference, Report, Run, Verdict};
pub use scenario::Scenario;
use stage::Stage;

use crate::OperatorBuilder;

/// Concurrent passes race, so a write of the clean run may be missing from another.
const TRIES_TO_INJECT: usize = 3;

/// An operator and a scenario, ready to be checked.
#[must_use]
pub struct Convergence {
    operator: OperatorBuilder,
    scenario: Scenario,
    checks: Vec<Check>,
    ignored: Vec<Field>,
    on_run: Box<dyn Fn(&Run)>,
}

impl Convergence {
    /// All runs share one plane, with kube-controller-manager. If you give the operator a
    /// [plane](OperatorBuilder::plane), use that for nothing else meanwhile: each run undoes all changes to it.
    pub fn new(operator: OperatorBuilder, scenario: Scenario) -> Self {
        Self { operator, scenario, checks: Check::FAULTS.into(), ignored: Vec::new(), on_run: Box::new(|_| ()) }
    }

    /// Leaves a field that is random by design out of the comparison.
    pub fn ignore(mut self, field: Field) -> Self {
        self.ignored.push(field);
        self
    }

    /// Makes only these checks, after [`Check::Clean`]. Default: all.
    pub fn only(mut self, checks: &[Check]) -> Self {
        self.checks.retain(|check| checks.contains(check));
        self
    }

    /// Tells of each run as it ends.
    pub fn on_run(mut self, tell: impl Fn(&Run) + 'static) -> Self {
        self.on_run = Box::new(tell);
        self
    }

    /// Makes the runs. An error means that they could not be made; what they found is in the report.
    pub async fn run(self) -> Result<Report> {
        let mut stage = Stage::set_up(self.operator, self.scenario, self.ignored).await?;
        let mut report = Report::default();
        let mut note = |check, fault: String, verdict| {
            let run = Run { check, fault, verdict };
            (self.on_run)(&run);
            report.runs.push(run);
        };
        match clean_runs(&mut stage).await? {
            Err(difference) => note(Check::Clean, "with no fault".into(), Verdict::Differs(difference)),
            Ok(mut reference) => {
                note(Check::Clean, "with no fault".into(), Verdict::Same);
                for check in self.checks {
                    let faults = reference.faults(check);
                    if faults.is_empty() {
                        note(check, "no run".into(), Verdict::NotInjected("the clean run gave no occasion".into()));
                    }
                    for fault in faults {
                        note(check, fault.describe(&stage.steps), inject(&mut stage, &fault, &mut reference).await?);
                    }
                }
            }
        }
        Ok(report)
    }
}

/// Two runs with no fault must agree, or no other comparison means anything.
async fn clean_runs(stage: &mut Stage) -> Result<Result<Reference, Difference>> {
    let mut is_wary = false;
    loop {
        let mut reference = match stage.record(is_wary).await? {
            Ok(reference) => reference,
            Err(difference) => return Ok(Err(difference)),
        };
        match stage.replay(&Fault::None, &mut reference).await? {
            Verdict::Differs(difference) if is_wary => return Ok(Err(difference)),
            // The first may have taken a pause for the end.
            Verdict::Differs(_) => is_wary = true,
            _ => return Ok(Ok(reference)),
        }
    }
}

async fn inject(stage: &mut Stage, fault: &Fault, reference: &mut Reference) -> Result<Verdict> {
    if matches!(fault, Fault::Lag(type_name) if reference.watched.get(type_name) == Some(&0)) {
        return Ok(Verdict::NotInjected("nothing of that type changes in the scenario".into()));
    }
    let mut tries = 1..=TRIES_TO_INJECT;
    loop {
        match stage.replay(fault, reference).await? {
            Verdict::NotInjected(_) if matches!(fault, Fault::Kill { .. }) && tries.next() != Some(TRIES_TO_INJECT) => {
            }
            verdict => return Ok(verdict),
        }
    }
}
