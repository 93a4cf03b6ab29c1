//! What the parent and the children look like at the end.

use super::{
    Verdict,
    facts::{Facts, PROTECTION, Writer, is_held, parent_of},
};
use crate::{
    cluster::{Cascade, Key, has_finalizer, is_terminating, uid},
    histories::{
        children::objects::{self, NAMESPACES},
        journal::Handler,
    },
    widget::FINALIZER,
};
use serde_json::Value;

const END: usize = usize::MAX;

pub(super) fn check(facts: &Facts) -> Verdict {
    match facts.journal.last() {
        Some(parent) if !facts.is_in_scope(END) => is_released(facts, parent)?,
        Some(parent) if is_terminating(parent) => {
            // In the foreground it waits for protected children that it left behind when it was released.
            ensure!(!is_held(parent) && went_released(facts, uid(parent)), "the parent stays Terminating")
        }
        Some(parent) => has_its_children(facts, parent)?,
        None => {}
    }
    children(facts).try_for_each(|(key, child)| may_stay(facts, key, child))
}

fn children<'a>(facts: &Facts<'a>) -> impl Iterator<Item = (&'a Key, &'a Value)> {
    facts.journal.objects.iter().filter(|(key, _)| objects::is_child(key)).map(|(key, child)| (key, &**child))
}

fn is_released(facts: &Facts, parent: &Value) -> Verdict {
    // The known limit: it left while the operator was down, which lasts until the operator has begun to handle it.
    let attempts = facts.attempts.iter().filter(|attempt| uid(attempt.parent) == uid(parent)).map(|attempt| attempt.at);
    let writes = facts.changes_of(uid(parent)).filter_map(|change| change.sent());
    let was_served = attempts.chain(writes).any(|at| facts.process(at) == facts.process(END));
    ensure!(!is_held(parent) || is_terminating(parent) || !was_served, "the parent left the scope and is not released");
    Ok(())
}

fn has_its_children(facts: &Facts, parent: &Value) -> Verdict {
    let wanted: Vec<_> =
        facts.journal.script.handlers.iter().flat_map(|handler| objects::wanted(*handler, parent)).collect();
    for key in &wanted {
        let is_restored = objects::maker(key) != Handler::Tick;
        let Some(child) = facts.journal.objects.get(key) else {
            let deletion = facts.changes.iter().rfind(|change| change.key == *key && change.is_deletion());
            ensure!(!is_restored && deletion.is_some_and(|deletion| deletion.sent().is_none()), "{key} is missing");
            continue;
        };
        let is_remote = key.namespace != NAMESPACES[0];
        let owner = child["metadata"]["ownerReferences"][0]["uid"].as_str();
        let is_marked = parent_of(child) == uid(parent) && owner == (!is_remote).then(|| uid(parent));
        ensure!(is_marked, "{key} does not name its parent");
        ensure!(is_held(parent) || !is_remote && !objects::needs_protection(key), "{key} needs the parent's finalizer");
        if is_restored {
            let colour = parent["spec"]["colour"].to_string();
            ensure!(child["data"]["colour"] == colour, "{key} has the wrong data");
            ensure!(has_finalizer(child, PROTECTION) == objects::needs_protection(key), "{key} has wrong finalizers");
        }
    }
    children(facts).try_for_each(|(key, _)| {
        ensure!(wanted.contains(key), "{key} is not pruned");
        Ok(())
    })
}

fn may_stay(facts: &Facts, key: &Key, child: &Value) -> Verdict {
    let parent = parent_of(child);
    let is_there = facts.journal.last().is_some_and(|last| uid(last) == parent);
    let Some(deletion) = facts.deletion_of(parent).filter(|_| !is_there) else {
        // Only its protection can hold it, which is meant to as long as the parent is there.
        let is_deleted_by_us =
            facts.changes_of(uid(child)).any(|change| change.is_deletion() && change.sent().is_some());
        ensure!(!is_deleted_by_us, "{key} stays Terminating");
        return Ok(());
    };
    if went_released(facts, parent) {
        return Ok(());
    }
    ensure!(!is_terminating(child), "{key} stays Terminating");
    ensure!(deletion.cascade == Cascade::Orphan, "{key} outlasts its parent");
    ensure!(!has_finalizer(child, PROTECTION), "the orphan {key} keeps its protection");
    Ok(())
}

/// The known limit: a parent that left the scope was released with no cleanup, and deleted before it was held again.
fn went_released(facts: &Facts, parent: &str) -> bool {
    let Some(deletion) = facts.deletion_of(parent).filter(|deletion| !is_held(deletion.parent)) else { return false };
    let release = facts.changes_of(parent).rfind(|change| change.removes(FINALIZER));
    let has_left = |release: usize| {
        let mut edits = facts.changes.iter().filter(|change| change.by == Writer::Person && change.at < release);
        edits.any(|edit| !facts.is_in_scope(edit.at))
    };
    release.is_some_and(|release| release.at < deletion.at && has_left(release.at))
}
