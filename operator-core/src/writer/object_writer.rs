//! The only way to a [`Transaction`]: it takes the lock, supplies the time, sends the writes and reports the notices.

use super::{
    attempts::{AttemptId, Begun, Now, Target},
    error::WriteError,
    notices::report,
    patch::{FlushScope, Write},
    retry::WriteRetry,
    saved::SavedState,
    transaction::{
        PlanContext, Snapshot, Transaction, Wiped,
        writes::{Prepared, Urgency},
    },
};
use crate::{
    cache::subscriptions::Subscriptions,
    client::{
        error::ApiError,
        objects::{Objects, Written},
    },
    config::{kind::StateLocation, policy::Policy, settings::Backoff},
    context::{cluster::Cluster, kind::KindContext},
    error::Result,
    object::{cached::Object, json::Difference, kind::KindRef, metadata::Cascade},
    plan::{
        Plan,
        error::LoadError,
        input::Presence,
        job::{Job, Outcome},
        view::View,
    },
    state::document::{Document, ExternalResource, Step},
    time,
};
use jiff::Timestamp;
use parking_lot::{Mutex, ReentrantMutex};
use serde_json::Value;
use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};
use tokio::{
    sync::Notify,
    time::{Instant, sleep, timeout_at},
};
use tokio_util::sync::CancellationToken;

/// How long staged writes wait for the reconcile to end, before they go out by themselves.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
/// The same for earlier handlers' work while a `#[child]` runs, which mostly waits for the SDK's own requests.
const CHILD_FLUSH_DELAY: Duration = Duration::from_secs(1);
/// The same while there is nothing to store but that level-triggered handlers are at work.
const ROUTINE_FLUSH_DELAY: Duration = Duration::from_secs(5);
const MAX_CONFLICTS: usize = 10;
/// After this many conflicts in a row, the object counts as contended.
const CONTENDED: usize = 2;
/// For the versions and the targets. A daemon's writer lives long, and has no use for them.
const MAX_NOTED: usize = 64;

pub(crate) struct ObjectWriter {
    context: Arc<KindContext>,
    locked: Mutex<Locked>,
    /// Held while a user's closure makes an edit, so that the transaction need not be.
    editing: ReentrantMutex<()>,
    /// Held during a flush: each write builds on the reply to the last.
    sending: tokio::sync::Mutex<()>,
    staged: Notify,
}

struct Locked {
    transaction: Transaction,
    dirty_since: Option<Instant>,
    /// By attempt. Its own writes must not wake it.
    subscriptions: Vec<Arc<Subscriptions>>,
    /// The versions that our writes made.
    versions: Vec<u64>,
    targets: BTreeSet<Target>,
    /// Writes guarded by the version do not get through, so they are guarded by the fields that they change.
    is_contended: bool,
}

impl ObjectWriter {
    /// A writer that keeps the object's state, going on from `saved`. [`close`](Self::close) hands that back.
    pub(crate) fn open(
        context: &Arc<KindContext>,
        object: Arc<Object>,
        presence: Presence,
        saved: &mut SavedState,
    ) -> (Arc<Self>, Wiped) {
        let writer = Self::edits_only(context, object, presence);
        let wiped = writer.update(|transaction, now| transaction.load(saved, now));
        (writer, wiped)
    }

    /// A writer that stores what handlers stage, and no state.
    pub(crate) fn edits_only(context: &Arc<KindContext>, object: Arc<Object>, presence: Presence) -> Arc<Self> {
        let Cluster { states, settings, .. } = &*context.cluster;
        let transaction = Transaction::edits_only(&context.config, states, settings.backoff, object, presence);
        let locked = Locked {
            transaction,
            dirty_since: None,
            subscriptions: Vec::new(),
            versions: Vec::new(),
            targets: BTreeSet::new(),
            is_contended: false,
        };
        let (editing, sending, staged) = Default::default();
        Arc::new(Self { context: context.clone(), locked: Mutex::new(locked), editing, sending, staged })
    }

