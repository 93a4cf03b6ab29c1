//! All that happened in one history, in order. The promises are checked from this alone.

use super::family::{Family, NAME};
use crate::cluster::{Change, Endpoint, Key, Write, collector::Step, finalizers, is_terminating, uid};
use operator_core::Old;
use serde_json::Value;
use std::{collections::BTreeMap, fmt, sync::Arc};

pub(super) struct Journal<F: Family> {
    pub(super) script: F,
    /// With the time in milliseconds.
    pub(super) entries: Vec<(u64, Entry<F::Action>)>,
    /// Every change of every object, with the position of the entry that made it.
    pub(super) changes: Vec<(usize, Change)>,
    /// What is there at the end.
    pub(super) objects: BTreeMap<Key, Arc<Value>>,
    pub(super) end: u64,
}

impl<F: Family> Journal<F> {
    /// The Widget at the end.
    pub(super) fn last(&self) -> Option<&Value> {
        self.objects.get(&Key::widget(NAME)).map(|object| &**object)
    }

    /// Every version of every object.
    pub(super) fn versions(&self) -> impl Iterator<Item = &Value> {
        self.changes.iter().map(|(_, change)| &*change.after)
    }

    /// Whether the history ends with a minute in which nothing happens.
    pub(super) fn comes_to_rest(&self) -> bool {
        self.entries.last().map_or(0, |(time, _)| *time) + 60_000 < self.end
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Handler {
    Create,
    Resize,
    Follow,
    Update,
    Reconcile,
    Tick,
    Cleanup,
    Plain,
    Protected,
    Remote,
    /// A second create handler.
    Added,
}

impl Handler {
    pub(super) fn id(self) -> &'static str {
        [
            "create",
            "resize",
            "follow",
            "update",
            "reconcile",
            "tick",
            "cleanup",
            "plain",
            "protected",
            "remote",
            "added",
        ][self as usize]
    }

    /// Whether its success is stored, and with it a result.
    pub(super) fn is_lasting(self) -> bool {
        !matches!(self, Self::Reconcile | Self::Tick | Self::Plain | Self::Protected | Self::Remote)
    }
}

/// What an attempt was given.
#[derive(Debug)]
pub(super) struct Given {
    pub(super) handler: Handler,
    pub(super) object: Value,
    pub(super) key: String,
    pub(super) number: u32,
    pub(super) old: Option<Old<i32>>,
    pub(super) interrupted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Ending {
    Success,
    Retry,
    Wait,
    Permanent,
    /// A step did not return its result, which the handler passed on.
    StepError,
}

#[derive(Clone, Debug)]
pub(super) struct Resource {
    pub(super) key: String,
    /// The UID of its Widget, and what it is to that.
    pub(super) owner: (String, String),
    pub(super) value: i32,
    /// Until then, the service denies that it exists.
    pub(super) shown_from: u64,
}

/// Attempts and writes go by the position of their `Began` or `Sent`.
#[derive(Debug)]
pub(super) enum Entry<A> {
    Acted {
        action: A,
        uid: String,
    },
    Collected(Step),
    /// The operator has read, from a watch or a list, a version with the `orphan` finalizer.
    ShownOrphaning {
        uid: String,
    },
    Began(Given),
    Staged {
        attempt: usize,
        endpoint: Endpoint,
    },
    StepRan {
        attempt: usize,
        step: u8,
    },
    StepReturned {
        attempt: usize,
        step: u8,
        made_by: usize,
    },
    Ended {
        attempt: usize,
        ending: Ending,
    },
    /// The attempt's future is gone, whether it ended or not.
    Dropped {
        attempt: usize,
    },
    Sent {
        key: Key,
        write: Write,
    },
    Landed {
        write: usize,
        /// Null for a creation.
        before: Arc<Value>,
        after: Arc<Value>,
    },
    /// A call of the outside service sets out.
    Called(&'static str),
    /// The outside resource with this id is like this from now on, or gone.
    Outside(usize, Option<Resource>),
    Warned {
        uid: String,
        reason: String,
    },
    Fault(&'static str),
    Crashed,
}

impl<A> Entry<A> {
    pub(super) fn category(&self) -> Option<&'static str> {
        match self {
            Self::Began(_) => Some("attempts"),
            Self::StepReturned { attempt, made_by, .. } if attempt != made_by => Some("replayed steps"),
            Self::Landed { .. } => Some("writes"),
            Self::Called(method) => Some(method),
            Self::Fault(fault) => Some(fault),
            Self::Crashed => Some("crashes"),
            _ => None,
        }
    }
}

/// What an attempt writes, wherever it writes.
pub(super) fn token(uid: &str, attempt: usize) -> String {
    format!("{uid}#{attempt}")
}

impl<F: Family> fmt::Display for Journal<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:?}", self.script)?;
        for (position, (time, entry)) in self.entries.iter().enumerate() {
            write!(f, "#{position:<3} {time:>6} ms  ")?;
            match entry {
                Entry::Began(Given { handler, object, key, number, old, interrupted }) => {
                    let (uid, spec) = (uid(object), &object["spec"]);
                    writeln!(
                        f,
                        "{handler:?} of {uid} {spec}, old {old:?}, interrupted {interrupted}, {key:.6} no. {number}"
                    )
                }
                Entry::Sent { key, write } => {
                    let (verb, body) = match write {
                        Write::Merge(endpoint, patch) | Write::Json(endpoint, patch) => {
                            (format!("a patch of {endpoint:?}"), patch)
                        }
                        Write::Apply(body) => ("an apply".into(), body),
                        Write::Delete(preconditions) => ("a deletion".into(), preconditions),
                    };
                    writeln!(f, "Sent {verb} to {key} {}", body.to_string().replace("\\\"", ""))
                }
                Entry::Collected(step) => writeln!(f, "Garbage collector: {step:?}"),
                Entry::Landed { write, .. } => writeln!(f, "Landed #{write}"),
                _ => writeln!(f, "{entry:?}"),
            }?;
            for (_, Change { key, after, is_removal, .. }) in self.changes.iter().filter(|(at, _)| *at == position) {
                let (version, finalizers) = (&after["metadata"]["resourceVersion"], Value::from(finalizers(after)));
                let state = if *is_removal {
                    "gone"
                } else if is_terminating(after) {
                    "terminating"
                } else {
                    "live"
                };
                writeln!(f, "{:18}{key} {} is {state} as {version}, finalizers {finalizers}", "", uid(after))?;
            }
        }
        self.objects.values().try_for_each(|object| writeln!(f, "at rest: {object}"))
    }
}
