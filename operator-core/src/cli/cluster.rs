//! How the commands that act on objects find them: by the names that kubectl takes.

use crate::{
    Operator,
    client::{
        connection::{Access, Connection},
        discovery,
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    config::kind::KindConfig,
    error::{OperatorError, fatal},
    explain,
    manager::definition::OperatorDefinition,
    object::{
        cached::{Key, Object},
        kind::KindRef,
    },
    text::listing,
};
use clap::Args;
use serde_json::{Value, json};
use std::sync::Arc;

/// A command's own arguments, and the choice of its cluster.
#[derive(Args)]
pub(super) struct OnCluster<T: Args> {
    #[command(flatten)]
    arguments: T,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", help_heading = "Cluster")]
    context: Option<String>,
}

impl<T: Args> OnCluster<T> {
    pub(super) fn choose_for(self, operator: &mut Operator) -> T {
        if let Some(context) = self.context {
            operator.options.access = Access::Context(context);
        }
        self.arguments
    }
}

pub(super) struct Connected {
    pub(super) connection: Arc<Connection>,
    pub(super) handled: Vec<Arc<KindConfig>>,
}

impl Connected {
    pub(super) async fn connect(definition: &OperatorDefinition) -> Result<Self, OperatorError> {
        let options = &definition.options;
        let connection = Connection::new(options.access.clone(), definition.names.clone(), &options.settings).await?;
        connection.check().await?;
        let handled = definition.discover(&connection).await?;
        Ok(Self { connection, handled: handled.into_iter().map(|kind| kind.kind_config).collect() })
    }

    pub(super) fn objects<'a>(&'a self, kind: &'a KindRef) -> Objects<'a> {
        Objects { connection: &self.connection, kind }
    }

    pub(super) async fn list(&self, kind: &KindRef, namespace: Option<&str>) -> Result<Vec<Arc<Object>>, ApiError> {
        let (kind, mut found) = (KindRef { metadata_only: true, ..kind.clone() }, Vec::new());
        self.objects(&kind).list(namespace, "", |object| found.push(object)).await.map(|_| found)
    }

    /// Finds a kind that has handlers.
    pub(super) async fn handled(&self, given: &str) -> Result<&Arc<KindConfig>, OperatorError> {
        let kinds: Vec<_> = self.handled.iter().map(|kind_config| kind_config.kind.clone()).collect();
        let kind = self.kind(&kinds, given).await?;
        self.handled
            .iter()
            .find(|kind_config| kind_config.kind == *kind)
            .ok_or_else(|| fatal!("{} has no handlers", kind.name()))
    }

    /// Finds a kind among `kinds` by any of the names that kubectl takes.
    pub(super) async fn kind<'a>(&self, kinds: &'a [KindRef], given: &str) -> Result<&'a KindRef, OperatorError> {
        let is_named = |kind: &&KindRef| {
            let qualified = format!("{}.{}", kind.name(), kind.resource.group);
            [kind.name(), &kind.resource.plural, &kind.id(), &qualified]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(given))
        };
        let mut found: Vec<_> = kinds.iter().filter(is_named).collect();
        if found.is_empty() {
            for kind in kinds {
                let listed =
                    discovery::resources(&self.connection, &kind.resource.api_version).await.unwrap_or_default();
                let mut short_names = listed
                    .iter()
                    .filter(|listed| listed.name == kind.resource.plural)
                    .flat_map(|listed| listed.short_names.iter().flatten());
                found.extend(short_names.any(|name| name == given).then_some(kind));
            }
        }
        match found[..] {
            [kind] => Ok(kind),
            [] => Err(fatal!(
                "this operator has no kind {given:?}. Its kinds are: {}",
                listing(kinds.iter().map(KindRef::name))
            )),
            _ => Err(fatal!(
                "{given:?} could be several kinds. Choose one of: {}",
                listing(found.iter().map(|kind| kind.id()))
            )),
        }
    }

    /// Finds an object of a handled kind by `KIND/NAME`.
    pub(super) async fn find(
        &self,
        given: &str,
        namespace: Option<&str>,
    ) -> Result<(Arc<KindConfig>, Key, Value), OperatorError> {
        let Some((kind, name)) = given.split_once('/').filter(|(_, name)| !name.is_empty()) else {
            let kinds = listing(self.handled.iter().map(|kind_config| kind_config.kind.name()));
            return Err(fatal!("{given:?} is not of the form KIND/NAME. The kinds are: {kinds}"));
        };
        let kind_config = self.handled(kind).await?;
        let (key, object) = self.object(&kind_config.kind, namespace, name).await?;
        Ok((kind_config.clone(), key, object))
    }

    /// Sets or removes an annotation, on this very object and not on a later one of its name.
    pub(super) async fn annotate(
        &self,
        config: &KindConfig,
        key: &Key,
        object: &Value,
        name: &str,
        value: Option<String>,
    ) -> Result<(), OperatorError> {
        let patch = json!({"metadata": {"uid": object["metadata"]["uid"], "annotations": {name: value}}});
        let marked = self.objects(&config.kind).merge(key, Endpoint::Main, &patch, false).await;
        marked.map(drop).map_err(|error| {
            fatal!("cannot mark {} {key}: {}", config.kind.name(), error.describe(config.is_sensitive()))
        })
    }

    pub(super) async fn object(
        &self,
        kind: &KindRef,
        namespace: Option<&str>,
        name: &str,
    ) -> Result<(Key, Value), OperatorError> {
        const MAX_NAMED: usize = 20;
        let client = self.connection.client();
        let key = Key::new(namespace.or(Some(client.default_namespace())).filter(|_| kind.namespaced), name);
        match explain::fetch(&self.connection, kind, &key).await {
            Ok(object) => Ok((key, object)),
            Err(error) if error.is(404) => {
                let everywhere = self.list(kind, None).await;
                let others = if everywhere.is_ok() { everywhere } else { self.list(kind, key.namespace()).await };
                let mut others =
                    others.map_err(|error| fatal!("cannot list {}: {error}. Is its CRD installed?", kind.id()))?;
                others.sort_by_key(|other| (other.key.name() != name, other.key.namespace() != key.namespace()));
                let more = others
                    .len()
                    .checked_sub(MAX_NAMED)
                    .filter(|more| *more > 0)
                    .map(|more| format!(", and {more} more"));
                let named = listing(others.iter().take(MAX_NAMED).map(|other| &other.key));
                Err(fatal!("there is no {} {key}. These exist: {named}{}", kind.name(), more.unwrap_or_default()))
            }
            Err(error) => Err(fatal!("cannot get {} {key}: {error}", kind.name())),
        }
    }
}

#[derive(Args)]
pub(super) struct Target {
    /// The object, like database/main
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the kubeconfig's]
    #[arg(short, long)]
    namespace: Option<String>,
}

impl Target {
    pub(super) async fn find(&self, cluster: &Connected) -> Result<(Arc<KindConfig>, Key, Value), OperatorError> {
        cluster.find(&self.object, self.namespace.as_deref()).await
    }
}