    pub(crate) fn close(&self, saved: &mut SavedState) {
        self.with(|transaction| transaction.save(saved));
    }

    /// For what neither needs the time nor leaves anything to write or to report.
    fn with<T>(&self, act: impl FnOnce(&mut Transaction) -> T) -> T {
        act(&mut self.locked.lock().transaction)
    }

    fn update<T>(&self, change: impl FnOnce(&mut Transaction, Now) -> T) -> T {
        let now = Now { time: time::now(), jitter: fastrand::f64() };
        let mut locked = self.locked.lock();
        let changed = change(&mut locked.transaction, now);
        let is_dirty = locked.transaction.is_dirty();
        locked.dirty_since = is_dirty.then(|| locked.dirty_since.unwrap_or_else(Instant::now));
        let (notices, object) = (locked.transaction.take_notices(), locked.transaction.object());
        drop(locked);
        notices.into_iter().for_each(|notice| report(&self.context, &object, notice));
        changed
    }

    pub(crate) fn context(&self) -> &Arc<KindContext> {
        &self.context
    }

    /// The newest version that the server is known to have.
    pub(crate) fn object(&self) -> Arc<Object> {
        self.with(|transaction| transaction.object())
    }

    /// The object with all staged edits.
    pub(crate) fn view(&self) -> Arc<View> {
        self.with(Transaction::view)
    }

    /// The object as the last attempt saw it, with its own edits but nobody else's.
    pub(crate) fn last_seen(&self) -> Arc<View> {
        self.with(Transaction::last_seen)
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.with(Transaction::snapshot)
    }

    /// Why the object's state cannot be read, if it cannot.
    pub(crate) fn load_error(&self) -> Option<LoadError> {
        self.with(|transaction| transaction.load_error())
    }

    /// `read` runs under the lock, so it must not call back.
    pub(crate) fn read_document<T>(&self, read: impl FnOnce(&Document) -> T) -> T {
        self.with(|transaction| read(transaction.document()))
    }

    /// Gives an [`edits_only`](Self::edits_only) writer a document to go on from.
    pub(crate) fn set_document(&self, document: Document) {
        self.with(|transaction| transaction.set_document(document));
    }

    pub(crate) fn written_versions(&self) -> Vec<u64> {
        self.locked.lock().versions.clone()
    }

    pub(crate) fn note_target(&self, target: Target) {
        let targets = &mut self.locked.lock().targets;
        if targets.len() < MAX_NOTED {
            targets.insert(target);
        }
    }

    /// What has been written to since the last call.
    pub(crate) fn take_targets(&self) -> BTreeSet<Target> {
        std::mem::take(&mut self.locked.lock().targets)
    }

    pub(crate) fn redact_and_shorten(&self, text: String) -> String {
        self.with(|transaction| transaction.redact_and_shorten(text))
    }

    pub(crate) fn plan(&self, plan_context: PlanContext) -> Plan {
        self.follow_cascade();
        self.update(|transaction, now| transaction.plan(plan_context, now))
    }

    pub(crate) fn needs_replan(&self) -> bool {
        self.with(|transaction| transaction.needs_replan())
    }

    pub(crate) fn defer_restoring_state(&self) {
        self.with(Transaction::defer_restoring_state);
    }

    /// Returns whether the record of such children, and the finalizer, are stored already.
    pub(crate) fn track_children(&self, kind: &KindRef) -> bool {
        self.with(|transaction| transaction.track_children(kind))
    }

    pub(crate) fn untrack_children(&self) {
        self.with(Transaction::untrack_children);
    }

    pub(crate) fn begin(&self, job: &Job, policy: Policy, subscriptions: Arc<Subscriptions>) -> Begun {
        self.locked.lock().subscriptions.push(subscriptions);
        self.update(|transaction, now| transaction.begin(job, policy, now))
    }

    pub(crate) fn end(&self, id: AttemptId, result: Option<Result<()>>, again_after: Option<Duration>) -> Outcome {
        self.update(|transaction, now| transaction.end(id, result, again_after, now))
    }

