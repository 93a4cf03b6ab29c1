//! Staged writes go out, hurt nobody else's, stay off other objects, and come to an end.

use super::{
    Verdict,
    facts::{Facts, Write},
};
use crate::{
    cluster::{Endpoint, finalizers, uid},
    histories::{
        handling::script::{Action, HANDLERS, OTHER_FINALIZER},
        journal::{Entry, Handler},
    },
    widget::document,
};
use serde_json::Value;

pub(super) fn check(facts: &Facts) -> Verdict {
    facts.writes.iter().try_for_each(is_harmless)?;
    let is_invalid = |(_, entry): &(usize, &Entry<Action>)| matches!(entry, Entry::Fault("invalid writes"));
    if let Some((at, _)) = facts.entries().find(is_invalid) {
        return Err(format!("the server refuses a write as invalid at #{at}"));
    }
    ensure!(facts.journal.comes_to_rest(), "the operator does not come to rest");
    facts.journal.last().map_or(Ok(()), |object| all_arrived(facts, object))
}

fn is_harmless(&Write { at, before, after, .. }: &Write) -> Verdict {
    ensure!(before != after, "the write at #{at} changes nothing");
    let is_held = |object| finalizers(object).contains(&OTHER_FINALIZER.into());
    let is_spared = before["spec"] == after["spec"]
        && before["status"]["other"] == after["status"]["other"]
        && is_held(before) == is_held(after);
    ensure!(is_spared, "the write at #{at} undoes another writer's");
    let places = |handler: Handler| {
        let (id, status) = (handler.id(), &after["status"]);
        [&status[id], &status["notes"][id], &after["metadata"]["labels"][id]]
    };
    let mut tokens = HANDLERS.into_iter().flat_map(places).filter_map(Value::as_str);
    let is_own = tokens.all(|token| token.split('#').next() == Some(uid(after)))
        && document(after).is_none_or(|text| text.contains(&format!("\"{}\"", uid(after))));
    ensure!(is_own, "the write at #{at} lands on a new object of the same name");
    Ok(())
}

/// Only a crash may lose what an attempt staged, and then its success must be lost too.
fn all_arrived(facts: &Facts, object: &Value) -> Verdict {
    for attempt in facts.attempts.iter().filter(|attempt| attempt.uid == uid(object)) {
        let (id, status) = (attempt.handler.id(), &object["status"]);
        let is_final = facts.attempts_of(attempt.handler, attempt.uid).all(|later| later.at <= attempt.at);
        let is_done = attempt.succeeded()
            && attempt.handler.is_lasting()
            && (facts.is_stored(attempt) || is_final && !facts.is_forgotten(attempt) && facts.survivor().is_some());
        // A timer that is told to stop does not keep trying.
        let is_excused = attempt.handler == Handler::Tick
            && (facts.survivor().is_none()
                || facts
                    .entries()
                    .skip(attempt.at)
                    .any(|(_, entry)| matches!(entry, Entry::Acted { action: Action::Match(_), .. })));
        if attempt.process != facts.process && !is_done || is_excused {
            continue;
        }
        let staged = attempt.staged.iter().map(|endpoint| match endpoint {
            Endpoint::Status => ("note", &status["notes"][id]),
            Endpoint::Main => ("label", &object["metadata"]["labels"][id]),
        });
        let result = (attempt.succeeded() && attempt.handler.is_lasting()).then_some(("result", &status[id]));
        for (what, found) in staged.chain(result) {
            let writer = found.as_str().and_then(|token| token.split_once('#')?.1.parse::<usize>().ok());
            ensure!(writer >= Some(attempt.at), "the {what} of #{} is lost", attempt.at);
        }
    }
    Ok(())
}
