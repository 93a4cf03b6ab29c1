//! The promises, as checks of a journal. They do not interpret the state document, so they cannot share its mistakes.

mod cleanup;
mod events;
mod facts;
mod orphans;
mod protection;
mod rest;
mod writes;

use super::script::Script;
use crate::histories::{Verdict, journal::Journal};
pub(super) use events::{CATEGORIES, events};
use facts::Facts;

pub(super) fn check(journal: &Journal<Script>) -> Verdict {
    let facts = Facts::new(journal);
    writes::check(&facts).map_err(|broken| format!("writes: {broken}"))?;
    orphans::check(&facts).map_err(|broken| format!("orphans: {broken}"))?;
    cleanup::check(&facts).map_err(|broken| format!("cleanup: {broken}"))?;
    protection::check(&facts).map_err(|broken| format!("protection: {broken}"))?;
    rest::check(&facts).map_err(|broken| format!("at rest: {broken}"))
}
