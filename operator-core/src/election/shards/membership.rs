//! One replica's requests with shards: joining, renewing, taking and giving up slots, and leaving.

use super::{
    member::Member,
    permits::{Counts, Demand},
};
use crate::{
    client::{connection::Connection, error::ApiError, write_fence::Deadline},
    election::{
        Election, Timing,
        lease_client::{ElectionStatus, LeaseClient, MAX_CONFLICTS},
        lease_ref::LeaseRef,
    },
    object::slot::{Slot, Slots, to_ranges},
    time::{self, show},
};
use futures::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use std::{pin::pin, sync::Arc, time::Duration};
use tokio::time::{Instant, sleep, sleep_until, timeout};

/// The replica's work, as far as the Lease has a say in it.
pub(crate) trait Work: Sync {
    fn open(&self, slots: &Slots);

    /// Ends the work on a slot, stores its progress and closes its write fence.
    fn stop(&self, slot: Slot) -> BoxFuture<'_, ()>;

    /// Forgets the objects of slots that have stopped.
    fn forget(&self, slots: &Slots);

    /// It no longer uses the permits that these do not ask for.
    fn demands(&self) -> Vec<Demand>;

    fn permit(&self, rollout: &str, permits: Counts);
}

pub(crate) struct Membership {
    client: LeaseClient,
    member: Member,
    pub(crate) timing: Timing,
    pub(crate) election_status: Arc<ElectionStatus>,
    is_standing_by: bool,
}

/// How a period of membership has ended.
#[derive(PartialEq)]
pub(crate) enum End {
    /// It was asked to, and has no more slots, or has run out of time for them.
    Left,
    Lost,
}

enum Round {
    /// An answered write has renewed the membership.
    Renewed {
        opened: Slots,
        deadline: Deadline,
    },
    Lost(&'static str),
    Other,
}

impl Membership {
    pub(crate) fn new(connection: Arc<Connection>, election: &Election, lease: LeaseRef) -> Self {
        let (client, me) = LeaseClient::new(connection, election, lease);
        let (member, election_status) =
            (Member::new(me, election.timing, client.connection.names.clone()), client.election_status.clone());
        Self { client, member, timing: election.timing, election_status, is_standing_by: false }
    }

    /// Stands by until this replica is in the table, and opens the write fence.
    pub(crate) async fn join(&mut self) {
        self.member.is_leaving = false;
        loop {
            if let Some(Round::Renewed { deadline, .. }) = self.round(&[]).await {
                self.election_status.write_fence.grant(deadline);
                self.is_standing_by = false;
                return tracing::info!(lease = %self.election_status.lease, "joined the shards");
            }
            if let Some(leader) =
                self.member.election.holder().filter(|_| !std::mem::replace(&mut self.is_standing_by, true))
            {
                tracing::info!(lease = %self.election_status.lease, leader, "standing by");
            }
            sleep(self.pause()).await;
        }
    }

