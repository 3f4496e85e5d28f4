//! The ways in which each framework is run.

use std::fmt;

use serde::{Deserialize, Serialize};
use unwedge_bench_common::Workload;

use crate::programs::Program;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Setup {
    Unwedge,
    KubeDefault,
    KubeCpu,
    KubeMemory,
    GoDefault,
    GoTuned,
    GoCpu,
    GoMemory,
    Floor,
}

impl Setup {
    pub const ALL: &[Self] = &[
        Self::Unwedge,
        Self::KubeDefault,
        Self::KubeCpu,
        Self::KubeMemory,
        Self::GoDefault,
        Self::GoTuned,
        Self::GoCpu,
        Self::GoMemory,
        Self::Floor,
    ];

    pub fn program(self, workload: Workload) -> Program {
        match self {
            Self::Unwedge if matches!(workload, Workload::Defaulting | Workload::Validation) => Program::Webhook,
            Self::Unwedge => Program::Unwedge,
            Self::KubeDefault | Self::KubeMemory => Program::Kube,
            Self::KubeCpu => Program::KubeMimalloc,
            Self::GoDefault | Self::GoTuned | Self::GoCpu | Self::GoMemory => Program::ControllerRuntime,
            Self::Floor => Program::Floor,
        }
    }

    pub fn is_peer(self) -> bool {
        !matches!(self, Self::Unwedge | Self::Floor)
    }

    pub fn is_tuned(self) -> bool {
        self.is_peer() && !matches!(self, Self::KubeDefault | Self::GoDefault)
    }

    /// These pay for memory with time, so they sit out the rows about writes, waits and lists.
    pub fn is_for_memory(self) -> bool {
        matches!(self, Self::KubeMemory | Self::GoMemory)
    }

    pub fn runs(self, workload: Workload) -> bool {
        match workload {
            Workload::Pods | Workload::Secrets | Workload::Widgets => true,
            Workload::SlimPods => matches!(self, Self::Unwedge | Self::KubeCpu | Self::KubeMemory),
            Workload::OwnedPods | Workload::Rounds => self == Self::Unwedge,
            Workload::PodLists => matches!(self, Self::Unwedge | Self::KubeCpu | Self::GoCpu),
            Workload::Defaulting | Workload::Validation => {
                matches!(self, Self::Unwedge | Self::GoDefault | Self::GoTuned | Self::GoCpu)
            }
            Workload::Children => self != Self::Floor && !self.is_for_memory(),
        }
    }

    /// The part of the tuning that is not in the contender's code.
    pub fn env(self) -> &'static [(&'static str, &'static str)] {
        const PLAIN_LIST: (&str, &str) = ("KUBE_FEATURE_WatchListClient", "false");
        match self {
            Self::GoTuned => &[PLAIN_LIST],
            Self::GoCpu => &[PLAIN_LIST, ("GOGC", "400"), ("GOMAXPROCS", "1")],
            Self::GoMemory => &[PLAIN_LIST, ("GOGC", "25")],
            _ => &[],
        }
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
