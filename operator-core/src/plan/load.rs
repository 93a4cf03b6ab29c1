//! Finding an object's document. An object whose state is damaged or lost is parked, and not taken for new.

use super::error::LoadError;
use crate::{
    config::kind::{KindConfig, StateLocation},
    object::{bookkeeping::state_fields, cached::StateManager, conditions, json},
    state::{
        document::{Baseline, Document, Unreadable},
        restore,
        retry::Retry,
    },
};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;

pub(crate) struct Loaded {
    pub(crate) document: Document,
    /// The document that the object has.
    pub(crate) stored: Option<Document>,
    /// The object lost a document that we had stored, or got an older one back.
    pub(crate) wiped: bool,
}

/// The text at `location`. Anything but a string there is damage.
pub(crate) fn stored_text<'a>(kind_config: &KindConfig, object: &'a Value, location: StateLocation) -> Option<&'a str> {
    let found = match location {
        StateLocation::Status => json::get(object, &["status", &kind_config.names.operator]),
        StateLocation::Annotation => json::get(object, &["metadata", "annotations", &kind_config.state_key(object)]),
        StateLocation::Memory => None,
    };
    found.map(json::text)
}

pub(crate) fn read(
    kind_config: &KindConfig,
    object: &Value,
    location: StateLocation,
) -> Result<Option<Document>, LoadError> {
    let Some(text) = stored_text(kind_config, object, location) else { return Ok(None) };
    let place = match location {
        StateLocation::Status => format!("status[\"{}\"]", kind_config.names.operator),
        _ => format!("the annotation {}", kind_config.state_key(object)),
    };
    match Document::parse(text, json::text(&object["metadata"]["uid"])) {
        Ok(found) => Ok(found),
        Err(Unreadable::Damaged) if is_renewed(kind_config, object) => Ok(None),
        Err(Unreadable::Damaged) => Err(LoadError::Damaged { place }),
        Err(Unreadable::Newer(version)) => Err(LoadError::Newer { place, version }),
    }
}

fn is_renewed(kind_config: &KindConfig, object: &Value) -> bool {
    Retry::on(object, &kind_config.names).is_some_and(|(request, _)| request == Retry::AsNew)
}

/// What is known of an object's state apart from the object's own text.
#[derive(Clone, Copy, Default)]
pub(crate) struct History<'a> {
    /// The document as this process last had it.
    pub(crate) remembered: Option<&'a str>,
    /// The server has gone back in time since then, as after a restore of etcd.
    pub(crate) has_gone_back: bool,
    /// The object is at a later version than then, so it does not come from a cache that lags.
    pub(crate) is_later: bool,
    pub(crate) manager: StateManager,
}

