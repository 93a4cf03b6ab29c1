//! Reports a lasting problem without flooding the log.

use std::time::Duration;
use tokio::time::Instant;

const REMINDER: Duration = Duration::from_secs(300);

/// Lets each sort of problem through once, and again as a reminder.
///
/// For requests the sort is the HTTP code, if there was one, because an outage's texts differ in ports and stages.
pub(crate) struct LogThrottle<Sort = Option<u16>> {
    reported: Vec<(Sort, Instant)>,
}

impl<Sort> Default for LogThrottle<Sort> {
    fn default() -> Self {
        Self { reported: Vec::new() }
    }
}

impl<Sort: PartialEq> LogThrottle<Sort> {
    pub(crate) fn should_log(&mut self, sort: Sort) -> bool {
        self.reported.retain(|(_, at)| at.elapsed() < REMINDER);
        let is_new = self.reported.iter().all(|(known, _)| *known != sort);
        if is_new {
            self.reported.push((sort, Instant::now()));
        }
        is_new
    }

    /// Returns whether there was anything to recover from.
    pub(crate) fn recover(&mut self) -> bool {
        !std::mem::take(&mut self.reported).is_empty()
    }
}
