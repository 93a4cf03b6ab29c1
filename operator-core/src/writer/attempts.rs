//! What a transaction knows of each attempt, and what it reports of them.

use crate::{
    config::policy::Policy,
    error::Error,
    object::json::Difference,
    plan::{job::Job, view::View, volatile::HandlerMemory},
    state::document::{Baseline, Progress, Record},
};
use jiff::Timestamp;
use std::{collections::BTreeMap, sync::Arc};

/// Numbers the attempts of one transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AttemptId(pub(super) usize);

/// The current time and the retry jitter, which a transaction's caller supplies.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub(super) time: Timestamp,
    /// From 0 to 1. It spreads the delays of retries.
    pub(super) jitter: f64,
}

/// How a run stands as one of its attempts begins.
pub(crate) struct Begun {
    pub(crate) id: AttemptId,
    /// The idempotency key.
    pub(crate) key: String,
    pub(crate) progress: Progress,
    /// It replaced a run for another value, which had not finished.
    pub(crate) interrupted: bool,
    /// The handler is level-triggered, and has run before in this process.
    pub(crate) is_repeat: bool,
    /// The old values, for a handler that takes `Change` or `Diff`.
    pub(crate) baselines: BTreeMap<String, Baseline>,
    /// The new values, if the run began under `finish_first`.
    pub(crate) target: BTreeMap<String, Baseline>,
}

/// Something that people should hear of. The writer reports it once the transaction is unlocked.
#[derive(Debug)]
pub(super) enum Notice {
    Ended {
        job: Job,
        /// `None` after a success.
        progress: Option<Progress>,
        /// It waits for the same thing as after its last attempt.
        is_repeat: bool,
        /// The attempt had ended before, and the server has refused its edits since.
        is_revised: bool,
    },
    HookFailed {
        job: Job,
        message: String,
    },
    StagedAfterEnd,
}

pub(super) struct AttemptRecord {
    pub(super) job: Job,
    pub(super) policy: Policy,
    /// The object as the handler was given it, with its own edits but nobody else's.
    pub(super) seen: Arc<View>,
    /// Its edits that `seen` lacks so far.
    pub(super) unseen: Vec<Difference>,
    /// Nobody else has changed the draft since it began, so the draft is what it has seen.
    pub(super) is_current: bool,
    pub(super) stage: Stage,
}

pub(super) enum Stage {
    Open,
    /// Its edits were dropped for this reason, so it fails whatever it returns.
    Refused(String),
    /// With what it takes to undo the outcome, as long as its edits are not stored.
    Ended(Option<Box<Undo>>),
}

pub(super) struct Undo {
    pub(super) record: Record,
    pub(super) memory: HandlerMemory,
    pub(super) error: Option<Error>,
}

/// The failure of an attempt whose edits were dropped, given the error that it returned itself.
pub(super) fn with_refusal(refusal: String, own: Option<Error>) -> Error {
    match own.filter(|own| !own.is_wait()) {
        None => Error::retry(refusal),
        Some(own) if own.to_string().contains(&refusal) => own,
        Some(own) => Error::new(own.next, format_args!("{own}; also, {refusal}")),
    }
}

/// Something that an attempt wrote to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    /// A field of the object itself.
    Field(Vec<String>),
    /// A child, or one of its fields, as a message names it.
    Child(String),
    /// The path of a request of the handler's own client.
    Request(String),
}
