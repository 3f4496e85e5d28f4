//! Counters and histograms, under controller-runtime's names where it has one. Gauges are read off at each scrape.

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

use super::CauseId;

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Histograms = Family<Labels, Histogram, fn() -> Histogram>;

const RESULTS: [&str; 5] = ["success", "requeue_after", "requeue", "error", "waiting"];

pub(crate) struct Metrics {
    pub registry: Registry,
    pub certificate_start: Family<Labels, Gauge>,
    pub certificate_expiry: Family<Labels, Gauge>,
    certificate_reads: Counters,
    certificate_errors: Counters,
    problems: Counters,
    requests: Counters,
    lists: Counters,
    passes: Counters,
    errors: Counters,
    terminal_errors: Counters,
    panics: Counters,
    timeouts: Counters,
    dropped_events: Counters,
    pass_seconds: Histograms,
    adds: Counters,
    retries: Counters,
    queue_seconds: Histograms,
    work_seconds: Histograms,
}

/// One controller's series, looked up once.
pub(crate) struct ControllerMetrics {
    pub success: Counter,
    pub requeue_after: Counter,
    /// Passes that lost a write conflict and run again.
    pub requeue: Counter,
    pub error: Counter,
    pub waiting: Counter,
    pub errors: Counter,
    pub terminal_errors: Counter,
    pub panics: Counter,
    pub timeouts: Counter,
    pub dropped_events: Counter,
    pub pass_seconds: Histogram,
    pub adds: Counter,
    pub retries: Counter,
    pub queue_seconds: Histogram,
    pub work_seconds: Histogram,
}

fn pass_buckets() -> Histogram {
    // In thousandths, so that each bound prints exactly as it does in controller-runtime.
    let ranges = [(50, 500, 50), (600, 1000, 100), (1250, 2000, 250), (2500, 5000, 500), (6000, 10_000, 1000)];
    let stepped = ranges.into_iter().flat_map(|(first, last, step)| (first..=last).step_by(step));
    let slow = [15, 20, 25, 30, 40, 50, 60].map(|seconds| seconds * 1000);
    Histogram::new([5, 10, 25].into_iter().chain(stepped).chain(slow).map(|millis| f64::from(millis) / 1000.0))
}

fn queue_buckets() -> Histogram {
    Histogram::new(exponential_buckets(1.0, 10.0, 12).map(|bound| bound / 1e8))
}

impl Default for Metrics {
    fn default() -> Self {
        fn added<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::default();
        let mut histograms = |name, help, buckets: fn() -> Histogram| {
            added(&mut registry, name, help, Histograms::new_with_constructor(buckets))
        };
        let pass_seconds = histograms("controller_runtime_reconcile_time_seconds", "Time of a pass", pass_buckets);
        let queue_seconds = histograms("workqueue_queue_duration_seconds", "Time from due to started", queue_buckets);
        let work_seconds = histograms("workqueue_work_duration_seconds", "Time of a pass", queue_buckets);
        let mut times = |name, help| added(&mut registry, name, help, Family::default());
        let certificate_start = times("unwedge_certificate_start_time_seconds", "When a certificate became valid");
        let certificate_expiry = times("unwedge_certificate_expiry_time_seconds", "When a certificate expires");
        let mut counters = |name, help| added(&mut registry, name, help, Counters::default());
        Self {
            certificate_reads: counters("certwatcher_read_certificate", "Reads of a certificate to serve"),
            certificate_errors: counters("certwatcher_read_certificate_errors", "Those that found none usable"),
            problems: counters("unwedge_problems", "Times that a subject became stuck"),
            requests: counters("rest_client_requests", "Requests to the API server"),
            lists: counters("unwedge_watch_lists", "Complete lists made to fill or verify a cache"),
            passes: counters("controller_runtime_reconcile", "Passes, by result"),
            errors: counters("controller_runtime_reconcile_errors", "Passes that failed"),
            terminal_errors: counters("controller_runtime_terminal_reconcile_errors", "Passes that failed permanently"),
            panics: counters("controller_runtime_reconcile_panics", "Passes that panicked"),
            timeouts: counters("controller_runtime_reconcile_timeouts", "Passes cancelled at their deadline"),
            dropped_events: counters("unwedge_events_dropped", "Events that were over a limit, or refused"),
            adds: counters("workqueue_adds", "Keys taken into the queue"),
            retries: counters("workqueue_retries", "Passes that ended with a later one planned"),
            pass_seconds,
            queue_seconds,
            work_seconds,
            certificate_start,
            certificate_expiry,
            registry,
        }
    }
}

