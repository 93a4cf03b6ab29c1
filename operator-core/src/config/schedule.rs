//! When a timer runs next.

use super::{
    cron::{self, CronSchedule},
    policy::PerObject,
};
use crate::{
    error::{Error, Result},
    time,
};
use jiff::Timestamp;
use std::{any::Any, time::Duration};

type ReadCron = fn(Option<&str>, Option<&str>) -> Result<Option<CronSchedule>>;

/// A timer's options as they were given.
#[derive(Clone, Default)]
pub(crate) struct Timing {
    pub(crate) interval: Option<PerObject<Duration>>,
    pub(crate) idle: Option<PerObject<Duration>>,
    pub(crate) initial_delay: Option<PerObject<Duration>>,
    /// An object for which it is `None` gets no runs.
    cron: Option<PerObject<Option<String>>>,
    pub(crate) catch_up: Option<Duration>,
    time_zone: Option<PerObject<String>>,
    /// Set with either of those, so that an operator without them links no code for cron or time zones.
    read_cron: Option<ReadCron>,
    pub(crate) sharp: bool,
}

/// The same for one version of one object.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Schedule {
    interval: Option<Duration>,
    idle: Duration,
    initial_delay: Duration,
    cron: Option<Box<CronSchedule>>,
    catch_up: Option<Duration>,
    is_off: bool,
    sharp: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct History {
    pub(crate) began: Timestamp,
    /// When the schedule became what it is.
    pub(crate) scheduled: Timestamp,
    /// When someone else last changed the essence.
    pub(crate) edited: Timestamp,
    /// When the last run was due, and when it ended.
    pub(crate) last: Option<(Timestamp, Timestamp)>,
}

impl History {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self { began: now, scheduled: now, edited: now, last: None }
    }
}

impl Timing {
    pub(crate) fn cron_mut(&mut self) -> &mut Option<PerObject<Option<String>>> {
        self.read_cron = Some(cron::read);
        &mut self.cron
    }

    pub(crate) fn time_zone_mut(&mut self) -> &mut Option<PerObject<String>> {
        self.read_cron = Some(cron::read);
        &mut self.time_zone
    }

    pub(crate) fn problem(&self) -> Option<&'static str> {
        match (self.interval.is_some(), self.cron.is_some()) {
            (true, true) => Some("a timer takes `interval` or `cron`, not both"),
            (false, false) if self.idle.is_none() => Some("a timer needs `interval`, `cron` or `idle`"),
            (false, _) if self.sharp => Some("`sharp` needs `interval`"),
            (_, false) if self.time_zone.is_some() => Some("`time_zone` needs `cron`"),
            (_, false) if self.catch_up.is_some() => Some("`catch_up` needs `cron`"),
            _ => None,
        }
    }

    pub(crate) fn resolve(&self, object: &dyn Any) -> Result<Schedule> {
        let zone = PerObject::resolve(&self.time_zone, "time_zone", object)?;
        let text = PerObject::resolve(&self.cron, "cron", object)?.flatten();
        let cron = self.read_cron.map_or(Ok(None), |read| read(text.as_deref(), zone.as_deref()))?;
        let schedule = Schedule {
            interval: PerObject::resolve(&self.interval, "interval", object)?,
            idle: PerObject::resolve(&self.idle, "idle", object)?.unwrap_or_default(),
            initial_delay: PerObject::resolve(&self.initial_delay, "initial_delay", object)?.unwrap_or_default(),
            is_off: self.cron.is_some() && cron.is_none(),
            catch_up: self.catch_up,
            cron: cron.map(Box::new),
            sharp: self.sharp,
        };
        if schedule.interval.is_some_and(|interval| interval < Duration::from_millis(1)) {
            return Err(Error::permanent("the `interval` is zero; make it longer"));
        }
        match &schedule.cron {
            Some(cron) if schedule.next(&History::new(time::now())).is_none() => {
                Err(Error::permanent(format_args!("the cron schedule \"{}\" names no real date", cron.text)))
            }
            _ => Ok(schedule),
        }
    }
}

