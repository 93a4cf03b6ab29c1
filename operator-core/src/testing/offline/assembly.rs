//! The engine's own parts around one handler, with caches that are filled by hand and no server behind them.

use super::TestObject;
use crate::{
    Operator,
    client::{
        connection::{Access, Connection},
        events::EventRecorder,
    },
    config::{handler::On, needs::Needs},
    context::{cluster::Cluster, kind::KindContext},
    error::{OperatorError, fatal},
    extract::global::Global,
    handler::{
        any::{AnyHandler, Item},
        registry::OPERATOR_CORE_HANDLERS,
    },
    manager::{indexing::Indexing, watches::Watches},
    object::cached::Scanned,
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
        Item::Object(handler) if handler.config.has(|on| matches!(on, On::Create)) => {
            handler.config.ids().map(str::to_owned).collect()
        }
        _ => Vec::new(),
    };
    OPERATOR_CORE_HANDLERS.iter().flat_map(|registered| ids((registered.handler)())).collect()
}

/// Readies the kind of `operator`'s only handler. Its Events stay in `poster`.
pub(super) async fn serve(
    operator: &Operator,
    objects: &[TestObject],
    recorder: &Arc<EventRecorder>,
) -> Result<Arc<KindContext>, OperatorError> {
    let definition = operator.definition()?;
    let (options, watches) = (&definition.options, Watches::new(&definition));
    for store in &watches.stores.all {
        for test_object in objects.iter().filter(|test_object| test_object.kind.resource == store.kind.resource) {
            let text = test_object.value.to_string();
            let scanned =
                Scanned::new(&text).map_err(|error| fatal!("{} has unfit metadata: {error}", test_object.key))?;
            store.written(&Arc::new(scanned.into_object(&store.kind, &definition.names)));
        }
    }

    let refuse = async |_: http::Request<Body>| Err::<http::Response<Body>, _>(NO_SERVER);
    let access = Access::Client(kube::Client::new(tower::service_fn(refuse), super::NAMESPACE));
    let connection = Connection::new(access, definition.names.clone(), &options.settings).await?;
    let mut global = Global { states: options.states.clone(), connection };
    definition.indexes.iter().for_each(|(index, _)| (index.add_table)(&mut global.states));
    let recorder = Some(recorder.clone());
    Indexing::start(&definition, &watches, &global, &recorder);

    let handled = definition.kinds.first();
    let found = handled.and_then(|handled| watches.find(&handled.kind_config.kind, &Default::default()));
    let (handled, store) = handled.zip(found).ok_or_else(|| fatal!("the handler's kind has no cache"))?;
    let cluster = Cluster {
        connection: global.connection,
        settings: options.settings.clone(),
        states: global.states,
        stores: watches.stores.clone(),
        scope: definition.scope.clone(),
        sensitive: Vec::new(),
        recorder,
        observers: Vec::new(),
        stopping: Default::default(),
        aborting: Default::default(),
        tasks: Default::default(),
    };
    Ok(Arc::new(KindContext {
        kind_config: handled.kind_config.clone(),
        cluster: Arc::new(cluster),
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
