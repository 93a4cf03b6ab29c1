//! Cleanup happens, and only for objects that are really going.

use super::{
    Verdict,
    facts::{Facts, matches},
};
use crate::{
    cluster::{finalizers, is_terminating, uid},
    histories::{
        handling::script::Action,
        journal::{Ending, Entry, Handler},
    },
    widget::FINALIZER,
};
use serde_json::Value;

fn is_held(object: &Value) -> bool {
    finalizers(object).contains(&FINALIZER.into())
}

pub(super) fn check(facts: &Facts) -> Verdict {
    if !facts.has(Handler::Cleanup) {
        ensure!(!facts.journal.versions().any(is_held), "a finalizer that no handler needs");
        return Ok(());
    }
    for attempt in &facts.attempts {
        let (at, mut earlier) = (attempt.at, facts.entries().take(attempt.at));
        if attempt.handler == Handler::Cleanup {
            let is_deletion = |(_, entry): (usize, &Entry<Action>)| matches!(entry, Entry::Acted { action: Action::Delete | Action::Replace(_), uid } if uid == attempt.uid);
            ensure!(earlier.any(is_deletion), "#{at} cleans up an object that nobody deleted");
            continue;
        }
        let was_held =
            facts.writes.iter().any(|write| write.at < at && uid(write.after) == attempt.uid && is_held(write.after));
        ensure!(was_held, "#{at} runs before the finalizer is in place");
        ensure!(
            facts.attempts_of(Handler::Cleanup, attempt.uid).all(|cleanup| cleanup.at > at),
            "#{at} follows the cleanup"
        );
    }
    for write in facts.writes.iter().filter(|write| is_held(write.before) && !is_held(write.after)) {
        let mut cleanups = facts.attempts_of(Handler::Cleanup, uid(write.after));
        let is_clean =
            cleanups.any(|cleanup| cleanup.succeeded() && cleanup.dropped.is_some_and(|end| end < write.sent));
        ensure!(is_clean || !matches(write.before), "the finalizer goes at #{} without a cleanup", write.at);
    }
    let Some(object) = facts.journal.last() else { return Ok(()) };
    if is_terminating(object) {
        let last = facts.attempts_of(Handler::Cleanup, uid(object)).rfind(|cleanup| !facts.is_forgotten(cleanup));
        let has_failed = last.is_some_and(|last| last.ending == Some(Ending::Permanent));
        let going = facts.journal.versions().find(|version| uid(version) == uid(object) && is_terminating(version));
        let must_stay = has_failed && going.is_some_and(is_held);
        ensure!(is_held(object) == must_stay, "the finalizer does not follow the cleanup's outcome");
    } else {
        ensure!(is_held(object) == matches(object), "the finalizer does not follow the filters");
    }
    Ok(())
}
