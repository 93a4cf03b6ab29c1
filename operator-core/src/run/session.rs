//! The writer: sends a ledger's staged writes until the server has them.

use super::{
    ledger::{Ledger, Prepared, Scope},
    served::Served,
};
use crate::{
    api::{error::ApiError, objects::Objects},
    model::{object::Object, rules::Home, settings::Backoff},
};
use parking_lot::{Mutex, ReentrantMutex};
use std::{fmt, sync::Arc, time::Duration};
use tokio::sync::Notify;

/// How long staged writes wait for the pass to end before they go out by themselves.
const LINGER: Duration = Duration::from_millis(100);
const MOST_CONFLICTS: usize = 10;

pub(crate) struct Session {
    pub(crate) served: Arc<Served>,
    pub(crate) ledger: Mutex<Ledger>,
    /// Held while a user's closure edits, which must not hold up the ledger.
    pub(crate) editing: ReentrantMutex<()>,
    pub(crate) staged: Notify,
    /// One write at a time, each built on the reply to the last.
    turn: tokio::sync::Mutex<()>,
}

/// Why staged writes are not stored. They stay staged.
#[derive(Debug)]
pub(crate) enum Unstored {
    Gone,
    /// The object's document can no longer be read, and must not be overwritten.
    Unreadable(String),
    Failed {
        code: Option<u16>,
        message: String,
    },
}

impl fmt::Display for Unstored {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gone => f.write_str("the object is gone"),
            Self::Unreadable(message) | Self::Failed { message, .. } => f.write_str(message),
        }
    }
}

impl Session {
    pub(crate) fn new(served: &Arc<Served>, ledger: Ledger) -> Arc<Self> {
        let (editing, staged, turn) = Default::default();
        Arc::new(Self { served: served.clone(), ledger: Mutex::new(ledger), editing, staged, turn })
    }

    pub(crate) fn object(&self) -> Arc<Object> {
        self.ledger.lock().object()
    }

    fn objects(&self) -> Objects<'_> {
        self.served.objects(&self.served.store.kind)
    }

    pub(crate) fn failed(&self, error: &ApiError) -> Unstored {
        Unstored::Failed { code: error.code(), message: error.describe(self.served.rules.is_sensitive()) }
    }

    /// Moves onto the cache's version if that is newer, unless a write is under way. It costs no request.
    pub(crate) fn catch_up(&self) -> Result<(), Unstored> {
        self.turn.try_lock().map_or(Ok(()), |_turn| self.follow_cache())
    }

    pub(crate) async fn until_written(&self) {
        drop(self.turn.lock().await);
    }

    fn follow_cache(&self) -> Result<(), Unstored> {
        let known = self.object();
        match self.served.store.get(&known.key) {
            Some(cached) if cached.uid == known.uid && cached.version > known.version => {
                self.ledger.lock().rebase(cached).map_err(Unstored::Unreadable)
            }
            _ => Ok(()),
        }
    }

    /// Asks the server for the newest version.
    pub(crate) async fn fetch(&self) -> Result<Arc<Object>, Unstored> {
        let known = self.object();
        let found = self.objects().get(&known.key).await.map_err(|error| self.failed(&error))?;
        let found = found.filter(|found| found.uid == known.uid).ok_or(Unstored::Gone)?;
        self.served.env.stores.written(&self.served.store, &found);
        Ok(found)
    }

    /// Stores all that was staged before the call.
    pub(crate) async fn flush(&self, scope: Scope) -> Result<(), Unstored> {
        let _turn = self.turn.lock().await;
        let flushed = self.write_all(scope).await;
        if flushed.is_err() {
            self.ledger.lock().dirty_since.get_or_insert_with(tokio::time::Instant::now);
        }
        flushed
    }

    async fn write_all(&self, scope: Scope) -> Result<(), Unstored> {
        let mut conflicts = 0;
        loop {
            self.follow_cache()?;
            let Some(prepared) = self.ledger.lock().prepare(scope) else { return Ok(()) };
            let key = self.object().key.clone();
            match self.objects().merge(&key, prepared.write.endpoint, &prepared.write.patch, false).await {
                Ok(written) => {
                    let served = &self.served;
                    served.env.stores.written(&served.store, &written.object);
                    let kept = self.ledger.lock().written(&prepared, &written.object);
                    if let Err(message) = kept {
                        self.suspect_crd();
                        return Err(Unstored::Failed { code: Some(200), message });
                    }
                    served.warn_of_pruning(&written.object, &served.rules.kind, &written.pruned);
                    if prepared.write.is_last {
                        return Ok(());
                    }
                }
                Err(error) if (error.is(409) || error.is(404)) && conflicts < MOST_CONFLICTS => {
                    conflicts += 1;
                    let newest = self.fetch().await?;
                    if error.is(404) {
                        // The object is there, so it is the status subresource that has gone.
                        self.served.store.suspect.notify_waiters();
                        return Err(self.failed(&error));
                    }
                    self.ledger.lock().rebase(newest).map_err(Unstored::Unreadable)?;
                }
                Err(error) if error.is_rejection() => self.blame(&prepared, &error).await?,
                Err(error) => return Err(self.failed(&error)),
            }
        }
    }

    fn suspect_crd(&self) {
        if self.served.rules.home() == Home::Status {
            self.served.store.suspect.notify_waiters();
        }
    }

    /// Finds by dry runs whose edits the server refuses, so that only that handler fails.
    async fn blame(&self, prepared: &Prepared, refusal: &ApiError) -> Result<(), Unstored> {
        let key = self.object().key.clone();
        let mut culprit = prepared.authors.last().copied();
        for count in 0..prepared.authors.len() {
            let Some(write) = self.ledger.lock().partial_write(prepared, count) else { continue };
            match self.objects().merge(&key, write.endpoint, &write.patch, true).await {
                Ok(_) => {}
                Err(error) if error.is_rejection() => {
                    culprit = count.checked_sub(1).map(|at| prepared.authors[at]);
                    break;
                }
                Err(error) => return Err(self.failed(&error)),
            }
        }
        let mut ledger = self.ledger.lock();
        match culprit {
            Some(author) => ledger.refuse(author, format!("its write was refused: {}", self.failed(refusal))),
            None if !refusal.is(403) && ledger.drop_old_values() => {}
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
                    let since = self.ledger.lock().dirty_since;
                    match since {
                        Some(since) if since.elapsed() >= LINGER => return,
                        Some(since) => tokio::time::sleep_until(since + LINGER).await,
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
                Err(Unstored::Failed { code, message }) if self.served.outage.lock().is_news(code) => {
                    tracing::warn!("cannot store its writes, and keeps trying: {message}");
                    failures + 1
                }
                Err(_) => failures + 1,
            };
            flushed();
        }
    }
}
