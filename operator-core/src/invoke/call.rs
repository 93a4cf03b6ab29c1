//! Calls a handler once: from the start of its attempt, through timeouts and cancellation, to its outcome.

use super::{
    attempt::{Attempt, AttemptState, ObjectShared},
    code::Code,
};
use crate::{
    cache::{subscribers::Topic, subscriptions::Subscriptions},
    config::handler::{Cause, HandlerConfig, On},
    context::spans::{attempt_span, is_tracing},
    context::warnings::WarnOnce,
    error::{Error, Result, catch_panic_async},
    object::metadata::parent_label,
    plan::{
        input::Presence,
        job::{Job, Outcome},
    },
    state::document::Purpose,
    time,
    writer::object_writer::ObjectWriter,
};
use futures::FutureExt;
use std::{future::poll_fn, pin::pin, sync::Arc, time::Duration};
use tokio::{
    sync::{Notify, oneshot},
    time::Instant,
};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, field::debug};

pub(crate) struct Call<'a> {
    pub(crate) writer: &'a Arc<ObjectWriter>,
    pub(crate) code: &'a Code,
    pub(crate) job: &'a Job,
    /// Collects what the handler reads.
    pub(crate) subscriptions: Arc<Subscriptions>,
    pub(crate) shared: ObjectShared,
    /// Fires when the object is being deleted, or no longer calls for the handler.
    pub(crate) interrupt: &'a CancellationToken,
    /// Fires when the object has left the cache.
    pub(crate) removed: &'a CancellationToken,
    pub(crate) turn: Turn,
}

/// The place of a `#[child]` among those whose requests are under way together. By default it is alone.
#[derive(Default)]
pub(crate) struct Turn {
    /// Hears when the function has returned its objects, and only the SDK's requests are left.
    pub(crate) returned: Option<oneshot::Sender<()>>,
    /// Closes when the call before this one has ended.
    pub(crate) previous: Option<oneshot::Receiver<()>>,
    /// Dropped when this call has ended.
    pub(crate) ended: Option<oneshot::Sender<()>>,
}

impl Call<'_> {
    pub(crate) async fn run(mut self) -> Outcome {
        let (writer, job, began) = (self.writer, self.job, Instant::now());
        let (context, object) = (writer.context(), writer.object());
        let span = attempt_span(&context.config.kind, &object.key, &context.config.handlers[job.handler].id);
        // Pruning calls no function, and takes up each child that a cache gets later.
        if !job.is_hook
            && !job.prunes_all()
            && let Err(wait) = context.check_stores(job.handler, &object.key, &self.subscriptions)
        {
            let run = writer.begin(job, Default::default(), self.subscriptions);
            return span.in_scope(|| writer.end(run.id, Some(Err(wait)), None));
        }
        let (previous, _ended) = (self.turn.previous.take(), self.turn.ended.take());
        let (outcome, took) = (self.attempt().instrument(span.clone()).await, began.elapsed());
        if is_tracing() {
            span.record("cause", debug(job.cause)).record("outcome", debug(outcome));
            span.record("otel.status_code", matches!(outcome, Outcome::Retrying | Outcome::Failed).then_some("ERROR"));
        }
        // Observers hear of the calls in the order in which they began.
        if let Some(previous) = previous {
            let _ = previous.await;
        }
        context.notify_observers(&object, job, outcome, took);
        outcome
    }

    async fn attempt(self) -> Outcome {
        let Self { writer, code, job, subscriptions, shared, interrupt, removed, turn } = self;
        let (context, object, view) = (writer.context(), writer.object(), writer.view());
        let handler = &context.config.handlers[job.handler];
        let decoded = view.typed(&handler.decoder).map_err(Error::permanent);
        let resolved = decoded.and_then(|typed| Ok((handler.triggers[job.trigger].policy.resolve(&*typed)?, typed)));
        if handler.has(|on| matches!(on, On::Reconcile)) {
            let children = Topic::children(&parent_label(&context.config.kind, &object.key));
            context.child_stores.iter().for_each(|store| subscriptions.subscribe(store, children.clone()));
        }
        let policy = resolved.as_ref().map(|(policy, _)| policy.clone()).unwrap_or_default();
        let run = writer.begin(job, policy, subscriptions.clone());
        let (policy, typed) = match resolved {
            Ok(resolved) => resolved,
            Err(error) => return writer.end(run.id, Some(Err(error)), None),
        };
        let (stop, parent_checked) = (context.shutdown.stopping.child_token(), Default::default());
        let state = AttemptState { returned: turn.returned, ..AttemptState::default() }.into();
        let (writer, job) = (writer.clone(), job.clone());
        let attempt = Arc::new(Attempt {
            writer,
            job,
            run,
            object,
            view,
            typed,
            subscriptions,
            shared,
            stop,
            state,
            parent_checked,
        });
        let hook = code.hooks[attempt.job.trigger].as_ref().filter(|_| attempt.job.is_hook);
        let function = hook.unwrap_or(&code.function);
        let work = catch_panic_async(policy.limit(async { function(attempt.clone()).await }));
        supervise(&attempt, work, interrupt, removed).await
    }
}

