//! The writer: sends a ledger's staged writes until the server has them.

use super::transaction::{Prepared, Scope, Transaction};
use crate::context::kind::KindContext;
use crate::{
    client::{error::ApiError, objects::Objects},
    config::{kind::StateLocation, settings::Backoff},
    object::cached::Object,
};
use parking_lot::{Mutex, ReentrantMutex};
use std::{fmt, sync::Arc, time::Duration};
use tokio::sync::Notify;

/// How long staged writes wait for the pass to end before they go out by themselves.
const FLUSH_DELAY: Duration = Duration::from_millis(100);
const MAX_CONFLICTS: usize = 10;

pub(crate) struct ObjectWriter {
    pub(crate) context: Arc<KindContext>,
    pub(crate) transaction: Mutex<Transaction>,
    /// Held while a user's closure edits, which must not hold up the ledger.
    pub(crate) editing: ReentrantMutex<()>,
    pub(crate) staged: Notify,
    /// One write at a time, each built on the reply to the last.
    turn: tokio::sync::Mutex<()>,
}

/// Why staged writes are not stored. They stay staged.
#[derive(Debug)]
pub(crate) enum WriteError {
    Gone,
    /// The object's document can no longer be read, and must not be overwritten.
    Unreadable(String),
    Failed {
        code: Option<u16>,
        message: String,
    },
}

impl fmt::Display for WriteError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => f.write_str("the object is gone"),
            Self::Unreadable(message) | Self::Failed { message, .. } => f.write_str(message),
        }
    }
}

impl ObjectWriter {
    pub(crate) fn new(context: &Arc<KindContext>, transaction: Transaction) -> Arc<Self> {
        let (editing, staged, turn) = Default::default();
        Arc::new(Self { context: context.clone(), transaction: Mutex::new(transaction), editing, staged, turn })
    }

    pub(crate) fn object(&self) -> Arc<Object> {
        self.transaction.lock().object()
    }

    fn objects(&self) -> Objects<'_> {
        self.context.objects(&self.context.store.kind)
    }

    pub(crate) fn failed(&self, error: &ApiError) -> WriteError {
        WriteError::Failed { code: error.code(), message: error.describe(self.context.kind_config.is_sensitive()) }
    }

    /// Moves onto the cache's version if that is newer, unless a write is under way. It costs no request.
    pub(crate) fn catch_up(&self) -> Result<(), WriteError> {
        self.turn.try_lock().map_or(Ok(()), |_turn| self.follow_cache())
    }

    pub(crate) async fn until_written(&self) {
        drop(self.turn.lock().await);
    }

    fn follow_cache(&self) -> Result<(), WriteError> {
        let known = self.object();
        match self.context.store.get(&known.key) {
            Some(cached) if cached.uid == known.uid && cached.version > known.version => {
                self.transaction.lock().rebase(cached).map_err(WriteError::Unreadable)
            }
            _ => Ok(()),
        }
    }

    /// Asks the server for the newest version.
    pub(crate) async fn fetch(&self) -> Result<Arc<Object>, WriteError> {
        let known = self.object();
        let found = self.objects().get(&known.key).await.map_err(|error| self.failed(&error))?;
        let found = found.filter(|found| found.uid == known.uid).ok_or(WriteError::Gone)?;
        self.context.cluster.stores.written(&self.context.store, &found);
        Ok(found)
    }

    /// Stores all that was staged before the call.
    pub(crate) async fn flush(&self, scope: Scope) -> Result<(), WriteError> {
        let _turn = self.turn.lock().await;
        let flushed = self.write_all(scope).await;
        if flushed.is_err() {
            self.transaction.lock().dirty_since.get_or_insert_with(tokio::time::Instant::now);
        }
        flushed
    }

    async fn write_all(&self, scope: Scope) -> Result<(), WriteError> {
        let mut conflicts = 0;
        loop {
            self.follow_cache()?;
            let Some(prepared) = self.transaction.lock().prepare(scope) else { return Ok(()) };
            let key = self.object().key.clone();
            match self.objects().merge(&key, prepared.write.endpoint, &prepared.write.patch, false).await {
                Ok(written) => {
                    let context = &self.context;
                    context.cluster.stores.written(&context.store, &written.object);
                    let kept = self.transaction.lock().written(&prepared, &written.object);
                    if let Err(message) = kept {
                        self.suspect_crd();
                        return Err(WriteError::Failed { code: Some(200), message });
                    }
                    context.warn_of_pruning(&written.object, &context.kind_config.kind, &written.pruned);
                    if prepared.write.is_last {
                        return Ok(());
                    }
                }
                Err(error) if (error.is(409) || error.is(404)) && conflicts < MAX_CONFLICTS => {
                    conflicts += 1;
                    let newest = self.fetch().await?;
                    if error.is(404) {
                        // The object is there, so it is the status subresource that has gone.
                        self.context.store.recheck.notify_waiters();
                        return Err(self.failed(&error));
                    }
                    self.transaction.lock().rebase(newest).map_err(WriteError::Unreadable)?;
                }
                Err(error) if error.is_rejection() => self.blame(&prepared, &error).await?,
                Err(error) => return Err(self.failed(&error)),
            }
        }
    }

    fn suspect_crd(&self) {
        if self.context.kind_config.state_location() == StateLocation::Status {
            self.context.store.recheck.notify_waiters();
        }
    }

    /// Finds by dry runs whose edits the server refuses, so that only that handler fails.
    async fn blame(&self, prepared: &Prepared, refusal: &ApiError) -> Result<(), WriteError> {
        let key = self.object().key.clone();
        let mut culprit = prepared.authors.last().copied();
        for count in 0..prepared.authors.len() {
            let Some(write) = self.transaction.lock().partial_write(prepared, count) else { continue };
            match self.objects().merge(&key, write.endpoint, &write.patch, true).await {
                Ok(_) => {}
                Err(error) if error.is_rejection() => {
                    culprit = count.checked_sub(1).map(|at| prepared.authors[at]);
                    break;
                }
                Err(error) => return Err(self.failed(&error)),
            }
        }
        let mut transaction = self.transaction.lock();
        match culprit {
            Some(author) => transaction.refuse(author, format!("its write was refused: {}", self.failed(refusal))),
            None if !refusal.is(403) && transaction.drop_old_values() => {}
            None => return Err(self.failed(refusal)),
        }
        Ok(())
    }

    /// Sends staged writes while a handler is at work. It returns after `done`, but never in the middle of a write.
    pub(crate) async fn flush_until(&self, done: impl Future<Output = ()>, flushed: impl Fn()) {
        let mut done = std::pin::pin!(done);
        let mut failures = 0;
        loop {
            let is_due = async {
                if failures > 0 {
                    tokio::time::sleep(Backoff::REQUESTS.delay(failures, fastrand::f64())).await;
                }
                loop {
                    let since = self.transaction.lock().dirty_since;
                    match since {
                        Some(since) if since.elapsed() >= FLUSH_DELAY => return,
                        Some(since) => tokio::time::sleep_until(since + FLUSH_DELAY).await,
                        None => self.staged.notified().await,
                    }
                }
            };
            tokio::select! {
                biased;
                () = &mut done => return,
                () = is_due => {}
            }
            failures = match self.flush(Scope::Everything).await {
                Ok(()) => 0,
                Err(WriteError::Failed { code, message }) if self.context.outage.lock().should_log(code) => {
                    tracing::warn!("cannot store its writes, and keeps trying: {message}");
                    failures + 1
                }
                Err(_) => failures + 1,
            };
            flushed();
        }
    }
}
