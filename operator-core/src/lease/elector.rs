//! One candidate's requests: winning the Lease, holding it, and giving it up.

use super::{
    Election, Timing,
    ballot::Ballot,
    place::{API, Place},
    record::{Candidate, Record, Write},
};
use crate::{
    api::{
        connection::Connection,
        error::ApiError,
        mandate::{Deadline, Mandate},
        trouble::Trouble,
    },
    model::clock::show,
};
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

const MOST_CONFLICTS: usize = 3;

pub(crate) struct Elector {
    connection: Arc<Connection>,
    pub(crate) timing: Timing,
    pub(crate) seat: Arc<Seat>,
    ballot: Ballot,
    trouble: Trouble,
    has_met_others: bool,
}

/// How this replica stands in the election, for the rest of the process to see.
pub(crate) struct Seat {
    pub(crate) place: Place,
    pub(crate) mandate: Arc<Mandate>,
    /// The other replica that was last seen to hold the Lease.
    pub(crate) rival: Mutex<Option<String>>,
    pub(crate) problem: Mutex<Option<String>>,
}

impl Elector {
    pub(crate) fn new(connection: Arc<Connection>, election: &Election, place: Place) -> Self {
        // A pod's name helps people. The rest keeps a restarted container from passing for its former self.
        let host = std::env::var("HOSTNAME").or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "replica".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let Election { priority, timing, .. } = *election;
        tracing::info!(lease = %place, identity, priority, "taking turns with the replicas that use this Lease");
        let (rival, problem) = Default::default();
        let seat = Arc::new(Seat { place, mandate: Arc::new(Mandate::lapsed()), rival, problem });
        let ballot = Ballot::new(Candidate { identity, priority, duration: timing.duration });
        Self { connection, timing, seat, ballot, trouble: Trouble::default(), has_met_others: false }
    }

    /// Stands by until the Lease is ours, and grants the mandate.
    pub(crate) async fn win(&mut self) {
        loop {
            let deadline = Deadline::after(self.timing.renew_deadline);
            let round = self.round(|ballot| ballot.as_standby(Instant::now())).await;
            if round == Some(Some(Write::Take)) {
                self.seat.mandate.grant(deadline);
                break;
            }
            // Twice per period, so that a handover and the new leader's start fit into little more than one.
            let pause = self.timing.retry / 2;
            sleep(self.ballot.held_for(Instant::now()).map_or(pause, |left| left.min(pause))).await;
        }
        tracing::info!(lease = %self.seat.place, "leading");
        if self.ballot.me.priority > 0 && !std::mem::replace(&mut self.has_met_others, true) {
            tracing::warn!(
                "nobody held the Lease {}, so this process has replaced no other. If the operator also runs in the \
                 cluster, both are at work now: find its Lease with `kubectl get leases -A`, and pass \
                 --lease-namespace and --lease-name",
                self.seat.place
            );
        }
    }

    /// Renews the Lease, and returns once it is lost. Fires `outranked` when a higher priority asks for it.
    pub(crate) async fn hold(&mut self, outranked: &CancellationToken) {
        let mandate = self.seat.mandate.clone();
        let mut next = Instant::now() + self.timing.retry;
        let reason = loop {
            let Some(end) = mandate.end() else {
                break format!("it could not be renewed within {}", show(self.timing.renew_deadline));
            };
            if Instant::now() < next {
                sleep_until(next.min(end)).await;
                continue;
            }
            next = Instant::now() + self.timing.retry;
            // From before the request, as the others count from some time after it.
            let deadline = Deadline::after(self.timing.renew_deadline);
            match timeout_at(end, self.round(Ballot::as_leader)).await {
                Ok(Some(Some(_))) => mandate.extend(deadline),
                Ok(Some(None)) => break format!("its holder is now {}", self.ballot.holder().unwrap_or("nobody")),
                Ok(None) | Err(_) => {}
            }
            if let Some(claim) = self.ballot.outranked_by(Instant::now()).filter(|_| !outranked.is_cancelled()) {
                tracing::info!(to = claim.identity, priority = claim.priority, "yielding to a higher priority");
                outranked.cancel();
            }
        };
        mandate.revoke();
        tracing::warn!(lease = %self.seat.place, "lost the Lease, and stops all work: {reason}");
    }

