//! Slows down a fight with a client that keeps removing our state or finalizer.

use crate::{config::settings::Backoff, context::kind::KindContext, object::cached::Object, time};
use jiff::Timestamp;
use std::time::Duration;

/// This many wipes are repaired at once. Later ones are taken for a fight.
const WIPES_BEFORE_BACKOFF: u32 = 3;
const BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(600));

#[derive(Default)]
pub(super) struct WipeBackoff {
    count: u32,
    until: Option<Timestamp>,
}

impl WipeBackoff {
    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The time before which nothing is restored, while that is ahead.
    pub(super) fn pause_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.filter(|until| now < *until)
    }

    /// Counts a wipe, and returns whether restoring must wait.
    pub(super) fn note(&mut self, context: &KindContext, object: &Object) -> bool {
        let now = time::now();
        if self.pause_until(now).is_some() {
            return true;
        }
        let is_long_ago = self.until.is_none_or(|until| time::between(until, now) > BACKOFF.longest);
        self.count = if is_long_ago { 1 } else { self.count + 1 };
        let delay =
            self.count.checked_sub(WIPES_BEFORE_BACKOFF).map_or(Duration::ZERO, |over| BACKOFF.delay(over + 1, 0.0));
        self.until = Some(time::later(now, delay));
        if self.count > WIPES_BEFORE_BACKOFF {
            let names = &context.config.names;
            let message = format!(
                "another client keeps removing this operator's state ({}) or finalizer. It is put back ever more \
                 slowly, and a restart in between would run handlers again. Find the client in managedFields or the \
                 audit log, and have it leave keys that start with {}/ alone",
                names.state, names.operator
            );
            context.warn(object, "StateRemoved", "", &message);
        }
        false
    }
}
