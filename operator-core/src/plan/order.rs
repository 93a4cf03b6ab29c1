//! Which handlers must wait for others: by `after`, updates for creation, and the deletion of outside resources.

use super::status::HandlerStatus;
use crate::{
    config::{
        handler::{Cause, On, TriggerConfig},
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
        let by = match config.handlers[index].external() {
            Some(_) if job.purpose == Purpose::Delete => before_external_cleanup(config, statuses, index),
            _ => awaited(config, statuses, &config.handlers[index].triggers[job.trigger], job.purpose),
        };
        if let Some(by) = by.or(creating.filter(|_| job.cause == Cause::Update)).filter(|_| !job.is_hook) {
            statuses[index] = HandlerStatus::Held { job: job.clone(), by };
        }
    }
}

/// The first unfinished handler that the deletion of this one's outside resources waits for: a delete handler, which
/// may still need them, or an `#[external]` that comes later in creation.
fn before_external_cleanup(config: &KindConfig, statuses: &[HandlerStatus], index: usize) -> Option<usize> {
    let is_external = |at: usize| config.handlers[at].external().is_some();
    let holds_deletion = |at: &usize| {
        let is_delete = config.handlers[*at].has(|on| matches!(on, On::Delete { optional: false, .. }));
        is_delete && !creation_order(config, [*at]).into_iter().any(is_external)
    };
    let order = creation_order(config, 0..statuses.len());
    let later = order.into_iter().rev().take_while(|at| *at != index).filter(|at| is_external(*at));
    (0..statuses.len())
        .filter(holds_deletion)
        .chain(later)
        .find(|at| !matches!(statuses[*at], HandlerStatus::Idle { .. }))
}

/// These handlers and all that they are `after`, each behind those that it is `after`.
fn creation_order(config: &KindConfig, handlers: impl IntoIterator<Item = usize>) -> Vec<usize> {
    fn visit(config: &KindConfig, index: usize, seen: &mut Vec<usize>, order: &mut Vec<usize>) {
        if seen.contains(&index) {
            return;
        }
        seen.push(index);
        for id in config.handlers[index].triggers.iter().flat_map(|trigger| &trigger.after) {
            if let Some(other) = config.handlers.iter().position(|handler| handler.id == *id) {
                visit(config, other, seen, order);
            }
        }
        order.push(index);
    }
    let (mut seen, mut order) = (Vec::new(), Vec::new());
    handlers.into_iter().for_each(|index| visit(config, index, &mut seen, &mut order));
    order
}
