//! Puts the layers together: watch → cache → queue → plan → run → write.

mod access_review;
pub(crate) mod definition;
mod discovery;
pub(crate) mod indexing;
mod leadership;
mod lifecycle;
pub(crate) mod monitor;
pub(crate) mod rbac;
mod serving;
mod validation;
pub(crate) mod watches;
mod webhooks;
mod workers;

use crate::{
    client::{connection::Connection, events::EventRecorder},
    context::cluster::Cluster,
    error::{OperatorError, fatal},
    extract::global::Global,
};
use definition::OperatorDefinition;
use leadership::Leadership;
use monitor::Monitor;
use std::{sync::Arc, time::Duration};
use tokio_util::{
    sync::CancellationToken,
    task::{AbortOnDropHandle, TaskTracker},
};
use watches::Watches;
use workers::Workers;

pub(crate) async fn run(
    mut definition: OperatorDefinition,
    monitor: Arc<Monitor>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let server = serving::listen(&mut definition).await?;
    let definition = Arc::new(definition);
    let options = &definition.options;
    if definition.handlers.is_empty()
        && definition.globals.is_empty()
        && definition.indexes.is_empty()
        && !definition.has_webhooks()
    {
        return Err(fatal!(
            "the operator has no handlers. Put an attribute like #[on_create] on a function; if the handlers are in a \
             library crate, add `use that_crate as _;` so that it is linked"
        ));
    }
    validation::check_states_and_indexes(&definition)?;
    let mut shutdown = std::pin::pin!(shutdown);
    let connecting = async {
        let connection = Connection::new(options.access.clone(), definition.names.clone(), &options.settings).await?;
        server.iter().for_each(|server| connection.measure(server.metrics()));
        connection.check().await?;
        let leadership = Leadership::new(&definition, &connection).await?;
        let mut global = Global { states: options.states.clone(), connection };
        definition.indexes.iter().for_each(|(index, _)| (index.add_table)(&mut global.states));
        let webhooks = webhooks::Webhooks::start(&definition, &global).await?;
        definition.start_up(&mut global).await.map(|()| (global, leadership, webhooks))
    };
    let (global, leadership, webhooks) = tokio::select! {
        connected = connecting => connected?,
        () = &mut shutdown => return Ok(()),
    };
    let connection = global.connection.clone();
    let grants = rbac::Permissions::of(&definition, connection.client().default_namespace()).grants;
    let _reviewing =
        AbortOnDropHandle::new(tokio::spawn(access_review::report_missing_permissions(connection.clone(), grants)));
    let watches = Watches::new(&definition);
    let has_begun = CancellationToken::new();
    let _watching = watches.start(&definition, &connection, has_begun.clone());
    let recorder = options.settings.events.then(Arc::<EventRecorder>::default);
    let posting =
        recorder.clone().map(|recorder| AbortOnDropHandle::new(tokio::spawn(recorder.deliver(connection.clone()))));
    let _indexing = indexing::Indexing::start(&definition, &watches, &global, &recorder);
    webhooks.supply(&definition, &watches, &global);
    let guarded = leadership.guard(&connection);
    let cluster = || Cluster {
        connection: guarded.clone(),
        settings: options.settings.clone(),
        states: global.states.clone(),
        stores: watches.stores.clone(),
        scope: definition.scope.clone(),
        sensitive: options.kinds.iter().filter(|(_, kind)| kind.sensitive).map(|(id, _)| id.clone()).collect(),
        recorder: recorder.clone(),
        observers: options.observers.clone(),
        stopping: CancellationToken::new(),
        aborting: CancellationToken::new(),
        tasks: TaskTracker::new(),
    };
    let begin = || {
        has_begun.cancel();
        let working = Workers::begin(&definition, &watches, cluster());
        *monitor.term.lock() = Arc::downgrade(&working.term);
        working
    };
    if let Some(server) = &server {
        server.report_on(serving::sources(&definition, &global, &watches, &monitor, leadership.election_status()));
    }
    tracing::info!(operator = definition.names.operator, handlers = definition.handlers.len(), "started");

    leadership.run(&watches.stores.all, begin, shutdown).await?;
    definition.clean_up(&global).await;
    webhooks.stop().await;
    if let Some((recorder, posting)) = recorder.zip(posting) {
        recorder.close();
        let _ = tokio::time::timeout(Duration::from_secs(1), posting).await;
    }
    Ok(())
}
