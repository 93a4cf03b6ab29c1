//! Puts the layers together, and runs them from start-up to shutdown.

pub(crate) mod access_review;
pub(crate) mod advice;
mod controllers;
pub(crate) mod definition;
mod discovery;
pub(crate) mod indexing;
mod leadership;
mod lifecycle;
pub(crate) mod monitor;
mod provisions;
pub(crate) mod rbac;
#[cfg(feature = "cli")]
pub(crate) mod read_only;
pub(crate) mod roles;
mod serving;
mod sharding;
mod validation;
pub(crate) mod watches;
mod webhooks;
mod workers;

use crate::{
    client::{connection::Connection, events::EventRecorder},
    error::OperatorError,
    extract::global::Global,
    serve::Server,
};
use controllers::ControllerSet;
use definition::OperatorDefinition;
use indexing::Indexing;
use leadership::Leadership;
use monitor::Monitor;
use rbac::Permissions;
use std::{sync::Arc, time::Duration};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use watches::Watches;
use webhooks::Webhooks;
use workers::Workers;

pub(crate) async fn run(
    mut definition: OperatorDefinition,
    monitor: Arc<Monitor>,
    shutdown: impl Future<Output = ()>,
) -> Result<(), OperatorError> {
    let server = serving::listen(&mut definition).await?;
    definition.check_is_not_empty()?;
    advice::advice(&definition).iter().for_each(|line| tracing::warn!("{line}"));
    provisions::check_states_and_indexes(&definition)?;
    let mut shutdown = std::pin::pin!(shutdown);
    let manager = tokio::select! {
        connected = Manager::connect(Arc::new(definition), server.as_ref()) => connected?,
        () = &mut shutdown => return Ok(()),
    };
    manager.run(server.as_ref(), &monitor, shutdown).await
}

/// An operator that has connected, and has run its start-up handlers.
struct Manager {
    definition: Arc<OperatorDefinition>,
    global: Global,
    leadership: Leadership,
    webhooks: Webhooks,
}

impl Manager {
    async fn connect(definition: Arc<OperatorDefinition>, server: Option<&Server>) -> Result<Self, OperatorError> {
        let options = &definition.options;
        let connection = Connection::new(options.access.clone(), definition.names.clone(), &options.settings).await?;
        server.iter().for_each(|server| connection.measure(server.metrics()));
        connection.check().await?;
        let leadership = Leadership::new(&definition, &connection).await?;
        let mut global = definition.global(connection);
        let webhooks = Webhooks::start(&definition, &global).await?;
        definition.start_up(&mut global).await?;
        Ok(Self { definition, global, leadership, webhooks })
    }

    async fn run(
        self,
        server: Option<&Server>,
        monitor: &Arc<Monitor>,
        shutdown: impl Future<Output = ()>,
    ) -> Result<(), OperatorError> {
        let Self { definition, global, leadership, webhooks } = self;
        let connection = &global.connection;
        let grants = Permissions::of(&definition, &connection.default_namespace()).grants;
        let _review =
            AbortOnDropHandle::new(tokio::spawn(access_review::report_missing_permissions(connection.clone(), grants)));
        let recorder = definition.options.settings.events.then(Arc::<EventRecorder>::default);
        let posting =
            recorder.clone().map(|recorder| AbortOnDropHandle::new(tokio::spawn(recorder.deliver(connection.clone()))));
        let (mut watches, has_led) = (Watches::new(&definition), CancellationToken::new());
        watches.leave_out_unread_data(&definition);
        if leadership.is_sharded() {
            sharding::filter_stores(&mut watches, &definition);
        }
        let _indexes = Indexing::start(&definition, &watches, &global, &recorder);
        let _watching = watches.start(&definition, connection, has_led.clone());

        let cluster = definition.cluster(leadership.fenced(connection), &global, &watches, recorder.clone());
        webhooks.set_dependencies(&cluster, &global);
        if let Some(server) = server {
            server.report_on(serving::sources(&definition, &global, &watches, monitor, leadership.election_status()));
        }
        tracing::info!(operator = definition.names.operator, handlers = definition.handlers.len(), "started");

        let start_workers = || {
            has_led.cancel();
            let workers = Workers::start(ControllerSet::new(definition.clone(), watches.clone(), cluster.clone()));
            monitor.follow(&workers.controllers);
            workers
        };
        leadership.run(&watches.stores.watched(), start_workers, shutdown).await?;

        definition.clean_up(&global).await;
        webhooks.stop().await;
        if let Some((recorder, posting)) = recorder.zip(posting) {
            recorder.close();
            let _ = tokio::time::timeout(Duration::from_secs(1), posting).await;
        }
        Ok(())
    }
}
