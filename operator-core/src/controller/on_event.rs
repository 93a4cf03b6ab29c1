//! Calls the `#[on_event]` handlers for one watch event. They have no state and no retries.

use super::{handlers::Worker, hints, memory::ObjectMemory};
use crate::{
    cache::subscriptions::Subscriptions,
    config::handler::{Cause, HandlerConfig, On, WatchEvent},
    context::{kind::KindContext, warnings::WarnOnce},
    object::{cached::Object, conditions::Health},
    plan::{
        filters::{self, Matches},
        input::Presence,
        job::Job,
    },
    state::document::Purpose,
    writer::{error::WriteError, object_writer::ObjectWriter},
};
use std::sync::Arc;

pub(super) async fn deliver(worker: &Worker<'_>, memory: &mut ObjectMemory, object: &Arc<Object>, event: WatchEvent) {
    deliver_to(|_| true, worker, memory, object, event).await;
}

/// For the handlers that could not run for a time: one event stands for all that they missed.
pub(super) async fn deliver_missed(
    worker: &Worker<'_>,
    memory: &mut ObjectMemory,
    object: &Arc<Object>,
    event: WatchEvent,
) {
    let missed: Vec<_> = memory.extras.iter().flat_map(|extras| &extras.missed_events).map(|(at, _)| *at).collect();
    deliver_to(|index| missed.contains(&index), worker, memory, object, event).await;
}

pub(super) fn warn_of_overflow(context: &KindContext, object: &Object) {
    if context.warnings.is_first(WarnOnce::EventsDropped, &object.uid) {
        let message = "it changes faster than its #[on_event] handlers run, so they skip versions, but not the newest. \
                       Make them quicker, or use #[on_update], which merges changes";
        context.warn(object, "EventsSkipped", "", message);
    }
}

async fn deliver_to(
    is_meant: impl Fn(usize) -> bool,
    worker: &Worker<'_>,
    memory: &mut ObjectMemory,
    object: &Arc<Object>,
    event: WatchEvent,
) {
    let context = worker.context();
    let presence = if event == WatchEvent::Deleted { Presence::Gone } else { Presence::Here };
    let handlers = context.config.handlers.iter().enumerate().filter(|(index, _)| is_meant(*index));
    for (index, handler) in handlers.filter(|(_, handler)| handler.has(On::is_event) && !context.shutdown.is_stopping())
    {
        memory.extras().missed_events.retain(|(other, _)| *other != index);
        let subscriptions = Subscriptions::new(worker.waker.clone());
        if let Err(problem) = context.check_stores(index, &object.key, &subscriptions) {
            if context.warnings.is_first(WarnOnce::EventsMissed, &handler.id) {
                context.handler_span(&object.key, index).in_scope(|| tracing::warn!("it gets no events: {problem}"));
            }
            memory.extras().missed_events.push((index, subscriptions));
            continue;
        }
        let writer = ObjectWriter::edits_only(context, object.clone(), presence);
        if let Some(error) = writer.snapshot().too_deep {
            return hints::report_parked(context, memory, object, vec![error.to_string()]);
        }
        // The end of the pause is an event too, which brings the newest version. None follows the last.
        if writer.view().is_paused() && !matches!(event, WatchEvent::Deleted | WatchEvent::Unmatched) {
            return;
        }
        let own_versions = &mut memory.extras().own_versions;
        let is_own_write = event == WatchEvent::Modified && own_versions.contains(&(index, object.version));
        own_versions.retain(|(other, version)| *other != index || *version > object.version);
        let matches = match filters::matches(&writer.view(), handler, &context.cluster.states) {
            Ok(matches) => matches,
            Err(error) => {
                context.handler_span(&object.key, index).in_scope(|| tracing::warn!("an event is skipped: {error}"));
                context.post_warning(object, Health::Parked.reason(), "", &error.to_string());
                continue;
            }
        };
        let job = job_for(&mut memory.extras().observed_by, index, handler, matches, event);
        let Some(job) = job.filter(|_| !is_own_write) else { continue };
        // A restart lists the version that was being handled, and that is the same occasion.
        let is_end = matches!(job.cause, Cause::Event(WatchEvent::Deleted | WatchEvent::Unmatched));
        let job = Job { occasion: format!("{} {is_end}", object.version), ..job };
        worker.call(memory, &writer, &job, Default::default()).await;
        if let Some(error) = writer.flush().await.err().filter(|error| !matches!(error, WriteError::Gone)) {
            let message = format!("the writes of {} are lost: {error}", handler.id);
            context.handler_span(&object.key, index).in_scope(|| tracing::error!("{message}"));
            context.post_warning(object, "WriteFailed", &handler.id, &message);
        }
        let written = writer.written_versions().into_iter().filter(|version| *version > object.version);
        memory.extras().own_versions.extend(written.map(|version| (index, version)));
    }
}

/// A handler hears of an object that passes its filters, and once more when the object stops doing so.
fn job_for(
    observed_by: &mut Vec<usize>,
    index: usize,
    handler: &HandlerConfig,
    matches: Matches,
    event: WatchEvent,
) -> Option<Job> {
    let triggers = || (0..handler.triggers.len()).filter(|at| handler.triggers[*at].on.is_event());
    let (passed, had_passed) = (triggers().find(|at| matches.passes(*at)), observed_by.contains(&index));
    observed_by.retain(|other| *other != index);
    observed_by.extend(passed.map(|_| index).filter(|_| event != WatchEvent::Unmatched));
    let (trigger, event) = match passed {
        Some(trigger) if had_passed || event != WatchEvent::Unmatched => (trigger, event),
        _ if !had_passed => return None,
        _ => (triggers().next()?, if event == WatchEvent::Deleted { event } else { WatchEvent::Unmatched }),
    };
    Some(Job::new(index, trigger, Cause::Event(event), Purpose::Background, matches))
}
