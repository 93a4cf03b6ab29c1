//! The operator writes only to what is its own, deletes only with a reason, and comes to rest.

use super::{
    Verdict,
    facts::{Facts, parent_of},
};
use crate::{
    cluster::Kind,
    histories::{children::objects, journal::Entry},
};

pub(super) fn check(facts: &Facts) -> Verdict {
    for (at, entry) in facts.entries() {
        ensure!(!matches!(entry, Entry::Fault("invalid writes")), "the server refuses a write as invalid at #{at}");
    }
    for change in facts.changes.iter().filter(|change| change.sent().is_some() && change.key.kind != Kind::Widget) {
        let (at, key) = (change.at, &change.key);
        ensure!(objects::is_child(key), "#{at} writes to the foreign {key}");
        let has_reason = || facts.is_pruning(change) || facts.is_cleaned_up(parent_of(&change.before), at);
        ensure!(!change.is_deletion() || has_reason(), "#{at} deletes {key}, which is still wanted");
    }
    ensure!(facts.journal.comes_to_rest(), "the operator does not come to rest");
    Ok(())
}
