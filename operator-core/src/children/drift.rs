//! Whether a child still is what we applied.
//!
//! Values are never compared, because the server rewrites and defaults them. Whoever changes or removes a field takes
//! it out of our entry in `managedFields`, so a child is settled while that entry covers all that we would apply.

use crate::object::{json, names::Names};
use serde_json::{Value, json};

pub(crate) fn is_settled(body: &Value, live: &Value, names: &Names) -> bool {
    let origin = |object: &'_ Value| object["metadata"]["annotations"][&names.origin].clone();
    let owned = &live["metadata"]["managedFields"][0]["fieldsV1"];
    // The server tracks no owner for what names an object.
    let mut tracked = body.clone();
    for path in [&["apiVersion"][..], &["kind"], &["metadata", "name"], &["metadata", "namespace"]] {
        json::set(&mut tracked, path, None);
    }
    origin(body) == origin(live) && owned.is_object() && covers(owned, &tracked, live)
}

fn covers(owned: &Value, wanted: &Value, live: &Value) -> bool {
    let is_leaf = json::members(owned).all(|(key, _)| key == ".");
    match wanted {
        // Either owned whole, or every member that we owned was taken from us.
        Value::Object(_) if is_leaf => {
            json::members(wanted).all(|(key, value)| is_blank(value) || !live[key].is_null())
        }
        Value::Array(items) if is_leaf => items.is_empty() || !json::items(live).is_empty(),
        Value::Object(_) => json::members(wanted).all(|(key, value)| match owned.get(format!("f:{key}")) {
            Some(owned) => covers(owned, value, &live[key]),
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
                && json::items(live).iter().any(|live| has_keys(name, live) && covers(owned, item, live))
        }
    }
}

/// The server fills in keys that have a default, so a missing one matches.
fn has_keys(name: &str, item: &Value) -> bool {
    let keys = name.strip_prefix("k:").and_then(|keys| serde_json::from_str::<Value>(keys).ok());
    keys.is_some_and(|keys| json::members(&keys).all(|(key, value)| item[key].is_null() || item[key] == *value))
}

/// The merge patch that puts our list items in the place of their namesakes, if there are any.
///
/// Editing an item's key, like a port's number, makes it someone else's item. No apply can remove that, and the server
/// refuses ours beside it because the names clash.
pub(crate) fn replacing_same_named_items(body: &Value, live: &Value) -> Option<Value> {
    let mut spec = live["spec"].clone();
    replace_same_named_items(&live["metadata"]["managedFields"][0]["fieldsV1"]["f:spec"], &body["spec"], &mut spec);
    (spec != live["spec"])
        .then(|| json!({"metadata": {"resourceVersion": live["metadata"]["resourceVersion"]}, "spec": spec}))
}

fn replace_same_named_items(owned: &Value, wanted: &Value, live: &mut Value) {
    match live {
        // What we own whole is replaced by any apply.
        _ if *owned == json!({}) => {}
        Value::Object(members) => {
            members
                .iter_mut()
                .for_each(|(key, live)| replace_same_named_items(&owned[format!("f:{key}")], &wanted[key], live));
        }
        Value::Array(items) => {
            for live in items.iter_mut().filter(|live| live.is_object()) {
                let mut same_named = json::items(wanted).iter().filter(|item| item["name"] == live["name"]);
                let (Some(item), None) = (same_named.next(), same_named.next()) else { continue };
                match json::members(owned).find(|(name, _)| has_keys(name, item) && has_keys(name, live)) {
                    Some((_, owned)) => replace_same_named_items(owned, item, live),
                    None => *live = item.clone(),
                }
            }
        }
        _ => {}
    }
}

/// The server leaves such values out when it stores a built-in kind.
fn is_blank(value: &Value) -> bool {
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
        assert!(covers(&owned, &wanted, &live));
        for taken in [&["f:cpu"][..], &["f:ports"], &["f:ports", port, "f:name"], &["f:tags"]] {
            let mut owned = owned.clone();
            json::set(&mut owned, taken, None);
            assert!(!covers(&owned, &wanted, &live), "{taken:?}");
        }
    }

    #[test]
    fn only_the_namesake_of_one_of_our_items_is_replaced() {
        let body = json!({"spec": {"ports": [{"name": "web", "port": 80}, {"name": "admin", "port": 90}]}});
        let live = |web: u16, owned: Value| {
            let ports =
                json!([{"name": "web", "port": web}, {"name": "admin", "port": 90, "x": 1}, {"name": "theirs"}]);
            json!({"metadata": {"managedFields": [{"fieldsV1": {"f:spec": {"f:ports": owned}}}]}, "spec": {"ports": ports}})
        };
        let (web, admin) = (r#"k:{"port":80}"#, r#"k:{"port":90}"#);
        let settled = live(80, json!({web: {}, admin: {}}));
        assert_eq!(replacing_same_named_items(&body, &settled), None);
        assert_eq!(replacing_same_named_items(&body, &live(81, json!({admin: {}}))).unwrap()["spec"], settled["spec"]);
    }
}