/// Runs `work` while its staged writes go out.
async fn supervise(
    attempt: &Attempt,
    work: impl Future<Output = Result<()>>,
    interrupt: &CancellationToken,
    removed: &CancellationToken,
) -> Outcome {
    let context = attempt.context();
    let mut work = Box::pin(context.cluster.while_leading(warn_if_blocking(attempt, work)));
    if let Some(result) = (&mut work).now_or_never() {
        drop(work);
        return end(attempt, Some(result));
    }
    // A daemon would go on for ever with all its writes dropped, so a refusal ends its attempt.
    let refused = Notify::new();
    let check_refusal = || {
        if attempt.job.cause == Cause::Daemon && attempt.writer.check_open(attempt.run.id).is_err() {
            attempt.stop.cancel();
            refused.notify_one();
        }
    };
    let (running, ended) = oneshot::channel::<()>();
    let run = async {
        let _running = running;
        let result = tokio::select! {
            biased;
            result = work => Some(result),
            () = refused.notified(), if !attempt.handler().blocking => Some(Ok(())),
            () = context.shutdown.aborting.cancelled() => None,
            () = until_grace_is_over(attempt, interrupt, removed) => None,
        };
        if result.is_none() {
            attempt.stop.cancel();
            tracing::warn!("cancelled, as it did not end in time after `Stop` fired");
        }
        // This does not wait for a flush that is under way, whose next write would carry the result without its "done".
        end(attempt, result)
    };
    tokio::join!(run, attempt.writer.flush_until(ended.map(drop), check_refusal)).0
}

/// `result` is `None` if the attempt was cancelled.
fn end(attempt: &Attempt, result: Option<Result<()>>) -> Outcome {
    let is_event = matches!(attempt.job.cause, Cause::Event(_));
    // An event handler is never retried.
    let result = result.map(|result| result.map_err(|error| if is_event { Error::permanent(error) } else { error }));
    let again_after = attempt.state.lock().again_after;
    attempt.writer.end(attempt.run.id, result, again_after)
}

/// Says so if `work` keeps its thread from all other work, which would otherwise just look slow.
async fn warn_if_blocking<T>(attempt: &Attempt, work: impl Future<Output = T>) -> T {
    const LONGEST_POLL: Duration = Duration::from_secs(2);
    let mut work = pin!(work);
    let timed = |task: &mut std::task::Context<'_>| {
        let began = Instant::now();
        let (polled, took) = (work.as_mut().poll(task), began.elapsed());
        if took >= LONGEST_POLL && attempt.context().warnings.is_first(WarnOnce::Blocking, &attempt.handler().id) {
            tracing::warn!(
                "it blocked the thread for {}, and other objects had to wait. Make it a plain `fn`, or move the \
                 blocking call into `tokio::task::spawn_blocking`",
                time::show(took)
            );
        }
        polled
    };
    poll_fn(timed).await
}

/// Fires `Stop` at the interrupt, and returns when the handler has had its time to end.
async fn until_grace_is_over(attempt: &Attempt, interrupt: &CancellationToken, removed: &CancellationToken) {
    // A handler that began on an object that was already being deleted is part of its cleanup.
    let is_cleanup = attempt.job.purpose == Purpose::Delete || attempt.view.is_terminating();
    match is_cleanup {
        false => interrupt.cancelled().await,
        // If it goes all the same, someone has removed our finalizer to skip the cleanup.
        true if attempt.view.is_held() && attempt.writer.snapshot().presence == Presence::Here => {
            removed.cancelled().await
        }
        true => std::future::pending().await,
    }
    attempt.stop.cancel();
    let grace = attempt.trigger().on.background().and_then(|background| background.grace);
    tokio::time::sleep(grace.unwrap_or(attempt.context().cluster.settings.deletion_grace)).await;
    let HandlerConfig { id, blocking, .. } = attempt.handler();
    if *blocking && !is_cleanup {
        // A thread cannot be cancelled, and a cleanup beside it could miss what it goes on to make.
        let message =
            format!("{id} is a plain fn and still at work, so the cleanup waits for it. Have it check `Stop`");
        attempt.warn("HandlerStuck", id, &message);
        std::future::pending().await
    }
}
