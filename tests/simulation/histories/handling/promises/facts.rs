//! A journal, sorted into attempts and writes.

use crate::{
    cluster::{Endpoint, is_terminating, uid},
    histories::{
        family::Home,
        handling::script::{Action, Script},
        journal::{Ending, Entry, Given, Handler, Journal, token},
    },
    widget::document,
};
use serde_json::{Value, json};
use std::ops::Deref;

pub(super) struct Facts<'a> {
    pub(super) journal: &'a Journal<Script>,
    pub(super) attempts: Vec<Attempt<'a>>,
    pub(super) writes: Vec<Write<'a>>,
    /// The last process, which no crash ended.
    pub(super) process: usize,
}

pub(super) struct Attempt<'a> {
    given: &'a Given,
    pub(super) at: usize,
    pub(super) uid: &'a str,
    pub(super) process: usize,
    pub(super) ending: Option<Ending>,
    pub(super) dropped: Option<usize>,
    pub(super) staged: Vec<Endpoint>,
}

/// One that landed.
pub(super) struct Write<'a> {
    pub(super) sent: usize,
    pub(super) at: usize,
    pub(super) process: usize,
    pub(super) before: &'a Value,
    pub(super) after: &'a Value,
    pub(super) has_document: bool,
}

impl Deref for Attempt<'_> {
    type Target = Given;

    fn deref(&self) -> &Given {
        self.given
    }
}

impl Attempt<'_> {
    pub(super) fn token(&self) -> String {
        token(self.uid, self.at)
    }

    pub(super) fn succeeded(&self) -> bool {
        self.ending == Some(Ending::Success)
    }

    pub(super) fn input(&self) -> Value {
        input(self.handler, &self.object)
    }
}

/// What a handler reacts to. Its own label is not part of that.
pub(super) fn input(handler: Handler, object: &Value) -> Value {
    match handler {
        Handler::Create | Handler::Cleanup => Value::Null,
        Handler::Resize | Handler::Follow => object["spec"]["size"].clone(),
        _ => {
            let mut labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
            labels.remove(handler.id());
            json!([object["spec"]["size"], object["spec"]["colour"], labels])
        }
    }
}

impl<'a> Facts<'a> {
    pub(super) fn new(journal: &'a Journal<Script>) -> Self {
        let (mut attempts, mut writes, mut process) = (Vec::<Attempt<'a>>::new(), Vec::new(), 0);
        for (at, (_, entry)) in journal.entries.iter().enumerate() {
            let find = |began: &usize| attempts.iter().rposition(|attempt| attempt.at == *began).unwrap();
            match entry {
                Entry::Began(given) => {
                    let uid = uid(&given.object);
                    attempts.push(Attempt { given, at, uid, process, ending: None, dropped: None, staged: Vec::new() });
                }
                Entry::Staged { attempt, endpoint } => {
                    let found = find(attempt);
                    attempts[found].staged.push(*endpoint);
                }
                Entry::Ended { attempt, ending } => {
                    let found = find(attempt);
                    attempts[found].ending = Some(*ending);
                }
                Entry::Dropped { attempt } => {
                    let found = find(attempt);
                    attempts[found].dropped = Some(at);
                }
                Entry::Landed { write, before, after } => {
                    let has_document = document(before) != document(after);
                    writes.push(Write { sent: *write, at, process, before, after, has_document });
                }
                Entry::Crashed => process += 1,
                _ => {}
            }
        }
        Self { journal, attempts, writes, process }
    }

    pub(super) fn has(&self, handler: Handler) -> bool {
        self.journal.script.handlers.contains(&handler)
    }

    pub(super) fn entries(&self) -> impl DoubleEndedIterator<Item = (usize, &'a Entry<Action>)> {
        self.journal.entries.iter().map(|(_, entry)| entry).enumerate()
    }

    pub(super) fn attempt(&self, at: usize) -> &Attempt<'a> {
        self.attempts.iter().find(|attempt| attempt.at == at).unwrap()
    }

    /// The object at rest, unless it is gone, going or outside the filters.
    pub(super) fn survivor(&self) -> Option<&'a Value> {
        self.journal.last().filter(|object| !is_terminating(object) && matches(object))
    }

    pub(super) fn attempts_of(&self, handler: Handler, uid: &str) -> impl DoubleEndedIterator<Item = &Attempt<'a>> {
        self.attempts.iter().filter(move |attempt| attempt.handler == handler && attempt.uid == uid)
    }

    pub(super) fn before(&self, attempt: &Attempt<'a>) -> impl DoubleEndedIterator<Item = &Attempt<'a>> {
        self.attempts_of(attempt.handler, attempt.uid).filter(|earlier| earlier.at < attempt.at)
    }

    fn writes_since(&self, attempt: &Attempt<'a>) -> impl Iterator<Item = &Write<'a>> {
        let is_its = |write: &&Write| {
            write.process == attempt.process && write.sent > attempt.at && uid(write.after) == attempt.uid
        };
        self.writes.iter().filter(is_its)
    }

    /// In the status, a result and its "done" are one write. In an annotation, "done" follows.
    pub(super) fn is_stored(&self, attempt: &Attempt<'a>) -> bool {
        self.writes_since(attempt).any(|write| {
            write.after["status"][attempt.handler.id()] == attempt.token()
                && (write.has_document || self.journal.script.home == Home::Status)
        })
    }

    /// The known limit: a crash leaves no trace of an attempt if no state was stored since it began.
    pub(super) fn is_forgotten(&self, attempt: &Attempt<'a>) -> bool {
        attempt.process != self.process
            && !(attempt.handler.is_lasting() && self.writes_since(attempt).any(|write| write.has_document))
    }

    /// The last success that the process of `attempt` must know of.
    pub(super) fn last_completed(&self, attempt: &Attempt<'a>) -> Option<&Attempt<'a>> {
        self.before(attempt)
            .rfind(|earlier| earlier.succeeded() && (earlier.process == attempt.process || self.is_stored(earlier)))
    }

    /// The versions that can have been "first seen": those up to the first stored state.
    pub(super) fn early_versions(&self, of: &str) -> Vec<&'a Value> {
        let versions: Vec<&Value> = self.journal.versions().filter(|version| uid(version) == of).collect();
        let first = versions.iter().position(|version| document(version).is_some()).unwrap_or(usize::MAX);
        versions.into_iter().take(first).collect()
    }
}

pub(super) fn matches(object: &Value) -> bool {
    object["metadata"]["labels"]["off"].is_null()
}
