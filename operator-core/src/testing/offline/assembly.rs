//! The engine's own parts around one handler, with caches that are filled by hand and no server behind them.

use super::server::Server;
use crate::{
    Operator,
    client::{
        connection::{Access, Connection},
        events::EventRecorder,
    },
    config::{handler::On, needs::Needs},
    context::kind::KindContext,
    error::{OperatorError, fatal},
    handler::{
        any::{AnyHandler, Item},
        registry::OPERATOR_CORE_HANDLERS,
    },
    manager::{indexing::Indexing, watches::Watches},
    object::cached::Scanned,
};
use std::sync::Arc;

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
        Item::Object(handler) if handler.config.has(|on| matches!(on, On::Create)) => {
            handler.config.ids().map(str::to_owned).collect()
        }
        _ => Vec::new(),
    };
    OPERATOR_CORE_HANDLERS.iter().flat_map(|registered| ids((registered.handler)())).collect()
}

/// Readies the kind of `operator`'s only handler. Its Events stay in the recorder.
pub(super) async fn serve(
    operator: &Operator,
    server: &Arc<Server>,
    recorder: &Arc<EventRecorder>,
) -> Result<Arc<KindContext>, OperatorError> {
    let definition = operator.definition()?;
    let (options, watches) = (&definition.options, Watches::new(&definition));
    let (access, objects) = (Access::Client(server.client()), server.objects.lock().clone());
    let global = definition.global(Connection::new(access, definition.names.clone(), &options.settings).await?);
    let recorder = Some(recorder.clone());
    let _indexes = Indexing::start(&definition, &watches, &global, &recorder);
    for store in &watches.stores.all {
        for object in objects.iter().filter(|object| object.kind.resource == store.kind.resource) {
            let text = object.value.to_string();
            let scanned = Scanned::new(&text).map_err(|error| fatal!("{} has unfit metadata: {error}", object.key))?;
            store.written(&Arc::new(scanned.into_object(&store.kind, &definition.names)));
        }
    }

    let kind = definition.kinds.first();
    let found = kind.and_then(|kind| watches.find(&kind.kind_config.kind, &Default::default()));
    let (kind, store) = kind.zip(found).ok_or_else(|| fatal!("the handler's kind has no cache"))?;
    let cluster = definition.cluster(global.connection.clone(), &global, &watches, recorder);
    Ok(KindContext::new(kind.kind_config.clone(), cluster, store.clone(), Default::default()))
}
