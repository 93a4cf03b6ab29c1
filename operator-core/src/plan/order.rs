//! Which handlers must wait for others: by `after`, updates for creation, and the deletion of outside resources.

use super::{job::Job, status::HandlerStatus};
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
        // The service may refuse the deletion until those that come after have let go of the resource.
        HandlerStatus::Stopped { job, .. } if job.only_deletes => false,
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
            Some(_) if job.prunes_all() => {
                later_externals(config, index).find(|at| statuses[*at].job().is_some_and(Job::prunes_all))
            }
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
        is_delete && !in_order(config, [*at], |on| matches!(on, On::Delete { .. })).into_iter().any(is_external)
    };
    (0..statuses.len())
        .filter(holds_deletion)
        .chain(later_externals(config, index))
        .find(|at| !matches!(statuses[*at], HandlerStatus::Idle { .. }))
}

/// The `#[external]` functions that come after this one in creation.
fn later_externals(config: &KindConfig, index: usize) -> impl Iterator<Item = usize> {
    let order = in_order(config, 0..config.handlers.len(), |_| true).into_iter();
    order.rev().take_while(move |at| *at != index).filter(|at| config.handlers[*at].external().is_some())
}

/// These handlers and all that their triggers of a sort are `after`, each behind those that it is `after`.
fn in_order(config: &KindConfig, handlers: impl IntoIterator<Item = usize>, is_sort: fn(&On) -> bool) -> Vec<usize> {
    fn visit(
        config: &KindConfig,
        index: usize,
        is_sort: fn(&On) -> bool,
        seen: &mut Vec<usize>,
        order: &mut Vec<usize>,
    ) {
        if seen.contains(&index) {
            return;
        }
        seen.push(index);
        let triggers = config.handlers[index].triggers.iter().filter(|trigger| is_sort(&trigger.on));
        for id in triggers.flat_map(|trigger| &trigger.after) {
            if let Some(other) = config.handlers.iter().position(|handler| handler.id == *id) {
                visit(config, other, is_sort, seen, order);
            }
        }
        order.push(index);
    }
    let (mut seen, mut order) = (Vec::new(), Vec::new());
    handlers.into_iter().for_each(|index| visit(config, index, is_sort, &mut seen, &mut order));
    order
}
