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
use tokio_util::sync::CancellationToken;

pub(super) struct Leadership(Option<Elector>);

impl Leadership {
    pub(super) async fn new(blueprint: &Blueprint, connection: &Arc<Connection>) -> Self {
        let election = &blueprint.options.election;
        if election.standalone {
            return Self(None);
        }
        let home = connection.client().default_namespace().to_owned();
        let mut place =
            Place::new(election, &blueprint.names.operator, &blueprint.scope, &blueprint.options.share, &home);
        if election.priority > 0 && election.namespace.is_none() {
            place.follow_deployment(connection).await;
        }
        Self(Some(Elector::new(connection.clone(), election, place)))
    }

    pub(super) fn seat(&self) -> Option<Arc<Seat>> {
        self.0.as_ref().map(|elector| elector.seat.clone())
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
        let mut shutdown = pin!(shutdown.map(|()| tracing::info!("stopping")).fuse());
        let Some(mut elector) = self.0 else {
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
