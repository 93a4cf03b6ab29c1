//! Reads a cron schedule as a CronJob does.

use crate::error::{Error, Result};
use croner::{
    Cron,
    parser::{CronParser, Seconds, Year},
};
use jiff::Timestamp;
use std::{fmt, sync::Arc};
use zoned::tz::TimeZone;

/// A cron schedule in its time zone.
#[derive(Clone)]
pub(super) struct CronSchedule {
    pub(super) text: String,
    zone: Option<String>,
    /// A closure, so that only [`read`] leads to the libraries.
    match_after: Arc<dyn Fn(Timestamp) -> Option<Timestamp> + Send + Sync>,
}

impl CronSchedule {
    pub(super) fn match_after(&self, time: Timestamp) -> Option<Timestamp> {
        (self.match_after)(time)
    }
}

impl PartialEq for CronSchedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text && self.zone == other.zone
    }
}

impl fmt::Debug for CronSchedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {:?}", self.text, self.zone)
    }
}

/// The zone is checked even without a schedule.
pub(super) fn read(text: Option<&str>, zone: Option<&str>) -> Result<Option<CronSchedule>> {
    let zone = zone.map_or(Ok(TimeZone::UTC), parse_time_zone)?;
    Ok(text.map(parse_cron).transpose()?.map(|cron| CronSchedule {
        text: cron.to_string(),
        zone: zone.iana_name().map(str::to_owned),
        match_after: Arc::new(move |time| {
            let after = zoned::ZonedDateTime::new(zoned::Timestamp::from_second(time.as_second()).ok()?, zone.clone());
            Timestamp::from_second(cron.find_next_occurrence(&after, false).ok()?.timestamp().as_second()).ok()
        }),
    }))
}

fn parse_time_zone(name: &str) -> Result<TimeZone> {
    TimeZone::get(name).map_err(|_| {
        Error::permanent(format_args!(
            "{name:?} is not a time zone like \"Europe/Berlin\", or the system has no tzdata"
        ))
    })
}

/// The highest value of each field. Sunday is 0, so a step over the weekdays ends on Saturday.
const HIGHEST: [u8; 5] = [59, 23, 31, 12, 6];

fn parse_cron(text: &str) -> Result<Cron> {
    let refuse = |cause: &dyn std::fmt::Display| {
        Error::permanent(format_args!("{text:?} is not a cron schedule of five fields, like \"30 2 * * 1-5\": {cause}"))
    };
    let spelled_out = match text.trim() {
        "@midnight" => "@daily".to_owned(),
        text if text.starts_with("@every") => return Err(refuse(&"use `interval` for a fixed pause")),
        text if text.contains("TZ=") => return Err(refuse(&"give the zone as `time_zone`")),
        text => {
            let fields = text.split_whitespace().zip(HIGHEST.into_iter().cycle());
            Vec::from_iter(fields.map(|(field, highest)| with_ranges(field, highest))).join(" ")
        }
    };
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
    parser.parse(&spelled_out).map_err(|error| refuse(&error))
}

/// `5/15` stands for `5-59/15`.
fn with_ranges(field: &str, highest: u8) -> String {
    let with_range = |item: &str| match item.split_once('/') {
        // Only a plain `*` in one of the two day fields lets the other decide alone.
        Some(("*" | "?", "1")) => "*".to_owned(),
        None if item == "?" => "*".to_owned(),
        Some(("?", step)) => format!("*/{step}"),
        Some((start, step)) if !start.is_empty() && start.chars().all(|letter| letter.is_ascii_alphanumeric()) => {
            format!("{start}-{highest}/{step}")
        }
        _ => item.to_owned(),
    };
    Vec::from_iter(field.split(',').map(with_range)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;
    use zoned::{Timestamp, ZonedDateTime};

    fn times(text: &str) -> Vec<i64> {
        let (cron, start) = (parse_cron(text).unwrap(), ZonedDateTime::new(Timestamp::UNIX_EPOCH, TimeZone::UTC));
        let times = std::iter::successors(Some(start), |time| cron.find_next_occurrence(time, false).ok());
        times.take(20).map(|time| time.timestamp().as_second()).collect()
    }

    #[test]
    fn what_a_cron_job_takes_means_the_same_here() {
        for (text, plain) in [
            ("0/15 * * * *", "0,15,30,45 * * * *"),
            ("5/30,7 1/12 * * *", "5,7,35 1,13 * * *"),
            ("0 0 ? * 1/2", "0 0 * * 1,3,5"),
            ("0 0 * feb/6 MON/3", "0 0 * 2,8 1,4"),
            (" ?/20\t*  * * * ", "0,20,40 * * * *"),
            ("0 0 1 ? */1", "0 0 1 * *"),
            ("@midnight", "0 0 * * *"),
            ("@hourly", "0 * * * *"),
        ] {
            assert_eq!(times(text), times(plain), "{text}");
        }
    }

    #[test]
    fn what_is_another_option_here_is_named() {
        for (text, option) in [("@every 5m", "`interval`"), ("CRON_TZ=UTC 0 0 * * *", "`time_zone`")] {
            assert!(parse_cron(text).unwrap_err().to_string().contains(option));
        }
    }
}
