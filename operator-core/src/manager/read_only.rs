//! An operator that has run its start-up handlers and filled its caches, but has no workers and stores nothing.

use super::{
    definition::OperatorDefinition,
    indexing::Indexing,
    provisions,
    watches::{Watches, follow, server_selector},
};
use crate::{
    cache::store::Store,
    client::connection::Connection,
    context::{cluster::Cluster, kind::KindContext},
    error::{OperatorError, fatal},
    invoke::code::Code,
};
use std::sync::Arc;
use tokio::task::JoinSet;

pub(crate) struct ReadOnly {
    pub(crate) cluster: Arc<Cluster>,
    /// Each handled kind, with its handlers' code.
    pub(crate) kinds: Vec<(Arc<KindContext>, Vec<Code>)>,
    _indexes: Vec<Arc<Indexing>>,
    _watches: JoinSet<()>,
}

impl ReadOnly {
    /// A kind that the cluster lacks has no objects. Any other cache that cannot be filled is an error.
    pub(crate) async fn start(
        definition: &OperatorDefinition,
        connection: &Arc<Connection>,
    ) -> Result<Self, OperatorError> {
        connection.store_nothing();
        provisions::check_states_and_indexes(definition)?;
        let mut global = definition.global(connection.clone());
        definition.start_up(&mut global).await?;
        let watches = Watches::new(definition);
        let indexes = Indexing::start(definition, &watches, &global, &None);
        let cluster = definition.cluster(connection.clone(), &global, &watches, None);
        // The installed CRD may be an older one, which would pause the kind if it were checked for the state's field.
        let mut tasks = watches.follow_all(definition, connection, |config| config.owned.is_none());
        let (mut stores, mut kinds) = (watches.stores.watched(), Vec::new());
        for kind in definition.discover(connection).await? {
            let (config, selector) = (&kind.kind_config, server_selector(definition, &kind.kind_config));
            let store = watches.find(&config.kind, &selector).cloned().unwrap_or_else(|| {
                let store = Store::new(config.kind.clone(), selector, &definition.scope.literal());
                follow(definition, connection, &store, Some(config), &mut tasks);
                stores.push(store.clone());
                store
            });
            kinds.push((KindContext::new(kind.kind_config, cluster.clone(), store, Default::default()), kind.code));
        }
        for store in stores {
            store.until_usable_or_failing().await;
            if let Some(problem) = store.problem(None).filter(|_| !store.is_unserved()) {
                return Err(fatal!("{problem}"));
            }
        }
        Ok(Self { cluster, kinds, _indexes: indexes, _watches: tasks })
    }
}
