//! The rows of the table, and their targets.

use serde::{Deserialize, Serialize};
use unwedge_bench_common::Workload::{
    self, Children, Defaulting, OwnedPods, PodLists, Pods, Secrets, SlimPods, Validation, Widgets,
};

use self::{
    Measure::*,
    Target::{AtMost, ForInterest, NoSlower, TimesLess},
};
use crate::{programs::Program, setup::Setup};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    SyncCpu,
    SyncRequests,
    EventCpu,
    SteadyRss,
    RelistRss,
    ChangeCpu,
    ChangeRequests,
    ChangeWrites,
    RestartWrites,
    BacklogWait,
    EditP99,
    LabelList,
    IndexList,
    CallCpu,
    CallP99,
}

impl Measure {
    pub fn unit(self) -> &'static str {
        match self {
            SyncCpu | BacklogWait | EditP99 | CallP99 => "ms",
            EventCpu | ChangeCpu | LabelList | IndexList | CallCpu => "µs",
            SteadyRss | RelistRss => "MiB",
            SyncRequests | ChangeRequests | ChangeWrites | RestartWrites => "count",
        }
    }

    fn suits(self, setup: Setup) -> bool {
        match setup {
            Setup::Floor => matches!(self, SyncCpu | EventCpu | SteadyRss),
            _ => !(setup.is_for_memory() && matches!(self, BacklogWait | EditP99)),
        }
    }
}

/// One thing that is measured, once in each repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub setup: Setup,
    pub workload: Workload,
    pub measure: Measure,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Target {
    TimesLess(f64),
    /// For waits, which are mostly the server's: being behind by less than the repeats differ is a tie.
    NoSlower,
    /// In the row's unit, whatever the peers do.
    AtMost(f64),
    ForInterest,
}

pub struct Row {
    pub name: &'static str,
    pub title: &'static str,
    pub measure: Measure,
    pub target: Target,
    ours: Workload,
    theirs: Workload,
    is_against_go: bool,
}

const fn row(name: &'static str, workload: Workload, measure: Measure, target: Target, title: &'static str) -> Row {
    Row { name, title, measure, target, ours: workload, theirs: workload, is_against_go: false }
}

#[rustfmt::skip]
pub const ALL: &[Row] = &[
    row("pods-rss", Pods, SteadyRss, TimesLess(5.0), "Pods: steady RSS"),
    row("pods-relist", Pods, RelistRss, TimesLess(10.0), "Pods: peak RSS through a relist"),
    row("pods-sync", Pods, SyncCpu, TimesLess(1.25), "Pods decoded whole: CPU to sync"),
    row("pods-event", Pods, EventCpu, TimesLess(1.25), "Pods decoded whole: CPU per event"),
    row("pods-requests", Pods, SyncRequests, ForInterest, "Pods: requests to sync"),
    row("slim-sync", SlimPods, SyncCpu, TimesLess(2.0), "Pods through a slim struct: CPU to sync").against(Pods),
    row("slim-event", SlimPods, EventCpu, TimesLess(2.0), "Pods through a slim struct: CPU per event").against(Pods),
    row("slim-both-sync", SlimPods, SyncCpu, ForInterest, "The slim struct in kube-rs too: CPU to sync"),
    row("slim-both-event", SlimPods, EventCpu, ForInterest, "The slim struct in kube-rs too: CPU per event"),
    row("slim-both-rss", SlimPods, SteadyRss, ForInterest, "The slim struct in kube-rs too: steady RSS"),
    row("owned-sync", OwnedPods, SyncCpu, TimesLess(2.0), "Pods owned, never decoded: CPU to sync").against(Pods),
    row("owned-event", OwnedPods, EventCpu, TimesLess(2.0), "Pods owned, never decoded: CPU per event").against(Pods),
    row("list-label", PodLists, LabelList, AtMost(20.0), "Listing 100 cached Pods by label"),
    row("list-index", PodLists, IndexList, AtMost(20.0), "Listing 100 cached Pods by index"),
    row("custom-rss", Widgets, SteadyRss, TimesLess(2.5), "Custom resources: steady RSS"),
    row("custom-sync", Widgets, SyncCpu, TimesLess(1.0), "Custom resources: CPU to sync"),
    row("custom-sync-go", Widgets, SyncCpu, TimesLess(2.0), "Custom resources: CPU to sync, against Go").against_go(),
    row("custom-event", Widgets, EventCpu, TimesLess(1.0), "Custom resources: CPU per event"),
    row("custom-event-go", Widgets, EventCpu, TimesLess(2.0), "Custom resources: CPU per event, against Go").against_go(),
    row("change-cpu", Children, ChangeCpu, TimesLess(1.0), "A change that writes a child and status: CPU"),
    row("change-cpu-go", Children, ChangeCpu, TimesLess(2.0), "A change that writes a child and status: CPU, against Go").against_go(),
    row("change-requests", Children, ChangeRequests, ForInterest, "A change that writes a child and status: requests"),
    row("change-writes", Children, ChangeWrites, AtMost(2.0), "A change that writes a child and status: writes"),
    row("restart-writes", Children, RestartWrites, AtMost(0.0), "A restart with all settled: writes"),
    row("wait-backlog", Widgets, BacklogWait, NoSlower, "A new object in a start-up backlog: time to its pass"),
    row("wait-edit", Widgets, EditP99, NoSlower, "Edit to pass, p99"),
    row("admission-mutate-cpu", Defaulting, CallCpu, TimesLess(2.0), "Defaulting a Pod: CPU per call"),
    row("admission-mutate-p99", Defaulting, CallP99, NoSlower, "Defaulting a Pod: the request's p99"),
    row("admission-validate-cpu", Validation, CallCpu, TimesLess(2.0), "Validating a Pod: CPU per call"),
    row("admission-validate-p99", Validation, CallP99, NoSlower, "Validating a Pod: the request's p99"),
    row("secrets-rss", Secrets, SteadyRss, ForInterest, "Secrets of random bytes: steady RSS"),
    row("secrets-sync", Secrets, SyncCpu, ForInterest, "Secrets of random bytes: CPU to sync"),
    row("secrets-event", Secrets, EventCpu, ForInterest, "Secrets of random bytes: CPU per event"),
];

impl Row {
    const fn against(self, theirs: Workload) -> Self {
        Self { theirs, ..self }
    }

    const fn against_go(self) -> Self {
        Self { is_against_go: true, ..self }
    }

    /// What this row shows for a set-up, if anything.
    pub fn cell(&self, setup: Setup) -> Option<Cell> {
        let workload = if setup == Setup::Unwedge { self.ours } else { self.theirs };
        let is_left_out =
            self.is_against_go && setup.is_peer() && setup.program(workload) != Program::ControllerRuntime;
        let takes_part = !is_left_out && setup.runs(workload) && self.measure.suits(setup);
        takes_part.then_some(Cell { setup, workload, measure: self.measure })
    }
}
