//! When this process works: always if it is standalone, else for as long as it holds the Lease, alone
//! or with other shards.

use super::{definition::OperatorDefinition, sharding::Shard, workers::Workers};
use crate::{
    cache::store::Store,
    client::{connection::Connection, write_fence::SlotFence},
    controller::kind::FINAL_FLUSH_TIMEOUT,
    election::{
        Timing,
        elector::Elector,
        lease_client::ElectionStatus,
        lease_ref::LeaseRef,
        shards::membership::{End, Membership},
    },
    error::{OperatorError, fatal},
    time::show,
};
use futures::{FutureExt, future::FusedFuture};
use std::{pin::pin, sync::Arc};
use tokio::runtime::Handle;
use tokio_util::{context::TokioContext, sync::CancellationToken};

enum Role {
    Standalone,
    Candidate(Box<Elector>),
    Shard(Box<Membership>),
}

pub(super) struct Leadership {
    role: Role,
    /// Has the timers and sockets of the election. Its future is polled by whoever runs the operator.
    runtime: Handle,
}

impl Leadership {
    pub(super) async fn new(
        definition: &OperatorDefinition,
        connection: &Arc<Connection>,
    ) -> Result<Self, OperatorError> {
        let election = &definition.options.election;
        let runtime = election.runtime.clone().unwrap_or_else(Handle::current);
        if election.standalone {
            return Ok(Self { role: Role::Standalone, runtime });
        }
        let own_namespace = connection.default_namespace();
        let mut lease = LeaseRef::new(
            election,
            &definition.names.operator,
            &definition.scope,
            &definition.options.share,
            &own_namespace,
        );
        if election.priority > 0 && election.namespace.is_none() {
            lease.follow_deployment(connection).await;
        }
        let connection = match election.runtime {
            Some(_) => TokioContext::new(connection.with_own_sockets(), runtime.clone()).await?,
            None => connection.clone(),
        };
        let role = match election.sharded {
            true => Role::Shard(Box::new(Membership::new(connection, election, lease))),
            false => Role::Candidate(Box::new(Elector::new(connection, election, lease))),
        };
        Ok(Self { role, runtime })
    }

    pub(super) fn is_sharded(&self) -> bool {
        matches!(self.role, Role::Shard(_))
    }

    pub(super) fn election_status(&self) -> Option<Arc<ElectionStatus>> {
        match &self.role {
            Role::Standalone => None,
            Role::Candidate(elector) => Some(elector.election_status.clone()),
            Role::Shard(membership) => Some(membership.election_status.clone()),
        }
    }

    /// The connection for handlers, which writes only while this process leads.
    pub(super) fn fenced(&self, connection: &Connection) -> Arc<Connection> {
        connection.with_write_fence(
            self.election_status().map(|election_status| SlotFence::new(election_status.write_fence.clone())),
        )
    }

    /// Calls `start_workers` for each period of leadership, until `shutdown`. `stores` are those that outlive those periods.
    pub(super) async fn run(
        self,
        stores: &[Arc<Store>],
        mut start_workers: impl FnMut() -> Workers,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), OperatorError> {
        let (for_handlers, for_lease) = (Handle::current(), self.runtime.clone());
        let start_workers = || {
            let _inside = for_handlers.enter();
            start_workers()
        };
        TokioContext::new(self.lead_when_elected(stores, start_workers, shutdown), for_lease).await
    }

    async fn lead_when_elected(
        self,
        stores: &[Arc<Store>],
        mut start_workers: impl FnMut() -> Workers,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), OperatorError> {
        let mut shutdown = pin!(shutdown.map(|()| tracing::info!("stopping")).fuse());
        let mut elector = match self.role {
            Role::Candidate(elector) => elector,
            Role::Shard(mut membership) => return share(&mut membership, stores, start_workers, shutdown).await,
            Role::Standalone => {
                let mut workers = start_workers();
                shutdown.await;
                workers.shut_down().await;
                return Ok(());
            }
        };
        while !shutdown.is_terminated() {
            tokio::select! {
                biased;
                () = &mut shutdown => {
                    elector.release().await;
                    break;
                }
                () = elector.acquire() => {}
            }
            // On a cache that lacks the last leader's writes, finished handlers would run again.
            stores.iter().for_each(|store| store.require_catch_up());
            lead(&mut elector, start_workers(), &mut shutdown).await?;
        }
        Ok(())
    }
}

async fn lead(
    elector: &mut Elector,
    mut workers: Workers,
    shutdown: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let outranked = CancellationToken::new();
    let work = async {
        outranked.run_until_cancelled(shutdown).await;
        workers.shut_down().await;
    };
    let is_held = tokio::select! {
        biased;
        () = elector.hold(&outranked) => false,
        () = work => true,
    };
    elector.election_status.write_fence.revoke();
    abort(workers, elector.timing).await?;
    if is_held {
        elector.release().await;
    }
    Ok(())
}

/// Calls `start_workers` for each period of membership, until `shutdown`.
async fn share(
    membership: &mut Membership,
    stores: &[Arc<Store>],
    mut start_workers: impl FnMut() -> Workers,
    mut shutdown: impl FusedFuture<Output = ()> + Unpin,
) -> Result<(), OperatorError> {
    while !shutdown.is_terminated() {
        tokio::select! {
            biased;
            () = &mut shutdown => break,
            () = membership.join() => {}
        }
        // The watches may have been cut off too. The other stores are listed with the first slots.
        stores.iter().filter(|store| store.slot_filter.get().is_none()).for_each(|store| store.require_catch_up());
        let workers = start_workers();
        let shard = Shard {
            controllers: workers.controllers.clone(),
            write_fence: membership.election_status.write_fence.clone(),
        };
        let limit = shard.controllers.cluster.settings.shutdown_timeout.saturating_add(FINAL_FLUSH_TIMEOUT * 3);
        let end = membership.take_part(&shard, &mut shutdown, limit).await;
        abort(workers, membership.timing).await?;
        drop(shard);
        if end == End::Left && !shutdown.is_terminated() {
            membership.leave().await;
        }
    }
    membership.leave().await;
    Ok(())
}

/// If this fails, the Lease is not given up: its expiry leaves the process time to end.
async fn abort(workers: Workers, timing: Timing) -> Result<(), OperatorError> {
    let limit = timing.time_to_stop();
    workers.abort(limit).await.then_some(()).ok_or_else(|| {
        fatal!(
            "a handler is still at work {} after this replica stopped leading, so the process must end before another \
             takes over. Have plain-fn handlers check `Stop`, and keep blocking calls out of async ones",
            show(limit)
        )
    })
}
