//! Slows down a fight with a client that keeps removing our state or finalizer.

use super::reconcile::Visit;
use crate::{config::settings::Backoff, object::cached::Object, time};
use std::time::Duration;

/// This many wipes of our bookkeeping are put right at once. Later ones are a fight, which we slow down.
const FREE_WIPES: u32 = 3;
const WIPE_BACKOFF: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(600));

impl Visit<'_> {
    /// Returns whether restoring must wait.
    pub(crate) fn note_wipe(&mut self, object: &Object) -> bool {
        let (context, now) = (self.context, time::now());
        let wipes = &mut self.life.extras().wipes;
        if wipes.until.is_some_and(|until| now < until) {
            return true;
        }
        let is_calm = wipes.until.is_none_or(|until| time::between(until, now) > WIPE_BACKOFF.longest);
        wipes.count = if is_calm { 1 } else { wipes.count + 1 };
        let delay =
            wipes.count.checked_sub(FREE_WIPES).map_or(Duration::ZERO, |over| WIPE_BACKOFF.delay(over + 1, 0.0));
        wipes.until = Some(time::later(now, delay));
        if wipes.count > FREE_WIPES {
            let names = &context.kind_config.names;
            let message = format!(
                "another client keeps removing this operator's state ({}) or finalizer. It is put back ever more \
                 slowly, and a restart in between would run handlers again. Find the client in managedFields or the \
                 audit log, and have it leave keys that start with {}/ alone",
                names.state, names.operator
            );
            context.complain(object, "StateRemoved", "", &message);
        }
        false
    }
}
