//! A journal, sorted into changes, attempts and deletions of the parent.

use crate::{
    cluster::{Cascade, Change, Key, Kind, has_finalizer, is_terminating, uid},
    histories::{
        children::{
            objects,
            script::{Action, Scope, Script},
        },
        journal::{Ending, Entry, Handler, Journal},
    },
    widget::FINALIZER,
};
use serde_json::Value;
use std::ops::Deref;

pub(super) const PROTECTION: &str = "sim.example.com/protection";

pub(super) struct Facts<'a> {
    pub(super) journal: &'a Journal<Script>,
    pub(super) changes: Vec<Changed<'a>>,
    pub(super) attempts: Vec<Attempt<'a>>,
    pub(super) deletions: Vec<Deletion<'a>>,
    crashes: Vec<usize>,
}

pub(super) struct Changed<'a> {
    change: &'a Change,
    pub(super) at: usize,
    pub(super) by: Writer,
    /// The object as its writer left it. The server does not store the update that removes the last finalizer.
    pub(super) written: &'a Value,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writer {
    Person,
    Collector,
    Operator { sent: usize },
}

pub(super) struct Attempt<'a> {
    pub(super) at: usize,
    pub(super) handler: Handler,
    pub(super) parent: &'a Value,
    pub(super) succeeded_at: Option<usize>,
}

/// Of a parent.
pub(super) struct Deletion<'a> {
    pub(super) at: usize,
    pub(super) cascade: Cascade,
    /// As it was just before.
    pub(super) parent: &'a Value,
}

impl Deref for Changed<'_> {
    type Target = Change;

    fn deref(&self) -> &Change {
        self.change
    }
}

impl Changed<'_> {
    /// When the operator sent it, if it is the operator's.
    pub(super) fn sent(&self) -> Option<usize> {
        if let Writer::Operator { sent } = self.by { Some(sent) } else { None }
    }

    pub(super) fn is_deletion(&self) -> bool {
        !is_terminating(&self.before) && (self.is_removal || is_terminating(&self.after))
    }

    pub(super) fn removes(&self, finalizer: &str) -> bool {
        has_finalizer(&self.before, finalizer) && !has_finalizer(self.written, finalizer)
    }
}

impl<'a> Facts<'a> {
    pub(super) fn new(journal: &'a Journal<Script>) -> Self {
        let (changes, attempts, deletions, crashes) = Default::default();
        let mut facts = Self { journal, changes, attempts, deletions, crashes };
        for (at, entry) in facts.entries() {
            match entry {
                Entry::Began(given) => facts.attempts.push(Attempt {
                    at,
                    handler: given.handler,
                    parent: &given.object,
                    succeeded_at: None,
                }),
                Entry::Ended { attempt, ending: Ending::Success } => {
                    facts.attempts.iter_mut().rfind(|found| found.at == *attempt).unwrap().succeeded_at = Some(at)
                }
                Entry::Crashed => facts.crashes.push(at),
                _ => {}
            }
        }
        for &(at, ref change) in &journal.changes {
            let (by, written) = match &journal.entries[at].1 {
                Entry::Landed { write, after, .. } => (Writer::Operator { sent: *write }, after),
                Entry::Collected(_) => (Writer::Collector, &change.after),
                Entry::Acted { action, .. } => {
                    if let Action::Delete(cascade) = *action {
                        facts.deletions.push(Deletion { at, cascade, parent: &change.before });
                    }
                    (Writer::Person, &change.after)
                }
                entry => unreachable!("{entry:?} changes nothing"),
            };
            facts.changes.push(Changed { change, at, by, written });
        }
        facts
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = (usize, &'a Entry<Action>)> + use<'a> {
        self.journal.entries.iter().map(|(_, entry)| entry).enumerate()
    }

    pub(super) fn has(&self, handler: Handler) -> bool {
        self.journal.script.handlers.contains(&handler)
    }

    /// The number of the process that runs at this position.
    pub(super) fn process(&self, at: usize) -> usize {
        self.crashes.partition_point(|crash| *crash < at)
    }

    pub(super) fn changes_of(&self, of: &str) -> impl DoubleEndedIterator<Item = &Changed<'a>> {
        self.changes.iter().filter(move |change| uid(&change.after) == of)
    }

    pub(super) fn parent_changes(&self) -> impl Iterator<Item = &Changed<'a>> {
        self.changes.iter().filter(|change| change.key.kind == Kind::Widget)
    }

    pub(super) fn child_changes(&self) -> impl Iterator<Item = &Changed<'a>> {
        self.changes.iter().filter(|change| objects::is_child(&change.key))
    }

    /// The last change at `key` up to this position.
    pub(super) fn latest(&self, key: &Key, at: usize) -> Option<&Changed<'a>> {
        self.changes.iter().rfind(|change| change.at <= at && change.key == *key)
    }

    pub(super) fn deletion_of(&self, parent: &str) -> Option<&Deletion<'a>> {
        self.deletions.iter().find(|deletion| uid(deletion.parent) == parent)
    }

    pub(super) fn is_in_scope(&self, at: usize) -> bool {
        let labelled = self.journal.script.scope.labelled();
        labelled.is_none_or(|key| self.latest(&key, at).is_some_and(|change| Scope::selects(&change.after)))
    }

    /// Whether `parent` was deleted and its delete handler, if there is one, had succeeded before this position.
    pub(super) fn is_cleaned_up(&self, parent: &str, at: usize) -> bool {
        let is_cleanup = |attempt: &Attempt| {
            attempt.handler == Handler::Cleanup
                && uid(attempt.parent) == parent
                && attempt.succeeded_at.is_some_and(|end| end < at)
        };
        self.deletion_of(parent).is_some_and(|deletion| deletion.at < at)
            && (!self.has(Handler::Cleanup) || self.attempts.iter().any(is_cleanup))
    }

    /// Whether the operator made `change` just after the child's handler had returned a list without it.
    pub(super) fn is_pruning(&self, change: &Changed) -> bool {
        let (Some(sent), handler) = (change.sent(), objects::maker(&change.key)) else { return false };
        // A parent has one reconcile at a time, and only the timer runs beside that.
        let last = self.attempts.iter().rfind(|attempt| attempt.at < sent && attempt.handler != Handler::Tick);
        last.is_some_and(|last| {
            last.handler == handler
                && last.succeeded_at.is_some()
                && self.process(last.at) == self.process(sent)
                && !objects::wanted(handler, last.parent).contains(&change.key)
        })
    }
}

pub(super) fn is_held(parent: &Value) -> bool {
    has_finalizer(parent, FINALIZER)
}

/// The UID that the child's label names.
pub(super) fn parent_of(child: &Value) -> &str {
    child["metadata"]["labels"]["sim.example.com/operator-core.parent-uid"].as_str().unwrap_or_default()
}
