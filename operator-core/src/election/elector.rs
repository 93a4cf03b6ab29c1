//! One candidate's requests: winning the Lease, holding it, and giving it up.

use super::{
    Election, Timing,
    lease_client::{ElectionStatus, LeaseClient, MAX_CONFLICTS},
    lease_ref::LeaseRef,
    record::{Record, Write},
    state::ElectionState,
};
use crate::{
    client::{connection::Connection, error::ApiError, write_fence::Deadline},
    time::show,
};
use serde_json::Value;
use std::sync::Arc;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};
use tokio_util::sync::CancellationToken;

pub(crate) struct Elector {
    client: LeaseClient,
    pub(crate) timing: Timing,
    pub(crate) election_status: Arc<ElectionStatus>,
    state: ElectionState,
    /// The other replica that was last seen to hold the Lease.
    other_leader: Option<String>,
    has_met_others: bool,
}

impl Elector {
    pub(crate) fn new(connection: Arc<Connection>, election: &Election, lease: LeaseRef) -> Self {
        let (client, me) = LeaseClient::new(connection, election, lease);
        let (election_status, state) = (client.election_status.clone(), ElectionState::new(me));
        Self { client, timing: election.timing, election_status, state, other_leader: None, has_met_others: false }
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
        let (connection, limit) = (self.client.connection.clone(), self.timing.renew_deadline / 2);
        let outcome = connection.within(limit, self.exchange(decide)).await;
        self.client.note(outcome)
    }

    async fn exchange(&mut self, decide: impl Fn(&ElectionState) -> Option<Write>) -> Result<Option<Write>, ApiError> {
        for _ in 0..MAX_CONFLICTS {
            let found = self.client.read().await?;
            self.observe(found.as_ref());
            let Some(write) = decide(&self.state) else { return Ok(None) };
            let mut lease = found.unwrap_or_else(|| self.client.blank());
            write.apply(&mut lease, &self.state.me, &self.client.connection.names);
            if let Some(written) = self.client.write(&lease).await? {
                self.observe(Some(&written));
                return Ok(Some(write));
            }
        }
        Err(ApiError::Contended)
    }

    fn observe(&mut self, lease: Option<&Value>) {
        self.state.observe(lease.map(|lease| Record::read(lease, &self.client.connection.names)), Instant::now());
        let other_leader = self.state.holder().filter(|holder| *holder != self.state.me.identity);
        let known = std::mem::replace(&mut self.other_leader, other_leader.map(str::to_owned));
        if let Some(leader) = other_leader.filter(|_| other_leader != known.as_deref()) {
            self.has_met_others = true;
            tracing::info!(lease = %self.election_status.lease, leader, "standing by");
        }
    }
}

#[cfg(test)]
mod tests;
