//! One candidate's requests: winning the Lease, holding it, and giving it up.

use super::{
    Election, Timing,
    lease_ref::{API, LeaseRef},
    record::{Candidate, Record, Write},
    state::ElectionState,
};
use crate::{
    client::{
        connection::Connection,
        error::ApiError,
        log_throttle::LogThrottle,
        write_fence::{Deadline, WriteFence},
    },
    time::show,
};
use http::{Method, Request, header};
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::sync::Arc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

const MAX_CONFLICTS: usize = 3;

pub(crate) struct Elector {
    connection: Arc<Connection>,
    pub(crate) timing: Timing,
    pub(crate) election_status: Arc<ElectionStatus>,
    state: ElectionState,
    throttle: LogThrottle,
    has_met_others: bool,
}

/// How this replica stands in the election, for the rest of the process to see.
pub(crate) struct ElectionStatus {
    pub(crate) lease: LeaseRef,
    pub(crate) write_fence: Arc<WriteFence>,
    /// The other replica that was last seen to hold the Lease.
    pub(crate) other_leader: Mutex<Option<String>>,
    pub(crate) problem: Mutex<Option<String>>,
}

impl Elector {
    pub(crate) fn new(connection: Arc<Connection>, election: &Election, lease: LeaseRef) -> Self {
        // A pod's name helps people. The rest keeps a restarted container from passing for its former self.
        let host = std::env::var("HOSTNAME").or_else(|_| std::env::var("USER")).unwrap_or_else(|_| "replica".into());
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let Election { priority, timing, .. } = *election;
        tracing::info!(lease = %lease, identity, priority, "taking turns with the replicas that use this Lease");
        let (other_leader, problem) = Default::default();
        let election_status =
            Arc::new(ElectionStatus { lease, write_fence: Arc::new(WriteFence::lapsed()), other_leader, problem });
        let state = ElectionState::new(Candidate { identity, priority, duration: timing.duration });
        Self { connection, timing, election_status, state, throttle: LogThrottle::default(), has_met_others: false }
    }

    /// Stands by until the Lease is ours, and opens the write fence.
    pub(crate) async fn acquire(&mut self) {
        loop {
            let deadline = Deadline::after(self.timing.renew_deadline);
            let round = self.round(|state| state.as_standby(Instant::now())).await;
            if round == Some(Some(Write::Take)) {
                self.election_status.write_fence.grant(deadline);
                break;
            }
            // Twice per period, so that a handover and the new leader's start fit into little more than one.
            let pause = self.timing.retry / 2;
            sleep(self.state.held_for(Instant::now()).map_or(pause, |left| left.min(pause))).await;
        }
        tracing::info!(lease = %self.election_status.lease, "leading");
        if self.state.me.priority > 0 && !std::mem::replace(&mut self.has_met_others, true) {
            tracing::warn!(
                "nobody held the Lease {}, so this process has replaced no other. If the operator also runs in the \
                 cluster, both are at work now: find its Lease with `kubectl get leases -A`, and pass \
                 --lease-namespace and --lease-name, or call `Operator::lease_namespace` and `lease_name`",
                self.election_status.lease
            );
        }
    }

    /// Renews the Lease, and returns once it is lost. Fires `outranked` when a higher priority asks for it.
    pub(crate) async fn hold(&mut self, outranked: &CancellationToken) {
        let write_fence = self.election_status.write_fence.clone();
        let mut next = Instant::now() + self.timing.retry;
        let reason = loop {
            let Some(end) = write_fence.end() else {
                break format!("it could not be renewed within {}", show(self.timing.renew_deadline));
            };
            if Instant::now() < next {
                sleep_until(next.min(end)).await;
                continue;
            }
            next = Instant::now() + self.timing.retry;
            // From before the request, as the others count from some time after it.
            let deadline = Deadline::after(self.timing.renew_deadline);
            match timeout_at(end, self.round(ElectionState::as_leader)).await {
                Ok(Some(Some(_))) => write_fence.extend(deadline),
                Ok(Some(None)) => break format!("its holder is now {}", self.state.holder().unwrap_or("nobody")),
                Ok(None) | Err(_) => {}
            }
            if let Some(claim) = self.state.outranked_by(Instant::now()).filter(|_| !outranked.is_cancelled()) {
                tracing::info!(to = claim.identity, priority = claim.priority, "yielding to a higher priority");
                outranked.cancel();
            }
        };
        write_fence.revoke();
        tracing::warn!(lease = %self.election_status.lease, "lost the Lease, and stops all work: {reason}");
    }

