//! The metrics, under the names that Kubernetes' own components use where they have one. No label names an object.

use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::Registry,
};
use std::{sync::atomic::AtomicU64, time::Duration};

type Labels<const N: usize> = [(&'static str, String); N];
type Histograms<const N: usize> = Family<Labels<N>, Histogram, fn() -> Histogram>;

/// They exist only while somebody listens.
pub(crate) struct Metrics {
    registry: Registry,
    runs: Family<Labels<3>, Counter>,
    run_durations: Histograms<2>,
    requests: Family<Labels<2>, Counter>,
    request_durations: Histograms<1>,
    watch_ages: Family<Labels<1>, Gauge<f64, AtomicU64>>,
    watches_up: Family<Labels<1>, Gauge>,
    leadership: Family<Labels<1>, Gauge>,
    slots: Family<Labels<1>, Gauge>,
    objects: Family<Labels<2>, Gauge>,
    rollouts: Family<Labels<3>, Gauge>,
    pub(crate) queue: QueueMetrics,
}

#[derive(Clone)]
pub(crate) struct QueueMetrics {
    pub(crate) depth: Gauge,
    pub(crate) active: Gauge,
    pub(crate) adds: Counter,
    pub(crate) waits: Histogram,
    pub(crate) work_durations: Histogram,
}

fn seconds() -> Histogram {
    Histogram::new([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0])
}

impl Metrics {
    pub(crate) fn new(operator: &str) -> Self {
        let (depth, active, adds) = Default::default();
        let mut metrics = Self {
            registry: Registry::default(),
            runs: Family::default(),
            run_durations: Family::new_with_constructor(seconds),
            requests: Family::default(),
            request_durations: Family::new_with_constructor(seconds),
            watch_ages: Family::default(),
            watches_up: Family::default(),
            leadership: Family::default(),
            slots: Family::default(),
            objects: Family::default(),
            rollouts: Family::default(),
            queue: QueueMetrics { depth, active, adds, waits: seconds(), work_durations: seconds() },
        };
        metrics.register(operator);
        metrics
    }

    fn register(&mut self, operator: &str) {
        let all = &mut self.registry;
        all.register("operator_handler_runs", "Finished attempts of handlers", self.runs.clone());
        all.register("operator_handler_duration_seconds", "How long attempts took", self.run_durations.clone());
        all.register("rest_client_requests", "Requests to the API server", self.requests.clone());
        all.register("rest_client_request_duration_seconds", "Time until a reply", self.request_durations.clone());
        all.register("operator_watch_age_seconds", "Time since a watch heard from the server", self.watch_ages.clone());
        all.register("operator_watch_up", "Whether the watches of a kind work", self.watches_up.clone());
        all.register("leader_election_master_status", "Whether this replica leads", self.leadership.clone());
        all.register("operator_shard_slot", "The slots that this replica has", self.slots.clone());
        all.register("operator_objects", "Objects by how their handlers stand", self.objects.clone());
        all.register("operator_rollout_objects", "Parents by how their rollout stands", self.rollouts.clone());
        let QueueMetrics { depth, active, adds, waits, work_durations } = self.queue.clone();
        let queue = all.sub_registry_with_label(("name".into(), operator.to_owned().into()));
        queue.register("workqueue_depth", "Objects that wait for a worker", depth);
        queue.register("workqueue_adds", "How often an object joined the queue", adds);
        queue.register("workqueue_queue_duration_seconds", "How long objects waited for a worker", waits);
        queue.register("workqueue_work_duration_seconds", "How long workers spent on an object", work_durations);
        queue.register("operator_active_workers", "Objects that are with a worker", active);
    }

    /// Asking for a counter makes it appear, at zero.
    pub(crate) fn runs(&self, kind: &str, handler: &str, outcome: &str) -> Counter {
        self.runs.get_or_create_owned(&[
            ("kind", kind.into()),
            ("handler", handler.into()),
            ("outcome", outcome.into()),
        ])
    }

    pub(crate) fn run_durations(&self, kind: &str, handler: &str) -> Histogram {
        self.run_durations.get_or_create_owned(&[("kind", kind.into()), ("handler", handler.into())])
    }

    /// `code` is `None` if no reply came.
    pub(crate) fn requested(&self, method: &str, code: Option<u16>, took: Duration) {
        let code = code.map_or("<error>".into(), |code| code.to_string());
        self.requests.get_or_create(&[("code", code), ("method", method.into())]).inc();
        self.request_durations.get_or_create(&[("verb", method.into())]).observe(took.as_secs_f64());
    }

    /// Replaces what is known of the watches: each one's kind, whether it works, and its age. A kind shows its worst.
    pub(crate) fn set_watches(&self, watches: impl IntoIterator<Item = (String, bool, Duration)>) {
        self.watches_up.clear();
        self.watch_ages.clear();
        for (kind, works, age) in watches {
            let labels = [("kind", kind)];
            let others_work = self.watches_up.get(&labels).is_none_or(|up| up.get() == 1);
            self.watches_up.get_or_create(&labels).set((works && others_work).into());
            let oldest = self.watch_ages.get_or_create(&labels);
            oldest.set(oldest.get().max(age.as_secs_f64()));
        }
    }

    /// Call this before the counts are set again, as a standby has none.
    pub(crate) fn clear_objects(&self) {
        self.objects.clear();
        self.rollouts.clear();
    }

    /// Kinds of different groups may have one name, so the counts add up.
    pub(crate) fn add_objects(&self, kind: &str, state: &str, count: usize) {
        self.objects.get_or_create(&[("kind", kind.into()), ("state", state.into())]).inc_by(count as i64);
    }

    pub(crate) fn add_rollout(&self, kind: &str, handler: &str, state: &str, count: usize) {
        let labels = [("kind", kind.into()), ("handler", handler.into()), ("state", state.into())];
        self.rollouts.get_or_create(&labels).inc_by(count as i64);
    }

    pub(crate) fn set_leading(&self, lease: &str, leads: bool) {
        self.leadership.get_or_create(&[("name", lease.into())]).set(leads.into());
    }

    pub(crate) fn set_slots(&self, slots: impl Iterator<Item = u8>) {
        self.slots.clear();
        for slot in slots {
            self.slots.get_or_create(&[("slot", slot.to_string())]).set(1);
        }
    }

    /// Prometheus' text format, which every scraper reads. The library writes only OpenMetrics, which differs in the
    /// last line and in that a counter's header leaves out `_total`.
    pub(crate) fn to_text(&self) -> String {
        let mut open = String::new();
        // Writing to a String cannot fail.
        let _ = prometheus_client::encoding::text::encode_registry(&mut open, &self.registry);
        let counters: Vec<_> =
            open.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
        let convert = |line: &str| match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
            ["#", header, name, rest] if counters.contains(&name) => format!("# {header} {name}_total {rest}\n"),
            _ => format!("{line}\n"),
        };
        open.lines().map(convert).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_declared_under_the_name_of_their_samples_and_labels_are_escaped() {
        let metrics = Metrics::new("op");
        metrics.runs("Pod", "a\"b\n", "failed").inc();
        let expected = "# TYPE operator_handler_runs_total counter\n\
                        operator_handler_runs_total{kind=\"Pod\",handler=\"a\\\"b\\n\",outcome=\"failed\"} 1\n";
        assert!(metrics.to_text().contains(expected), "{}", metrics.to_text());
    }

    #[test]
    fn a_kind_shows_its_worst_watch_and_goes_with_its_last() {
        let metrics = Metrics::new("op");
        let watch = |kind: &str, works, age| (kind.to_owned(), works, Duration::from_secs(age));
        metrics.set_watches([watch("Job", true, 1)]);
        metrics.set_watches([watch("Pod", false, 7), watch("Pod", true, 2)]);
        let text = metrics.to_text();
        let samples: Vec<_> = text.lines().filter(|line| line.starts_with("operator_watch")).collect();
        assert_eq!(samples, ["operator_watch_age_seconds{kind=\"Pod\"} 7.0", "operator_watch_up{kind=\"Pod\"} 0"]);
    }
}
