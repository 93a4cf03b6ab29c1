//! Histories of outside resources, in a service that makes a second one whenever it is asked twice.

mod promises;
mod script;
mod service;

use super::search;
use script::Script;

#[test]
fn the_promises_hold() {
    search::check_promises::<Script>();
}

#[test]
fn a_seed_gives_the_same_history_twice() {
    search::check_determinism::<Script>();
}
