//! The options of timers and daemons.

use super::{per_object::PerObject, trigger::Trigger};
use crate::{
    config::{
        handler::{Background, On},
        policy,
        schedule::Timing,
    },
    object::kind::Kind,
};
use std::{sync::Arc, time::Duration};

impl<K: Kind> Trigger<K> {
    /// For `timer`: the time from the end of one run to the start of the next.
    pub fn interval(self, interval: impl Into<PerObject<K, Duration>>) -> Self {
        self.timing("interval", PerObject::erase(interval), |timing| &mut timing.interval)
    }

    /// For `timer`: holds runs back until the essence has been unchanged this long.
    pub fn idle(self, quiet: impl Into<PerObject<K, Duration>>) -> Self {
        self.timing("idle", PerObject::erase(quiet), |timing| &mut timing.idle)
    }

    /// For `timer`: five fields, from the minute to the weekday.
    pub fn cron(self, schedule: impl Into<PerObject<K, String>>) -> Self {
        let schedule = match PerObject::erase(schedule) {
            policy::PerObject::Fixed(text) => policy::PerObject::Fixed(Some(text)),
            policy::PerObject::Computed(read) => {
                policy::PerObject::Computed(Arc::new(move |object| read(object).map(Some)))
            }
        };
        self.timing("cron", schedule, Timing::cron_mut)
    }

    /// For `timer`: as [`cron`](Self::cron), but an object for which `schedule` is `None` gets no runs.
    pub fn optional_cron(self, schedule: PerObject<K, Option<String>>) -> Self {
        self.timing("cron", PerObject::erase(schedule), Timing::cron_mut)
    }

    /// For `timer` with `cron`: times that were missed by less than `window` get one run.
    pub fn catch_up(self, window: Duration) -> Self {
        self.special("catch_up", |on| {
            let On::Timer(timer) = on else { return None };
            timer.timing.catch_up = Some(window);
            Some(())
        })
    }

    /// For `timer`: the zone of `cron`, like `Europe/Berlin`. The default is UTC.
    pub fn time_zone(self, zone: impl Into<PerObject<K, String>>) -> Self {
        self.timing("time_zone", PerObject::erase(zone), Timing::time_zone_mut)
    }

    /// For `timer` and `daemon`: the delay before the first run in this process.
    pub fn initial_delay(self, delay: impl Into<PerObject<K, Duration>>) -> Self {
        self.background("initial_delay", |background| background.timing.initial_delay = Some(PerObject::erase(delay)))
    }

    /// For `timer` and `daemon`: how long a run gets between `Stop` and its cancellation. The default is 10 s.
    pub fn grace(self, grace: Duration) -> Self {
        self.background("grace", |background| background.grace = Some(grace))
    }

    fn background(self, option: &str, set: impl FnOnce(&mut Background)) -> Self {
        self.special(option, |on| {
            let (On::Timer(background) | On::Daemon(background)) = on else { return None };
            set(background);
            Some(())
        })
    }

    fn timing<T: Clone>(
        mut self,
        option: &str,
        value: policy::PerObject<T>,
        place: fn(&mut Timing) -> &mut Option<policy::PerObject<T>>,
    ) -> Self {
        // A bad fixed value would fail on every object, so it stops the start-up instead.
        if matches!(value, policy::PerObject::Fixed(_)) {
            let mut alone = Timing::default();
            *place(&mut alone) = Some(value.clone());
            self.problems.extend(alone.resolve(&()).err().map(|error| error.to_string()));
        }
        self.special(option, |on| {
            let On::Timer(timer) = on else { return None };
            *place(&mut timer.timing) = Some(value);
            Some(())
        })
    }
}