    pub(crate) fn check_open(&self, id: AttemptId) -> Result<()> {
        self.with(|transaction| transaction.check_open(id))
    }

    pub(crate) fn step(&self, id: AttemptId, step: &str) -> Result<Option<Step>> {
        self.catch_up().map_err(WriteError::into_wait)?;
        self.with(|transaction| transaction.step(id, step))
    }

    pub(crate) fn set_step(&self, id: AttemptId, step: &str, state: Step) -> Result<()> {
        self.with(|transaction| transaction.set_step(id, step, state))
    }

    pub(crate) fn use_key(&self, id: AttemptId) {
        self.with(|transaction| transaction.use_key(id));
    }

    pub(crate) fn set_external(&self, id: AttemptId, name: &str, resource: Option<ExternalResource>) {
        self.update(|transaction, _| transaction.set_external(id, name, resource));
    }

    pub(crate) fn begin_rollout(&self, id: AttemptId) {
        self.with(|transaction| transaction.begin_rollout(id));
    }

    pub(crate) fn reset_failures(&self, handler: &str, started: Timestamp) {
        self.with(|transaction| transaction.reset_failures(handler, started));
    }

    /// Stages what `edit` makes of the newest draft. Its error fails the attempt.
    pub(crate) fn stage(&self, id: AttemptId, edit: impl FnOnce(&Value) -> Result<Vec<Difference>>) {
        let _editing = self.editing.lock();
        // The next flush reports a version that cannot be read.
        let _ = self.catch_up();
        let changes = edit(&self.view().object);
        changes.iter().flatten().for_each(|change| self.note_target(Target::Field(change.path.clone())));
        self.update(|transaction, now| transaction.stage(id, changes, now));
        self.staged.notify_one();
    }

    /// Moves onto the cache's version if that is newer, unless a write is under way. It costs no request.
    pub(crate) fn catch_up(&self) -> Result<(), WriteError> {
        self.sending.try_lock().map_or(Ok(()), |_sending| self.follow_cache())
    }

    /// Waits for a write that is under way.
    pub(crate) async fn until_written(&self) {
        drop(self.sending.lock().await);
    }

    fn follow_cache(&self) -> Result<(), WriteError> {
        let known = self.object();
        match self.context.store.get(&known.key) {
            Some(cached) if cached.uid == known.uid && cached.version > known.version => self.observe(cached, None),
            _ => Ok(()),
        }
    }

    /// The sign of `--cascade=orphan` is on few versions, which the transaction may have skipped.
    fn follow_cascade(&self) {
        let object = self.object();
        if object.terminating && self.context.store.cascade(&object) == Some(Cascade::Orphan) {
            self.orphan_children();
        }
    }

    /// Records that the object was deleted with `--cascade=orphan`.
    pub(crate) fn orphan_children(&self) {
        self.with(Transaction::orphan_children);
    }

    fn observe(&self, object: Arc<Object>, our_write: Option<&Prepared>) -> Result<(), WriteError> {
        self.update(|transaction, now| transaction.observe(object, our_write, now))
    }

    /// Asks the server for the newest version, and puts that in the cache.
    pub(crate) async fn fetch(&self) -> Result<Arc<Object>, WriteError> {
        let known = self.object();
        let found = self.objects().get(&known.key).await.map_err(|error| self.failed(error))?;
        let found = found.filter(|found| found.uid == known.uid).ok_or(WriteError::Gone)?;
        if found.is_older_than(&known) {
            self.context.store.went_back(&found);
        }
        self.context.cluster.stores.written(&self.context.store, &found);
        Ok(found)
    }

