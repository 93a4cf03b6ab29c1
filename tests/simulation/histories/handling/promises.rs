//! The promises, as checks of a journal. They do not interpret the state document, so they cannot share its mistakes.

mod changes;
mod cleanup;
mod facts;
mod failures;
mod repeats;
mod writes;

use super::script::Script;
use crate::histories::{Verdict, journal::Journal};
use facts::Facts;

pub(super) fn check(journal: &Journal<Script>) -> Verdict {
    let facts = Facts::new(journal);
    writes::check(&facts).map_err(|broken| format!("staged writes: {broken}"))?;
    changes::check(&facts).map_err(|broken| format!("no change is lost: {broken}"))?;
    repeats::check(&facts).map_err(|broken| format!("no success is repeated: {broken}"))?;
    cleanup::check(&facts).map_err(|broken| format!("cleanup: {broken}"))?;
    failures::check(&facts).map_err(|broken| format!("failures and waits: {broken}"))
}
