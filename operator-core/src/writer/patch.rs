//! The next request for a draft. A handler's success is written in the last one, so never before its edits.

use super::draft::Draft;
use crate::{
    client::objects::Endpoint,
    config::kind::{KindConfig, StateLocation},
    object::{
        bookkeeping::state_fields,
        conditions::{self, Condition, Health},
        json,
        metadata::other_finalizers,
    },
};
use jiff::Timestamp;
use serde_json::Value;

/// What the operator itself wants on the object.
#[derive(Default)]
pub(crate) struct OwnFields {
    /// The document's text. It goes along with any write to the same endpoint.
    pub(crate) document: Option<String>,
    /// The document differs from the stored one, so it is worth a write of its own.
    pub(crate) document_changed: bool,
    pub(crate) finalizer: Option<bool>,
    /// Marks Kopf's state as this object's, so that a copy is not taken for handled.
    pub(crate) takes_over: bool,
    pub(crate) removes_retry_request: bool,
    pub(crate) readiness: Option<Readiness>,
    pub(crate) pause: Option<Pause>,
    /// Whether the kind has the status subresource.
    pub(crate) has_subresource: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum FlushScope {
    Everything,
    /// Leaves out a status write that the end of the reconcile would only repeat.
    Metadata,
}

pub(crate) struct Readiness {
    pub(crate) health: Health,
    pub(crate) message: String,
    /// The handlers that set `Ready` are gone, so it is ours again.
    pub(crate) takes_ready_back: bool,
    pub(crate) now: Timestamp,
}

pub(crate) struct Pause {
    /// `None` while the object is not paused.
    pub(crate) message: Option<String>,
    pub(crate) now: Timestamp,
}

pub(crate) struct Write {
    pub(crate) endpoint: Endpoint,
    pub(crate) patch: Value,
    /// Nothing is left to write after this one.
    pub(crate) is_last: bool,
    pub(crate) has_document: bool,
}

pub(super) fn next_write(draft: &Draft, config: &KindConfig, own: &OwnFields) -> Option<Write> {
    let mut main = main_patch(draft, config, own);
    let mut status = status_patch(draft, config, own);
    if !own.has_subresource && !status.is_null() {
        json::set(&mut main, &["status"], Some(status["status"].take()));
        status = Value::Null;
    }
    let (names, state_key) = (&config.names, config.state_key(&draft.base));
    let ((first, early), (last, mut late), place) = match config.state_location() {
        StateLocation::Status => ((Endpoint::Main, main), (Endpoint::Status, status), vec!["status", &names.operator]),
        _ => ((Endpoint::Status, status), (Endpoint::Main, main), vec!["metadata", "annotations", &state_key]),
    };
    let has_document = own.document.is_some() && (own.document_changed || !late.is_null());
    if has_document {
        json::set(&mut late, &place, own.document.clone().map(Value::from));
        // `kubectl rollout undo` copies a ReplicaSet's state here, from where it would keep overwriting the original.
        let keys = json::members(&draft.base["metadata"]["annotations"]).map(|(key, _)| key);
        let is_copy = |key: &&String| key.strip_prefix(&*state_key).is_some_and(|rest| rest.starts_with('.'));
        for key in keys.filter(is_copy).filter(|_| last == Endpoint::Main) {
            json::set(&mut late, &["metadata", "annotations", key], Some(Value::Null));
        }
    }
    let mut write = match (early.is_null(), late.is_null()) {
        (true, true) => return None,
        (false, is_last) => Write { endpoint: first, patch: early, is_last, has_document: false },
        (true, false) => Write { endpoint: last, patch: late, is_last: true, has_document },
    };
    // The only guard that `/status` honours. It also keeps the write off a new object of the same name.
    json::set(
        &mut write.patch,
        &["metadata", "resourceVersion"],
        Some(draft.base["metadata"]["resourceVersion"].clone()),
    );
    Some(write)
}

fn main_patch(draft: &Draft, config: &KindConfig, own: &OwnFields) -> Value {
    let mut patch =
        if draft.edits_status_alone() { Value::Null } else { json::merge_patch(&draft.base, &draft.current) };
    json::set(&mut patch, &["status"], None);
    let metadata = &draft.current["metadata"];
    let finalizers = json::items(&metadata["finalizers"]);
    let has_own = finalizers.iter().any(|name| *name == config.names.finalizer);
    // The server lets no finalizer onto an object that is going.
    if let Some(wanted) = own.finalizer.filter(|wanted| !wanted || metadata["deletionTimestamp"].is_null())
        && (wanted != has_own || finalizers.iter().filter(|name| config.is_our_finalizer(name)).count() > wanted.into())
    {
        let mut list = other_finalizers(&draft.current, |name| config.is_our_finalizer(name));
        list.extend(wanted.then(|| config.names.finalizer.clone().into()));
        json::set(&mut patch, &["metadata", "finalizers"], Some(list.into()));
    }
    if own.takes_over && metadata["annotations"][&config.names.taken_over].is_null() {
        json::set(&mut patch, &["metadata", "annotations", &config.names.taken_over], Some(metadata["uid"].clone()));
    }
    if own.removes_retry_request {
        json::set(&mut patch, &["metadata", "annotations", &config.names.retry], Some(Value::Null));
    }
    if patch.as_object().is_some_and(|members| members.is_empty()) { Value::Null } else { patch }
}

fn status_patch(draft: &Draft, config: &KindConfig, own: &OwnFields) -> Value {
    let old = &draft.base["status"];
    let mut new = draft.current["status"].clone();
    if let Some(owned) = &config.owned {
        if let Some(readiness) = own.readiness.as_ref().filter(|_| owns_ready(old, config)) {
            let generation = draft.base["metadata"]["generation"].as_i64();
            if new.is_null() {
                new.clone_from(&owned.default_status);
            }
            json::set(&mut new, &["observedGeneration"], generation.map(Value::from));
            if owned.takes_ready {
                let list = with_health(&new["conditions"], readiness, generation);
                json::set(&mut new, &["conditions"], Some(list));
            }
        }
        if let Some(list) = own.pause.as_ref().and_then(|pause| with_pause(&new["conditions"], pause))
            && owned.takes_ready
            && owns_ready(old, config)
        {
            json::set(&mut new, &["conditions"], Some(list));
        }
        // The server refuses a status that lacks a required field.
        if new != *old || own.document_changed {
            let defaults = if new.is_null() { &owned.default_status } else { &owned.required_status };
            json::fill(&mut new, defaults);
        }
    }
    match json::merge_patch(old, &new) {
        Value::Null => Value::Null,
        patch => Value::from_iter([("status", patch)]),
    }
}

/// `list` with our conditions. Those of the same types that the user has set stay.
fn with_health(list: &Value, readiness: &Readiness, generation: Option<i64>) -> Value {
    let Readiness { health, ref message, takes_ready_back, now } = *readiness;
    let is_ready_ours = takes_ready_back || !conditions::has_users_ready(list);
    let (is_done, is_stalled) = (health == Health::Succeeded, health >= Health::Failed);
    let wanted = [
        ("Ready", is_ready_ours.then_some(if is_done { "True" } else { "False" })),
        (conditions::STALLED, is_stalled.then_some("True")),
        (conditions::RECONCILING, (!is_ready_ours && !is_done && !is_stalled).then_some("True")),
    ];
    wanted.into_iter().fold(list.clone(), |list, (type_, status)| {
        let is_ours = if type_ == "Ready" {
            is_ready_ours
        } else {
            conditions::find(&list, type_).is_none_or(conditions::is_ours)
        };
        match status {
            _ if !is_ours => list,
            Some(status) => {
                conditions::with(&list, &Condition { type_, status, reason: health.reason(), message, generation }, now)
            }
            None => conditions::without(&list, type_),
        }
    })
}

/// `list` with or without our `Paused`. `None` if there is nothing to do, or the user has set one.
fn with_pause(list: &Value, pause: &Pause) -> Option<Value> {
    let (type_, reason) = (conditions::PAUSED, Health::Paused.reason());
    match (&pause.message, conditions::find(list, type_).map(conditions::is_ours)) {
        (_, Some(false)) | (None, None) => None,
        (None, Some(true)) => Some(conditions::without(list, type_)),
        (Some(message), _) => Some(conditions::with(
            list,
            &Condition { type_, status: "True", reason, message, generation: None },
            pause.now,
        )),
    }
}

/// Of several operators that claim one CRD, the first by name keeps `Ready`, or they would fight over it.
fn owns_ready(status: &Value, config: &KindConfig) -> bool {
    state_fields(status).all(|other| *other >= config.names.operator)
}
