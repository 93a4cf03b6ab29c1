//! Finding an object's document. When in doubt, the object is parked and never taken for new.

use crate::model::{
    conditions,
    document::{self, Document, Unreadable},
    json,
    retry::Retry,
    rules::{Home, Rules},
};
use jiff::Timestamp;
use serde_json::Value;
use std::sync::Arc;

pub(crate) struct Loaded {
    pub(crate) document: Document,
    /// What the object has in the document's home.
    pub(crate) stored: Option<Document>,
    /// The object lost a document that we had stored, or got an older one back.
    pub(crate) wiped: bool,
}

/// The text in `home`. Anything but a string there is damage.
pub(crate) fn stored_text<'a>(rules: &Rules, object: &'a Value, home: Home) -> Option<&'a str> {
    let found = match home {
        Home::Status => json::get(object, &["status", &rules.names.operator]),
        Home::Annotation => json::get(object, &["metadata", "annotations", &rules.names.state]),
        Home::Memory => None,
    };
    found.map(json::text)
}

pub(crate) fn read(rules: &Rules, object: &Value, home: Home) -> Result<Option<Document>, String> {
    let Some(text) = stored_text(rules, object, home) else { return Ok(None) };
    let place = match home {
        Home::Status => format!("status[\"{}\"]", rules.names.operator),
        _ => format!("the annotation {}", rules.names.state),
    };
    match Document::parse(text, json::text(&object["metadata"]["uid"])) {
        Ok(found) => Ok(found),
        Err(Unreadable::Damaged) if is_renewed(rules, object) => Ok(None),
        Err(Unreadable::Damaged) => Err(format!("the state in {place} is damaged, so no handler runs. {AS_NEW}")),
        Err(Unreadable::Newer(version)) => Err(format!(
            "the state in {place} has format {version}, from a newer build of this operator, so no handler runs. \
             Run that build again"
        )),
    }
}

const AS_NEW: &str = "Put it back from a backup, or run the operator's `retry --as-new` command on the object, which \
                      runs its create handlers again";

fn is_renewed(rules: &Rules, object: &Value) -> bool {
    Retry::on(object, &rules.names).is_some_and(|(request, _)| request == Retry::AsNew)
}

/// `remembered` is the document as this process last had it.
pub(crate) fn load(
    rules: &Arc<Rules>,
    object: &Value,
    remembered: Option<&str>,
    now: Timestamp,
) -> Result<Loaded, String> {
    let uid = json::text(&object["metadata"]["uid"]);
    let stored = read(rules, object, rules.home())?;
    let remembered = remembered.and_then(|text| Document::parse(text, uid).ok()?);
    let moved = match rules.home() {
        // Users can write annotations, so one never overrules the status.
        Home::Status if stored.is_none() => read(rules, object, Home::Annotation)?,
        Home::Annotation if object["status"][&rules.names.operator].is_string() => read(rules, object, Home::Status)?,
        _ => None,
    };
    let seq = |document: &Option<Document>| document.as_ref().map_or(0, |document| document.seq.0);
    let wiped = rules.home() != Home::Memory && seq(&remembered) > seq(&stored);
    if stored.is_none() && remembered.is_none() && has_lost_state(rules, object) && !is_renewed(rules, object) {
        return Err(format!(
            "the object was handled before, but status[\"{}\"] is gone, so no handler runs. A CRD without that field \
             erases it. {AS_NEW}",
            rules.names.operator
        ));
    }
    // Among equals the last wins: memory also has the values that are not stored.
    let newest = [moved, stored.clone(), remembered].into_iter().flatten().max_by_key(|document| document.seq.0);
    let newest = newest.or_else(|| super::takeover::document(rules, object, now));
    Ok(Loaded { document: newest.unwrap_or_else(|| Document::new(uid)), stored, wiped })
}

/// Our `Ready` condition is never written without a document beside it.
fn has_lost_state(rules: &Rules, object: &Value) -> bool {
    let status = &object["status"];
    rules.home() == Home::Status
        && json::items(&status["conditions"]).iter().any(conditions::is_ours)
        && document::keys_in(status).next().is_none()
}
