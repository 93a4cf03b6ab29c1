//! Whether one run of a `#[child]` with `rollout` may change its children. The budget is asked at the first change.

use crate::{
    cache::subscribers::Topic,
    context::{kind::KindContext, rollout::Rollout},
    error::Result,
    invoke::attempt::Attempt,
    object::cached::Key,
    plan::{load::load, rollout::is_edited},
    state::document::Record,
    time,
};
use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::OnceCell;

/// A queued parent asks again after this long, even if nothing wakes it.
const RECHECK: Duration = Duration::from_secs(60);
/// As for a Deployment's progress.
const PATIENCE: Duration = Duration::from_secs(600);

pub(super) struct RolloutRequest {
    attempt: Arc<Attempt>,
    /// Its place among the kind's rollouts.
    rollout: usize,
    /// The hash of all that the function has returned, and the same from when the parent was queued.
    wanted: AtomicU64,
    queued_for: Option<u64>,
    is_admitted: OnceCell<bool>,
}

impl RolloutRequest {
    pub(super) fn new(attempt: &Arc<Attempt>) -> Option<Arc<Self>> {
        let rollouts = &attempt.context().rollouts;
        let rollout = rollouts.iter().position(|rollout| rollout.handler == attempt.job.handler)?;
        let (queued_for, (wanted, is_admitted)) = (rollouts[rollout].dequeue(&attempt.object.key), Default::default());
        Some(Arc::new(Self { attempt: attempt.clone(), rollout, wanted, queued_for, is_admitted }))
    }

    /// Call this for each returned child, before any is applied.
    pub(super) fn note_wanted(&self, hash: u64) {
        self.wanted.fetch_add(hash, Relaxed);
    }

    pub(super) async fn is_admitted(&self) -> Result<bool> {
        self.is_admitted.get_or_try_init(|| self.ask()).await.copied()
    }

    /// Whether the parent counts against the budget.
    pub(super) fn is_changing(&self) -> bool {
        let id = &self.attempt.handler().id;
        self.attempt.writer.read_document(|document| document.handlers.get(id).is_some_and(Record::is_rolling_out))
    }

    async fn ask(&self) -> Result<bool> {
        let (attempt, context, wanted) = (&*self.attempt, self.attempt.context(), self.wanted.load(Relaxed));
        if !self.is_changing() {
            let is_edited = attempt.writer.read_document(|document| {
                is_edited(&attempt.view, attempt.handler(), document, !attempt.run.is_repeat)
            });
            // An edit that leaves the children as they were queued is not the cause of their change.
            if is_edited && self.queued_for != Some(wanted) {
                return Ok(true);
            }
            // A parent in any namespace may count.
            attempt.subscriptions.require(&context.store, None)?;
            let rollout = &context.rollouts[self.rollout];
            if !rollout
                .admit(&attempt.object.key, wanted, &attempt.subscriptions, || read_parents(context, rollout, |_| true))
            {
                self.wait(rollout);
                return Ok(false);
            }
            attempt.writer.begin_rollout(attempt.run.id);
        }
        // Stored before any child changes, so that the next process counts it too.
        attempt.flush().await.map(|()| true)
    }

    fn wait(&self, rollout: &Rollout) {
        let context = self.attempt.context();
        self.attempt.run_again_after(RECHECK);
        if let Some((key, message)) =
            rollout.report_wait(context.cluster.settings.backoff.scaled(PATIENCE), time::now())
            && let Some(parent) = context.store.get(&key)
        {
            context.warn(&parent, "RolloutStalled", &self.attempt.handler().id, &message);
        }
    }
}

/// The parents in scope, each with whether its stored state counts against the budget.
pub(crate) fn read_parents(
    context: &KindContext,
    rollout: &Rollout,
    is_wanted: impl Fn(&Key) -> bool,
) -> Vec<(Key, bool)> {
    let (cluster, handler) = (&context.cluster, &context.config.handlers[rollout.handler]);
    let mut objects = context.store.read(&Topic::All);
    objects
        .retain(|object| !object.terminating && cluster.scope.admits(&object.key) && cluster.is_in_scope(&object.key));
    let read = objects.iter().filter(|object| is_wanted(&object.key)).filter_map(|object| {
        let document =
            load(&context.config, &object.value_within_limit().0, Default::default(), time::now()).ok()?.document;
        let stored = handler.ids().find_map(|id| document.handlers.get(id)?.rollout.as_ref())?;
        Some((object.key.clone(), stored.changing))
    });
    read.collect()
}
