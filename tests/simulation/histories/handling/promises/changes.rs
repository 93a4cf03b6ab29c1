//! No change is lost.

use super::{
    Verdict,
    facts::{Facts, input},
};
use crate::{
    cluster::uid,
    histories::journal::{Ending, Handler},
};
use operator_core::Old;
use serde_json::Value;

pub(super) fn check(facts: &Facts) -> Verdict {
    old_is_the_last_new(facts)?;
    let Some(object) = facts.survivor() else { return Ok(()) };
    let last_of = |handler| facts.attempts_of(handler, uid(object)).rfind(|attempt| !facts.is_forgotten(attempt));
    for &handler in facts.journal.script.handlers.iter().filter(|handler| **handler != Handler::Cleanup) {
        let wanted = input(handler, object);
        if let Some(last) = last_of(handler) {
            let is_over = matches!(last.ending, Some(Ending::Success | Ending::Permanent));
            ensure!(is_over, "{handler:?} was left half done at #{}", last.at);
            ensure!(last.input() == wanted, "{handler:?} ended at #{} on {}, not {wanted}", last.at, last.input());
            continue;
        }
        let is_excused = match handler {
            Handler::Resize => wanted.is_null(),
            Handler::Follow | Handler::Update => {
                facts.early_versions(uid(object)).iter().any(|first| input(handler, first) == wanted)
            }
            Handler::Tick => last_of(Handler::Create).is_some_and(|creation| !creation.succeeded()),
            _ => false,
        };
        ensure!(is_excused, "{handler:?} never ran on {wanted}");
    }
    Ok(())
}

fn old_is_the_last_new(facts: &Facts) -> Verdict {
    for attempt in &facts.attempts {
        let old = match &attempt.old {
            None => continue,
            Some(Old::Value(size)) => Value::from(*size),
            Some(Old::Absent) => Value::Null,
            Some(Old::Unknown) => return Err(format!("#{} does not know its old value", attempt.at)),
        };
        let completed = facts.last_completed(attempt);
        let is_right = match completed {
            Some(completed) => completed.input() == old,
            None if attempt.handler == Handler::Resize => old.is_null(),
            None => facts.early_versions(attempt.uid).iter().any(|first| first["spec"]["size"] == old),
        };
        let since = completed.map(|completed| completed.at);
        ensure!(is_right, "#{} got the old value {old}, but last completed {since:?}", attempt.at);
        let mut unfinished =
            facts.before(attempt).filter(|earlier| Some(earlier.at) > since && !facts.is_forgotten(earlier));
        let is_disturbed = unfinished.any(|earlier| earlier.input() != attempt.input());
        ensure!(attempt.interrupted || !is_disturbed, "#{} is not told of an unfinished run", attempt.at);
    }
    Ok(())
}
