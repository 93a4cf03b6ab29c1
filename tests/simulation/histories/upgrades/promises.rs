//! What must hold across builds, restores and copies.

use super::script::{Action, Script};
use crate::{
    cluster::uid,
    histories::{
        Verdict,
        family::Home,
        journal::{Ending, Entry, Given, Handler, Journal},
    },
    widget::document,
};
use serde_json::Value;

type Log = Journal<Script>;

pub(super) fn check(journal: &Log) -> Verdict {
    ensure!(journal.comes_to_rest(), "it never comes to rest");
    nothing_is_parked(journal)?;
    nothing_stored_is_repeated(journal)?;
    let build = journal.script.build_after(&journal.entries);
    for object in journal.objects.values() {
        let is_on = object["metadata"]["labels"]["on"].is_string();
        let handlers =
            [(Handler::Create, is_on), (Handler::Added, build.has_added), (Handler::Resize, build.has_resize)];
        for handler in handlers.into_iter().filter_map(|(handler, has)| has.then_some(handler)).chain([Handler::Follow])
        {
            let fields: &[&str] = match handler {
                Handler::Resize => &["size"],
                Handler::Follow if build.is_wide => &["size", "colour"],
                Handler::Follow => &["size"],
                _ => &[],
            };
            let is_current =
                |given: &Given| fields.iter().all(|field| given.object["spec"][field] == object["spec"][field]);
            the_result_is_current(journal, object, handler, is_current)?;
            the_last_run_is_current(journal, object, handler, is_current)?;
        }
    }
    Ok(())
}

fn positions(journal: &Log, is_meant: impl Fn(&Entry<Action>) -> bool) -> impl Iterator<Item = usize> {
    journal.entries.iter().enumerate().filter(move |(_, (_, entry))| is_meant(entry)).map(|(position, _)| position)
}

fn is_restore(entry: &Entry<Action>) -> bool {
    matches!(entry, Entry::Acted { action: Action::Restore { .. }, .. })
}

fn is_undo(entry: &Entry<Action>) -> bool {
    matches!(entry, Entry::Acted { action: Action::Undo(_), .. })
}

/// The attempt whose result `object` has.
fn result_on<'a>(journal: &'a Log, object: &Value, handler: Handler) -> Option<&'a Given> {
    let results = match journal.script.home {
        Home::Status => &object["status"]["notes"],
        Home::Annotation => &object["metadata"]["labels"],
    };
    let (_, attempt) = results[handler.id()].as_str()?.split_once('#')?;
    let (_, Entry::Began(given)) = &journal.entries[attempt.parse::<usize>().ok()?] else { return None };
    Some(given)
}

fn nothing_is_parked(journal: &Log) -> Verdict {
    let is_parked = |entry: &Entry<Action>| matches!(entry, Entry::Warned { reason, .. } if reason == "HandlersParked");
    positions(journal, is_parked).next().map_or(Ok(()), |at| Err(format!("nothing is stranded: #{at} parks a handler")))
}

fn nothing_stored_is_repeated(journal: &Log) -> Verdict {
    for (at, (_, entry)) in journal.entries.iter().enumerate() {
        let Entry::Began(given) = entry else { continue };
        let Some(earlier) = result_on(journal, &given.object, given.handler) else { continue };
        let came_after = |is_meant| positions(journal, is_meant).any(|position| position < at);
        // An old annotation does not know of later runs.
        let is_put_back = journal.script.home == Home::Annotation && came_after(is_undo as fn(&_) -> _);
        let is_allowed = match given.handler {
            Handler::Follow => true,
            Handler::Resize => {
                given.interrupted
                    || came_after(is_restore)
                    || earlier.object["spec"]["size"] != given.object["spec"]["size"]
            }
            _ => false,
        };
        ensure!(is_allowed || is_put_back, "a stored success is never repeated: #{at} runs {:?} again", given.handler);
    }
    Ok(())
}

fn the_result_is_current(
    journal: &Log,
    object: &Value,
    handler: Handler,
    is_current: impl Fn(&Given) -> bool,
) -> Verdict {
    let is_there = result_on(journal, object, handler).is_some_and(is_current);
    ensure!(
        is_there || restore_looks_like_a_wipe(journal, object),
        "no change is lost: {} has no result of {handler:?} for {}",
        uid(object),
        object["spec"]
    );
    Ok(())
}

/// A restore to before the object's first state cannot be told from a client that removed the state, if someone has
/// edited the object since. The same goes for a state that a client has put back, before the snapshot or after it.
fn restore_looks_like_a_wipe(journal: &Log, object: &Value) -> bool {
    let Some(restore) = positions(journal, is_restore).next() else { return false };
    journal.changes.iter().any(|(at, change)| {
        let is_edit = matches!(journal.entries[*at].1, Entry::Acted { .. }) && !change.before.is_null();
        let is_foreign = |version: &Value| version["metadata"]["managedFields"][0]["manager"] == "kubectl";
        let is_put_back = is_foreign(&change.before) || is_foreign(&change.after);
        *at > restore
            && is_edit
            && uid(&change.after) == uid(object)
            && (document(&change.before).is_none() || is_put_back)
    })
}

/// What is outside the cluster follows the last run, whatever a restore does to the results.
fn the_last_run_is_current(
    journal: &Log,
    object: &Value,
    handler: Handler,
    is_current: impl Fn(&Given) -> bool,
) -> Verdict {
    let last = journal.entries.iter().enumerate().rev().find_map(|(at, (_, entry))| {
        let Entry::Ended { attempt, ending: Ending::Success } = entry else { return None };
        let (_, Entry::Began(given)) = &journal.entries[*attempt] else { return None };
        (given.handler == handler && uid(&given.object) == uid(object)).then_some((at, given))
    });
    let Some((at, given)) = last else {
        return Err(format!("no change is lost: {handler:?} never ran for {}", uid(object)));
    };
    // Only the process knows of a run that is not stored, or no longer.
    let is_forgotten = positions(journal, |entry| matches!(entry, Entry::Crashed)).any(|crash| crash > at);
    ensure!(is_current(given) || is_forgotten, "no change is lost: {handler:?} ended at #{at} on an old value");
    Ok(())
}
