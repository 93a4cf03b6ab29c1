//! What happened in a history, to show that the promises were put to the test.

use super::facts::{Changed, Facts, PROTECTION, Writer, is_held, parent_of};
use crate::{
    cluster::{Cascade, Kind, is_terminating, uid},
    histories::{
        children::{
            objects::{self, NAMESPACES},
            script::{Action, Scope, Script},
        },
        journal::{Entry, Handler, Journal},
    },
    widget::FINALIZER,
};

pub(in crate::histories::children) const CATEGORIES: &[&str] = &[
    "background deletions",
    "children collected",
    "children deleted by hand",
    "children edited by hand",
    "children made",
    "children made by the timer",
    "children pruned",
    "children restored",
    "children taken over",
    "clashes with a foreign object",
    "conflicts",
    "crashes",
    "crashes at a child's write",
    "deletions ahead of a release",
    "failed requests",
    "faults of a child's write",
    "foreground deletions",
    "late events",
    "lost events",
    "lost replies",
    "moves into the namespaces",
    "moves into the share",
    "moves out of the namespaces",
    "moves out of the share",
    "orphan deletions",
    "orphan deletions shown after the collector",
    "owner references removed",
    "protections removed",
    "releases out of scope",
    "remote children deleted in a cleanup",
    "remote children orphaned",
    "silent watches",
    "timeouts",
];

pub(in crate::histories::children) fn events(journal: &Journal<Script>) -> Vec<&'static str> {
    let facts = Facts::new(journal);
    let mut events: Vec<_> = facts.entries().filter_map(|(at, entry)| of_entry(&facts, at, entry)).collect();
    events.extend(facts.child_changes().filter_map(|change| of_child(&facts, change)));
    events.extend(facts.changes.iter().filter_map(|change| of_scope(&facts, change)));
    for deletion in &facts.deletions {
        events.push(match deletion.cascade {
            Cascade::Background => "background deletions",
            Cascade::Foreground => "foreground deletions",
            Cascade::Orphan => "orphan deletions",
        });
        let is_kept = journal.objects.iter().any(|(key, child)| {
            key.namespace == NAMESPACES[1] && parent_of(child) == uid(deletion.parent) && journal.last().is_none()
        });
        events.extend((deletion.cascade == Cascade::Orphan && is_kept).then_some("remote children orphaned"));
    }
    events
}

fn of_entry(facts: &Facts, at: usize, entry: &Entry<Action>) -> Option<&'static str> {
    let is_to_child =
        |at: usize| matches!(&facts.journal.entries[at].1, Entry::Sent { key, .. } if objects::is_child(key));
    let follows_child_write = || {
        matches!(facts.journal.entries[at - 1].1, Entry::Landed { write, .. } if is_to_child(write))
            || is_to_child(at - 1)
    };
    match entry {
        Entry::Sent { key, .. } if objects::foreign().contains(key) => Some("clashes with a foreign object"),
        Entry::Crashed if follows_child_write() => Some("crashes at a child's write"),
        Entry::Fault("failed requests" | "lost replies" | "timeouts") if follows_child_write() => {
            Some("faults of a child's write")
        }
        Entry::ShownOrphaning { uid } => {
            let mut earlier = facts.changes_of(uid).filter(|change| change.at < at);
            earlier.any(|change| change.by == Writer::Collector).then_some("orphan deletions shown after the collector")
        }
        _ => None,
    }
}

fn of_child(facts: &Facts, change: &Changed) -> Option<&'static str> {
    let follows_person = || facts.latest(&change.key, change.at - 1).is_some_and(|last| last.by == Writer::Person);
    Some(match (change.by, change.is_deletion()) {
        (Writer::Person, true) => "children deleted by hand",
        (Writer::Person, false) => "children edited by hand",
        (Writer::Collector, true) => "children collected",
        (Writer::Collector, false) => "owner references removed",
        (_, true) if facts.is_pruning(change) => "children pruned",
        (_, true) => "remote children deleted in a cleanup",
        _ if change.removes(PROTECTION) => "protections removed",
        _ if !change.before.is_null() && parent_of(&change.before) != parent_of(&change.after) => "children taken over",
        _ if follows_person() => "children restored",
        _ if !change.before.is_null() => return None,
        _ if objects::maker(&change.key) == Handler::Tick => "children made by the timer",
        _ => "children made",
    })
}

fn of_scope(facts: &Facts, change: &Changed) -> Option<&'static str> {
    if change.before.is_null() || change.key.kind == Kind::ConfigMap {
        return None;
    }
    let is_out = || !facts.is_in_scope(change.at);
    Some(match (change.key.kind, Scope::selects(&change.before), Scope::selects(&change.after)) {
        (Kind::Widget, true, false) => "moves out of the share",
        (Kind::Widget, false, true) => "moves into the share",
        (_, true, false) => "moves out of the namespaces",
        (_, false, true) => "moves into the namespaces",
        _ if change.removes(FINALIZER) && !is_terminating(&change.before) && is_out() => "releases out of scope",
        _ if change.is_deletion() && is_held(&change.before) && is_out() => "deletions ahead of a release",
        _ => return None,
    })
}
