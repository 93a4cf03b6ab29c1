//! Finds the fields of a default status that its own schema refuses. The first write would carry them.

use crate::object::json;
use serde_json::Value;

/// Each as its path, with the keyword that it breaks. Patterns and rules are not evaluated.
pub(super) fn refused(schema: &Value, value: &Value, path: &str) -> Vec<String> {
    let (size, least, most) = match value {
        Value::String(text) => (Some(text.chars().count() as f64), "minLength", "maxLength"),
        Value::Array(items) => (Some(items.len() as f64), "minItems", "maxItems"),
        Value::Object(members) => (Some(members.len() as f64), "minProperties", "maxProperties"),
        other => (other.as_f64(), "minimum", "maximum"),
    };
    let bound = |keyword: &str| size.zip(schema[keyword].as_f64());
    let broken = [
        (
            least,
            bound(least)
                .is_some_and(|(size, bound)| size < bound || size == bound && schema["exclusiveMinimum"] == true),
        ),
        (
            most,
            bound(most)
                .is_some_and(|(size, bound)| size > bound || size == bound && schema["exclusiveMaximum"] == true),
        ),
        ("enum", schema["enum"].as_array().is_some_and(|allowed| !allowed.contains(value))),
    ];
    let own = broken.into_iter().filter(|(_, is_broken)| *is_broken).map(|(keyword, _)| format!("{path} ({keyword})"));
    let inner = json::members(value)
        .flat_map(|(key, inner)| refused(&schema["properties"][key], inner, &format!("{path}.{key}")));
    own.chain(inner).collect()
}

/// Whether the server takes `value`, without a pattern or a rule that only it can evaluate.
pub(super) fn is_sure_to_pass(schema: &Value, value: &Value) -> bool {
    fn is_plain(schema: &Value, value: &Value) -> bool {
        let is_unknown = ["pattern", "x-kubernetes-validations"].iter().any(|keyword| !schema[keyword].is_null())
            || *value == "" && !schema["format"].is_null();
        let member = |key: &str| json::get(schema, &["properties", key]).unwrap_or(&schema["additionalProperties"]);
        !is_unknown
            && json::items(&schema["required"]).iter().all(|key| !value[json::text(key)].is_null())
            && json::members(value).all(|(key, inner)| member(key).is_object() && is_plain(member(key), inner))
            && json::items(value).iter().all(|item| is_sure_to_pass(&schema["items"], item))
    }
    refused(schema, value, "").is_empty() && is_plain(schema, value)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_default_outside_a_bound_is_named_at_any_depth() {
        for (schema, value, expected) in [
            (json!({"minLength": 1}), json!(""), Some("minLength")),
            (json!({"minLength": 1}), json!("a"), None),
            (json!({"minItems": 1}), json!([]), Some("minItems")),
            (json!({"minimum": 0}), json!(0), None),
            (json!({"minimum": 0, "exclusiveMinimum": true}), json!(0), Some("minimum")),
            (json!({"maximum": -1}), json!(0), Some("maximum")),
            (json!({"enum": ["up"]}), json!(""), Some("enum")),
        ] {
            let found = refused(&json!({"properties": {"a": schema}}), &json!({"a": value}), "status");
            assert_eq!(found, Vec::from_iter(expected.map(|keyword| format!("status.a ({keyword})"))));
        }
    }
}
