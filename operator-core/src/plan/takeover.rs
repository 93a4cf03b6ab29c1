//! Makes our first document for an object out of what Kopf left on it.

use super::{
    baselines::{baseline, followed},
    progress::new_run,
    view::View,
};
use crate::{
    config::{
        handler::{Existing, HandlerConfig, On},
        kind::KindConfig,
    },
    object::json,
    state::{
        document::{Baseline, Document, Purpose, Record, Run, State, Step},
        kopf::Kopf,
    },
    text::{MESSAGE_LIMIT, shorten},
};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::sync::Arc;

/// Whether Kopf's state on `object` is about this very object. Once we have marked it, a copy can be told from it.
pub(crate) fn applies(kind_config: &KindConfig, object: &Value) -> bool {
    let metadata = &object["metadata"];
    let marked_for = metadata["annotations"].get(&kind_config.names.taken_over);
    kind_config.kopf.as_ref().is_some_and(|kopf| kopf.has_traces(object))
        && marked_for.is_none_or(|uid| *uid == metadata["uid"])
}

/// Whether our first write will take `object` over.
pub(crate) fn is_pending(kind_config: &KindConfig, object: &Value) -> bool {
    applies(kind_config, object) && object["metadata"]["annotations"][&kind_config.names.taken_over].is_null()
}

pub(super) fn document(kind_config: &Arc<KindConfig>, object: &Value, now: Timestamp) -> Option<Document> {
    let kopf = kind_config.kopf.as_ref().filter(|_| applies(kind_config, object))?;
    let current = View::new(kind_config, Arc::new(object.clone()), false);
    // Its mere presence means that creation is over, even if it cannot be read.
    let handled = kopf.last_handled(object).map(|text| serde_json::from_str(text).ok().filter(Value::is_object));
    let handled = handled.map(|essence| {
        essence.map(|essence| View::new(kind_config, Arc::new(as_last_handled(kopf, object, essence)), false))
    });
    let mut document = Document::new(current.uid());
    for handler in &kind_config.handlers {
        let record = document.record(&handler.id);
        let theirs = kopf.progress(object, kopf.their_id(&handler.id)).unwrap_or_default();
        let is_for =
            |purpose: &str| theirs.is_object() && (theirs["purpose"].is_null() || theirs["purpose"] == purpose);
        record.cleaned = current.is_terminating() && theirs["purpose"] == "delete" && theirs["success"] == true;
        let creates = handler.has(|on| matches!(on, On::Create));
        if let Some(handled) = &handled {
            take_baselines(handler, handled.as_deref(), record);
            record.created = creates;
            for trigger in handler.triggers.iter().filter(|trigger| trigger.existing == Some(Existing::Run)) {
                match trigger.on.watched() {
                    Some(watched) => drop(record.seen.remove(&watched.path)),
                    None => (record.created, record.again) = (false, true),
                }
            }
        } else if creates && is_for("create") {
            record.created = theirs["success"] == true;
            record.run = (!record.created).then(|| resumed_creation(kopf, &current, handler, &theirs, now));
        }
    }
    Some(document)
}

/// The object with the essence that Kopf last handled in place of its own.
fn as_last_handled(kopf: &Kopf, object: &Value, mut old: Value) -> Value {
    let mut metadata = object["metadata"].clone();
    let its_own = json::members(&object["metadata"]["annotations"]).filter(|(key, _)| kopf.is_its_key(key));
    let annotations =
        json::members(&old["metadata"]["annotations"]).chain(its_own).map(|(key, value)| (key.clone(), value.clone()));
    metadata["annotations"] = annotations.collect();
    metadata["labels"] = old["metadata"]["labels"].clone();
    old["metadata"] = metadata;
    json::fill(&mut old, &json!({"apiVersion": object["apiVersion"], "kind": object["kind"]}));
    json::without_nulls(old)
}

fn take_baselines(handler: &HandlerConfig, handled: Option<&View>, record: &mut Record) {
    for watched in followed(handler) {
        let known =
            handled.and_then(|view| Some(baseline(view, handler, &watched.path, &*view.input(handler, watched).ok()?)));
        record.seen.insert(watched.path.clone(), known.unwrap_or_else(Baseline::unknown));
    }
}

fn resumed_creation(kopf: &Kopf, view: &View, handler: &HandlerConfig, theirs: &Value, now: Timestamp) -> Box<Run> {
    let time = |field: &str| {
        let text = theirs[field].as_str()?;
        text.parse().or_else(|_| format!("{text}Z").parse()).ok()
    };
    let mut run = new_run(view, handler, Purpose::Create, 0, time("started").unwrap_or(now));
    let subhandlers = json::items(&theirs["subrefs"]);
    // Kopf counts each pass of a parent over its subhandlers as an attempt.
    if let Some(failures) = theirs["retries"].as_u64().filter(|failures| *failures > 0 && subhandlers.is_empty()) {
        run.progress.state = if theirs["failure"] == true { State::Failed } else { State::Retrying };
        (run.progress.failures, run.progress.next) = (failures.try_into().unwrap_or(u32::MAX), time("delayed"));
        run.progress.message = view.redact_and_shorten(shorten(json::text(&theirs["message"]), MESSAGE_LIMIT));
    }
    for id in subhandlers
        .iter()
        .map(json::text)
        .filter(|id| kopf.progress(&view.object, id).is_some_and(|record| record["success"] == true))
    {
        // A function defined inside its parent has an id like `parent/parent.<locals>.step`.
        let parts = kopf
            .our_id(id)
            .unwrap_or(id)
            .split('/')
            .skip(1)
            .map(|part| part.rsplit("<locals>.").next().unwrap_or(part));
        run.steps.insert(parts.collect::<Vec<_>>().join("/"), Step::Done(view.object["status"][id].clone()));
    }
    run
}
