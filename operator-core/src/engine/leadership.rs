//! When this process works: always if it is standalone, else for one term each time that it wins the Lease.

use super::{blueprint::Blueprint, term::Working};
use crate::{
    api::connection::Connection,
    cache::store::Store,
    lease::{
        elector::{Elector, Seat},
        place::Place,
    },
    model::{
        clock::show,
        error::{OperatorError, fatal},
    },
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
    pub(super) async fn new(blueprint: &Blueprint, connection: &Arc<Connection>) -> Result<Self, OperatorError> {
        let election = &blueprint.options.election;
        let runtime = election.runtime.clone().unwrap_or_else(Handle::current);
        if election.standalone {
            return Ok(Self { elector: None, runtime });
        }
        let home = connection.client().default_namespace().to_owned();
        let mut place =
            Place::new(election, &blueprint.names.operator, &blueprint.scope, &blueprint.options.share, &home);
        if election.priority > 0 && election.namespace.is_none() {
            place.follow_deployment(connection).await;
        }
        let connection = match election.runtime {
            Some(_) => TokioContext::new(connection.with_own_sockets(), runtime.clone()).await?,
            None => connection.clone(),
        };
        Ok(Self { elector: Some(Elector::new(connection, election, place)), runtime })
    }

    pub(super) fn seat(&self) -> Option<Arc<Seat>> {
        self.elector.as_ref().map(|elector| elector.seat.clone())
    }

    /// The connection for handlers, which writes only while this process leads.
    pub(super) fn guard(&self, connection: &Connection) -> Arc<Connection> {
        connection.under(self.seat().map(|seat| seat.mandate.clone()))
    }

    /// Calls `begin` for each term, until `shutdown`. `stores` are those that outlive the terms.
    pub(super) async fn run(
        self,
        stores: &[Arc<Store>],
        mut begin: impl FnMut() -> Working,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), OperatorError> {
        let (for_handlers, for_lease) = (Handle::current(), self.runtime.clone());
        let begin = || {
            let _inside = for_handlers.enter();
            begin()
        };
        TokioContext::new(self.serve_terms(stores, begin, shutdown), for_lease).await
    }

    async fn serve_terms(
        self,
        stores: &[Arc<Store>],
        mut begin: impl FnMut() -> Working,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), OperatorError> {
        let mut shutdown = pin!(shutdown.map(|()| tracing::info!("stopping")).fuse());
        let Some(mut elector) = self.elector else {
            let mut working = begin();
            shutdown.await;
            working.wind_up().await;
            return Ok(());
        };
        while !shutdown.is_terminated() {
            tokio::select! {
                biased;
                () = &mut shutdown => {
                    elector.resign().await;
                    break;
                }
                () = elector.win() => {}
            }
            // On a cache that lacks the last leader's writes, finished handlers would run again.
            stores.iter().for_each(|store| store.demand_catch_up());
            serve_term(&mut elector, begin(), &mut shutdown).await?;
        }
        Ok(())
    }
}

async fn serve_term(
    elector: &mut Elector,
    mut working: Working,
    shutdown: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let outranked = CancellationToken::new();
    let work = async {
        outranked.run_until_cancelled(shutdown).await;
        working.wind_up().await;
    };
    let is_held = tokio::select! {
        biased;
        () = elector.hold(&outranked) => false,
        () = work => true,
    };
    elector.seat.mandate.revoke();
    let limit = elector.timing.time_to_stop();
    // The Lease is not given up then: its expiry leaves the process time to end.
    if !working.halt(limit).await {
        return Err(fatal!(
            "a handler is still at work {} after this replica stopped leading, so the process must end before another \
             takes over. Have plain-fn handlers check `Stop`, and keep blocking calls out of async ones",
            show(limit)
        ));
    }
    if is_held {
        elector.resign().await;
    }
    Ok(())
}
