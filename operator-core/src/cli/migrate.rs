//! The `migrate` command.

use super::{cluster::Connected, output::print, progress::Progress};
use crate::{
    client::{error::ApiError, objects::Endpoint},
    error::{OperatorError, fatal},
    manager::{access_review::missing_permissions, definition::OperatorDefinition, rbac::migration},
    object::{cached::Key, json, kind::KindRef},
    preview::installation::crd_url,
    text::listing,
};
use clap::Args;
use futures::{StreamExt, stream};
use kube::core::{
    Request,
    params::{Patch, PatchParams},
};
use serde_json::{Value, json};

const MAX_TRIES: usize = 10;
const MAX_NAMED: usize = 10;
const PARALLEL_OBJECTS: usize = 8;

#[derive(Args)]
pub(super) struct Migrate {
    /// Only this kind [default: all whose CRD the operator owns]
    #[arg(value_name = "KIND")]
    kind: Option<String>,
}

impl Migrate {
    pub(super) async fn run(&self, definition: &OperatorDefinition) -> Result<(), OperatorError> {
        let (cluster, wanted) = (Connected::connect(definition).await?, definition.definitions()?);
        let is_stored = |kind: &&KindRef| {
            wanted
                .iter()
                .any(|crd| crd["metadata"]["name"] == kind.id() && storage_version(crd) == kind.resource.version)
        };
        let mut kinds: Vec<_> = definition.crds.iter().map(|crd| &crd.kind).filter(is_stored).cloned().collect();
        if kinds.is_empty() {
            return Err(fatal!("this operator owns no CRD, so it has nothing to migrate"));
        }
        if let Some(given) = &self.kind {
            kinds = vec![cluster.kind(&kinds, given).await?.clone()];
        }
        // All checks come before the first write.
        let mut outdated = Vec::new();
        for kind in &kinds {
            let crd = installed(&cluster, kind).await?;
            if json::items(&crd["spec"]["versions"]).len() == 1 {
                print(&format!("{} has only {}\n", kind.name(), kind.resource.version))?;
                continue;
            }
            let missing = missing_permissions(&cluster.connection, migration(kind)).await;
            let missing = missing.map_err(|error| fatal!("cannot check the rights for it: {error}"))?;
            if !missing.is_empty() {
                return Err(fatal!(
                    "migrating {} needs these rights in the whole cluster: {}",
                    kind.name(),
                    listing(missing)
                ));
            }
            outdated.push((kind, crd));
        }
        for (kind, crd) in outdated {
            let count = rewrite_all(&cluster, kind).await?;
            trim(&cluster, kind, &crd).await?;
            let (name, version) = (kind.name(), &kind.resource.version);
            print(&format!("{name}: all {count} are stored as {version}, so the other versions can be dropped\n"))?;
        }
        Ok(())
    }
}

fn storage_version(crd: &Value) -> &str {
    let stored = json::items(&crd["spec"]["versions"]).iter().find(|version| version["storage"] == true);
    stored.map_or("", |version| json::text(&version["name"]))
}

/// The CRD in the cluster, if it stores the version of `kind`.
async fn installed(cluster: &Connected, kind: &KindRef) -> Result<Value, OperatorError> {
    let (id, version) = (kind.id(), &kind.resource.version);
    let crd: Value =
        cluster.connection.get(&crd_url(&id)).await.map_err(|error| fatal!("cannot get the CRD {id}: {error}"))?;
    match storage_version(&crd) {
        stored if stored == version => Ok(crd),
        stored => Err(fatal!(
            "the installed CRD {id} stores {stored}, and this build {version}. Apply the output of `crd` first"
        )),
    }
}

/// Returns how many objects there are. One that fails does not stop the others.
async fn rewrite_all(cluster: &Connected, kind: &KindRef) -> Result<usize, OperatorError> {
    let objects = cluster.list(kind, None).await.map_err(|error| {
        fatal!("cannot list {}: {error}. If its versions need a webhook, the operator has to run", kind.id())
    })?;
    let (mut progress, mut failures) = (Progress::new(kind.name(), objects.len()), Vec::new());
    let rewrites = objects.iter().map(async |object| (&object.key, rewrite(cluster, kind, &object.key).await));
    let mut rewrites = stream::iter(rewrites).buffered(PARALLEL_OBJECTS);
    while let Some((key, result)) = rewrites.next().await {
        // The server quotes the values that it refuses, and the kind may be a sensitive one.
        let is_sensitive = cluster.handled.iter().any(|config| config.kind.id() == kind.id() && config.is_sensitive());
        failures.extend(result.err().map(|error| format!("\n  {key}: {}", error.describe(is_sensitive))));
        progress.advance();
    }
    match failures.len() {
        0 => Ok(objects.len()),
        failed => Err(fatal!(
            "{failed} of {} {} could not be rewritten, so the old versions have to stay. Put that right, and run this again:{}",
            objects.len(),
            kind.resource.plural,
            failures[..failed.min(MAX_NAMED)].concat()
        )),
    }
}

/// A write that changes nothing makes the server store the object anew, if it is in another version.
async fn rewrite(cluster: &Connected, kind: &KindRef, key: &Key) -> Result<(), ApiError> {
    let objects = cluster.objects(kind);
    for _ in 0..MAX_TRIES {
        let Some((_, object)) = objects.get_whole(key).await? else { return Ok(()) };
        let mut patch = json!({"metadata": {"resourceVersion": object["metadata"]["resourceVersion"]}});
        // The server refuses every apply to an object whose `managedFields` name a version that is gone.
        let mut entries = json::items(&object["metadata"]["managedFields"]).to_vec();
        entries.iter_mut().for_each(|entry| entry["apiVersion"] = kind.resource.api_version.clone().into());
        if entries != json::items(&object["metadata"]["managedFields"]) {
            patch["metadata"]["managedFields"] = entries.into();
        }
        match objects.merge(key, Endpoint::Main, &patch, false).await {
            Err(error) if error.is(409) || error.is(404) => {}
            written => return written.map(drop),
        }
    }
    Err(ApiError::Contended)
}

/// Takes the other versions out of `storedVersions`. `before` is the CRD as it was when the rewriting began.
async fn trim(cluster: &Connected, kind: &KindRef, before: &Value) -> Result<(), OperatorError> {
    let (id, now) = (kind.id(), installed(cluster, kind).await?);
    // It may have stored another version for a time. A new certificate for the webhook is no such change.
    if ["/metadata/uid", "/spec/versions", "/status/storedVersions"]
        .iter()
        .any(|path| now.pointer(path) != before.pointer(path))
    {
        return Err(fatal!("the CRD {id} has changed meanwhile, so the old versions have to stay. Run this again"));
    }
    let patch = json!({
    "metadata": {"resourceVersion": now["metadata"]["resourceVersion"]},
    "status": {"storedVersions": [kind.resource.version]},
    });
    let request = Request::new(crd_url("").trim_end_matches('/')).patch_subresource(
        "status",
        &id,
        &PatchParams::default(),
        &Patch::Merge(patch),
    );
    let sent = async { cluster.connection.send(request?).await };
    sent.await.map(drop).map_err(|error| fatal!("cannot update the storedVersions of {id}: {error}. Run this again"))
}