pub(crate) fn load(
    kind_config: &Arc<KindConfig>,
    object: &Value,
    history: History<'_>,
    now: Timestamp,
) -> Result<Loaded, LoadError> {
    let uid = json::text(&object["metadata"]["uid"]);
    let location = kind_config.state_location();
    let stored = read(kind_config, object, location)?;
    let mut remembered = history.remembered.and_then(|text| Document::parse(text, uid).ok()?);
    let moved = match location {
        // Users can write annotations, so one never overrules the status.
        StateLocation::Status if stored.is_none() => read(kind_config, object, StateLocation::Annotation)?,
        StateLocation::Annotation if object["status"][&kind_config.names.operator].is_string() => {
            read(kind_config, object, StateLocation::Status)?
        }
        // Where a ReplicaSet's state was before it had a key of its own.
        StateLocation::Annotation if stored.is_none() => {
            let text = object["metadata"]["annotations"][&kind_config.names.state].as_str();
            text.and_then(|text| Document::parse(text, uid).ok()?)
        }
        _ => None,
    };
    let seq = |document: &Option<Document>| document.as_ref().map_or(0, |document| document.seq.0);
    let is_older = location != StateLocation::Memory && seq(&remembered) > seq(&stored);
    // An older document that no client has put back has come back with all of the object.
    let has_gone_back = history.has_gone_back
        || is_older && history.is_later && stored.is_some() && history.manager == StateManager::Operator;
    let undone = remembered.take_if(|_| has_gone_back && location != StateLocation::Memory);
    if stored.is_none()
        && remembered.is_none()
        && has_lost_state(kind_config, object)
        && !is_renewed(kind_config, object)
    {
        return Err(LoadError::Lost { operator: kind_config.names.operator.clone() });
    }
    let is_put_back = history.manager == StateManager::Other
        && location == StateLocation::Annotation
        && stored.is_some()
        && (remembered.is_none() || seq(&remembered) < seq(&stored));
    // Among equals the last wins: memory also has the values that are not stored.
    let newest = [moved, stored.clone(), remembered].into_iter().flatten().max_by_key(|document| document.seq.0);
    let newest = newest.or_else(|| super::takeover::document(kind_config, object, now));
    let mut document = newest.unwrap_or_else(|| Document::new(uid));
    if stored.is_none() && location == StateLocation::Status {
        restore::earlier_uid(object, &kind_config.names).into_iter().for_each(|uid| document.restored_from = uid);
    }
    if is_put_back {
        distrust_baselines(kind_config, &mut document, &object["metadata"]);
    }
    undone.iter().for_each(|undone| account_for_undone(&mut document, undone));
    // As if there were none, so that the next write brings the stored `seq` up to ours.
    let stored = stored.filter(|_| undone.is_none() && !is_put_back);
    Ok(Loaded { document, stored, wiped: is_older && undone.is_none() })
}

/// For a document that may be an old copy: the handlers, those of other builds too, may have completed other values
/// since.
fn distrust_baselines(config: &KindConfig, document: &mut Document, metadata: &Value) {
    for handler in &config.handlers {
        for watched in handler.watched() {
            document.record(&handler.id).seen.entry(watched.path.clone()).or_default();
        }
    }
    for record in document.handlers.values_mut().filter(|record| !record.seen.is_empty()) {
        record.seen.values_mut().for_each(|baseline| *baseline = Baseline::unknown());
        // This keeps the idempotency keys of the next runs apart from the keys of the forgotten ones.
        record.runs = record.runs.saturating_add(metadata["generation"].as_u64().unwrap_or(1));
    }
    // No count of the object's earlier writes is above its version.
    document.seq.0 = document.seq.0.max(json::text(&metadata["resourceVersion"]).parse().unwrap_or(0));
}

/// The server has lost the work in `undone`, but the world outside has not. Where a handler's results are for one
/// value and its last run was for another, it runs again.
fn account_for_undone(document: &mut Document, undone: &Document) {
    document.seq.0 = document.seq.0.max(undone.seq.0);
    for (id, later) in &undone.handlers {
        let record = document.record(id);
        record.runs = record.runs.max(later.runs);
        record.counts = later.counts.clone().max(std::mem::take(&mut record.counts));
        record.external.extend(later.external.clone());
        let half_done = later.run.iter().flat_map(|run| &run.fired);
        let is_other =
            |path: &String, later: &Baseline| record.seen.get(path).map_or("", |seen| &seen.digest) != later.digest;
        let moved = later.seen.iter().filter(|(path, later)| is_other(path, later)).map(|(path, _)| path);
        let paths: Vec<_> = moved.chain(half_done).cloned().collect();
        record.seen.extend(paths.into_iter().map(|path| (path, Baseline::unknown())));
    }
}

/// Our `Ready` condition is never written without a document beside it.
fn has_lost_state(kind_config: &KindConfig, object: &Value) -> bool {
    let status = &object["status"];
    let is_health = |condition: &Value| conditions::is_ours(condition) && condition["type"] != conditions::PAUSED;
    kind_config.state_location() == StateLocation::Status
        && json::items(&status["conditions"]).iter().any(is_health)
        && state_fields(status).next().is_none()
}
