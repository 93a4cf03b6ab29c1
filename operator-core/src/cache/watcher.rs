//! Keeps a store full: list, watch, and start over when that fails.
//!
//! kube's watcher would stop a whole kind at one object that does not decode, and retries a failing list without
//! backoff. This one reads raw JSON.

use super::{
    continuity::{self, Continuity},
    named::NamedObjects,
    status::WatchStatus,
    store::Store,
    subscribers::Topic,
    watch_line::{self, WatchLine},
};
use crate::{
    client::{connection::Connection, discovery, error::ApiError, log_throttle::LogThrottle, objects::Objects},
    config::{handler::WatchEvent, settings::Backoff},
    object::{
        cached::{Key, Object, ParentId},
        header::Header,
        kind::KindRef,
    },
};
use http_body_util::BodyExt;
use kube::core::params::WatchParams;
use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};
use tokio::time::{Instant, sleep, timeout};

/// What a watch gets to deliver the events that are under way, before a new leader lists the kind afresh.
const CATCH_UP_TIME: Duration = Duration::from_millis(200);

/// A server that was away for less cannot have been restored.
const SHORTEST_RESTORE: Duration = Duration::from_secs(2);

/// A watch that has waited this long for an event has none left to read.
const IDLE: Duration = Duration::from_millis(1);

/// What must be known of a kind before its objects may be handled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Inspection {
    None,
    Subresources,
    /// Also the defaults in its schema.
    Defaults,
    /// Also that the CRD keeps the state in the status.
    StateField,
}

pub(crate) struct Watch {
    pub(crate) connection: Arc<Connection>,
    pub(crate) store: Arc<Store>,
    /// With these, the store is not filled, and they are told what has changed.
    pub(crate) named: Option<Arc<NamedObjects>>,
    /// Which of the store's namespaces this is for.
    pub(crate) part: usize,
    pub(crate) inspection: Inspection,
    pub(crate) cluster_wide: bool,
    pub(crate) silence_limit: Duration,
}

enum Failure {
    Api(ApiError),
    PrunesState,
    SchemaUnpublished,
    ClusterScoped,
}

/// Where the next watch starts.
struct Position {
    version: String,
    /// When the server itself ended the last watch, if it did.
    ended: Option<Instant>,
}

