//! Tells the health and metrics routes about this operator.

use super::{blueprint::Blueprint, monitor::Monitor, watches::Watches};
use crate::{
    extract::global::Global,
    handler::global::{GlobalHandler, Moment},
    lease::elector::Seat,
    model::{error::OperatorError, settings::Backoff},
    serve::{Probe, Server, Subject, runs},
};
use std::sync::Arc;

/// Opens the port, if there is to be one, and has the handlers' attempts counted.
pub(super) async fn listen(blueprint: &mut Blueprint) -> Result<Option<Server>, OperatorError> {
    let Some(address) = &blueprint.options.listen else { return Ok(None) };
    let server = Server::start(address, &blueprint.names.operator).await?;
    for rules in blueprint.kinds.iter().map(|handled| &handled.rules) {
        rules.handlers.iter().for_each(|spec| runs::announce(server.metrics(), rules.kind.name(), &spec.id));
    }
    blueprint.options.observers.push(server.metrics().clone());
    Ok(Some(server))
}

pub(super) fn subject(
    blueprint: &Blueprint,
    global: &Global,
    watches: &Watches,
    monitor: &Arc<Monitor>,
    seat: Option<Arc<Seat>>,
) -> Subject {
    let settings = &blueprint.options.settings;
    // Well beyond the longest round of a watch that is silent or fails.
    let round = settings.request_timeout.saturating_mul(4).saturating_add(settings.watch_timeout);
    let stall_limit = round.saturating_add(Backoff::REQUESTS.longest).saturating_mul(2);
    let (lasting, monitor) = (watches.stores.all.clone(), monitor.clone());
    // Kinds that are discovered have stores only during a term.
    let stores = move || {
        let term = monitor.term.lock().upgrade();
        term.map_or_else(|| lasting.clone(), |term| Monitor::stores(&term))
    };
    let probes = blueprint.at(Moment::Probe).map(|handler| (handler.id.clone(), probe(handler, global))).collect();
    Subject { stores: Box::new(stores), probes, seat, stall_limit }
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
