//! Options that are closures over the object.

use crate::{
    error::{Error, Result},
    time,
};
use std::time::Duration;

/// Gives a closure over the object its parameter's type, and lets it return a borrow.
pub fn over<'a, K, R>(object: &'a K, closure: impl FnOnce(&'a K) -> R) -> R {
    closure(object)
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a duration",
    label = "expected a `Duration`, or text like \"30s\""
)]
pub trait AsDuration {
    fn as_duration(&self) -> Result<Duration>;
}

impl AsDuration for Duration {
    fn as_duration(&self) -> Result<Duration> {
        Ok(*self)
    }
}

impl AsDuration for str {
    fn as_duration(&self) -> Result<Duration> {
        time::parse_duration(self).map_err(Error::permanent)
    }
}

impl AsDuration for String {
    fn as_duration(&self) -> Result<Duration> {
        self.as_str().as_duration()
    }
}

impl AsDuration for kube::core::Duration {
    fn as_duration(&self) -> Result<Duration> {
        if self.is_negative() { Err(Error::permanent(format_args!("{self} is negative"))) } else { Ok((*self).into()) }
    }
}

impl<T: AsDuration + ?Sized> AsDuration for &T {
    fn as_duration(&self) -> Result<Duration> {
        T::as_duration(self)
    }
}

/// `M` only keeps the implementations apart.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a cron schedule",
    label = "expected text, or an `Option` of it"
)]
pub trait AsSchedule<M> {
    fn as_schedule(&self) -> Option<String>;
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str>> AsSchedule<()> for T {
    fn as_schedule(&self) -> Option<String> {
        Some(self.as_ref().to_owned())
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str>> AsSchedule<Option<()>> for Option<T> {
    fn as_schedule(&self) -> Option<String> {
        self.as_ref().map(|text| text.as_ref().to_owned())
    }
}

#[diagnostic::do_not_recommend]
impl<T: AsRef<str>> AsSchedule<Option<()>> for &Option<T> {
    fn as_schedule(&self) -> Option<String> {
        self.as_ref().map(|text| text.as_ref().to_owned())
    }
}
