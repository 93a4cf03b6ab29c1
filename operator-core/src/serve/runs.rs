//! Counts handlers' attempts.

use crate::{
    context::report::{Observer, Report},
    metrics::Metrics,
    plan::job::Outcome,
};

fn label(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Waiting => "waiting",
        Outcome::Retrying => "retrying",
        Outcome::Failed => "failed",
        Outcome::Cancelled => "cancelled",
    }
}

/// Starts a handler's counters at zero: `increase` misses the first failure of a series that appears with it.
pub(crate) fn announce(metrics: &Metrics, kind: &str, handler: &str) {
    for outcome in [Outcome::Succeeded, Outcome::Waiting, Outcome::Retrying, Outcome::Failed, Outcome::Cancelled] {
        metrics.runs(kind, handler, label(outcome));
    }
}

impl Observer for Metrics {
    fn attempted(&self, report: &Report) {
        self.runs(&report.kind, &report.handler, label(report.outcome)).inc();
        self.run_durations(&report.kind, &report.handler).observe(report.duration.as_secs_f64());
    }
}
