//! What a definition becomes at run time, and its handlers that have no object.

use super::{definition::OperatorDefinition, watches::Watches};
use crate::{
    client::{connection::Connection, events::EventRecorder},
    config::policy::Errors,
    context::cluster::Cluster,
    controller::wakers::Wakers,
    crd,
    error::{OperatorError, fatal},
    extract::global::Global,
    handler::global::{GlobalHandler, GlobalOutput, Phase},
    state::document::{Progress, State},
    time,
};
use std::sync::Arc;
use tracing::Instrument;

impl OperatorDefinition {
    /// With the builder's states and empty indexes. The start-up handlers add their states.
    pub(crate) fn global(&self, connection: Arc<Connection>) -> Global {
        let mut global = Global { states: self.options.states.clone(), connection, cluster: None, namespace: None };
        global.states.insert(Arc::new(Wakers::default()));
        self.indexes.iter().for_each(|(index, _)| (index.add_table)(&mut global.states));
        global
    }

    pub(crate) fn cluster(
        &self,
        connection: Arc<Connection>,
        global: &Global,
        watches: &Watches,
        recorder: Option<Arc<EventRecorder>>,
    ) -> Arc<Cluster> {
        let options = &self.options;
        Arc::new(Cluster {
            connection,
            stores: watches.stores.clone(),
            is_sharded: watches.is_sharded,
            recorder,
            settings: options.settings.clone(),
            states: global.states.clone(),
            scope: self.scope.clone(),
            sensitive: options.kinds.iter().filter(|(_, kind)| kind.sensitive).map(|(id, _)| id.clone()).collect(),
            observers: options.observers.clone(),
            owned: crd::owned_statuses(&self.crds).into(),
            warnings: Default::default(),
        })
    }

    pub(crate) fn at(&self, phase: Phase) -> impl Iterator<Item = &GlobalHandler> {
        self.globals.iter().filter(move |handler| handler.phase == phase)
    }

    /// Runs the start-up handlers in order, and adds the states that they return.
    pub(super) async fn start_up(&self, global: &mut Global) -> Result<(), OperatorError> {
        for handler in self.at(Phase::Startup) {
            match self.run_with_retries(handler, global).await {
                Ok(provided) => global.states = std::mem::take(&mut global.states).and(provided.states),
                Err(message) if handler.policy.errors == Errors::Ignore && handler.provides.is_empty() => {
                    tracing::warn!(handler = handler.id, "failed, which is ignored: {message}");
                }
                Err(message) => {
                    return Err(fatal!("the start-up handler {} ({}) failed: {message}", handler.id, handler.source));
                }
            }
        }
        Ok(())
    }

    /// Runs every cleanup handler, whatever becomes of the others.
    pub(super) async fn clean_up(&self, global: &Global) {
        let limit = self.options.settings.shutdown_timeout;
        for handler in self.at(Phase::Cleanup) {
            let ended = tokio::time::timeout(limit, self.run_with_retries(handler, global)).await;
            if let Err(message) = ended.unwrap_or_else(|_| Err(format!("timed out after {}", time::show(limit)))) {
                tracing::error!(handler = handler.id, "the cleanup failed: {message}");
            }
        }
    }

    async fn run_with_retries(&self, handler: &GlobalHandler, global: &Global) -> Result<GlobalOutput, String> {
        let span = tracing::error_span!(target: "operator_core::handling", "handling", handler = handler.id);
        let mut progress = Progress::new(time::now());
        loop {
            let error = match handler.attempt(global).instrument(span.clone()).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            handler.policy.record_failure(
                &mut progress,
                &error,
                &self.options.settings.backoff,
                time::now(),
                fastrand::f64(),
            );
            let Some(next) = progress.next else { return Err(progress.message) };
            match progress.state {
                State::Waiting => tracing::info!(parent: &span, "waiting: {}", progress.message),
                _ => {
                    tracing::warn!(parent: &span, attempt = progress.failures, "failed, and runs again: {}", progress.message)
                }
            }
            tokio::time::sleep_until(time::instant(next)).await;
        }
    }
}
