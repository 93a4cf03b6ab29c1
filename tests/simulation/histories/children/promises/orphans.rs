//! After `--cascade=orphan` the children stay, however late the watch reports it.

use super::{
    Verdict,
    facts::{Changed, Deletion, Facts, Writer, parent_of},
};
use crate::{
    cluster::{Cascade, uid},
    histories::journal::Entry,
    widget::document,
};

pub(super) fn check(facts: &Facts) -> Verdict {
    for change in facts.child_changes().filter(|change| change.is_deletion() && change.by != Writer::Person) {
        let (at, key) = (change.at, &change.key);
        let Some(deletion) = orphaning_before(facts, change) else { continue };
        match change.by {
            Writer::Collector => {
                // One that is made later can miss the collector's orphaning, whoever makes it.
                let was_there = facts.latest(key, deletion.at).is_some_and(|then| {
                    uid(&then.after) == uid(&change.before) && parent_of(&then.after) == uid(deletion.parent)
                });
                ensure!(!was_there, "{key} is collected at #{at}, although #{} orphaned it", deletion.at);
            }
            _ => ensure!(
                facts.is_pruning(change) || !must_know(facts, uid(deletion.parent), facts.process(at)),
                "#{at} deletes {key}, although #{} orphaned it",
                deletion.at
            ),
        }
    }
    Ok(())
}

fn orphaning_before<'a>(facts: &'a Facts, change: &Changed) -> Option<&'a Deletion<'a>> {
    let deletion = facts.deletion_of(parent_of(&change.before))?;
    (deletion.cascade == Cascade::Orphan && deletion.at < change.at).then_some(deletion)
}

/// The known limit: no process was shown the `orphan` finalizer, or it crashed before it stored any state.
fn must_know(facts: &Facts, parent: &str, process: usize) -> bool {
    let is_stored_after = |shown: usize| {
        facts.changes_of(parent).any(|change| {
            change.sent().is_some_and(|sent| sent > shown && facts.process(sent) == facts.process(shown))
                && document(&change.before) != document(&change.after)
        })
    };
    let mut showings =
        facts.entries().filter(|(_, entry)| matches!(entry, Entry::ShownOrphaning { uid } if uid == parent));
    showings
        .any(|(shown, _)| facts.process(shown) == process || facts.process(shown) < process && is_stored_after(shown))
}
