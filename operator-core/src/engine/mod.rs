//! Puts the layers together: watch → cache → queue → plan → run → write.

pub(crate) mod blueprint;
mod checks;
mod controller;
mod dynamic;
pub(crate) mod indexing;
mod leadership;
mod lifecycle;
pub(crate) mod monitor;
mod mourner;
mod review;
pub(crate) mod rights;
mod serving;
mod slot;
mod term;
pub(crate) mod watches;
mod webhooks;

use crate::{
    api::{connection::Connection, events::Poster},
    extract::global::Global,
    model::error::{OperatorError, fatal},
    run::env::Env,
};
use blueprint::Blueprint;
use leadership::Leadership;
use monitor::Monitor;
use std::{sync::Arc, time::Duration};
use term::Working;
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use watches::Watches;

pub(crate) async fn run(
    mut blueprint: Blueprint,
    monitor: Arc<Monitor>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let server = serving::listen(&mut blueprint).await?;
    let blueprint = Arc::new(blueprint);
    let options = &blueprint.options;
    if blueprint.handlers.is_empty()
        && blueprint.globals.is_empty()
        && blueprint.indexes.is_empty()
        && !blueprint.has_webhooks()
    {
        return Err(fatal!(
            "the operator has no handlers. Put an attribute like #[on_create] on a function; if the handlers are in a \
             library crate, add `use that_crate as _;` so that it is linked"
        ));
    }
    checks::check_supplies(&blueprint)?;
    let mut shutdown = std::pin::pin!(shutdown);
    let connecting = async {
        let connection = Connection::new(options.access.clone(), blueprint.names.clone(), &options.settings).await?;
        server.iter().for_each(|server| connection.measure(server.metrics()));
        connection.check().await?;
        let leadership = Leadership::new(&blueprint, &connection).await?;
        let mut global = Global { states: options.states.clone(), connection };
        blueprint.indexes.iter().for_each(|(index, _)| (index.add_table)(&mut global.states));
        let webhooks = webhooks::Webhooks::start(&blueprint, &global).await?;
        blueprint.start_up(&mut global).await.map(|()| (global, leadership, webhooks))
    };
    let (global, leadership, webhooks) = tokio::select! {
        connected = connecting => connected?,
        () = &mut shutdown => return Ok(()),
    };
    let connection = global.connection.clone();
    let grants = rights::Rights::of(&blueprint, connection.client().default_namespace()).grants;
    let _reviewing = AbortOnDropHandle::new(tokio::spawn(review::name_missing_rights(connection.clone(), grants)));
    let watches = Watches::new(&blueprint);
    let has_begun = CancellationToken::new();
    let _watching = watches.start(&blueprint, &connection, has_begun.clone());
    let poster = options.settings.events.then(Arc::<Poster>::default);
    let posting = poster.clone().map(|poster| AbortOnDropHandle::new(tokio::spawn(poster.deliver(connection.clone()))));
    let _indexing = indexing::Indexing::start(&blueprint, &watches, &global, &poster);
    webhooks.supply(&blueprint, &watches, &global);
    let guarded = leadership.guard(&connection);
    let env = || Env {
        connection: guarded.clone(),
        settings: options.settings.clone(),
        states: global.states.clone(),
        stores: watches.stores.clone(),
        scope: blueprint.scope.clone(),
        sensitive: options.kinds.iter().filter(|(_, kind)| kind.sensitive).map(|(id, _)| id.clone()).collect(),
        poster: poster.clone(),
        observers: options.observers.clone(),
        stopping: CancellationToken::new(),
        aborting: CancellationToken::new(),
        tasks: TaskTracker::new(),
    };
    let begin = || {
        has_begun.cancel();
        let working = Working::begin(&blueprint, &watches, env());
        *monitor.term.lock() = Arc::downgrade(&working.term);
        working
    };
    if let Some(server) = &server {
        server.report_on(serving::subject(&blueprint, &global, &watches, &monitor, leadership.seat()));
    }
    tracing::info!(operator = blueprint.names.operator, handlers = blueprint.handlers.len(), "started");

    leadership.run(&watches.stores.all, begin, shutdown).await?;
    blueprint.clean_up(&global).await;
    webhooks.stop().await;
    if let Some((poster, posting)) = poster.zip(posting) {
        poster.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), posting).await;
    }
    Ok(())
}
