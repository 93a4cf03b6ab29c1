//! A stored success is never repeated, of a handler or of a step, and handlers see the operator's earlier writes.

use super::{
    Verdict,
    facts::{Attempt, Facts, input},
};
use crate::histories::{
    handling::script::HANDLERS,
    journal::{Entry, Handler},
};

pub(super) fn check(facts: &Facts) -> Verdict {
    for attempt in &facts.attempts {
        runs_alone(facts, attempt)?;
        if attempt.handler.is_lasting() {
            has_a_reason(facts, attempt)?;
            sees_earlier_results(facts, attempt)?;
        }
    }
    steps_run_once(facts)
}

fn runs_alone(facts: &Facts, attempt: &Attempt) -> Verdict {
    let is_rival = |other: &&Attempt| {
        let is_beside = (other.handler == Handler::Tick) != (attempt.handler == Handler::Tick);
        other.uid == attempt.uid
            && other.process == attempt.process
            && (!is_beside || attempt.handler == Handler::Cleanup)
    };
    for other in facts.attempts.iter().filter(|other| other.at < attempt.at).filter(is_rival) {
        ensure!(other.dropped.is_some_and(|end| end < attempt.at), "#{} runs beside #{}", attempt.at, other.at);
    }
    Ok(())
}

fn has_a_reason<'a>(facts: &Facts<'a>, attempt: &Attempt<'a>) -> Verdict {
    let is_once = matches!(attempt.handler, Handler::Create | Handler::Cleanup);
    if let Some(first) = facts.before(attempt).next().filter(|_| is_once) {
        ensure!(first.key == attempt.key, "#{} has another idempotency key than #{}", attempt.at, first.at);
    }
    let Some(done) = facts.last_completed(attempt) else { return Ok(()) };
    ensure!(!is_once, "#{} repeats #{}", attempt.at, done.at);
    ensure!(done.key != attempt.key, "#{} has the idempotency key of the finished #{}", attempt.at, done.at);
    let was_disturbed = facts.before(attempt).any(|between| between.at > done.at);
    let is_changed = input(attempt.handler, &attempt.object) != done.input();
    ensure!(is_changed || was_disturbed, "#{} repeats #{}", attempt.at, done.at);
    Ok(())
}

fn sees_earlier_results(facts: &Facts, attempt: &Attempt) -> Verdict {
    // The cleanup of an object that is gone gets its last known body.
    if attempt.handler == Handler::Cleanup {
        return Ok(());
    }
    for handler in HANDLERS.into_iter().filter(|handler| handler.is_lasting()) {
        let is_known = |done: &&Attempt| done.at < attempt.at && done.process == attempt.process && done.succeeded();
        if let Some(done) = facts.attempts_of(handler, attempt.uid).rfind(is_known) {
            let seen = &attempt.object["status"][handler.id()];
            ensure!(*seen == done.token(), "#{} does not see the result of #{}", attempt.at, done.at);
        }
    }
    Ok(())
}

fn steps_run_once(facts: &Facts) -> Verdict {
    let mut returned = Vec::new();
    for (at, entry) in facts.entries() {
        match *entry {
            Entry::StepRan { attempt, step } => {
                let run = (&facts.attempt(attempt).key, step);
                ensure!(!returned.contains(&run), "the step at #{at} had returned before");
            }
            Entry::StepReturned { attempt, step, made_by } => {
                let (attempt, maker) = (facts.attempt(attempt), facts.attempt(made_by));
                let is_same_run =
                    maker.key == attempt.key && maker.uid == attempt.uid && maker.input() == attempt.input();
                ensure!(is_same_run, "the step at #{at} returns the result of another run");
                // Nothing can be stored on an object that is gone.
                if facts.writes.iter().any(|write| write.sent > made_by && write.at < at && write.has_document) {
                    returned.push((&attempt.key, step));
                } else {
                    ensure!(attempt.handler == Handler::Cleanup, "the step at #{at} returns before it is stored");
                }
            }
            _ => {}
        }
    }
    Ok(())
}
