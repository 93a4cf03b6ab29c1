//! Finding an object's document. An object whose state is damaged or lost is parked, and not taken for new.

use super::error::LoadError;
use crate::{
    config::kind::{KindConfig, StateLocation},
    object::{bookkeeping::state_fields, conditions, json},
    state::{
        document::{Document, Unreadable},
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
        StateLocation::Annotation => json::get(object, &["metadata", "annotations", &kind_config.names.state]),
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
        _ => format!("the annotation {}", kind_config.names.state),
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

/// `remembered` is the document as this process last had it.
pub(crate) fn load(
    kind_config: &Arc<KindConfig>,
    object: &Value,
    remembered: Option<&str>,
    now: Timestamp,
) -> Result<Loaded, LoadError> {
    let uid = json::text(&object["metadata"]["uid"]);
    let stored = read(kind_config, object, kind_config.state_location())?;
    let remembered = remembered.and_then(|text| Document::parse(text, uid).ok()?);
    let moved = match kind_config.state_location() {
        // Users can write annotations, so one never overrules the status.
        StateLocation::Status if stored.is_none() => read(kind_config, object, StateLocation::Annotation)?,
        StateLocation::Annotation if object["status"][&kind_config.names.operator].is_string() => {
            read(kind_config, object, StateLocation::Status)?
        }
        _ => None,
    };
    let seq = |document: &Option<Document>| document.as_ref().map_or(0, |document| document.seq.0);
    let wiped = kind_config.state_location() != StateLocation::Memory && seq(&remembered) > seq(&stored);
    if stored.is_none()
        && remembered.is_none()
        && has_lost_state(kind_config, object)
        && !is_renewed(kind_config, object)
    {
        return Err(LoadError::Lost { operator: kind_config.names.operator.clone() });
    }
    // Among equals the last wins: memory also has the values that are not stored.
    let newest = [moved, stored.clone(), remembered].into_iter().flatten().max_by_key(|document| document.seq.0);
    let newest = newest.or_else(|| super::takeover::document(kind_config, object, now));
    Ok(Loaded { document: newest.unwrap_or_else(|| Document::new(uid)), stored, wiped })
}

/// Our `Ready` condition is never written without a document beside it.
fn has_lost_state(kind_config: &KindConfig, object: &Value) -> bool {
    let status = &object["status"];
    kind_config.state_location() == StateLocation::Status
        && json::items(&status["conditions"]).iter().any(conditions::is_ours)
        && state_fields(status).next().is_none()
}
