//! Reports a transaction's notices: in the log, in Events, and to observers.

use super::attempts::Notice;
use crate::{
    config::handler::Cause,
    context::kind::KindContext,
    object::cached::Object,
    plan::job::{Job, Outcome},
    state::document::Progress,
    time,
};
use std::time::Duration;

pub(super) fn report(context: &KindContext, object: &Object, notice: Notice) {
    match notice {
        Notice::Ended { job, progress, is_repeat, is_revised: false } => {
            report_end(context, object, &job, progress.as_ref(), is_repeat);
        }
        Notice::Ended { job, progress, is_repeat, is_revised: true } => {
            // Another handler may be running by now, and this is not about that one.
            let _span = context.handler_span(&object.key, job.handler).entered();
            report_end(context, object, &job, progress.as_ref(), is_repeat);
            context.notify_observers(object, &job, Outcome::of(progress.as_ref()), Duration::ZERO);
        }
        Notice::HookFailed { job, message } => {
            let id = &context.config.handlers[job.handler].id;
            let message = format!("the on_failure hook of {id} failed: {message}");
            tracing::error!("{message}");
            context.post_warning(object, "HookFailed", id, &message);
        }
        Notice::StagedAfterEnd => tracing::warn!("a write was staged after its handler had returned, and is dropped"),
    }
}

/// `progress` is `None` after a success.
fn report_end(context: &KindContext, object: &Object, job: &Job, progress: Option<&Progress>, is_repeat: bool) {
    let (id, cause) = (&context.config.handlers[job.handler].id, tracing::field::debug(job.cause));
    let Some(Progress { failures, next, message, .. }) = progress else {
        return match job.cause {
            Cause::Create | Cause::Update | Cause::Field | Cause::Delete | Cause::Unmatched => {
                tracing::info!(cause, "succeeded")
            }
            _ => tracing::debug!(cause, "succeeded"),
        };
    };
    match (Outcome::of(progress), next) {
        (Outcome::Waiting, _) if is_repeat => {}
        (Outcome::Waiting, _) => tracing::info!(cause, "waiting: {message}"),
        (Outcome::Retrying, Some(next)) => {
            let delay = time::show(time::between(time::now(), *next));
            tracing::warn!(cause, attempt = failures, "failed, and runs again in {delay}: {message}");
            context.post_warning(object, "HandlerRetrying", id, &format!("{id} failed and will run again: {message}"));
        }
        _ => {
            tracing::error!(cause, attempt = failures, "failed, and is not retried: {message}");
            context.post_warning(object, "HandlerFailed", id, &format!("{id} failed and is not retried: {message}"));
        }
    }
}
