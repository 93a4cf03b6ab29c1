//! The `release` command.

use super::{cluster::Connected, output::print};
use crate::{
    client::{error::ApiError, objects::Endpoint},
    error::{OperatorError, fatal},
    manager::definition::OperatorDefinition,
    object::{
        cached::{Key, Object},
        kind::KindRef,
        metadata::removing_finalizers,
    },
    plan::load::load,
    time,
};
use clap::Args;
use serde_json::Value;
use std::{collections::BTreeSet, sync::Arc};

const MAX_TRIES: usize = 10;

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

impl Release {
    pub(super) async fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let cluster = Connected::connect(definition).await?;
        let mut kinds: Vec<KindRef> = Vec::new();
        for kind in cluster
            .handled
            .iter()
            .map(|kind_config| &kind_config.kind)
            .chain(definition.handler_configs().flat_map(|handler| &handler.needs.children))
        {
            if kinds.iter().all(|known| known.id() != kind.id()) {
                kinds.push(KindRef { metadata_only: true, ..kind.clone() });
            }
        }
        if self.all && self.what.is_none() {
            add_tracked_kinds(&cluster, &mut kinds, self.namespace.as_deref()).await;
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
                        listed.iter().map(|object| (object.key.clone(), object.value_within_limit().0)).collect()
                    }
                    Err(error) if error.is(404) => Vec::new(),
                    Err(error) => return Err(fatal!("cannot list {}: {error}", kind.id())),
                },
            };
            for (key, object) in objects {
                let (name, is_secret) = (kind.name(), kind.is_secret());
                let refused = |error: ApiError| fatal!("cannot release {name} {key}: {}", error.describe(is_secret));
                if self.release(&cluster, kind, &key, object).await.map_err(refused)? {
                    print(&format!("{} {name} {key}\n", if self.dry_run { "would release" } else { "released" }))?;
                    released += 1;
                }
            }
        }
        if released == 0 { print("nothing there has this operator's finalizers\n") } else { Ok(()) }
    }

    /// Returns whether the object had any of our finalizers.
    async fn release(
        &self,
        cluster: &Connected,
        kind: &KindRef,
        key: &Key,
        mut object: Value,
    ) -> Result<bool, ApiError> {
        let (names, uid) = (&cluster.connection.names, object["metadata"]["uid"].clone());
        for _ in 0..MAX_TRIES {
            let patch = removing_finalizers(&object, &[&names.finalizer, &names.protection]);
            let Some(patch) = patch.filter(|_| object["metadata"]["uid"] == uid) else { return Ok(false) };
            if self.dry_run {
                return Ok(true);
            }
            match cluster.objects(kind).merge(key, Endpoint::Main, &patch, false).await {
                Err(error) if error.is(409) => {
                    let Some(newer) = cluster.objects(kind).get(key).await? else { return Ok(false) };
                    object = newer.value()?;
                }
                Err(error) if error.is(404) => return Ok(false),
                written => return written.map(|_| true),
            }
        }
        Err(ApiError::Contended)
    }
}

/// Adds the kinds of the children that another build of the operator has protected. Their parents' state names them.
async fn add_tracked_kinds(cluster: &Connected, kinds: &mut Vec<KindRef>, namespace: Option<&str>) {
    for config in &cluster.handled {
        let mut tracked = BTreeSet::new();
        let note = |parent: Arc<Object>| {
            let loaded = load(config, &parent.value_within_limit().0, Default::default(), time::now());
            tracked.extend(loaded.into_iter().flat_map(|loaded| loaded.document.kinds));
        };
        // The release itself reports a kind that cannot be listed.
        let _ = cluster.objects(&config.kind).list(namespace.filter(|_| config.kind.namespaced), "", note).await;
        for kind in tracked.iter().filter_map(|kind| KindRef::from_stored(kind)) {
            if kinds.iter().all(|known| known.id() != kind.id()) {
                kinds.push(KindRef { metadata_only: true, ..kind });
            }
        }
    }
}
