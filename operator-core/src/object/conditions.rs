//! `status.conditions`: a list that several writers share, so it is edited by type.

use super::json;
use crate::{text, time};
use jiff::Timestamp;
use serde_json::{Value, json};

/// How an object's handlers stand, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Health {
    #[default]
    Succeeded,
    Paused,
    Running,
    Waiting,
    Retrying,
    Failed,
    Parked,
}

impl Health {
    pub(crate) const ALL: [Self; 7] =
        [Self::Succeeded, Self::Paused, Self::Running, Self::Waiting, Self::Retrying, Self::Failed, Self::Parked];

    /// Like `retrying`, for metrics and listings.
    pub(crate) fn word(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The reason in our conditions, which also tells them from the user's of the same type.
    pub(crate) fn reason(self) -> &'static str {
        match self {
            Self::Succeeded => "HandlersSucceeded",
            Self::Paused => "HandlersPaused",
            Self::Running => "HandlerRunning",
            Self::Waiting => "HandlerWaiting",
            Self::Retrying => "HandlerRetrying",
            Self::Failed => "HandlerFailed",
            Self::Parked => "HandlersParked",
        }
    }
}

/// Beside `Ready`, the conditions by which kstatus tells a failure from work in progress.
pub(crate) const STALLED: &str = "Stalled";
pub(crate) const RECONCILING: &str = "Reconciling";
pub(crate) const PAUSED: &str = "Paused";

pub(crate) fn is_ours(condition: &Value) -> bool {
    matches!(json::text(&condition["type"]), "Ready" | STALLED | RECONCILING | PAUSED)
        && Health::ALL.iter().any(|health| condition["reason"] == health.reason())
}

pub(crate) fn has_users_ready(conditions: &Value) -> bool {
    find(conditions, "Ready").is_some_and(|ready| !is_ours(ready))
}

pub(crate) fn find<'a>(conditions: &'a Value, type_: &str) -> Option<&'a Value> {
    json::items(conditions).iter().find(|condition| condition["type"] == type_)
}

pub(crate) struct Condition<'a> {
    pub(crate) type_: &'a str,
    pub(crate) status: &'a str,
    pub(crate) reason: &'a str,
    pub(crate) message: &'a str,
    pub(crate) generation: Option<i64>,
}

/// The list with `new` in it. The transition time moves only when the status does.
pub(crate) fn with(conditions: &Value, new: &Condition<'_>, now: Timestamp) -> Value {
    let old = find(conditions, new.type_);
    let since = old.filter(|old| old["status"] == new.status).and_then(|old| old["lastTransitionTime"].as_str());
    let condition = json::without_nulls(json!({
        "type": new.type_,
        "status": new.status,
        "reason": new.reason,
        "message": text::shorten(new.message, text::MESSAGE_LIMIT),
        "observedGeneration": new.generation,
        "lastTransitionTime": since.map_or_else(|| time::rfc3339(now), str::to_owned),
    }));
    let mut list = json::items(conditions).to_vec();
    put(&mut list, condition);
    list.into()
}

pub(crate) fn without(conditions: &Value, type_: &str) -> Value {
    json::items(conditions).iter().filter(|condition| condition["type"] != type_).cloned().collect()
}

pub(crate) const PATH: [&str; 2] = ["status", "conditions"];

/// Carries the edit from `old` to `new` over to `live`, which others may have changed.
pub(crate) fn merge(live: Option<&Value>, old: Option<&Value>, new: Option<&Value>) -> Value {
    let [live, old, new] = [live, old, new].map(|list| list.unwrap_or(&Value::Null));
    let mut list = json::items(live).to_vec();
    list.retain(|condition| {
        let type_ = json::text(&condition["type"]);
        find(old, type_).is_none() || find(new, type_).is_some()
    });
    for condition in json::items(new).iter().filter(|condition| !json::items(old).contains(condition)) {
        put(&mut list, condition.clone());
    }
    list.into()
}

fn put(list: &mut Vec<Value>, condition: Value) {
    match list.iter_mut().find(|old| old["type"] == condition["type"]) {
        Some(old) => *old = condition,
        None => list.push(condition),
    }
}