    /// Frees the Lease for the next replica, or takes back our claim. All work must have ended.
    pub(crate) async fn resign(&mut self) {
        self.seat.mandate.revoke();
        let limit = Instant::now() + self.timing.retry;
        match timeout_at(limit, self.round(Ballot::as_leaver)).await {
            Ok(Some(Some(_))) => tracing::info!(lease = %self.seat.place, "gave up the Lease"),
            Ok(Some(None)) => {}
            _ if self.ballot.as_leaver().is_none() => {}
            _ => {
                tracing::warn!(lease = %self.seat.place, "cannot give up the Lease, so the others wait for it to expire")
            }
        }
    }

    /// Reads the Lease and makes the write that `decide` asks for, if any. `None` after a failure, which is reported.
    async fn round(&mut self, decide: impl Fn(&Ballot) -> Option<Write>) -> Option<Option<Write>> {
        let (connection, limit) = (self.connection.clone(), self.timing.renew_deadline / 2);
        let outcome = connection.within(limit, self.exchange(decide)).await;
        *self.seat.problem.lock() = outcome.as_ref().err().map(|error| self.report(error));
        if outcome.is_ok() && self.trouble.recover() {
            tracing::info!(lease = %self.seat.place, "the Lease can be reached again");
        }
        outcome.ok()
    }

    async fn exchange(&mut self, decide: impl Fn(&Ballot) -> Option<Write>) -> Result<Option<Write>, ApiError> {
        let Place { namespace, name } = self.seat.place.clone();
        let all = format!("{API}/namespaces/{namespace}/leases");
        let one = format!("{all}/{name}");
        for _ in 0..MOST_CONFLICTS {
            let found = match self.send(Method::GET, &one, None).await {
                Err(error) if error.is(404) => None,
                found => Some(found?),
            };
            self.observe(found.as_ref());
            let Some(write) = decide(&self.ballot) else { return Ok(None) };
            let (method, url) = if found.is_some() { (Method::PUT, &one) } else { (Method::POST, &all) };
            // The resourceVersion that was read goes back with it, so only one of several writers succeeds.
            let mut lease = found.unwrap_or_else(
                || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}),
            );
            write.apply(&mut lease, &self.ballot.me, &self.connection.names);
            match self.send(method, url, Some(&lease)).await {
                Err(error) if error.is(409) => {}
                written => {
                    self.observe(Some(&written?));
                    return Ok(Some(write));
                }
            }
        }
        Err(ApiError::Unanswered("other clients keep changing it".into()))
    }

    async fn send(&self, method: Method, url: &str, lease: Option<&Value>) -> Result<Value, ApiError> {
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(lease.map(|lease| lease.to_string().into_bytes()).unwrap_or_default());
        let reply = self.connection.send_at_once(request.map_err(kube::core::request::Error::BuildRequest)?).await?;
        Ok(Value::Object(serde_json::from_slice(&reply.body)?))
    }

    fn observe(&mut self, lease: Option<&Value>) {
        self.ballot.observe(lease.map(|lease| Record::read(lease, &self.connection.names)), Instant::now());
        let rival = self.ballot.holder().filter(|holder| *holder != self.ballot.me.identity);
        let known = std::mem::replace(&mut *self.seat.rival.lock(), rival.map(str::to_owned));
        if let Some(leader) = rival.filter(|_| rival != known.as_deref()) {
            self.has_met_others = true;
            tracing::info!(lease = %self.seat.place, leader, "standing by");
        }
    }

    fn report(&mut self, error: &ApiError) -> String {
        let place = &self.seat.place;
        let cure = match error.code() {
            Some(403) => format!(
                "Grant get, create and update on leases.coordination.k8s.io in namespace {}, choose another with \
                 --lease-namespace, or run a single replica with --standalone",
                place.namespace
            ),
            Some(404) => "Create its namespace, or choose another with --lease-namespace".into(),
            _ => "Trying again".into(),
        };
        let problem = format!("cannot use the Lease {place}: {error}. {cure}");
        if self.trouble.is_news(error.code()) {
            tracing::error!("{problem}");
        }
        problem
    }
}

#[cfg(test)]
mod tests;
