//! The promises, as checks of a journal. They do not interpret the state document, so they cannot share its mistakes.

/// Fails the check with a message that names positions in the journal.
macro_rules! ensure {
    ($holds:expr, $($broken:tt)*) => {
        if !$holds {
            return Err(format!($($broken)*));
        }
    };
}

mod changes;
mod cleanup;
mod facts;
mod failures;
mod repeats;
mod writes;

use super::journal::Journal;
use facts::Facts;

type Verdict = Result<(), String>;

pub(super) fn check(journal: &Journal) -> Verdict {
    let facts = Facts::new(journal);
    writes::check(&facts).map_err(|broken| format!("staged writes: {broken}"))?;
    changes::check(&facts).map_err(|broken| format!("no change is lost: {broken}"))?;
    repeats::check(&facts).map_err(|broken| format!("no success is repeated: {broken}"))?;
    cleanup::check(&facts).map_err(|broken| format!("cleanup: {broken}"))?;
    failures::check(&facts).map_err(|broken| format!("failures and waits: {broken}"))
}
