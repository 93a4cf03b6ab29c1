//! All that happened in one history, in order. The promises are checked from this alone.

use super::script::{Action, Script};
use crate::cluster::Endpoint;
use operator_core::Old;
use serde_json::Value;
use std::{fmt, sync::Arc};

pub(super) struct Journal {
    pub(super) script: Script,
    /// With the time in milliseconds.
    pub(super) entries: Vec<(u64, Entry)>,
    /// Every version of every object.
    pub(super) versions: Vec<Arc<Value>>,
    /// What is there at the end.
    pub(super) last: Option<Arc<Value>>,
    pub(super) end: u64,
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
}

impl Handler {
    pub(super) const ALL: [Self; 7] =
        [Self::Create, Self::Resize, Self::Follow, Self::Update, Self::Reconcile, Self::Tick, Self::Cleanup];

    pub(super) fn id(self) -> &'static str {
        ["create", "resize", "follow", "update", "reconcile", "tick", "cleanup"][self as usize]
    }

    /// Whether its success is stored, and with it a result.
    pub(super) fn is_lasting(self) -> bool {
        !matches!(self, Self::Reconcile | Self::Tick)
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

/// Attempts and writes go by the position of their `Began` or `Sent`.
#[derive(Debug)]
pub(super) enum Entry {
    Acted {
        action: Action,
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
        endpoint: Endpoint,
        patch: Value,
    },
    Landed {
        write: usize,
        before: Arc<Value>,
        after: Arc<Value>,
    },
    Warned {
        uid: String,
        reason: String,
    },
    Fault(&'static str),
    Crashed,
}

impl Entry {
    pub(super) const CATEGORIES: [&str; 11] = [
        "attempts",
        "conflicts",
        "crashes",
        "failed requests",
        "late events",
        "lost events",
        "lost replies",
        "replayed steps",
        "silent watches",
        "timeouts",
        "writes",
    ];

    pub(super) fn category(&self) -> Option<&'static str> {
        match self {
            Self::Began(_) => Some("attempts"),
            Self::StepReturned { attempt, made_by, .. } if attempt != made_by => Some("replayed steps"),
            Self::Landed { .. } => Some("writes"),
            Self::Fault(fault) => Some(fault),
            Self::Crashed => Some("crashes"),
            _ => None,
        }
    }
}

pub(super) fn uid(object: &Value) -> &str {
    object["metadata"]["uid"].as_str().unwrap_or_default()
}

/// What an attempt writes, wherever it writes.
pub(super) fn token(uid: &str, attempt: usize) -> String {
    format!("{uid}#{attempt}")
}

impl fmt::Display for Journal {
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
                Entry::Sent { endpoint, patch } => {
                    writeln!(f, "Sent to {endpoint:?} {}", patch.to_string().replace("\\\"", ""))
                }
                Entry::Landed { write, after, .. } => {
                    writeln!(f, "Landed #{write} on {} as {}", uid(after), after["metadata"]["resourceVersion"])
                }
                _ => writeln!(f, "{entry:?}"),
            }?;
        }
        write!(f, "at rest: {}", self.last.as_deref().unwrap_or(&Value::Null))
    }
}
