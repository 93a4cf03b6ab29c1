//! Reporting a lasting problem without flooding the log.

use std::time::Duration;
use tokio::time::Instant;

const REMINDER: Duration = Duration::from_secs(300);

/// Lets each sort of problem through once, and again as a reminder.
#[derive(Default)]
pub(crate) struct LogThrottle {
    /// By HTTP code, because an outage's texts differ in ports and stages.
    reported: Vec<(Option<u16>, Instant)>,
}

impl LogThrottle {
    pub(crate) fn should_log(&mut self, code: Option<u16>) -> bool {
        self.reported.retain(|(_, at)| at.elapsed() < REMINDER);
        let should_log = self.reported.iter().all(|(known, _)| *known != code);
        if should_log {
            self.reported.push((code, Instant::now()));
        }
        should_log
    }

    /// Returns whether there was anything to recover from.
    pub(crate) fn recover(&mut self) -> bool {
        !std::mem::take(&mut self.reported).is_empty()
    }
}
