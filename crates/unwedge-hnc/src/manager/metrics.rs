//! HNC's metrics. All are gauges, even those named `total`.

use std::{
    collections::BTreeMap,
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use unwedge::{
    Operator,
    prometheus_client::{
        encoding::{EncodeMetric, MetricEncoder},
        metrics::{MetricType, TypedMetric, family::Family, gauge::Gauge},
    },
};

use crate::{
    forest::{ACTIVITIES_HALTED, BAD_CONFIGURATION},
    objects::Type,
};

const PEAK_PERIOD: Duration = Duration::from_secs(60);
const CONDITIONS: [(&str, &str); 8] = [
    (ACTIVITIES_HALTED, "AncestorHaltActivities"),
    (ACTIVITIES_HALTED, "DeletingCRD"),
    (ACTIVITIES_HALTED, "IllegalParent"),
    (ACTIVITIES_HALTED, "InCycle"),
    (ACTIVITIES_HALTED, "ParentMissing"),
    (BAD_CONFIGURATION, "IllegalManagedAnnotation"),
    (BAD_CONFIGURATION, "IllegalManagedLabel"),
    (BAD_CONFIGURATION, "SubnamespaceAnchorMissing"),
];

type ByKind<M> = Family<[(&'static str, String); 1], M>;

#[derive(Default)]
pub struct Metrics {
    pub hierarchy: HierarchyMetrics,
    conditions: Family<[(&'static str, &'static str); 2], Gauge>,
    object_passes: ByKind<Gauge>,
    object_peak: ByKind<Peak>,
    object_writes: ByKind<Gauge>,
    object_overwrites: ByKind<Gauge>,
    hides_kinds: bool,
}

#[derive(Clone, Default)]
pub struct HierarchyMetrics {
    pub passes: Passes,
    pub hierarchy_writes: Gauge,
    pub namespace_writes: Gauge,
}

pub struct ObjectMetrics {
    pub passes: Passes,
    pub writes: Gauge,
    pub overwrites: Gauge,
}

impl Metrics {
    pub fn new(op: &mut Operator, hides_kinds: bool) -> Self {
        let all = Self { hides_kinds, ..Self::default() };
        all.count_conditions(&BTreeMap::new());
        op.metric("hnc_namespace_conditions", "Namespaces with each condition", all.conditions.clone());
        let HierarchyMetrics { passes, hierarchy_writes, namespace_writes } = all.hierarchy.clone();
        let name = |rest| format!("hnc_reconcilers_hierconfig_{rest}");
        op.metric(&name("total"), "Passes over a namespace's place in its tree", passes.total);
        op.metric(&name("concurrent_peak"), "The most of them at once, lately", passes.peak);
        op.metric(&name("hierconfig_writes_total"), "Writes of HierarchyConfigurations", hierarchy_writes);
        op.metric(&name("namespace_writes_total"), "Writes of namespaces' labels and annotations", namespace_writes);
        let name = |rest| format!("hnc_reconcilers_object_{rest}");
        op.metric(&name("total"), "Passes over a namespace's copies of one type", all.object_passes.clone());
        op.metric(&name("concurrent_peak"), "The most of them at once, lately", all.object_peak.clone());
        op.metric(&name("writes_total"), "Writes and deletions of copies", all.object_writes.clone());
        op.metric(&name("overwrites_total"), "Users' objects replaced by copies", all.object_overwrites.clone());
        all
    }

    pub fn of_type(&self, Type { kind, group, .. }: &Type) -> ObjectMetrics {
        let kind = if self.hides_kinds { String::new() } else { format!("{kind}.{group}") };
        let labels = [("GroupKind", kind.trim_end_matches('.').to_owned())];
        let [total, writes, overwrites] = [&self.object_passes, &self.object_writes, &self.object_overwrites]
            .map(|family| family.get_or_create(&labels).clone());
        ObjectMetrics {
            passes: Passes { total, peak: self.object_peak.get_or_create(&labels).clone() },
            writes,
            overwrites,
        }
    }

    /// Takes the namespaces of each type and reason.
    pub fn count_conditions(&self, affected: &BTreeMap<(String, String), Vec<String>>) {
        for (r#type, reason) in CONDITIONS {
            let count = affected.get(&(r#type.into(), reason.into())).map_or(0, Vec::len);
            self.conditions.get_or_create(&[("Condition", r#type), ("Reason", reason)]).set(count as i64);
        }
    }
}

#[derive(Clone, Default)]
pub struct Passes {
    total: Gauge,
    peak: Peak,
}

/// Counts as a running pass until it is dropped.
pub struct Counted<'a>(&'a Peak);

impl Passes {
    pub fn begin(&self) -> Counted<'_> {
        self.total.inc();
        self.peak.0.lock().running += 1;
        Counted(&self.peak)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let mut levels = self.0.0.lock();
        let running = levels.running;
        levels.left_at.insert(running, Instant::now());
        levels.running -= 1;
    }
}

#[derive(Clone, Debug, Default)]
struct Peak(Arc<Mutex<Levels>>);

#[derive(Debug, Default)]
struct Levels {
    running: i64,
    /// When each number of passes last ran at once.
    left_at: BTreeMap<i64, Instant>,
}

impl TypedMetric for Peak {
    const TYPE: MetricType = MetricType::Gauge;
}

impl EncodeMetric for Peak {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let levels = self.0.lock();
        let recent = levels.left_at.iter().filter(|(_, at)| at.elapsed() < PEAK_PERIOD).map(|(level, _)| *level);
        encoder.encode_gauge(&recent.fold(levels.running, i64::max))
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}
