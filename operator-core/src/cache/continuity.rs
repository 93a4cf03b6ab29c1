//! Checks that a watch can go on where it broke off. A server whose etcd was restored accepts a watch from a version
//! that it has not reached, or has reached with other changes, and says nothing.

use super::{store::Store, subscribers::Topic};
use crate::{
    client::{error::ApiError, objects::Objects},
    object::{
        cached::{Key, Object},
        metadata::has_finalizer,
    },
};
use std::{collections::HashMap, sync::Arc, time::Duration};
use tokio::time::sleep;

/// After this long without an event, a resumed watch has reported all that it missed.
const QUIET: Duration = Duration::from_secs(5);

pub(super) enum Continuity {
    /// All fits, if the watch goes on to report the deletion of these.
    Unbroken {
        missing: Vec<Arc<Object>>,
    },
    /// An object differs under its version, as after a new default.
    Changed,
    WentBack,
}

/// Compares a listing with a store whose watch has reported everything up to `version`.
pub(super) async fn check(
    objects: Objects<'_>,
    store: &Store,
    part: usize,
    version: u64,
) -> Result<Continuity, ApiError> {
    let namespace = store.namespaces[part].as_deref();
    let cached = store.read(&namespace.map_or(Topic::All, |namespace| Topic::Namespace(namespace.into())));
    let mut cached: HashMap<Key, _> = cached.into_iter().map(|object| (object.key.clone(), object)).collect();
    let (mut went_back, mut has_changed) = (false, false);
    let compare = |listed: Arc<Object>| match cached.remove(&listed.key) {
        Some(known) if known.version == listed.version => has_changed |= known.value() != listed.value(),
        None if !store.keeps(&listed.key, || listed.parent) => {}
        // The watch will report only what is later than `version`.
        known => went_back |= listed.version <= version || known.is_some_and(|known| listed.is_older_than(&known)),
    };
    let current = objects.list(namespace, &store.selector.to_string(), compare).await?;
    Ok(match current.parse::<u64>() {
        Ok(current) if went_back || current < version => Continuity::WentBack,
        _ if has_changed => Continuity::Changed,
        _ => Continuity::Unbroken { missing: cached.into_values().collect() },
    })
}

/// Returns if the watch falls quiet without a word on one of `missing`: whether that shows a restore. The watch may only
/// be slow, but an object that `finalizer` held cannot simply have been deleted.
pub(super) async fn until_unexplained(
    store: &Store,
    part: usize,
    mut missing: Vec<Arc<Object>>,
    finalizer: &str,
) -> bool {
    loop {
        missing.retain(|object| store.get(&object.key).is_some_and(|known| known.version == object.version));
        let quiet = store.activity[part].lock().heard.elapsed();
        if missing.is_empty() {
            return std::future::pending().await;
        } else if quiet >= QUIET {
            let was_held =
                |object: &Arc<Object>| !object.terminating && has_finalizer(&object.value_within_limit().0, finalizer);
            return missing.iter().any(was_held);
        }
        sleep(QUIET - quiet).await;
    }
}
