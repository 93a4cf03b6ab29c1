//! `Change<T>` and `Diff`: what differs from what a handler last completed.

use super::{Extract, Invocation};
use crate::{
    config::{handler::Cause, needs::Needs},
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::{json, kind::decode},
    plan::view::Input,
    text::listing,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::{any::TypeId, fmt};

/// The value that a handler last completed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Old<T> {
    /// There was none.
    Absent,
    /// It was this.
    Value(T),
    /// There was one, but it was not kept: it is sensitive or too large, and the operator has restarted since.
    Unknown,
}

impl<T> Old<T> {
    /// The value, if there was one and it is known.
    pub fn value(&self) -> Option<&T> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }
}

/// The old and the new value at the handler's path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change<T> {
    /// What the handler last completed.
    pub old: Old<T>,
    /// What the object has now. Under `finish_first`, what it had as the run began.
    pub new: Option<T>,
    interrupted: bool,
}

impl<T> Change<T> {
    /// A change to pass to a handler in a unit test.
    pub fn new(old: Old<T>, new: Option<T>) -> Self {
        Self { old, new, interrupted: false }
    }

    /// Whether a run for another value began after `old` and did not finish. The world may be anywhere in between,
    /// even if `old` and `new` are equal.
    pub fn interrupted(&self) -> bool {
        self.interrupted
    }
}

fn old_value<'a>(attempt: &'a Attempt, path: &str) -> Old<&'a Value> {
    match attempt.run.baselines.get(path).filter(|seen| !seen.digest.is_empty() && attempt.job.cause != Cause::Create) {
        None => Old::Absent,
        Some(seen) => seen.value.as_ref().map_or(Old::Unknown, Old::Value),
    }
}

/// `current`, unless the run finishes first with the value that it began with.
fn new_value<'a>(attempt: &'a Attempt, path: &str, current: &'a Input) -> Option<&'a Value> {
    let target = attempt.run.target.get(path).filter(|target| target.digest != current.digest);
    target.map_or(&current.value, |target| &target.value).as_ref()
}

#[diagnostic::do_not_recommend]
impl<K, T: DeserializeOwned + Send + 'static> Extract<K> for Change<T> {
    fn declare(needs: &mut Needs) {
        needs.change = Some(TypeId::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = &invocation.attempt;
        let watched = attempt.handler().watched().next().ok_or_else(|| Error::permanent("`Change` needs a path"))?;
        let new = attempt.view.input(attempt.handler(), watched).map_err(Error::permanent)?;
        let new = new_value(attempt, &watched.path, &new).map(decode).transpose();
        let new = new.map_err(|mismatch| {
            Error::permanent(mismatch.describe(attempt.context().config.is_sensitive())).prefixed(&watched.path)
        })?;
        let old = match old_value(attempt, &watched.path) {
            // An earlier build may have stored another type.
            Old::Value(value) => decode(value).map_or(Old::Unknown, Old::Value),
            Old::Absent => Old::Absent,
            Old::Unknown => Old::Unknown,
        };
        Ok(Self { old, new, interrupted: attempt.run.interrupted })
    }
}

/// How the object's essence differs from what the handler last completed. On creation, everything is new.
///
/// It prints its paths and never its values, so it is safe to log.
#[derive(Clone)]
pub struct Diff {
    entries: Vec<DiffEntry>,
    interrupted: bool,
}

/// One changed value of a [`Diff`]. A list changes as a whole.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct DiffEntry {
    /// The keys from the object's root, as in its JSON.
    pub path: Vec<String>,
    /// The value before. If the old essence was not kept, it is `Unknown` for every value of the new one.
    pub old: Old<Value>,
    /// The value now.
    pub new: Option<Value>,
}

impl Diff {
    /// The changed values.
    pub fn entries(&self) -> &[DiffEntry] {
        &self.entries
    }

    /// Whether anything at, above or below a path like `["spec", "size"]` may have changed.
    pub fn touches(&self, path: &[&str]) -> bool {
        self.entries.iter().any(|entry| entry.old == Old::Unknown || entry.path.iter().zip(path).all(|(a, b)| a == b))
    }

    /// As [`Change::interrupted`]: if true, the diff may not show all that has to be undone.
    pub fn interrupted(&self) -> bool {
        self.interrupted
    }
}

impl fmt::Debug for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Diff({})", listing(self.entries.iter().map(|entry| entry.path.join("."))))
    }
}

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Diff {
    fn declare(needs: &mut Needs) {
        needs.diff = true;
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let attempt = &invocation.attempt;
        let (old, new) = (old_value(attempt, ""), attempt.view.essence(attempt.handler()));
        let empty = json!({"metadata": {"labels": {}, "annotations": {}}});
        let differences =
            json::differences(old.value().unwrap_or(&&empty), new_value(attempt, "", &new).unwrap_or(&empty));
        let entry = |difference: json::Difference| DiffEntry {
            path: difference.path,
            old: if old == Old::Unknown { Old::Unknown } else { difference.old.map_or(Old::Absent, Old::Value) },
            new: difference.new,
        };
        Ok(Self { entries: differences.into_iter().map(entry).collect(), interrupted: attempt.run.interrupted })
    }
}