impl std::fmt::Display for Timing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        fn show<T>(name: &str, option: &Option<PerObject<T>>, show: impl Fn(&T) -> String) -> Option<String> {
            Some(match option.as_ref()? {
                PerObject::Fixed(value) => format!("{name} {}", show(value)),
                PerObject::Computed(_) => format!("{name} from the object"),
            })
        }
        let span = |name, option| show(name, option, |span| time::show(*span));
        let cron = show("cron", &self.cron, |text| text.clone().unwrap_or_default());
        let zone = show("time_zone", &self.time_zone, String::clone);
        let parts = [
            span("interval", &self.interval),
            self.sharp.then(|| "sharp".into()),
            cron,
            zone,
            self.catch_up.map(|window| format!("catch_up {}", time::show(window))),
            span("idle", &self.idle),
            span("initial_delay", &self.initial_delay),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(", "))
    }
}

impl Schedule {
    /// Times that pass during a run, or before the timer began, are skipped. `None` is "not until an edit".
    pub(crate) fn next(&self, history: &History) -> Option<Timestamp> {
        let earliest = time::later(history.began, self.initial_delay);
        let due = match (&self.cron, self.interval, history.last) {
            _ if self.is_off => return None,
            (Some(_), _, last) => {
                self.match_after(last.map_or(earliest, |(due, ended)| due.max(ended)).max(history.scheduled))?
            }
            (None, _, None) => earliest,
            (None, Some(interval), Some((due, ended))) if self.sharp => {
                let ticks = time::between(due, ended).as_millis() / interval.as_millis() + 1;
                time::later(due, interval.saturating_mul(ticks.try_into().unwrap_or(u32::MAX)))
            }
            (None, Some(interval), Some((_, ended))) => time::later(ended, interval),
            // An edit may come in the very millisecond in which the last run was due.
            (None, None, Some((due, _))) => Some(time::later(history.edited, self.idle)).filter(|next| *next > due)?,
        };
        Some(self.when_idle(due, history))
    }

    /// When to make up for a time after `covered` that was missed by less than `catch_up`, if there is one.
    pub(crate) fn missed(&self, history: &History, covered: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let oldest = now.checked_sub(self.catch_up?).unwrap_or(Timestamp::MIN);
        let missed = self.match_after(covered.max(oldest)).filter(|missed| *missed <= now)?;
        Some(self.when_idle(missed.max(time::later(history.began, self.initial_delay)), history))
    }

    /// The time of the cron schedule that a run which is `due` stands for. One that catches up stands for the last
    /// time that it missed.
    pub(crate) fn cron_time(&self, due: Timestamp, covered: Timestamp, now: Timestamp) -> Option<Timestamp> {
        self.cron.as_ref()?;
        let oldest = self.catch_up.map(|window| now.checked_sub(window).unwrap_or(Timestamp::MIN));
        let first = oldest.and_then(|oldest| self.match_after(covered.max(oldest)));
        let missed = std::iter::successors(first, |time| self.match_after(*time)).take_while(|time| *time <= now);
        Some(missed.last().unwrap_or(due))
    }

    fn match_after(&self, time: Timestamp) -> Option<Timestamp> {
        self.cron.as_ref()?.match_after(time)
    }