/// What the log tells apart.
type FailureSort = (std::mem::Discriminant<Failure>, Option<u16>);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl Watch {
    pub(crate) async fn run(self) {
        let (mut version, mut failures, mut throttle) = (None, 0, LogThrottle::default());
        loop {
            let (began, asked, gains) = (Instant::now(), self.asked(), self.gains());
            self.store.activity[self.part].lock().active = began;
            let round = self.round(&mut version, &mut throttle).await;
            // A stream that ends at once is a failure too, or a broken proxy would make this loop spin.
            if round.is_ok() && (began.elapsed() > Duration::from_secs(1) || self.lacks_slots()) {
                failures = 0;
                continue;
            }
            failures += 1;
            match round {
                Ok(()) => {}
                Err(Failure::Api(error)) if error.is(410) => version = None,
                // The server publishes a new CRD's schema a moment after it serves the kind.
                Err(Failure::SchemaUnpublished) if failures < 5 => {}
                Err(failure) => {
                    if self.report(&failure, &mut throttle) {
                        version = None;
                    }
                }
            }
            if began.elapsed() > self.connection.timeout * 2 {
                failures = 1;
            }
            // A new leader has just reached the server, so an outage is over.
            let pause = Backoff::REQUESTS.delay(failures, fastrand::f64());
            let _ = timeout(pause, self.until(|health| (health.asked, health.gains) != (asked, gains))).await;
        }
    }

    fn objects(&self) -> Objects<'_> {
        Objects { connection: &self.connection, kind: self.store.resolved_kind() }
    }

    fn namespace(&self) -> Option<&str> {
        self.store.namespaces[self.part].as_deref()
    }

    fn set_health(&self, change: impl FnOnce(&mut WatchStatus)) {
        let mut became_usable = false;
        self.store.health.send_if_modified(|parts| {
            let before = parts[self.part].clone();
            change(&mut parts[self.part]);
            became_usable = !before.is_current() && parts[self.part].is_current();
            before != parts[self.part]
        });
        if became_usable {
            self.store.subscribers.lock().raise([Topic::Usable].into_iter(), &Default::default());
        }
    }

    fn asked(&self) -> u32 {
        self.store.health.borrow()[self.part].asked
    }

    fn gains(&self) -> u32 {
        self.store.health.borrow()[self.part].gains
    }

    fn lacks_slots(&self) -> bool {
        self.store.health.borrow()[self.part].lacks_slots()
    }

    async fn until(&self, condition: impl Fn(&WatchStatus) -> bool) {
        // The sender lives in the store, so this cannot fail.
        let _ = self.store.health.subscribe().wait_for(|parts| condition(&parts[self.part])).await;
    }

    fn record_activity(&self) {
        let (mut activity, now) = (self.store.activity[self.part].lock(), Instant::now());
        (activity.active, activity.heard) = (now, now);
    }

    async fn round(
        &self,
        resume_at: &mut Option<Position>,
        throttle: &mut LogThrottle<FailureSort>,
    ) -> Result<(), Failure> {
        let ended = resume_at.as_mut().and_then(|position| position.ended.take());
        // The server ends a kind's watches when its CRD changes, so each new one is the time to look again.
        self.inspect().await?;
        let is_unbroken = ended.is_some_and(|ended| ended.elapsed() < SHORTEST_RESTORE);
        let mut missing = Vec::new();
        resume_at.take_if(|_| !is_unbroken && self.named.is_some() || self.lacks_slots());
        if let Some(version) = resume_at.as_ref().filter(|_| !is_unbroken).and_then(|at| at.version.parse().ok()) {
            match continuity::check(self.objects(), &self.store, self.part, version).await? {
                // The objects of slots that came meanwhile would look as if the watch had missed them.
                _ if self.lacks_slots() => *resume_at = None,
                Continuity::Unbroken { missing: found } => missing = found,
                Continuity::Changed => *resume_at = None,
                Continuity::WentBack => self.store.set_gone_back(self.part),
            }
        }
        if self.store.has_gone_back(self.part) {
            tracing::warn!(
                kind = self.store.kind.name(),
                "the API server has gone back in time, as after a restore of etcd. The objects are listed again"
            );
            *resume_at = None;
        }
        let Position { version, ended } = match resume_at {
            Some(position) => position,
            None => {
                let gains = self.gains();
                tokio::select! {
                    biased;
                    // New slots need a listing that begins after they came, and no other slot is served by this one.
                    () = self.until(|health| !health.usable && health.gains != gains) => return Ok(()),
                    version = self.list() => resume_at.insert(Position { version: version?, ended: None }),
                }
            }
        };
        let label_selector = Some(self.store.selector.to_string()).filter(|selector| !selector.is_empty());
        let params = WatchParams { label_selector, ..WatchParams::default() };
        let request = self.objects().request(self.namespace());
        let request = if self.store.kind.metadata_only {
            request.watch_metadata(&params, version)
        } else {
            request.watch(&params, version)
        };
        let opening = self.connection.open(request.map_err(ApiError::from)?);
        let body =
            self.connection.within(self.connection.timeout.min(Duration::from_secs(15)), opening).await?.into_body();
        self.record_activity();
        self.set_health(|health| {
            if health.usable || !health.lacks_slots() {
                (health.usable, health.problem, health.is_unserved) = (true, None, false);
            }
        });
        if throttle.recover() {
            tracing::info!(kind = self.store.kind.name(), "the watch works again");
        }
        let finalizer = &self.connection.names.finalizer;
        tokio::select! {
            biased;
            () = self.store.recheck.notified() => Ok(()),
            () = self.until(WatchStatus::lacks_slots) => Ok(()),
            is_clean = self.follow(body, version) => {
                *ended = is_clean?.then(Instant::now);
                Ok(())
            }
            has_gone_back = continuity::until_unexplained(&self.store, self.part, missing, finalizer) => {
                if has_gone_back {
                    self.store.set_gone_back(self.part);
                }
                *resume_at = None;
                Ok(())
            }
            () = self.until_behind() => {
                *resume_at = None;
                Ok(())
            }
        }
    }

    /// Meets requests to catch up by comparing versions, which spares a warm cache the whole list. Returns if the
    /// store is not known to be current.
    async fn until_behind(&self) {
        let kind = KindRef { metadata_only: true, ..self.store.resolved_kind().clone() };
        let (objects, selector) = (Objects { kind: &kind, ..self.objects() }, self.store.selector.to_string());
        loop {
            self.until(|health| health.asked != health.answered).await;
            if self.named.is_some() {
                return;
            }
            let (asked, mut listed) = (self.asked(), HashMap::new());
            let listing = objects.list(self.namespace(), &selector, |object| {
                listed.insert(object.key.clone(), object.version);
            });
            let Ok(version) = listing.await else { return };
            let began = Instant::now();
            while !self.store.has_reached(self.part, version.parse().unwrap_or(0), &listed) {
                if began.elapsed() >= CATCH_UP_TIME {
                    return;
                }
                sleep(CATCH_UP_TIME / 4).await;
            }
            self.set_health(|health| health.answered = asked);
        }
    }

    async fn inspect(&self) -> Result<(), Failure> {
        if self.store.resolved_kind().is_unresolved() {
            let found = discovery::resolve(&self.connection, &self.store.kind).await?;
            if !found.namespaced && self.namespace().is_some() {
                return Err(Failure::ClusterScoped);
            }
            self.store.resolved.get_or_init(|| found);
        }
        if self.inspection == Inspection::None {
            return Ok(());
        }
        let has_status = discovery::has_status_subresource(&self.connection, &self.store.kind).await?;
        self.set_health(|health| health.status_subresource = has_status);
        if self.inspection < Inspection::Defaults {
            return Ok(());
        }
        let is_own = self.inspection == Inspection::StateField;
        let found = discovery::installed_crd(&self.connection, &self.store.kind, self.cluster_wide && is_own).await;
        match found {
            Ok(Some(crd)) if !is_own || crd.keeps_state && has_status => {
                self.set_health(|health| health.defaults = Arc::new(crd.defaults));
                Ok(())
            }
            // Without its defaults, a new one only causes a run too many.
            _ if !is_own => Ok(()),
            Ok(Some(_)) => Err(Failure::PrunesState),
            Ok(None) => Err(Failure::SchemaUnpublished),
            Err(error) => Err(error.into()),
        }
    }

    async fn list(&self) -> Result<String, ApiError> {
        let (asked, gains) = (self.asked(), self.gains());
        if let Some(named) = &self.named {
            let version = self.objects().current_version(self.namespace()).await?;
            named.note_gap(self.part);
            self.set_health(|health| health.answered = asked);
            return Ok(version);
        }
        self.store.begin_listing(self.part);
        let mut listed = HashSet::new();
        let selector = self.store.selector.to_string();
        let wanted = |header: &Header<'_>| {
            self.record_activity();
            self.store.slot_filter.get().is_none() || self.follows(&Key::of(header), header)
        };
        let each = |object: Arc<Object>| {
            // Its slot may have gone since the page was scanned.
            if self.store.follows(&object.key, || object.parent) {
                listed.insert(object.key.clone());
                self.store.listed(self.part, object);
            }
        };
        let version = self.objects().list_some(self.namespace(), &selector, wanted, each).await?;
        self.store.end_listing(self.part, version.parse().unwrap_or(0), |key| listed.contains(key));
        self.set_health(|health| (health.answered, health.listed_gains) = (asked, gains));
        Ok(version)
    }

    /// Reads events until the stream ends or has been silent for too long. Returns whether the server ended it.
    async fn follow(&self, mut body: kube::client::Body, version: &mut String) -> Result<bool, ApiError> {
        let mut partial = Vec::new();
        loop {
            let began = Instant::now();
            let Ok(frame) = timeout(self.silence_limit, body.frame()).await else { return Ok(false) };
            // A watch that is behind does not wait.
            if began.elapsed() > IDLE {
                self.connection.after_replies().await;
            }
            let frame = match frame {
                None => return Ok(true),
                Some(Ok(frame)) => frame,
                // Whether this is an outage shows when the next request fails.
                Some(Err(error)) => {
                    tracing::debug!("the watch broke: {}", ApiError::interrupted_body(&error));
                    return Ok(false);
                }
            };
            self.record_activity();
            for piece in frame.data_ref().into_iter().flat_map(|data| watch_line::pieces(data)) {
                if piece.ends_with(b"\n") && partial.is_empty() {
                    self.apply_event(piece, version)?;
                } else {
                    partial.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        self.apply_event(&std::mem::take(&mut partial), version)?;
                    }
                }
            }
        }
    }

    fn follows(&self, key: &Key, header: &Header<'_>) -> bool {
        self.store.follows(key, || ParentId::in_header(header, &self.connection.names))
    }

    fn apply_event(&self, line: &[u8], version: &mut String) -> Result<(), ApiError> {
        let line = WatchLine::read(line)?;
        if let Some(event) = line.event {
            let (key, is_there) = (Key::of(&line.header), event != WatchEvent::Deleted);
            if let Some(named) = &self.named {
                named.note_change(&key, line.header.resource_version.parse().ok().filter(|_| is_there));
            } else if self.follows(&key, &line.header) {
                // The echo of our own write is in the store already.
                let object = match self.store.get(&key).filter(|known| is_there && known.has_header(&line.header)) {
                    Some(known) => known,
                    None => self.objects().keep(line.object()?),
                };
                self.store.observed(self.part, object, event);
            }
        }
        // Only now, so that an event which cannot be read is not skipped.
        line.header.resource_version.as_ref().clone_into(version);
        Ok(())
    }

    /// Returns whether the watch must start over with a list.
    fn report(&self, failure: &Failure, throttle: &mut LogThrottle<FailureSort>) -> bool {
        let kind = &self.store.kind;
        let (id, version, operator) = (kind.id(), &kind.resource.version, &self.connection.names.operator);
        let place = self.namespace().map(|namespace| format!(" in namespace {namespace}")).unwrap_or_default();
        let install = "pipe the output of this operator's `crd` command to `kubectl apply -f -`";
        let error = if let Failure::Api(error) = failure { Some(error) } else { None };
        let is_unserved = error.is_some_and(|error| error.is(404) || matches!(error, ApiError::NotServed));
        let problem = match failure {
            Failure::PrunesState => format!(
                "{id} is paused: the installed CRD would drop status[\"{operator}\"], where progress is kept, or lacks \
                 the status subresource. To go on, {install}"
            ),
            Failure::SchemaUnpublished => format!(
                "{id} is paused: the server publishes no schema for it, so it is not known whether progress would be \
                 kept. Grant the right to get its CustomResourceDefinition, or enable /openapi/v3"
            ),
            Failure::ClusterScoped => {
                format!(
                    "{id} is cluster-scoped, so with `Operator::namespaces` or -n, `returns` cannot name it. Return a Rust type for the kind"
                )
            }
            _ if is_unserved && self.inspection == Inspection::StateField => {
                format!("the CRD {id} ({version}) is not installed; waiting for it. To install it, {install}")
            }
            _ if is_unserved => format!("the cluster does not serve {id} ({version}); waiting for it. Install its CRD"),
            Failure::Api(error) if error.is(403) => format!(
                "may not watch {id}{place}: {error}. Grant list and watch on it; the operator goes on by itself once \
                 it may"
            ),
            Failure::Api(error) => format!("cannot watch {id}{place}: {error}. Trying again"),
        };
        if is_unserved && kind.is_unresolved() {
            if !self.store.is_unserved() {
                tracing::info!(
                    "the cluster does not serve {id} ({version}), so only objects that return one have to wait"
                );
            }
        } else if throttle.should_log((std::mem::discriminant(failure), error.and_then(ApiError::code))) {
            tracing::error!(kind = kind.name(), "{problem}");
        }
        // Through a plain outage the store stays usable: every write is guarded by the version that it saw.
        let is_paused = error.is_none() || is_unserved;
        self.set_health(|health| {
            // New slots must not wait for a listing that may never come, nor begin without one.
            (health.usable, health.problem) = (health.usable && !is_paused && !health.lacks_slots(), Some(problem));
            // An outage says nothing new about the kind.
            health.is_unserved = is_unserved || health.is_unserved && error.is_some_and(ApiError::is_transient);
        });
        // After etcd was restored, our version lies in the server's future.
        is_paused || error.is_some_and(|error| error.has_cause("ResourceVersionTooLarge"))
    }
}
