//! The metrics that are read off the present state at each scrape, so that none can go stale.

use std::sync::atomic::AtomicU64;

use jiff::Timestamp;
use prometheus_client::{
    metrics::{counter::ConstCounter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::runtime::Handle;

use crate::{
    health::Metrics,
    status::{Status, WatchState},
};

type Labels = Vec<(&'static str, String)>;
type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// Linux counts CPU time in these for all programs, whatever its timer does.
const TICKS_PER_SECOND: f64 = 100.0;

pub(super) fn read(status: &Status, work: &Handle) -> Registry {
    let mut registry = Registry::default();
    let mut gauges = |name: &str, help: &str| {
        let family = Gauges::default();
        registry.register(name, help, family.clone());
        family
    };
    let add = |family: &Gauges, labels: &Labels, value: f64| family.get_or_create(labels).inc_by(value);
    let age = |since: Timestamp| status.now.duration_since(since).as_secs_f64().max(0.0);
    let yes = |is_so: bool| f64::from(u8::from(is_so));

    let operator = vec![("operator", status.operator.clone())];
    add(&gauges("unwedge_healthy", "1 unless anything but an object has a problem"), &operator, yes(status.healthy));
    add(&gauges("unwedge_ready", "1 while /readyz passes"), &operator, yes(status.ready));

    let problems = gauges("unwedge_problems", "Subjects that are stuck now");
    let problem_age = gauges("unwedge_problem_age_seconds", "How long something has been stuck for this reason");
    for cause in &status.causes {
        let labels = Metrics::problem_labels(
            cause.subject.as_str(),
            cause.controller.as_deref(),
            cause.state.as_str(),
            &cause.reason,
        );
        add(&problems, &labels, cause.count as f64);
        let oldest = problem_age.get_or_create(&labels);
        oldest.set(oldest.get().max(age(cause.since)));
    }

    let leading = gauges("leader_election_master_status", "1 while this replica works under this Lease");
    for lease in &status.leases {
        add(&leading, &vec![("name", lease.bucket.lease_name(&status.operator))], yes(lease.owned));
    }

    let watches = gauges("unwedge_watches", "Watches, by state");
    let objects = gauges("unwedge_cached_objects", "Objects in the caches");
    for watch in &status.watches {
        let resource = vec![("resource", watch.resource.clone())];
        add(&objects, &resource, watch.objects as f64);
        for state in [WatchState::Syncing, WatchState::Synced, WatchState::Broken, WatchState::Absent] {
            add(&watches, &[&resource[..], &[("state", state.as_str().into())]].concat(), yes(watch.state == state));
        }
    }

    let workers = gauges("controller_runtime_max_concurrent_reconciles", "Passes that may run at once");
    let active = gauges("controller_runtime_active_workers", "Passes under way");
    let depth = gauges("workqueue_depth", "Keys that are due");
    let unfinished = gauges("workqueue_unfinished_work_seconds", "The ages of all passes under way, added up");
    let longest = gauges("workqueue_longest_running_processor_seconds", "The age of the oldest pass under way");
    let oldest_due = gauges("unwedge_oldest_queued_seconds", "How long the oldest key has been due");
    for controller in &status.controllers {
        let (own, queue) = (vec![("controller", controller.name.clone())], Metrics::queue_labels(&controller.name));
        let ages = || controller.running.iter().map(|pass| age(pass.since));
        add(&workers, &own, controller.workers as f64);
        add(&active, &own, controller.running.len() as f64);
        add(&oldest_due, &own, controller.queued_since.map_or(0.0, age));
        add(&depth, &queue, controller.queued as f64);
        add(&unfinished, &queue, ages().sum());
        add(&longest, &queue, ages().fold(0.0, f64::max));
    }

    let tasks = [work, &Handle::current()].map(|runtime| runtime.metrics().num_alive_tasks());
    add(&gauges("unwedge_tasks", "Async tasks that are alive"), &Vec::new(), tasks.iter().sum::<usize>() as f64);
    add(
        &gauges("process_start_time_seconds", "When the process started"),
        &Vec::new(),
        status.started.as_second() as f64,
    );
    if let Some((cpu_seconds, resident_bytes)) = usage() {
        add(&gauges("process_resident_memory_bytes", "Memory in use"), &Vec::new(), resident_bytes);
        registry.register("process_cpu_seconds", "CPU time used", ConstCounter::new(cpu_seconds));
    }
    registry
}

/// None where there is no `/proc`.
fn usage() -> Option<(f64, f64)> {
    let (stat, status) =
        (std::fs::read_to_string("/proc/self/stat").ok()?, std::fs::read_to_string("/proc/self/status").ok()?);
    let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
    let ticks: f64 = user_and_system.map(|ticks| ticks.parse::<f64>().ok()).sum::<Option<_>>()?;
    let kibibytes: f64 = status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()?;
    Some((ticks / TICKS_PER_SECOND, kibibytes * 1024.0))
}
