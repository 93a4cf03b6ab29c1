//! Which handlers must wait for others: by `after`, and updates for creation.

use super::status::HandlerStatus;
use crate::{
    config::{
        handler::{Cause, TriggerConfig},
        kind::KindConfig,
    },
    state::document::Purpose,
};

/// The first handler in the trigger's `after` that has not finished. `purpose` is that of the run that would wait.
pub(crate) fn awaited(
    config: &KindConfig,
    statuses: &[HandlerStatus],
    trigger: &TriggerConfig,
    purpose: Purpose,
) -> Option<usize> {
    let is_unfinished = |index: &usize| match &statuses[*index] {
        HandlerStatus::Idle { .. } => false,
        // An update waits for every creation, so no creation can wait for one.
        other => purpose != Purpose::Create || other.job().is_none_or(|other| other.cause != Cause::Update),
    };
    trigger
        .after
        .iter()
        .filter_map(|id| config.handlers.iter().position(|handler| handler.id == *id))
        .find(is_unfinished)
}

/// Turns the due handlers that must wait into held ones.
pub(super) fn hold_back(config: &KindConfig, statuses: &mut [HandlerStatus]) {
    let creating = statuses.iter().position(HandlerStatus::is_creating);
    for index in 0..statuses.len() {
        let HandlerStatus::Due(job) = &statuses[index] else { continue };
        let by = awaited(config, statuses, &config.handlers[index].triggers[job.trigger], job.purpose);
        if let Some(by) = by.or(creating.filter(|_| job.cause == Cause::Update)).filter(|_| !job.is_hook) {
            statuses[index] = HandlerStatus::Held { job: job.clone(), by };
        }
    }
}
