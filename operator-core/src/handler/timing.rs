//! The options of timers and daemons.

use super::trigger::{Period, Trigger, downcast};
use crate::model::{
    kind::Kind,
    policy::PerObject,
    schedule::{Timing, parse_cron, parse_time_zone},
    spec::On,
};
use std::{marker::PhantomData, sync::Arc, time::Duration};

/// A cron schedule or a time zone that is fixed, or read from the object.
pub struct Text<K>(PerObject<String>, PhantomData<fn(&K)>);

impl<K: Kind> Text<K> {
    /// A text that cannot be used is that object's Warning Event.
    pub fn from_object(read: fn(&K) -> String) -> Self {
        Self(PerObject::Computed(Arc::new(move |object| Ok(read(downcast(object)?)))), PhantomData)
    }
}

impl<K> From<&str> for Text<K> {
    fn from(text: &str) -> Self {
        Self(PerObject::Fixed(text.to_owned()), PhantomData)
    }
}

impl<K: Kind> Trigger<K> {
    /// For `timer`: the time from the end of one run to the start of the next.
    pub fn interval(self, interval: impl Into<Period<K>>) -> Self {
        self.timing("interval", |timing| timing.interval = Some(interval.into().0))
    }

    /// For `timer`: holds runs back until the essence has been unchanged this long.
    pub fn idle(self, quiet: impl Into<Period<K>>) -> Self {
        self.timing("idle", |timing| timing.idle = Some(quiet.into().0))
    }

    /// For `timer`: five fields, from the minute to the weekday.
    pub fn cron(mut self, schedule: impl Into<Text<K>>) -> Self {
        let schedule = self.checked(schedule.into(), parse_cron);
        self.timing("cron", |timing| timing.cron = Some(schedule))
    }

    /// For `timer`: the zone of `cron`, like `Europe/Berlin`. The default is UTC.
    pub fn time_zone(mut self, zone: impl Into<Text<K>>) -> Self {
        let zone = self.checked(zone.into(), parse_time_zone);
        self.timing("time_zone", |timing| timing.time_zone = Some(zone))
    }

    /// For `timer` and `daemon`: the delay before the first run in this process.
    pub fn initial_delay(self, delay: impl Into<Period<K>>) -> Self {
        self.special("initial_delay", |on| {
            let (On::Timer(background) | On::Daemon(background)) = on else { return None };
            background.timing.initial_delay = Some(delay.into().0);
            Some(())
        })
    }

    /// For `timer` and `daemon`: how long a run gets between `Stop` and its cancellation. The default is 10 s.
    pub fn grace(self, grace: Duration) -> Self {
        self.special("grace", |on| {
            let (On::Timer(background) | On::Daemon(background)) = on else { return None };
            background.grace = Some(grace);
            Some(())
        })
    }

    fn timing(self, option: &str, set: impl FnOnce(&mut Timing)) -> Self {
        self.special(option, |on| {
            let On::Timer(timer) = on else { return None };
            set(&mut timer.timing);
            Some(())
        })
    }

    fn checked<T>(&mut self, text: Text<K>, parse: fn(&str) -> Result<T, String>) -> PerObject<String> {
        if let PerObject::Fixed(text) = &text.0 {
            self.problems.extend(parse(text).err());
        }
        text.0
    }
}