    fn when_idle(&self, due: Timestamp, history: &History) -> Timestamp {
        if self.idle.is_zero() { due } else { due.max(time::later(history.edited, self.idle)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_run_that_catches_up_stands_for_the_last_missed_time_whenever_it_begins() {
        let schedule = Schedule { catch_up: Some(Duration::from_secs(6 * 3600)), ..cron("0 * * * *", "UTC").unwrap() };
        let at = |time: &str| format!("2030-01-01T{time}:00Z").parse::<Timestamp>().unwrap();
        for (now, expected) in [("02:00", "02:00"), ("02:40", "02:00"), ("04:10", "04:00")] {
            assert_eq!(schedule.cron_time(at(now), at("01:00"), at(now)), Some(at(expected)));
        }
    }

    fn cron(text: &str, zone: &str) -> Result<Schedule> {
        let (cron, time_zone) = (Some(PerObject::Fixed(Some(text.into()))), Some(PerObject::Fixed(zone.into())));
        Timing { cron, time_zone, read_cron: Some(cron::read), ..Timing::default() }.resolve(&())
    }

    #[test]
    fn only_a_recent_time_without_a_run_is_made_up_for() {
        let at = |time: &str| format!("2030-01-{time}:00Z").parse::<Timestamp>().unwrap();
        let nightly = Schedule { catch_up: Some(Duration::from_secs(6 * 3600)), ..cron("0 2 * * *", "UTC").unwrap() };
        for (covered, now, is_missed) in [
            ("01T02:00", "02T01:59", false),
            ("01T02:00", "02T07:59", true),
            ("01T02:00", "02T08:00", false),
            ("01T02:00", "09T03:00", true),
            ("02T02:00", "02T03:00", false),
        ] {
            let missed = nightly.missed(&History::new(at(now)), at(covered), at(now));
            assert_eq!(missed, is_missed.then(|| at(now)), "{covered} {now}");
        }
        let (plain, now) = (cron("0 2 * * *", "UTC").unwrap(), at("02T03:00"));
        assert_eq!(plain.missed(&History::new(now), at("01T02:00"), now), None);
    }

    #[test]
    fn a_cron_of_none_never_runs() {
        let off = Timing { cron: Some(PerObject::Fixed(None)), ..Timing::default() }.resolve(&()).unwrap();
        assert_eq!(off.next(&History::new(Timestamp::UNIX_EPOCH)), None);
    }

    fn runs(schedule: &Schedule, from: &str) -> [String; 2] {
        let mut history = History::new(from.parse().unwrap());
        [(); 2].map(|()| {
            let due = schedule.next(&history).unwrap();
            history.last = Some((due, due));
            due.to_string()
        })
    }

    #[test]
    fn cron_follows_its_time_zone_through_daylight_saving() {
        let nightly = cron("30 2 * * *", "Europe/Berlin").unwrap();
        // 2:30 does not exist on the first night, and exists twice on the second.
        assert_eq!(runs(&nightly, "2026-03-28T12:00:00Z"), ["2026-03-29T01:00:00Z", "2026-03-30T00:30:00Z"]);
        assert_eq!(runs(&nightly, "2026-10-24T12:00:00Z"), ["2026-10-25T00:30:00Z", "2026-10-26T01:30:00Z"]);
    }

    #[test]
    fn sunday_is_zero_and_either_day_field_matches() {
        assert_eq!(
            runs(&cron("0 0 3 * 0", "UTC").unwrap(), "2026-06-01T00:00:00Z"),
            ["2026-06-03T00:00:00Z", "2026-06-07T00:00:00Z"]
        );
    }

    #[test]
    fn bad_schedules_are_refused() {
        for (text, zone) in [
            ("* * * * * *", "UTC"),
            ("61 * * * *", "UTC"),
            ("0 0 30 2 *", "UTC"),
            ("", "UTC"),
            ("* * * * *", "Mars/Olympus"),
            ("* * * * *", "../../etc/passwd"),
        ] {
            assert!(cron(text, zone).is_err(), "{text} {zone}");
        }
    }

    proptest! {
        #[test]
        fn a_sharp_timer_stays_on_its_grid_and_never_overlaps(interval in 1..5000u64, took in 0..20_000u64) {
            let schedule = Schedule { interval: Some(Duration::from_millis(interval)), sharp: true, ..Schedule::default() };
            let start = Timestamp::UNIX_EPOCH;
            let history = History { last: Some((start, time::later(start, Duration::from_millis(took)))), ..History::new(start) };
            let next = schedule.next(&history).unwrap().as_millisecond() as u64;
            prop_assert!(next.is_multiple_of(interval) && next > took && next <= took + interval);
        }

        #[test]
        fn any_cron_text_is_refused_or_lies_ahead(text in "([0-9*,/L#W?-]{1,3} ){4}[0-9*,/L#-]{1,3}") {
            if let Ok(schedule) = cron(&text, "UTC") {
                let now = time::now();
                prop_assert!(schedule.next(&History::new(now)).unwrap() > now);
            }
        }
    }
}