impl Metrics {
    pub fn problem_labels(subject: &str, controller: Option<&str>, state: &str, reason: &str) -> Labels {
        let values = [subject, controller.unwrap_or_default(), state, reason].map(String::from);
        ["subject", "controller", "state", "reason"].into_iter().zip(values).collect()
    }

    pub fn queue_labels(controller: &str) -> Labels {
        vec![("name", controller.into()), ("controller", controller.into())]
    }

    pub(super) fn count_problem(&self, cause: &CauseId) {
        let CauseId { subject, controller, state, reason, .. } = cause;
        let labels = Self::problem_labels(subject.as_str(), controller.as_deref(), state.as_str(), reason);
        self.problems.get_or_create(&labels).inc();
    }

    pub fn count_request(&self, code: &str, method: &str, host: &str) {
        let labels = vec![("code", code.into()), ("method", method.into()), ("host", host.into())];
        self.requests.get_or_create(&labels).inc();
    }

    pub fn count_certificate_read(&self, is_usable: bool) {
        self.certificate_reads.get_or_create(&Vec::new()).inc();
        self.certificate_errors.get_or_create(&Vec::new()).inc_by(u64::from(!is_usable));
    }

    pub fn count_list(&self, resource: &str) {
        self.lists.get_or_create(&vec![("resource", resource.into())]).inc();
    }

    pub fn controller(&self, name: &str) -> ControllerMetrics {
        let (own, queue) = (vec![("controller", name.to_owned())], Self::queue_labels(name));
        let [success, requeue_after, requeue, error, waiting] =
            RESULTS.map(|result| self.passes.get_or_create_owned(&result_labels(name, result)));
        ControllerMetrics {
            success,
            requeue_after,
            requeue,
            error,
            waiting,
            errors: self.errors.get_or_create_owned(&own),
            terminal_errors: self.terminal_errors.get_or_create_owned(&own),
            panics: self.panics.get_or_create_owned(&own),
            timeouts: self.timeouts.get_or_create_owned(&own),
            dropped_events: self.dropped_events.get_or_create_owned(&own),
            pass_seconds: self.pass_seconds.get_or_create_owned(&own),
            adds: self.adds.get_or_create_owned(&queue),
            retries: self.retries.get_or_create_owned(&queue),
            queue_seconds: self.queue_seconds.get_or_create_owned(&queue),
            work_seconds: self.work_seconds.get_or_create_owned(&queue),
        }
    }

    /// Drops the series of a controller that was removed.
    pub fn forget_controller(&self, name: &str) {
        let mut labels = vec![vec![("controller", name.to_owned())], Self::queue_labels(name)];
        labels.extend(RESULTS.map(|result| result_labels(name, result)));
        let counters = [
            &self.passes,
            &self.errors,
            &self.terminal_errors,
            &self.panics,
            &self.timeouts,
            &self.dropped_events,
            &self.adds,
            &self.retries,
        ];
        for labels in &labels {
            for family in counters {
                family.remove(labels);
            }
            for family in [&self.pass_seconds, &self.queue_seconds, &self.work_seconds] {
                family.remove(labels);
            }
        }
    }
}

fn result_labels(controller: &str, result: &str) -> Labels {
    vec![("controller", controller.into()), ("result", result.into())]
}