    fn objects(&self) -> Objects<'_> {
        self.context.cluster.objects(&self.context.store.kind)
    }

    pub(crate) fn failed(&self, error: ApiError) -> WriteError {
        WriteError::Request { error, is_sensitive: self.context.config.is_sensitive() }
    }

    /// Adds or removes our finalizer. A removal is given up if someone edits a live object first, beyond its status.
    pub(crate) async fn set_finalizer(&self, wanted: bool) -> Result<(), WriteError> {
        self.with(|transaction| transaction.set_finalizer(Some(wanted)));
        self.flush_scope(FlushScope::Metadata).await?;
        self.with(|transaction| transaction.set_finalizer(None));
        let view = self.view();
        if wanted && !view.has_own_finalizer() && !view.is_terminating() {
            return Err(WriteError::FinalizerNotKept);
        }
        Ok(())
    }

    /// The stored document has the request's text by now, so failing to remove it does no harm.
    pub(crate) async fn remove_retry_request(&self) {
        if self.with(Transaction::remove_retry_request) {
            let _ = self.flush_scope(FlushScope::Metadata).await;
        }
    }

    /// Stores all that was staged before the call.
    pub(crate) async fn flush(&self) -> Result<(), WriteError> {
        self.flush_scope(FlushScope::Everything).await
    }

    /// Goes on with the flush that failed last.
    pub(crate) async fn resume_flush(&self) -> Result<(), WriteError> {
        let changes_finalizer = self.with(|transaction| transaction.changes_finalizer());
        self.flush_scope(if changes_finalizer { FlushScope::Metadata } else { FlushScope::Everything }).await
    }

    /// Flushes until that succeeds or `stop` fires, so that a failed write repeats no work.
    pub(crate) async fn flush_with_retries(&self, stop: &CancellationToken) {
        let mut retry = WriteRetry::default();
        while let Err(error) = self.flush().await {
            if !error.is_retried()
                || stop.run_until_cancelled(sleep(self.retry_delay(&mut retry, &error))).await.is_none()
            {
                return;
            }
        }
    }

    /// Sends staged writes while a handler runs, and calls `flushed` after each try. It returns after `done`, but
    /// never in the middle of a write.
    pub(crate) async fn flush_until(&self, done: impl Future<Output = ()>, flushed: impl Fn()) {
        let (mut done, mut retry, mut delay) = (pin!(done), WriteRetry::default(), None);
        loop {
            tokio::select! {
                biased;
                () = &mut done => return,
                () = self.until_flush_is_due(delay) => {}
            }
            delay = match self.flush().await {
                Ok(()) => {
                    retry = WriteRetry::default();
                    None
                }
                Err(error) if error.is_retried() => Some(self.retry_delay(&mut retry, &error)),
                // The reconcile deals with an object that is gone or unreadable, once the handler has ended.
                Err(_) => Some(Backoff::REQUESTS.longest),
            };
            flushed();
        }
    }

    fn retry_delay(&self, retry: &mut WriteRetry, error: &WriteError) -> Duration {
        retry.after(error, "cannot store its writes", &self.context, &self.object())
    }

    async fn until_flush_is_due(&self, retry_delay: Option<Duration>) {
        if let Some(delay) = retry_delay {
            sleep(delay).await;
        }
        loop {
            let dirty_since = self.locked.lock().dirty_since;
            let delay = match self.with(|transaction| transaction.urgency()) {
                Urgency::Routine => ROUTINE_FLUSH_DELAY,
                Urgency::BesideChild => CHILD_FLUSH_DELAY,
                Urgency::Usual => FLUSH_DELAY,
            };
            match dirty_since.map(|since| since + delay) {
                Some(due) if due <= Instant::now() => return,
                Some(due) => drop(timeout_at(due, self.staged.notified()).await),
                None => self.staged.notified().await,
            }
        }
    }

    async fn flush_scope(&self, scope: FlushScope) -> Result<(), WriteError> {
        let _sending = self.sending.lock().await;
        self.write_all(scope).await.inspect_err(|_| self.update(|transaction, _| transaction.keep_dirty()))
    }

    async fn write_all(&self, scope: FlushScope) -> Result<(), WriteError> {
        let (store, mut conflicts) = (&self.context.store, 0);
        loop {
            self.follow_cache()?;
            self.follow_cascade();
            let has_subresource = store.has_status_subresource();
            let prepared = self.update(|transaction, now| transaction.prepare(scope, has_subresource, now));
            let Some(mut prepared) = prepared else { return Ok(()) };
            prepared.is_contended = self.locked.lock().is_contended;
            match self.send(&prepared, &prepared.write, false).await {
                Ok(written) => {
                    self.take_reply(&prepared, &written)?;
                    if prepared.write.is_last {
                        return Ok(());
                    }
                }
                Err(error) if error.is(404) => {
                    self.fetch().await?;
                    // The object is there, so it is the status subresource that has gone.
                    store.recheck.notify_waiters();
                    return Err(self.failed(error));
                }
                Err(ApiError::Contended) if conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    self.locked.lock().is_contended |= conflicts >= CONTENDED;
                    self.observe(self.fetch().await?, None)?;
                }
                Err(error) if error.is_rejection() => self.fail_refused_attempt(&prepared, error).await?,
                Err(error) => return Err(self.failed(error)),
            }
        }
    }

    /// Sends `write`, which is that of `prepared` or a part of it. A guard that does not hold is `Contended`.
    async fn send(&self, prepared: &Prepared, write: &Write, dry_run: bool) -> Result<Written, ApiError> {
        let (objects, key) = (self.objects(), &self.object().key);
        let reply = match prepared.is_contended {
            true => {
                objects
                    .json_patch(key, write.endpoint, &prepared.operations(write, &self.context.config), dry_run)
                    .await
            }
            false => objects.merge(key, write.endpoint, &write.patch, dry_run).await,
        };
        let is_conflict = |error: &ApiError| error.is(409) || prepared.is_contended && error.is_failed_test();
        reply.map_err(|error| if is_conflict(&error) { ApiError::Contended } else { error })
    }

    fn take_reply(&self, prepared: &Prepared, Written { object, pruned }: &Written) -> Result<(), WriteError> {
        let context = &self.context;
        context.cluster.stores.written(&context.store, object);
        let mut locked = self.locked.lock();
        if locked.versions.len() < MAX_NOTED {
            locked.versions.push(object.version);
        }
        for id in prepared.attempts.iter().filter(|_| !prepared.is_contended) {
            locked.subscriptions[id.0].changes.forget(&(object.uid.clone(), Some(object.version)));
        }
        drop(locked);
        let observed = self.observe(object.clone(), Some(prepared));
        match &observed {
            Ok(()) => context.warn_of_pruning(object, pruned),
            Err(_) if context.config.state_location() == StateLocation::Status => {
                context.store.recheck.notify_waiters()
            }
            Err(_) => {}
        }
        observed
    }

    /// Finds by dry runs whose edits the server refuses, so that only that handler fails.
    async fn fail_refused_attempt(&self, prepared: &Prepared, refusal: ApiError) -> Result<(), WriteError> {
        let mut refused = prepared.attempts.last().copied();
        for count in 0..prepared.attempts.len() {
            let Some(write) = prepared.partial_write(count, &self.context.config) else { continue };
            match self.send(prepared, &write, true).await {
                Ok(_) => {}
                Err(error) if error.is_rejection() => {
                    refused = count.checked_sub(1).map(|at| prepared.attempts[at]);
                    break;
                }
                Err(error) => return Err(self.failed(error)),
            }
        }
        match refused {
            Some(id) => {
                let message = format!("its write was refused: {}", self.failed(refusal));
                self.update(|transaction, now| transaction.refuse(id, message, now));
            }
            None if !refusal.is(403) && self.with(Transaction::drop_old_values) => {}
            None if self.with(Transaction::stop_storing_if_going) => {
                tracing::warn!(
                    "its state cannot be stored, so a restart may repeat its cleanup: {}",
                    self.failed(refusal)
                );
            }
            None => return Err(self.failed(refusal)),
        }
        Ok(())
    }
}
