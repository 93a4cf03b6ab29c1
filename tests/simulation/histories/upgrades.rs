//! Histories with a past: two builds in turn, restores of etcd, and annotations that others copy.

mod handlers;
mod promises;
mod script;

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
