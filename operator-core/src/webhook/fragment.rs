//! Objects that lack required fields. Server-side apply has them converted, to learn which fields are left when a
//! manager's are taken away. It never stores them, and only looks at which fields come back.

use crate::object::json;
use serde_json::{Value, json};

/// An object that is stored, or is about to be, has `managedFields`.
pub(super) fn may_be(object: &Value) -> bool {
    object["metadata"]["managedFields"].is_null()
}

/// Gives the missing fields empty values, so that the object decodes. Returns whether any was missing.
pub(super) fn complete(object: &mut Value, schema: &Value) -> bool {
    let before = object.clone();
    if object.is_object() {
        json::fill(object, &json!({"metadata": {}}));
    }
    add_required(object, schema);
    *object != before
}

fn add_required(value: &mut Value, schema: &Value) {
    match value {
        Value::Object(members) => {
            for name in json::items(&schema["required"]).iter().map(json::text) {
                members.entry(name).or_insert_with(|| empty(&schema["properties"][name]));
            }
            for (name, member) in members {
                add_required(
                    member,
                    json::get(schema, &["properties", name]).unwrap_or(&schema["additionalProperties"]),
                );
            }
        }
        Value::Array(items) => items.iter_mut().for_each(|item| add_required(item, &schema["items"])),
        _ => {}
    }
}

fn empty(schema: &Value) -> Value {
    let given = [&schema["default"], &schema["enum"][0]].into_iter().find(|value| !value.is_null());
    given.cloned().unwrap_or_else(|| match json::text(&schema["type"]) {
        "object" => json!({}),
        "array" => json!([]),
        "boolean" => false.into(),
        "integer" | "number" => schema["minimum"].as_f64().map_or(0, |least| least.max(0.0).ceil() as u64).into(),
        _ if schema["format"] == "date-time" => "1970-01-01T00:00:00Z".into(),
        _ => "".into(),
    })
}
