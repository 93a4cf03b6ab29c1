//! Tells the health and metrics routes about this operator.

use super::{definition::OperatorDefinition, monitor::Monitor, watches::Watches};
use crate::{
    config::settings::Backoff,
    context::rollout::Counts,
    election::lease_client::ElectionStatus,
    error::OperatorError,
    extract::global::Global,
    handler::global::{GlobalHandler, Phase},
    metrics::Metrics,
    object::conditions::Health,
    serve::{
        Server,
        health::{HealthSources, Probe},
        runs,
    },
};
use std::sync::Arc;

/// Opens the port, if there is to be one, and has the handlers' attempts counted.
pub(super) async fn listen(definition: &mut OperatorDefinition) -> Result<Option<Server>, OperatorError> {
    let Some(address) = &definition.options.listen else { return Ok(None) };
    let server = Server::start(address, &definition.names.operator).await?;
    for kind_config in definition.kinds.iter().map(|handled| &handled.kind_config) {
        kind_config
            .handlers
            .iter()
            .for_each(|config| runs::announce(server.metrics(), kind_config.kind.name(), &config.id));
    }
    definition.options.observers.push(server.metrics().clone());
    Ok(Some(server))
}

pub(super) fn sources(
    definition: &OperatorDefinition,
    global: &Global,
    watches: &Watches,
    monitor: &Arc<Monitor>,
    election_status: Option<Arc<ElectionStatus>>,
) -> HealthSources {
    let settings = &definition.options.settings;
    // Well beyond the longest round of a watch that is silent or fails.
    let round = settings.request_timeout.saturating_mul(4).saturating_add(settings.watch_timeout);
    let stall_limit = round.saturating_add(Backoff::REQUESTS.longest).saturating_mul(2);
    let counted = monitor.clone();
    let count_objects = Box::new(move |metrics: &Metrics| count_objects(&counted, metrics));
    let (lasting, monitor) = (watches.stores.watched(), monitor.clone());
    let stores = move || {
        let mut stores = monitor.stores().unwrap_or_else(|| lasting.clone());
        stores.retain(|store| !store.is_absent());
        stores
    };
    let probes = definition.at(Phase::Probe).map(|handler| (handler.id.clone(), probe(handler, global))).collect();
    let has_webhooks = definition.has_webhooks();
    let cached = definition.webhook_needs().into_iter().flat_map(|needs| watches.stores.read_whole(needs));
    let indexed = watches.stores.indexes.iter().map(|(_, store)| store).chain(cached).cloned().collect();
    HealthSources {
        stores: Box::new(stores),
        count_objects,
        probes,
        election_status,
        has_webhooks,
        indexed,
        stall_limit,
    }
}

fn count_objects(monitor: &Monitor, metrics: &Metrics) {
    metrics.clear_objects();
    for controller in monitor.controllers() {
        let (config, healths) = (&controller.context.config, controller.healths());
        for health in Health::ALL {
            let count = healths.iter().filter(|other| **other == health).count();
            metrics.add_objects(config.kind.name(), &health.word(), count);
        }
        for rollout in controller.context.rollouts.iter() {
            let Counts { done, changing, queued } = rollout.counts();
            for (state, count) in [("done", done), ("changing", changing), ("queued", queued)] {
                metrics.add_rollout(config.kind.name(), &config.handlers[rollout.handler].id, state, count);
            }
        }
    }
}

fn probe(handler: &GlobalHandler, global: &Global) -> Probe {
    let shared = Arc::new((handler.clone(), global.clone()));
    Arc::new(move || {
        let shared = shared.clone();
        Box::pin(async move {
            let (handler, global) = &*shared;
            Ok(handler.attempt(global).await?.value)
        })
    })
}
