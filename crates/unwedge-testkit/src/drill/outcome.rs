//! What a drill found.

use serde::Serialize;

use super::Drill;

/// What one drill found. Times are in seconds.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outcome {
    /// The drill's name.
    pub name: &'static str,
    /// The reason that had to be reported.
    pub reason: &'static str,
    /// From the fault until `/statusz`, a metric and the log all showed it. None if they never did.
    pub time_to_report: Option<f64>,
    /// The most that this may be.
    pub report_target: f64,
    /// From lifting the fault until the operator was healthy and had caught up. None if it never was.
    pub time_to_heal: Option<f64>,
    /// The most that this may be.
    pub heal_target: f64,
    /// The operator's requests that reached the API server during the fault.
    pub requests: usize,
    /// The connections that it opened during the fault.
    pub connections: usize,
    /// What went wrong, apart from being late. It may hold users' text.
    pub failures: Vec<String>,
    /// Why the drill does not apply to this operator, if so.
    pub skipped: Option<String>,
    /// The end of the operator's log, if it did not pass.
    pub log: Vec<String>,
}

impl Outcome {
    pub(super) fn new(drill: &Drill) -> Self {
        Self {
            name: drill.name,
            reason: drill.reason,
            report_target: drill.report_within.as_secs_f64(),
            heal_target: drill.heal_within.as_secs_f64(),
            ..Default::default()
        }
    }

    /// The failures, and each target that was overshot.
    pub fn misses(&self) -> Vec<String> {
        let times =
            [("reported", self.time_to_report, self.report_target), ("healed", self.time_to_heal, self.heal_target)];
        let late = times.into_iter().filter_map(|(what, time, target)| {
            time.filter(|time| *time > target).map(|time| format!("{what} after {time:.2} s; the target is {target} s"))
        });
        self.failures.iter().cloned().chain(late).collect()
    }

    /// Whether nothing was missed. A skipped drill passes.
    pub fn passed(&self) -> bool {
        self.misses().is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn being_late_is_a_miss() {
        let mut outcome = Outcome::new(super::super::named("rbac-all").unwrap());
        (outcome.time_to_report, outcome.time_to_heal) = (Some(3.0), Some(4.0));
        assert!(outcome.passed());
        outcome.time_to_heal = Some(4.25);
        assert_eq!(outcome.misses(), ["healed after 4.25 s; the target is 4 s"]);
    }
}
