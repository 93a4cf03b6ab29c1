//! The engine's own parts around one handler, with caches that are filled by hand and no server behind them.

use super::Seed;
use crate::{
    Operator,
    api::{
        connection::{Access, Connection},
        events::Poster,
    },
    engine::{indexing::Indexing, watches::Watches},
    extract::global::Global,
    handler::{AnyHandler, Item, registry::OPERATOR_CORE_HANDLERS},
    model::{
        error::{OperatorError, fatal},
        needs::Needs,
        object::Scanned,
        spec::On,
    },
    run::{env::Env, served::Served},
};
use kube::client::Body;
use std::sync::Arc;

const NO_SERVER: &str = "an `Offline` test has none, so test this with `Harness`";

/// The `#[index]` functions behind the indexes that a handler takes.
pub(super) fn indexes_for(needs: &Needs) -> impl Iterator<Item = AnyHandler> {
    let is_taken = |handler: &AnyHandler| match &handler.item {
        Item::Index(index) => needs.indexes.iter().any(|(table, _)| *table == index.table),
        _ => false,
    };
    OPERATOR_CORE_HANDLERS.iter().map(|registered| (registered.handler)()).filter(is_taken)
}

/// The ids of the program's create handlers.
pub(super) fn creators() -> Vec<String> {
    let ids = |handler: AnyHandler| match handler.item {
        Item::Object(handler) if handler.spec.has(|on| matches!(on, On::Create)) => {
            handler.spec.ids().map(str::to_owned).collect()
        }
        _ => Vec::new(),
    };
    OPERATOR_CORE_HANDLERS.iter().flat_map(|registered| ids((registered.handler)())).collect()
}

/// Readies the kind of `operator`'s only handler. Its Events stay in `poster`.
pub(super) async fn serve(
    operator: &Operator,
    seeds: &[Seed],
    poster: &Arc<Poster>,
) -> Result<Arc<Served>, OperatorError> {
    let blueprint = operator.blueprint()?;
    let (options, watches) = (&blueprint.options, Watches::new(&blueprint));
    for store in &watches.stores.all {
        for seed in seeds.iter().filter(|seed| seed.kind.resource == store.kind.resource) {
            let text = seed.value.to_string();
            let scanned = Scanned::new(&text).map_err(|error| fatal!("{} has unfit metadata: {error}", seed.key))?;
            store.written(&Arc::new(scanned.into_object(&store.kind, &blueprint.names)));
        }
    }

    let refuse = async |_: http::Request<Body>| Err::<http::Response<Body>, _>(NO_SERVER);
    let access = Access::Client(kube::Client::new(tower::service_fn(refuse), super::NAMESPACE));
    let connection = Connection::new(access, blueprint.names.clone(), &options.settings).await?;
    let mut global = Global { states: options.states.clone(), connection };
    blueprint.indexes.iter().for_each(|(index, _)| (index.add_table)(&mut global.states));
    let poster = Some(poster.clone());
    Indexing::start(&blueprint, &watches, &global, &poster);

    let handled = blueprint.kinds.first();
    let found = handled.and_then(|handled| watches.find(&handled.rules.kind, &Default::default()));
    let (handled, store) = handled.zip(found).ok_or_else(|| fatal!("the handler's kind has no cache"))?;
    let env = Env {
        connection: global.connection,
        settings: options.settings.clone(),
        states: global.states,
        stores: watches.stores.clone(),
        scope: blueprint.scope.clone(),
        sensitive: Vec::new(),
        poster,
        observers: Vec::new(),
        stopping: Default::default(),
        aborting: Default::default(),
        tasks: Default::default(),
    };
    Ok(Arc::new(Served {
        rules: handled.rules.clone(),
        env: Arc::new(env),
        store: store.clone(),
        code: handled.code.clone(),
        child_stores: Vec::new(),
        needed: Vec::new(),
        heirs: Default::default(),
        outage: Default::default(),
        announced_children: Default::default(),
        said: Default::default(),
    }))
}
