//! When this process works: always if it is standalone, else for as long as it holds the Lease.

use super::{definition::OperatorDefinition, workers::Workers};
use crate::{
    cache::store::Store,
    client::connection::Connection,
    election::{
        elector::{ElectionStatus, Elector},
        lease_ref::LeaseRef,
    },
    error::{OperatorError, fatal},
    time::show,
};
use futures::{FutureExt, future::FusedFuture};
use std::{pin::pin, sync::Arc};
use tokio::runtime::Handle;
use tokio_util::{context::TokioContext, sync::CancellationToken};

pub(super) struct Leadership {
    elector: Option<Elector>,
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
            return Ok(Self { elector: None, runtime });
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
        Ok(Self { elector: Some(Elector::new(connection, election, lease)), runtime })
    }

    pub(super) fn election_status(&self) -> Option<Arc<ElectionStatus>> {
        self.elector.as_ref().map(|elector| elector.election_status.clone())
    }

    /// The connection for handlers, which writes only while this process leads.
    pub(super) fn fenced(&self, connection: &Connection) -> Arc<Connection> {
        connection.with_write_fence(self.election_status().map(|election_status| election_status.write_fence.clone()))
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
        let Some(mut elector) = self.elector else {
            let mut workers = start_workers();
            shutdown.await;
            workers.shut_down().await;
            return Ok(());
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
    let limit = elector.timing.time_to_stop();
    // The Lease is not given up then: its expiry leaves the process time to end.
    if !workers.abort(limit).await {
        return Err(fatal!(
            "a handler is still at work {} after this replica stopped leading, so the process must end before another \
             takes over. Have plain-fn handlers check `Stop`, and keep blocking calls out of async ones",
            show(limit)
        ));
    }
    if is_held {
        elector.release().await;
    }
    Ok(())
}
