//! Slows down an object whose handlers keep making themselves, or each other, due again.
//!
//! A round is one worker's time with the object. Rounds are a loop if they follow each other closely, each writes
//! something, and neither a delay nor a user's edit lies behind them.

use crate::{
    context::kind::KindContext,
    object::{
        bookkeeping::{Bookkeeping, state_fields},
        cached::Object,
        json,
    },
    text::listing,
    time,
    writer::attempts::Target,
};
use jiff::Timestamp;
use std::{collections::BTreeSet, sync::Arc, time::Duration};

/// Rounds that are further apart are no loop, and a loop is slowed to this.
const PACE: Duration = Duration::from_secs(1);
/// Up to this many rounds are only counted, which costs an object at rest no memory.
const COUNTED_ROUNDS: u8 = 4;
/// A loop is slowed when it has gone on for this many more rounds and this long.
const WATCHED_ROUNDS: u32 = 8;
const WATCHED_TIME: Duration = Duration::from_secs(4);
/// Nobody keeps editing one field by hand at this pace.
const QUICK_ROUND: Duration = Duration::from_millis(250);
const MAX_NAMED: usize = 3;

pub(super) struct Round {
    began: Timestamp,
    /// When the last round wanted the next.
    wake_at: Option<Timestamp>,
    /// The handlers that wrote something.
    handlers: BTreeSet<usize>,
    targets: BTreeSet<Target>,
}

impl Round {
    pub(super) fn begin(wake_at: Option<Timestamp>) -> Self {
        Self { began: time::now(), wake_at, handlers: BTreeSet::new(), targets: BTreeSet::new() }
    }

    pub(super) fn add(&mut self, handler: usize, targets: BTreeSet<Target>) {
        self.handlers.extend((!targets.is_empty()).then_some(handler));
        self.targets.extend(targets);
    }
}

#[derive(Default)]
pub(super) struct LoopDetector {
    /// When the last round that wrote ended.
    ended: Timestamp,
    rounds: u8,
    watched: Option<Box<Watched>>,
}

struct Watched {
    since: Timestamp,
    rounds: u32,
    /// The object as the last round found it, and what that round wrote.
    object: Arc<Object>,
    targets: BTreeSet<Target>,
    /// The fields that changed before the last round. `None` before the first comparison.
    changed: Option<Vec<Vec<String>>>,
    /// The rounds are quick and write beyond the status, so a field that changes each time may be another controller's answer.
    may_be_answered: bool,
    is_slowed: bool,
}

impl LoopDetector {
    pub(super) fn is_slowed(&self) -> bool {
        self.watched.as_ref().is_some_and(|watched| watched.is_slowed)
    }

    /// `None` if the object may have a round now.
    pub(super) fn pause_until(&self, object: &Object) -> Option<Timestamp> {
        let watched = self.watched.as_ref().filter(|watched| watched.is_slowed && !object.terminating)?;
        Some(time::later(self.ended, PACE))
            .filter(|until| time::now() < *until && !watched.has_edit(&watched.changes(object)))
    }

    /// Call this after each round. `object` is the version that it found.
    pub(super) fn note(&mut self, round: Round, context: &KindContext, object: Arc<Object>) {
        let is_slowed = self.is_slowed();
        let gap = time::between(self.ended, round.began);
        let was_delayed = round.wake_at.is_some_and(|at| self.ended < at && at <= round.began);
        if gap >= if is_slowed { PACE * 5 } else { PACE } || was_delayed && !is_slowed {
            *self = Self::default();
        }
        if round.targets.is_empty() {
            return;
        }
        self.ended = time::now();
        let Some(watched) = &mut self.watched else {
            self.rounds += 1;
            if self.rounds >= COUNTED_ROUNDS {
                let (since, targets) = (self.ended, round.targets);
                self.watched = Some(Box::new(Watched {
                    since,
                    rounds: 0,
                    object,
                    targets,
                    changed: None,
                    may_be_answered: false,
                    is_slowed: false,
                }));
            }
            return;
        };
        let changed = watched.changes(&object);
        if !watched.is_slowed {
            let writes_content = |target: &Target| match target {
                Target::Field(path) => is_content(path),
                Target::Request(_) => true,
                Target::Child(_) => false,
            };
            let allowed = QUICK_ROUND.saturating_mul(watched.rounds.saturating_add(COUNTED_ROUNDS.into()));
            let is_quick = time::between(watched.since, self.ended) < allowed;
            watched.may_be_answered = is_quick && watched.targets.iter().any(writes_content);
        }
        let has_edit = watched.has_edit(&changed);
        if has_edit && !watched.is_slowed {
            *self = Self::default();
            return;
        }
        // An edit of a slowed object is no part of its loop, so the next one must get through as well.
        if !has_edit {
            watched.changed = Some(changed);
        }
        (watched.rounds, watched.object, watched.targets) = (watched.rounds.saturating_add(1), object, round.targets);
        if !watched.is_slowed
            && watched.rounds >= WATCHED_ROUNDS
            && time::between(watched.since, self.ended) >= WATCHED_TIME
        {
            watched.is_slowed = true;
            let handlers = listing(round.handlers.iter().map(|handler| &context.config.handlers[*handler].id));
            let message = format!(
                "a loop is slowed to one round a second: each run of {handlers} writes {} again. A value that is new each \
                 time, like a timestamp, does that, and so does another controller that wants another value",
                watched.describe()
            );
            context.warn(&watched.object, "LoopSlowed", "", &message);
        }
    }
}

fn is_content(path: &[String]) -> bool {
    path.first().is_some_and(|root| root != "status" && root != "metadata")
}

impl Watched {
    /// The fields that have changed since the last round began.
    fn changes(&self, object: &Object) -> Vec<Vec<String>> {
        let (old, new) = (self.object.value().unwrap_or_default(), object.value().unwrap_or_default());
        let holds_state = |field: &str| state_fields(&new["status"]).any(|state| state == field);
        let paths = json::differences(&old, &new).into_iter().map(|difference| difference.path);
        paths.filter(|path| Bookkeeping::at(path, holds_state).is_none()).collect()
    }

    /// Whether one of `changes` is to the object's content, and is not the loop's own doing.
    fn has_edit(&self, changes: &[Vec<String>]) -> bool {
        let is_own_url = |url: &str| url.trim_end_matches("/scale").rsplit('/').next() == Some(self.object.key.name());
        let is_own = |path: &Vec<String>| {
            // What a request changes, or sets off elsewhere, shows only in that it changes each time.
            let recurs = self.changed.as_ref().is_none_or(|earlier| earlier.contains(path));
            recurs && self.may_be_answered
                || self.targets.iter().any(|target| match target {
                    Target::Field(field) => field.starts_with(path) || path.starts_with(field),
                    Target::Request(url) => recurs && is_own_url(url),
                    Target::Child(_) => false,
                })
        };
        changes.iter().any(|path| is_content(path) && !is_own(path))
    }

    fn describe(&self) -> String {
        let changed = self.changed.iter().flatten().map(|path| path.join("."));
        let changed = listing(changed.take(MAX_NAMED));
        let named = self.targets.iter().map(|target| match target {
            Target::Field(path) => path.join("."),
            Target::Child(text) => text.clone(),
            Target::Request(url) if changed.is_empty() => url.clone(),
            Target::Request(_) => changed.clone(),
        });
        listing(named.collect::<BTreeSet<_>>().into_iter().take(MAX_NAMED))
    }
}
