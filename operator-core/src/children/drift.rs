//! Whether another client has changed what we applied to a child.
//!
//! Whoever changes or removes a field takes it out of our entry in `managedFields`, so a child is settled while that
//! entry covers all that we would apply.

use super::managed_fields::{self, has_keys, is_leaf};
use crate::object::{json, names::Names};
use serde_json::{Value, json};
use std::sync::LazyLock;

/// The server tracks no owner for what names an object.
static UNTRACKED: LazyLock<Value> =
    LazyLock::new(|| json!({"apiVersion": true, "kind": true, "metadata": {"name": true, "namespace": true}}));

pub(crate) fn is_settled(body: &Value, live: &Value, names: &Names) -> bool {
    let origin = |object: &'_ Value| object["metadata"]["annotations"][&names.origin].clone();
    let Some(owned) = managed_fields::applied(live, &names.operator) else { return false };
    origin(body) == origin(live) && owned.is_object() && covers(owned, body, live, &UNTRACKED)
}

/// `untracked` has `true` for the members that do not count.
fn covers(owned: &Value, wanted: &Value, live: &Value, untracked: &Value) -> bool {
    let is_leaf = is_leaf(owned);
    let mut members = json::members(wanted).filter(|(key, _)| untracked[key] != true);
    match wanted {
        // Either owned whole, or every member that we owned was taken from us.
        Value::Object(_) if is_leaf => members.all(|(key, value)| is_blank(value) || !live[key].is_null()),
        Value::Array(items) if is_leaf => items.is_empty() || !json::items(live).is_empty(),
        Value::Object(_) => members.all(|(key, value)| match owned.get(["f:", key].concat()) {
            Some(owned) => covers(owned, value, &live[key], &untracked[key]),
            None => value.as_array().is_some_and(Vec::is_empty),
        }),
        Value::Array(items) => {
            items.iter().all(|item| json::members(owned).any(|(name, owned)| covers_item(name, owned, item, live)))
        }
        _ => true,
    }
}

/// A set's items are named `v:<value>`, and a keyed list's `k:<keys>`.
fn covers_item(name: &str, owned: &Value, item: &Value, live: &Value) -> bool {
    match name.strip_prefix("v:") {
        Some(value) => serde_json::from_str::<Value>(value).is_ok_and(|value| value == *item),
        None => {
            has_keys(name, item)
                && json::items(live).iter().any(|live| has_keys(name, live) && covers(owned, item, live, &Value::Null))
        }
    }
}

/// The server leaves such values out when it stores a built-in kind.
pub(super) fn is_blank(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(map) => map.is_empty(),
        _ => *value == "" || *value == false || *value == 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_that_left_our_entry_is_drift_and_a_rewritten_value_is_not() {
        let wanted = json!({"cpu": "0.5", "ports": [{"port": 80, "name": "web"}], "env": [], "tags": ["a"]});
        let live =
            json!({"cpu": "500m", "ports": [{"port": 80, "protocol": "TCP", "name": "web"}], "tags": ["a", "b"]});
        let port = r#"k:{"port":80,"protocol":"TCP"}"#;
        let owned =
            json!({"f:cpu": {}, "f:ports": {port: {".": {}, "f:port": {}, "f:name": {}}}, "f:tags": {"v:\"a\"": {}}});
        assert!(covers(&owned, &wanted, &live, &Value::Null));
        for taken in [&["f:cpu"][..], &["f:ports"], &["f:ports", port, "f:name"], &["f:tags"]] {
            let mut owned = owned.clone();
            json::set(&mut owned, taken, None);
            assert!(!covers(&owned, &wanted, &live, &Value::Null), "{taken:?}");
        }
    }
}
