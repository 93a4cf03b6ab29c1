//! Tells the health and metrics routes about this operator.

use super::blueprint::Blueprint;
use crate::{
    cache::store::Store,
    lease::elector::Seat,
    model::{error::OperatorError, settings::Backoff, values::Values},
    serve::{Server, Subject, runs},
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
    states: &Values,
    stores: impl Fn() -> Vec<Arc<Store>> + Send + Sync + 'static,
    seat: Option<Arc<Seat>>,
) -> Subject {
    let settings = &blueprint.options.settings;
    // Well beyond the longest round of a watch that is silent or fails.
    let round = settings.request_timeout.saturating_mul(4).saturating_add(settings.watch_timeout);
    let stall_limit = round.saturating_add(Backoff::REQUESTS.longest).saturating_mul(2);
    let _ = states;
    Subject { stores: Box::new(stores), probes: Vec::new(), seat, stall_limit }
}
