//! The commands that act on objects: `explain`, `retry` and `release`.

use super::print;
use crate::{
    api::{
        connection::Connection,
        error::ApiError,
        objects::{Endpoint, Objects},
    },
    engine::blueprint::Blueprint,
    explain,
    model::{
        document::State,
        error::{OperatorError, fatal},
        json,
        kind::KindRef,
        object::{Key, Object},
        retry::Retry,
        rules::Rules,
        text::listing,
    },
    plan::load::load,
};
use clap::Args;
use serde_json::{Value, json};
use std::sync::Arc;

#[derive(Args)]
pub(super) struct Target {
    /// The object, like database/main
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// Its namespace [default: the kubeconfig's]
    #[arg(short, long)]
    namespace: Option<String>,
}

#[derive(Args)]
pub(super) struct RetryCommand {
    #[command(flatten)]
    target: Target,
    /// The handler's id [default: all]
    id: Option<String>,
    /// Replace damaged or lost state by none. The object's create handlers run again
    #[arg(long, conflicts_with = "id")]
    as_new: bool,
}

#[derive(Args)]
pub(super) struct Release {
    /// One object, or with --all a kind
    #[arg(value_name = "KIND[/NAME]", required_unless_present = "all")]
    what: Option<String>,
    /// Release every object of the kind, or without one of all kinds, protected children included
    #[arg(long)]
    all: bool,
    /// The namespace [default: the kubeconfig's; with --all, every one]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Only say what would be released
    #[arg(long)]
    dry_run: bool,
}

struct Cluster {
    connection: Arc<Connection>,
    handled: Vec<Arc<Rules>>,
}

impl Cluster {
    async fn connect(blueprint: &Blueprint) -> Result<Self, OperatorError> {
        let options = &blueprint.options;
        let connection = Connection::new(options.access.clone(), blueprint.names.clone(), &options.settings).await?;
        connection.check().await?;
        let handled = blueprint.discover(&connection).await?;
        Ok(Self { connection, handled: handled.into_iter().map(|kind| kind.rules).collect() })
    }

    fn objects<'a>(&'a self, kind: &'a KindRef) -> Objects<'a> {
        Objects { connection: &self.connection, kind }
    }

    async fn list(&self, kind: &KindRef, namespace: Option<&str>) -> Result<Vec<Arc<Object>>, ApiError> {
        let (kind, mut found) = (KindRef { metadata_only: true, ..kind.clone() }, Vec::new());
        self.objects(&kind).list(namespace, "", |object| found.push(object)).await.map(|_| found)
    }

    /// Finds a kind among `kinds` by any of the names that kubectl takes.
    async fn kind<'a>(&self, kinds: &'a [KindRef], given: &str) -> Result<&'a KindRef, OperatorError> {
        let is_named = |kind: &&KindRef| {
            let qualified = format!("{}.{}", kind.name(), kind.resource.group);
            [kind.name(), &kind.resource.plural, &kind.id(), &qualified]
                .iter()
                .any(|name| name.eq_ignore_ascii_case(given))
        };
        let mut found: Vec<_> = kinds.iter().filter(is_named).collect();
        if found.is_empty() {
            for kind in kinds {
                let listed = crate::api::discovery::resources(&self.connection, &kind.resource.api_version)
                    .await
                    .unwrap_or_default();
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

    async fn object(&self, kind: &KindRef, namespace: Option<&str>, name: &str) -> Result<(Key, Value), OperatorError> {
        const MOST_NAMED: usize = 20;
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
                    .checked_sub(MOST_NAMED)
                    .filter(|more| *more > 0)
                    .map(|more| format!(", and {more} more"));
                let named = listing(others.iter().take(MOST_NAMED).map(|other| &other.key));
                Err(fatal!("there is no {} {key}. These exist: {named}{}", kind.name(), more.unwrap_or_default()))
            }
            Err(error) => Err(fatal!("cannot get {} {key}: {error}", kind.name())),
        }
    }
}

impl Target {
    async fn find(&self, cluster: &Cluster) -> Result<(Arc<Rules>, Key, Value), OperatorError> {
        let kinds: Vec<_> = cluster.handled.iter().map(|rules| rules.kind.clone()).collect();
        let Some((kind, name)) = self.object.split_once('/').filter(|(_, name)| !name.is_empty()) else {
            return Err(fatal!(
                "{:?} is not of the form KIND/NAME. The kinds are: {}",
                self.object,
                listing(kinds.iter().map(KindRef::name))
            ));
        };
        let kind = cluster.kind(&kinds, kind).await?;
        let (key, object) = cluster.object(kind, self.namespace.as_deref(), name).await?;
        let rules = cluster
            .handled
            .iter()
            .find(|rules| rules.kind == *kind)
            .ok_or_else(|| fatal!("{} has no handlers", kind.name()))?;
        Ok((rules.clone(), key, object))
    }

    pub(super) async fn explain(&self, blueprint: &Blueprint) -> Result<(), OperatorError> {
        let (rules, _, object) = self.find(&Cluster::connect(blueprint).await?).await?;
        print(&explain::explain(&rules, object, &blueprint.options.states))
    }
}

