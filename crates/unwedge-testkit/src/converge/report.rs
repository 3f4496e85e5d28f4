//! What the runs found.

use std::fmt;

use serde::Serialize;

/// A kind of run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Check {
    /// Two runs with no fault. If they differ, or writing does not stop, no other check is made.
    Clean,
    /// One run for each write: it is stored, and the operator is killed before it is told.
    Kill,
    /// One run for each watched type: its events are held back until the operator has reacted to the rest of each step.
    Lag,
    /// One run for each step: the operator sees nothing of it or of the next, and then has to list again.
    Skip,
}

impl Check {
    /// Those that inject a fault.
    pub const FAULTS: [Self; 3] = [Self::Kill, Self::Lag, Self::Skip];

    /// Such as `converge-kill`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Clean => "converge-clean",
            Self::Kill => "converge-kill",
            Self::Lag => "converge-lag",
            Self::Skip => "converge-skip",
        }
    }
}

/// All runs. `Display` gives a table, and then each difference and each fault that was not injected.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
#[must_use]
pub struct Report {
    /// In the order in which they were made.
    pub runs: Vec<Run>,
}

/// The scenario, with one fault.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The check that it belongs to.
    pub check: Check,
    /// What befell the operator, such as `with the watch of secrets delayed`.
    pub fault: String,
    /// How it compares with the clean run.
    pub verdict: Verdict,
}

/// How a run compares with the clean one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The fault was injected, and made no difference.
    Same,
    /// The fault could not be brought about, for this reason. The run shows nothing.
    NotInjected(String),
    /// The run went wrong.
    Differs(Difference),
}

/// Where and how a run went wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The name of the first step after which it showed.
    pub step: String,
    /// Lines: surplus creates and deletes, and a diff of each object. It may hold users' text, but no Secret's value.
    pub details: String,
}

impl Report {
    /// Whether no run differs, and each check injected a fault.
    pub fn passed(&self) -> bool {
        self.runs.iter().all(|run| self.result(run.check) == "passed")
    }

    /// The runs that went wrong.
    pub fn differences(&self) -> impl Iterator<Item = (&Run, &Difference)> {
        self.runs.iter().filter_map(|run| match &run.verdict {
            Verdict::Differs(difference) => Some((run, difference)),
            _ => None,
        })
    }

    /// How many runs were the same, differed, and had no fault.
    fn counts(&self, check: Check) -> [usize; 3] {
        let mut counts = [0; 3];
        for run in self.runs.iter().filter(|run| run.check == check) {
            counts[match run.verdict {
                Verdict::Same => 0,
                Verdict::Differs(_) => 1,
                Verdict::NotInjected(_) => 2,
            }] += 1;
        }
        counts
    }

    fn result(&self, check: Check) -> &'static str {
        match self.counts(check) {
            [_, different, _] if different > 0 => "missed",
            [0, ..] => "untested",
            _ => "passed",
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, " CHECK            SAME   DIFFERENT   NOT INJECTED   RESULT")?;
        for check in self.runs.chunk_by(|a, b| a.check == b.check).map(|runs| runs[0].check) {
            let [same, different, not_injected] = self.counts(check);
            writeln!(f, " {:17}{same:<7}{different:<12}{not_injected:<15}{}", check.name(), self.result(check))?;
        }
        for run in self.runs.iter().filter(|run| run.verdict != Verdict::Same) {
            writeln!(f, "\n{run}")?;
            if let Verdict::Differs(difference) = &run.verdict {
                difference.details.lines().try_for_each(|line| writeln!(f, "  {}", crate::printable(line)))?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Run {
    /// One line.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}: ", self.check.name(), self.fault)?;
        match &self.verdict {
            Verdict::Same => f.write_str("same"),
            Verdict::NotInjected(why) => write!(f, "not injected, since {why}"),
            Verdict::Differs(difference) => write!(f, "went wrong in the step {:?}", difference.step),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_check_that_injected_nothing_does_not_pass() {
        let run = |check, verdict| Run { check, fault: "a fault".into(), verdict };
        let missed = run(Check::Lag, Verdict::NotInjected("it is calm".into()));
        let mut report = Report { runs: vec![run(Check::Clean, Verdict::Same), missed] };
        assert!(!report.passed() && report.to_string().contains("untested"), "{report}");
        report.runs.push(run(Check::Lag, Verdict::Same));
        assert!(report.passed() && report.to_string().contains("not injected, since it is calm"), "{report}");
    }
}
