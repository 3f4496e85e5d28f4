//! Runs an operator, on its samples, through faults of the cluster, and times how it reports and heals.
//!
//! ```no_run
//! use unwedge_testkit::{Samples, TestOperator, drill::{self, Drills}};
//!
//! # async fn test(program: &str) -> anyhow::Result<()> {
//! let drills = Drills::new(TestOperator::builder(program), Samples::load("samples")?);
//! let outcome = drills.run(drill::named("rbac-all")?).await;
//! assert!(outcome.passed(), "{outcome:#?}");
//! # Ok(())
//! # }
//! ```

mod checks;
mod outcome;
mod scripts;
mod stage;

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::LocalBoxFuture;
pub use outcome::Outcome;
pub use scripts::ALL;
use stage::{NotApplicable, Stage};

use crate::{OperatorBuilder, Samples};

/// One fault, and what an operator must achieve in it.
#[derive(Debug)]
pub struct Drill {
    /// Such as `rbac-all`.
    pub name: &'static str,
    /// What happens, in one line.
    pub fault: &'static str,
    /// The reason that must show in `/statusz`, a metric and the log.
    pub reason: &'static str,
    /// How soon it must show.
    pub report_within: Duration,
    /// How soon after the fault is lifted all must be as it was.
    pub heal_within: Duration,
    script: for<'a> fn(&'a mut Stage) -> LocalBoxFuture<'a, Result<()>>,
}

/// The drill of this name.
pub fn named(name: &str) -> Result<&'static Drill> {
    ALL.iter().find(|drill| drill.name == name).with_context(|| {
        let names: Vec<_> = ALL.iter().map(|drill| drill.name).collect();
        format!("there is no drill {name}; there are {}", names.join(", "))
    })
}

/// An operator and its samples, ready to be drilled.
pub struct Drills {
    operator: OperatorBuilder,
    samples: Samples,
    fault_duration: Duration,
    /// Starting a plane takes a whole core. One at a time leaves room for the drills that are being timed.
    setting_up: tokio::sync::Mutex<()>,
}

impl Drills {
    /// Each drill installs the operator on a plane of its own, with kube-controller-manager.
    pub fn new(operator: OperatorBuilder, samples: Samples) -> Self {
        Self { operator, samples, fault_duration: Duration::from_secs(60), setting_up: Default::default() }
    }

    /// How long a fault lasts. Default: 60 s, which is what the targets assume.
    #[must_use]
    pub fn fault_duration(mut self, duration: Duration) -> Self {
        self.fault_duration = duration;
        self
    }

    /// Checks that the operator installs and that its samples settle, with no fault.
    pub async fn rehearse(&self) -> Result<()> {
        Stage::set_up(self, &ALL[0]).await.map(drop)
    }

    /// Runs one drill. Several may run at once, since they mostly sleep.
    pub async fn run(&self, drill: &'static Drill) -> Outcome {
        let turn = self.setting_up.lock().await;
        let stage = Stage::set_up(self, drill).await;
        drop(turn);
        let (mut outcome, ended) = match stage {
            Ok(mut stage) => {
                let ended = (drill.script)(&mut stage).await;
                (stage.finish(), ended)
            }
            Err(error) => (Outcome::new(drill), Err(error)),
        };
        match ended.map_err(anyhow::Error::downcast) {
            Ok(()) => {}
            Err(Ok(NotApplicable(why))) => outcome.skipped = Some(why),
            Err(Err(error)) => {
                // Any further lines are the end of a log.
                let error = format!("the drill could not go on: {error:#}");
                let mut lines = error.lines().map(|line| line.trim().to_owned());
                outcome.failures.extend(lines.next());
                if outcome.log.is_empty() {
                    outcome.log = lines.collect();
                }
            }
        }
        if outcome.passed() {
            outcome.log.clear();
        }
        outcome
    }
}
