//! Failure is visible, and waiting is no failure.

use super::{Verdict, facts::Facts};
use crate::{
    cluster::uid,
    histories::{
        family::Home,
        handling::script::{Action, HANDLERS},
        journal::{Ending, Entry, Handler},
    },
};

pub(super) fn check(facts: &Facts) -> Verdict {
    for attempt in &facts.attempts {
        let previous = facts.before(attempt).next_back();
        if let Some(previous) =
            previous.filter(|previous| previous.key == attempt.key && previous.process == attempt.process)
        {
            // A timer that leaves its filters starts over. Its run has not ended, so the key stays.
            let leaves = |(at, entry): (usize, &Entry<_>)| {
                (previous.at..attempt.at).contains(&at)
                    && matches!(entry, Entry::Acted { action: Action::Match(false), .. })
            };
            let expected = match previous.ending {
                _ if attempt.handler == Handler::Tick && attempt.number == 1 && facts.entries().any(leaves) => 1,
                Some(Ending::Wait) => previous.number,
                Some(Ending::Retry) => previous.number + 1,
                _ => attempt.number,
            };
            ensure!(attempt.number == expected, "#{} is attempt {}, not {expected}", attempt.at, attempt.number);
        }
        if attempt.process == facts.process && attempt.ending == Some(Ending::Permanent) {
            let is_warning = |(_, entry): (usize, &Entry<_>)| matches!(entry, Entry::Warned { uid, reason } if uid == attempt.uid && reason == "HandlerFailed");
            ensure!(facts.entries().any(is_warning), "no Event tells of #{}", attempt.at);
        }
    }
    let Some(object) = facts.survivor().filter(|_| facts.journal.script.home == Home::Status) else { return Ok(()) };
    let has_failed = HANDLERS.into_iter().any(|handler| {
        let last = facts.attempts_of(handler, uid(object)).rfind(|attempt| !facts.is_forgotten(attempt));
        last.is_some_and(|last| last.ending == Some(Ending::Permanent))
    });
    let (status, expected) = (&object["status"], if has_failed { "HandlerFailed" } else { "HandlersSucceeded" });
    let ready = &status["conditions"][0];
    ensure!(
        ready["reason"] == expected && (ready["status"] == "False") == has_failed,
        "Ready is {ready}, not {expected}"
    );
    ensure!(status["observedGeneration"] == object["metadata"]["generation"], "observedGeneration lags");
    Ok(())
}
