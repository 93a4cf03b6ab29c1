//! A protected child is protected from its creation until its parent's delete handlers are done, or it is pruned.

use super::{
    Verdict,
    facts::{Facts, PROTECTION, parent_of},
};
use crate::{cluster::has_finalizer, histories::children::objects};

pub(super) fn check(facts: &Facts) -> Verdict {
    for change in facts.child_changes() {
        let (at, key) = (change.at, &change.key);
        if change.before.is_null() {
            let is_right = has_finalizer(&change.after, PROTECTION) == objects::needs_protection(key);
            ensure!(is_right, "#{at} makes {key} with the wrong finalizers");
        }
        if change.removes(PROTECTION) {
            let is_done = change.sent().is_some_and(|sent| facts.is_cleaned_up(parent_of(&change.before), sent));
            ensure!(is_done || facts.is_pruning(change), "{key} loses its protection at #{at}, before the cleanup");
        }
    }
    Ok(())
}
