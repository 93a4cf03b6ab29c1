//! The state document: every handler's progress on one object. `docs/state.md` describes the stored form.

use super::steps::Steps;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

const VERSION: u64 = 1;
/// How much JSON the old values of one object may take.
const VALUES_LIMIT: usize = 64 * 1024;
/// How deep a value in the document may nest. The parser stops at 128 levels, the document's own included.
pub(crate) const DEPTH_LIMIT: usize = 100;

pub(crate) fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The members that a newer build has stored. They are kept for it.
pub(crate) type Unknown = BTreeMap<String, Value>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Document {
    v: u64,
    pub(crate) uid: String,
    /// Counts the stored versions, so that an old copy is told from a newer one.
    #[serde(default)]
    pub(crate) seq: Uncompared<u64>,
    /// No handler has matched the object yet, so nothing is written to it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) unclaimed: bool,
    /// Our finalizer held up the deletion. If it is missing now, someone chose to skip the cleanup.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) held: bool,
    /// There may be children that the garbage collector cannot remove by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) children: bool,
    /// The object was deleted with `--cascade=orphan`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) orphan: bool,
    /// The last request of the `retry` command that was carried out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) retried: String,
    /// The UID that the object had in the backup that its status came from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) restored_from: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) handlers: BTreeMap<String, Record>,
    /// The kinds of the children that `children` is about, for a build that does not make them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) kinds: BTreeSet<String>,
    /// The handlers that may have set the object's `Ready`. A build that has none of them takes the condition back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) ready_by: BTreeSet<String>,
    /// The `#[child]` functions that have matched, by id, with the kind that they return.
    #[serde(default, skip_serializing_if = "Uncompared::is_empty")]
    pub(crate) makers: Uncompared<BTreeMap<String, String>>,
    /// The create handlers that the last build had and that had not finished. None of them is a new name of another.
    #[serde(default, skip_serializing_if = "Uncompared::is_empty")]
    pub(crate) uncreated: Uncompared<BTreeSet<String>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Record {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) created: bool,
    /// The object matched a delete handler with `unmatched`, so leaving the filters calls for cleanup.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) armed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) cleaned: bool,
    /// Runs that have ended or started over. It keeps their idempotency keys apart.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) runs: u64,
    /// By path; the essence has the empty path.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) seen: BTreeMap<String, Baseline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) run: Option<Box<Run>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cleanup: Option<Box<Run>>,
    /// How a timer's or daemon's last run went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) background: Option<Box<Progress>>,
    /// The error that `errors = ignore` passed over in the last run.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) ignored: String,
    /// A run is asked for, although the handler may have finished.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) again: bool,
    /// The options for existing and restored objects have been applied.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) known: bool,
    /// Why the creation counts as done without a run.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) skipped: Option<Skipped>,
    /// The object came from a backup, and the handler has not succeeded since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) restoring: bool,
    /// A timer with `catch_up` has had a run for every time up to this one.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) covered: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) rollout: Option<Rollout>,
    /// By trigger, how many runs of a timer or daemon have ended that used their idempotency key.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) counts: Vec<u64>,
    /// What an `#[external]` function has outside the cluster, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) external: BTreeMap<String, ExternalResource>,
    /// The handler's earlier ids, under which an older build looks for this record.
    #[serde(skip_serializing_if = "Uncompared::is_empty")]
    pub(crate) was: Uncompared<Vec<String>>,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Skipped {
    Existing,
    Restored,
}

/// How the children of a function with `rollout` stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Rollout {
    /// Identifies the last edit of the parent after which they were ready.
    pub(crate) edit: String,
    /// They count against the budget: they may have been changed, and have not been ready since.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) changing: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ExternalResource {
    /// What `create` was given, or will be. Empty for one that was imported.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) key: String,
    /// `None` while it is not known whether `create` has made anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) id: Option<Value>,
    /// Of the value that it was last known to have. Empty if it has to be read.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) digest: String,
    /// It outlives its parent.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) kept: bool,
    /// It is no longer returned, and all that is returned is in place.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) going: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

/// The value that a handler last completed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// Empty for an absent value.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) digest: String,
    /// The newest generation at which the value was this one.
    #[serde(rename = "gen", skip_serializing_if = "Uncompared::is_empty")]
    pub(crate) generation: Uncompared<Option<i64>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) value: Option<Value>,
    /// The value stays in memory.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) private: bool,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Baseline {
    pub(crate) const UNKNOWN: &str = "unknown";

    /// No value matches it, so the handler runs, with an unknown old value.
    pub(crate) fn unknown() -> Self {
        Self { digest: Self::UNKNOWN.into(), ..Self::default() }
    }
}

/// Work that has begun and not succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Run {
    pub(crate) purpose: Purpose,
    /// The idempotency key.
    pub(crate) key: String,
    /// The handler has used the key, so the next run needs another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) keyed: bool,
    /// The digests of the handler's paths. When one changes, the run starts over.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) input: BTreeMap<String, String>,
    /// The paths whose change this run delivers. They get a run even if the change is reverted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fired: BTreeSet<String>,
    /// Under `finish_first`, the values that it began with, by path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) target: BTreeMap<String, Baseline>,
    /// When this digest changes, a failed run is re-armed.
    #[serde(default)]
    pub(crate) essence: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) interrupted: bool,
    /// The `on_failure` hook has run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) notified: bool,
    #[serde(flatten)]
    pub(crate) progress: Progress,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) steps: Steps<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Purpose {
    Create,
    Change,
    Delete,
    /// The purposes from here on come up again in every process.
    Resume,
    Reconcile,
    Background,
}