    /// Frees the Lease for the next replica, or takes back our claim. All work must have ended.
    pub(crate) async fn release(&mut self) {
        self.election_status.write_fence.revoke();
        let limit = Instant::now() + self.timing.retry;
        match timeout_at(limit, self.round(ElectionState::on_leaving)).await {
            Ok(Some(Some(_))) => tracing::info!(lease = %self.election_status.lease, "gave up the Lease"),
            Ok(Some(None)) => {}
            _ if self.state.on_leaving().is_none() => {}
            _ => {
                tracing::warn!(lease = %self.election_status.lease, "cannot give up the Lease, so the others wait for it to expire")
            }
        }
    }

    /// Reads the Lease and makes the write that `decide` asks for, if any. `None` after a failure, which is reported.
    async fn round(&mut self, decide: impl Fn(&ElectionState) -> Option<Write>) -> Option<Option<Write>> {
        let (connection, limit) = (self.connection.clone(), self.timing.renew_deadline / 2);
        let outcome = connection.within(limit, self.exchange(decide)).await;
        *self.election_status.problem.lock() = outcome.as_ref().err().map(|error| self.report(error));
        if outcome.is_ok() && self.throttle.recover() {
            tracing::info!(lease = %self.election_status.lease, "the Lease can be reached again");
        }
        outcome.ok()
    }

    async fn exchange(&mut self, decide: impl Fn(&ElectionState) -> Option<Write>) -> Result<Option<Write>, ApiError> {
        let LeaseRef { namespace, name } = self.election_status.lease.clone();
        let all = format!("{API}/namespaces/{namespace}/leases");
        let one = format!("{all}/{name}");
        for _ in 0..MAX_CONFLICTS {
            let found = match self.send(Method::GET, &one, None).await {
                Err(error) if error.is(404) => None,
                found => Some(found?),
            };
            self.observe(found.as_ref());
            let Some(write) = decide(&self.state) else { return Ok(None) };
            let (method, url) = if found.is_some() { (Method::PUT, &one) } else { (Method::POST, &all) };
            // The resourceVersion that was read goes back with it, so only one of several writers succeeds.
            let mut lease = found.unwrap_or_else(
                || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}}),
            );
            write.apply(&mut lease, &self.state.me, &self.connection.names);
            match self.send(method, url, Some(&lease)).await {
                Err(error) if error.is(409) => {}
                written => {
                    self.observe(Some(&written?));
                    return Ok(Some(write));
                }
            }
        }
        Err(ApiError::Contended)
    }

    async fn send(&self, method: Method, url: &str, lease: Option<&Value>) -> Result<Value, ApiError> {
        let request = Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, "application/json");
        let request = request.body(lease.map(|lease| lease.to_string().into_bytes()).unwrap_or_default());
        let reply = self.connection.send_at_once(request.map_err(kube::core::request::Error::BuildRequest)?).await?;
        Ok(Value::Object(serde_json::from_slice(&reply.body)?))
    }

    fn observe(&mut self, lease: Option<&Value>) {
        self.state.observe(lease.map(|lease| Record::read(lease, &self.connection.names)), Instant::now());
        let other_leader = self.state.holder().filter(|holder| *holder != self.state.me.identity);
        let known = std::mem::replace(&mut *self.election_status.other_leader.lock(), other_leader.map(str::to_owned));
        if let Some(leader) = other_leader.filter(|_| other_leader != known.as_deref()) {
            self.has_met_others = true;
            tracing::info!(lease = %self.election_status.lease, leader, "standing by");
        }
    }

    fn report(&mut self, error: &ApiError) -> String {
        let lease = &self.election_status.lease;
        let cure = match error.code() {
            Some(403) => format!(
                "Grant get, create and update on leases.coordination.k8s.io in namespace {}, choose another with \
                 `Operator::lease_namespace` or --lease-namespace, or run a single replica with \
                 `Operator::standalone` or --standalone",
                lease.namespace
            ),
            Some(404) => {
                "Create its namespace, or choose another with `Operator::lease_namespace` or --lease-namespace".into()
            }
            _ => "Trying again".into(),
        };
        let problem = format!("cannot use the Lease {lease}: {error}. {cure}");
        if self.throttle.should_log(error.code()) {
            tracing::error!("{problem}");
        }
        problem
    }
}

#[cfg(test)]
mod tests;