impl RetryCommand {
    pub(super) async fn run(&self, blueprint: &Blueprint) -> Result<(), OperatorError> {
        let cluster = Cluster::connect(blueprint).await?;
        let (rules, key, object) = self.target.find(&cluster).await?;
        let (kind, ids) = (rules.kind.name(), || rules.handlers.iter().map(|spec| &spec.id));
        if let Some(id) = self.id.as_ref().filter(|id| !ids().any(|known| known == *id)) {
            return Err(fatal!("{kind} has no handler {id:?}. Its handlers are: {}", listing(ids())));
        }
        let (request, said) = match (load(&rules, &object, None), self.as_new) {
            (Err(problem), false) => return Err(fatal!("{kind} {key} is parked: {problem}")),
            (Ok(_), true) => {
                return Err(fatal!(
                    "the state of {kind} {key} is neither damaged nor lost, so it is kept. Leave out --as-new"
                ));
            }
            (Err(_), true) => (Retry::AsNew, "will be handled as a new object".to_owned()),
            (Ok(loaded), false) => {
                let is_asked = |id: &&String| self.id.as_ref().is_none_or(|asked| asked == *id);
                let is_stopped = |id: &&String| {
                    let runs = loaded
                        .document
                        .handlers
                        .get(*id)
                        .into_iter()
                        .flat_map(|record| record.run.iter().chain(&record.cleanup));
                    runs.into_iter().any(|run| run.progress.state != State::Running)
                        || loaded.document.handlers.get(*id).is_some_and(|record| record.background.is_some())
                };
                let stopped: Vec<_> = ids().filter(is_asked).filter(is_stopped).collect();
                let said = match stopped[..] {
                    [] => {
                        "has nothing on record as failed or waiting; only level-triggered handlers run again".to_owned()
                    }
                    _ => format!("is marked, and the operator will start these over: {}", listing(stopped)),
                };
                (self.id.as_deref().map_or(Retry::All, Retry::Handler), said)
            }
        };
        let patch = json!({"metadata": {"uid": object["metadata"]["uid"], "annotations": {&rules.names.retry: request.to_annotation()}}});
        let marked = cluster.objects(&rules.kind).merge(&key, Endpoint::Main, &patch, false).await;
        marked.map_err(|error| fatal!("cannot mark {kind} {key}: {}", error.describe(rules.is_sensitive())))?;
        print(&format!("{kind} {key} {said}\n"))
    }
}

impl Release {
    pub(super) async fn run(&self, blueprint: &Blueprint) -> Result<(), OperatorError> {
        let cluster = Cluster::connect(blueprint).await?;
        let mut kinds: Vec<KindRef> = Vec::new();
        for kind in cluster
            .handled
            .iter()
            .map(|rules| &rules.kind)
            .chain(blueprint.specs().flat_map(|spec| &spec.needs.children))
        {
            if kinds.iter().all(|known| known.id() != kind.id()) {
                kinds.push(KindRef { metadata_only: true, ..kind.clone() });
            }
        }
        let (kind, name) = match self.what.as_deref().map(|what| (what, what.split_once('/'))) {
            None => (None, None),
            Some((_, Some((kind, name)))) => (Some(cluster.kind(&kinds, kind).await?), Some(name)),
            Some((kind, None)) => (Some(cluster.kind(&kinds, kind).await?), None),
        };
        if name.is_some() == self.all {
            return Err(fatal!("name one object as KIND/NAME, or all of them with --all"));
        }
        let (namespace, mut released) = (self.namespace.as_deref(), 0);
        // A namespace narrows the release, so it must not reach cluster-scoped objects unasked.
        let is_meant = |other: &&KindRef| kind.map_or(other.namespaced || namespace.is_none(), |kind| kind == *other);
        for kind in kinds.iter().filter(is_meant) {
            let objects = match name {
                Some(name) => vec![cluster.object(kind, namespace, name).await?],
                None => match cluster.list(kind, namespace).await {
                    Ok(listed) => {
                        listed.iter().filter_map(|object| Some((object.key.clone(), object.value().ok()?))).collect()
                    }
                    Err(error) if error.is(404) => Vec::new(),
                    Err(error) => return Err(fatal!("cannot list {}: {error}", kind.id())),
                },
            };
            for (key, object) in objects {
                let is_released = self.release(&cluster, kind, &key, object).await;
                if is_released.map_err(|error| {
                    fatal!("cannot release {} {key}: {}", kind.name(), error.describe(kind.is_secret()))
                })? {
                    print(&format!(
                        "{} {} {key}\n",
                        if self.dry_run { "would release" } else { "released" },
                        kind.name()
                    ))?;
                    released += 1;
                }
            }
        }
        if released == 0 { print("nothing there has this operator's finalizers\n") } else { Ok(()) }
    }

    /// Returns whether the object had any of our finalizers.
    async fn release(&self, cluster: &Cluster, kind: &KindRef, key: &Key, mut object: Value) -> Result<bool, ApiError> {
        let (names, uid) = (&cluster.connection.names, object["metadata"]["uid"].clone());
        let mut conflicts = 0;
        loop {
            let finalizers = json::items(&object["metadata"]["finalizers"]);
            let others: Vec<_> =
                finalizers.iter().filter(|name| **name != names.finalizer && **name != names.protection).collect();
            let is_held = others.len() < finalizers.len() && object["metadata"]["uid"] == uid;
            if !is_held || self.dry_run {
                return Ok(is_held);
            }
            let patch =
                json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"], "finalizers": others}});
            match cluster.objects(kind).merge(key, Endpoint::Main, &patch, false).await {
                Err(error) if error.is(409) && conflicts < 10 => {
                    object = explain::fetch(&cluster.connection, kind, key).await?
                }
                Err(error) if error.is(404) => return Ok(false),
                written => return written.map(|_| true),
            }
            conflicts += 1;
        }
    }
}