impl Purpose {
    pub(crate) fn outlives_process(self) -> bool {
        matches!(self, Self::Create | Self::Change | Self::Delete)
    }
}

/// The attempts of a run or a step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) state: State,
    pub(crate) started: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) failures: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) next: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) message: String,
    #[serde(flatten)]
    pub(crate) unknown: Unknown,
}

impl Progress {
    pub(crate) fn new(started: Timestamp) -> Self {
        Self {
            state: State::Running,
            started,
            failures: 0,
            next: None,
            message: String::new(),
            unknown: Unknown::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Running,
    Waiting,
    Retrying,
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Step {
    Done(Value),
    Tried(Progress),
}

/// A field that goes along with a write but is never the reason for one.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Uncompared<T>(pub(crate) T);

impl<T> PartialEq for Uncompared<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T: Default + PartialEq> Uncompared<T> {
    fn is_empty(&self) -> bool {
        is_default(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unreadable {
    Damaged,
    Newer(u64),
}

impl Document {
    pub(crate) fn new(uid: &str) -> Self {
        Self { v: VERSION, uid: uid.to_owned(), unclaimed: true, ..Self::default() }
    }

    /// `None` if the document belongs to another object, as in a copy or a restored export.
    pub(crate) fn parse(text: &str, uid: &str) -> Result<Option<Self>, Unreadable> {
        #[derive(Deserialize)]
        struct Envelope {
            v: u64,
            uid: Option<String>,
        }
        // serde would take a list for a struct, too.
        if !text.trim_start().starts_with('{') {
            return Err(Unreadable::Damaged);
        }
        if let Ok(document) = serde_json::from_str::<Self>(text)
            && document.v == VERSION
            && document.uid == uid
        {
            return Ok(Some(document));
        }
        match serde_json::from_str(text) {
            Ok(Envelope { uid: Some(other), .. }) if other != uid && !other.is_empty() => Ok(None),
            Ok(Envelope { v, .. }) if v > VERSION => Err(Unreadable::Newer(v)),
            _ => Err(Unreadable::Damaged),
        }
    }

    pub(crate) fn to_text(&self) -> String {
        serde_json::to_string(self).expect("a document has only string keys")
    }

    pub(crate) fn record(&mut self, id: &str) -> &mut Record {
        self.handlers.entry(id.to_owned()).or_default()
    }

    /// Whether there is nothing to remember.
    pub(crate) fn is_blank(&self) -> bool {
        self.handlers.is_empty() && !self.children && !self.held && self.unknown.is_empty()
    }

    /// The document less what concerns only this process, and less old values beyond the limits.
    pub(crate) fn stored_form(&self) -> Self {
        let mut stored = self.clone();
        let mut room = VALUES_LIMIT;
        stored.handlers.retain(|_, record| {
            for baseline in record.baselines_mut() {
                let storable = baseline.value.as_ref().filter(|value| !baseline.private && depth(value) <= DEPTH_LIMIT);
                let size = storable.map(|value| value.to_string().len());
                match size.and_then(|size| room.checked_sub(size)) {
                    Some(left) => room = left,
                    None => baseline.value = None,
                }
                baseline.private = false;
            }
            record.run.take_if(|run| {
                !run.purpose.outlives_process()
                    && run.progress.state == State::Running
                    && run.steps.is_empty()
                    && !run.keyed
            });
            // A wait that is renewed costs no write. After a restart the handler just looks again.
            for run in record.runs_mut().filter(|run| run.progress.state == State::Waiting) {
                run.progress.next = None;
            }
            !is_default(record)
        });
        stored
    }
}

impl Record {
    pub(crate) fn run_for(&mut self, purpose: Purpose) -> &mut Option<Box<Run>> {
        if purpose == Purpose::Delete { &mut self.cleanup } else { &mut self.run }
    }

    /// Every value that it keeps. Those of the unfinished run come first, as they are the last to give up.
    pub(crate) fn baselines_mut(&mut self) -> impl Iterator<Item = &mut Baseline> {
        self.run.iter_mut().flat_map(|run| run.target.values_mut()).chain(self.seen.values_mut())
    }

    /// The object came from a backup, and nobody has said to go ahead.
    pub(crate) fn waits_for_restore(&self) -> bool {
        self.restoring && !self.again
    }

    /// Whether there are outside resources that have to go with the object.
    pub(crate) fn has_external_to_delete(&self) -> bool {
        self.external.values().any(|resource| !resource.kept)
    }

    pub(crate) fn is_rolling_out(&self) -> bool {
        self.rollout.as_ref().is_some_and(|rollout| rollout.changing)
    }

    pub(crate) fn runs_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        [&mut self.run, &mut self.cleanup].into_iter().filter_map(|run| run.as_deref_mut())
    }
}

#[cfg(test)]
mod tests;
