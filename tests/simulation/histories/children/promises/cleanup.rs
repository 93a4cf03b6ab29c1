//! Cleanup happens before the finalizer goes, in any scope, and only for parents that someone deleted.

use super::{Verdict, facts::Facts};
use crate::{
    cluster::{is_terminating, uid},
    histories::journal::Handler,
    widget::FINALIZER,
};

pub(super) fn check(facts: &Facts) -> Verdict {
    for cleanup in facts.attempts.iter().filter(|attempt| attempt.handler == Handler::Cleanup) {
        let is_deleted = facts.deletion_of(uid(cleanup.parent)).is_some_and(|deletion| deletion.at < cleanup.at);
        ensure!(is_deleted, "#{} cleans up an object that nobody deleted", cleanup.at);
    }
    for change in facts.parent_changes().filter(|change| change.removes(FINALIZER) && is_terminating(&change.before)) {
        let is_clean = change.sent().is_some_and(|sent| facts.is_cleaned_up(uid(&change.before), sent));
        ensure!(is_clean, "the finalizer goes at #{} without a cleanup", change.at);
    }
    Ok(())
}
