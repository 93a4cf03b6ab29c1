//! When a failed write is tried again, and how the failure is reported.

use super::error::WriteError;
use crate::{
    client::{error::ApiError, log_throttle::LogThrottle},
    config::settings::Backoff,
    context::kind::KindContext,
    object::cached::Object,
};
use std::time::Duration;

/// For an error that the server will probably repeat until someone acts.
const REFUSALS: Backoff = Backoff { longest: Duration::from_secs(60), ..Backoff::REQUESTS };

/// The consecutive failures of one object's writes.
#[derive(Default)]
pub(crate) struct WriteRetry {
    failures: u32,
    throttle: LogThrottle,
}

impl WriteRetry {
    pub(crate) fn has_failed(&self) -> bool {
        self.failures > 0
    }

    /// Reports `problem`, which says what the operator cannot do, and returns the delay before the next try.
    pub(crate) fn after(
        &mut self,
        error: &WriteError,
        problem: &str,
        context: &KindContext,
        object: &Object,
    ) -> Duration {
        self.failures = self.failures.saturating_add(1);
        let code = error.request().and_then(ApiError::code);
        let is_outage = error.request().is_some_and(ApiError::is_transient);
        let cure = match code {
            Some(403) => ". Check the operator's rights, and the admission rules for this kind",
            _ => "",
        };
        let message = format!("{problem}, and keeps trying: {error}{cure}");
        // An outage hits all objects alike, so the log has it once for the kind.
        if if is_outage { context.warnings.is_new_outage(code) } else { self.throttle.should_log(code) } {
            context.span(&object.key).in_scope(|| tracing::warn!("{message}"));
        }
        if !is_outage || self.failures > 3 {
            context.post_warning(object, "WriteFailed", "", &message);
        }
        let backoff = if is_outage { Backoff::REQUESTS } else { REFUSALS };
        backoff.delay(self.failures, fastrand::f64())
    }
}