    /// Renews the membership, and moves slots in and out of `work`. After `shutdown`, or when a higher priority asks
    /// for the Lease, it gives up each slot as its work ends, for up to `limit`. It closes the write fence at the end.
    pub(crate) async fn take_part(
        &mut self,
        work: &impl Work,
        shutdown: impl Future<Output = ()>,
        limit: Duration,
    ) -> End {
        let (write_fence, mut shutdown) = (self.election_status.write_fence.clone(), pin!(shutdown));
        let (mut stops, mut stopped, mut leave_by) = (FuturesUnordered::new(), Slots::new(), None);
        work.open(&self.member.open);
        let lost = loop {
            if leave_by.is_none()
                && let Some(claim) = self.member.election.outranked_by(Instant::now())
            {
                tracing::info!(to = claim.identity, priority = claim.priority, "yielding to a higher priority");
                leave_by = Some(time::instant(time::later(time::now(), limit)));
            }
            self.member.is_leaving = leave_by.is_some();
            stops.extend(self.member.shed().into_iter().map(|slot| work.stop(slot).map(move |()| slot)));
            work.forget(&stopped);
            self.member.stopping.retain(|slot| !stopped.remove(slot));
            self.publish_slots();
            let Some(end) = write_fence.end() else {
                break Some(format!("it could not be renewed within {}", show(self.timing.renew_deadline)));
            };
            if leave_by.is_some_and(|by| self.member.stopping.is_empty() || Instant::now() >= by) {
                break None;
            }

            let (demands, pause) = (work.demands(), self.pause());
            let mut round = pin!(async {
                match self.round(&demands).await {
                    Some(Round::Lost(reason)) => return Some(reason.to_owned()),
                    Some(Round::Renewed { opened, deadline }) => {
                        write_fence.extend(deadline);
                        work.open(&opened);
                        demands.iter().for_each(|demand| work.permit(&demand.id, self.member.permits(&demand.id)));
                    }
                    Some(Round::Other) | None => {}
                }
                None
            });
            // A round is not cut short for a stop, as its write would then count as unanswered.
            let (mut next, was_leaving) = (None, leave_by.is_some());
            let lost = loop {
                tokio::select! {
                    biased;
                    () = sleep_until(write_fence.end().unwrap_or(end)) => break None,
                    lost = &mut round, if next.is_none() => match lost {
                        None => next = Some(Instant::now() + pause),
                        lost => break lost,
                    },
                    () = &mut shutdown, if leave_by.is_none() => leave_by = Some(time::instant(time::later(time::now(), limit))),
                    Some(slot) = stops.next() => drop(stopped.insert(slot)),
                    () = sleep_until(next.unwrap_or(end)), if next.is_some() => break None,
                }
                let has_news = was_leaving != leave_by.is_some() || !stopped.is_empty() && stops.is_empty();
                if next.is_some() && has_news {
                    break None;
                }
            };
            if lost.is_some() {
                break lost;
            }
        };
        write_fence.revoke();
        self.member.deactivate();
        self.publish_slots();
        let Some(reason) = lost else { return End::Left };
        tracing::warn!(lease = %self.election_status.lease, "lost the Lease, and stops all work: {reason}");
        End::Lost
    }

    /// Takes this replica out of the table, or takes back its claim. All work must have ended.
    pub(crate) async fn leave(&mut self) {
        self.member.deactivate();
        self.member.is_leaving = true;
        // All replicas may be leaving at once, and so meet many conflicts.
        let tries = timeout(self.timing.retry, async {
            while self.round(&[]).await.is_none() {
                sleep(self.pause() / 8).await;
            }
        });
        match tries.await {
            Ok(()) => tracing::info!(lease = %self.election_status.lease, "left the shards"),
            Err(_) => {
                tracing::warn!(lease = %self.election_status.lease, "cannot leave the shards, so the others wait for the Lease's duration")
            }
        }
    }

    /// Uneven, so that replicas which have clashed once do not clash again.
    fn pause(&self) -> Duration {
        (self.timing.retry / 4).mul_f64(0.8 + 0.4 * fastrand::f64())
    }

    fn publish_slots(&self) {
        let slots: Slots = self.member.open.union(&self.member.stopping).copied().collect();
        if let Some(mut shown) =
            self.election_status.slots.as_ref().map(|shown| shown.lock()).filter(|shown| **shown != slots)
        {
            tracing::info!(slots = to_ranges(&slots), "this replica has {} of the 256 slots", slots.len());
            *shown = slots;
        }
    }

    /// Reads the Lease, and writes it if that is due. `None` after a failure, which is reported.
    async fn round(&mut self, demands: &[Demand]) -> Option<Round> {
        let (connection, limit) = (self.client.connection.clone(), self.timing.renew_deadline / 2);
        match connection.within(limit, self.exchange(demands)).await {
            // With many replicas that is usual, and the next round comes soon.
            Err(ApiError::Contended) => None,
            outcome => self.client.note(outcome),
        }
    }

    async fn exchange(&mut self, demands: &[Demand]) -> Result<Round, ApiError> {
        for _ in 0..MAX_CONFLICTS {
            let found = self.client.read().await?;
            // From before the write, as the others count from some time after it.
            let (now, deadline) = (Instant::now(), Deadline::after(self.timing.renew_deadline));
            if let Some(reason) = self.member.observe(found.as_ref(), now) {
                return Ok(Round::Lost(reason));
            }
            let lease = found.unwrap_or_else(|| self.client.blank());
            let Some(proposal) = self.member.propose(lease, demands, now) else { return Ok(Round::Other) };
            if self.client.write(&proposal.lease).await?.is_some() {
                for replica in &proposal.evicted {
                    tracing::warn!(replica, "evicted a replica that has not renewed the Lease, so its slots are free");
                }
                let opened = self.member.confirm(&proposal, Instant::now());
                return Ok(opened.map_or(Round::Other, |opened| Round::Renewed { opened, deadline }));
            }
        }
        Err(ApiError::Contended)
    }
}
