//! The edits of a spec that its schema suggests.

use crate::object::json;
use serde_json::{Value, json};

const MAX_VARIANTS: usize = 4;

/// One other value for one field.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Edit {
    /// From the root of the object. The key `0` may stand for the first item of a list.
    pub(super) keys: Vec<String>,
    /// Which of the field's other values it is.
    pub(super) number: usize,
    /// Null where there is no value.
    pub(super) old: Value,
    pub(super) new: Value,
    /// The place and the value of a default that the field is inside of.
    default: Option<(Vec<String>, Value)>,
}

impl Edit {
    pub(super) fn field(&self) -> String {
        self.keys.join(".")
    }

    pub(super) fn applied_to(&self, object: &Value) -> Value {
        let mut object = object.clone();
        for (keys, new) in self.default.iter().map(|(keys, value)| (keys, value)).chain([(&self.keys, &self.new)]) {
            keys.iter()
                .fold(&mut object, |value, key| if value.is_array() { &mut value[0] } else { &mut value[key] })
                .clone_from(new);
        }
        json::without_nulls(object)
    }
}

/// `schema` is that of the whole object.
pub(super) fn edits(schema: &Value, object: &Value) -> Vec<Edit> {
    let (mut found, empty) = (Vec::new(), json!({}));
    let spec = Some(&object["spec"]).filter(|spec| spec.is_object()).unwrap_or(&empty);
    walk(&schema["properties"]["spec"], spec, true, &mut vec!["spec".into()], &mut found);
    found
}

fn walk(schema: &Value, given: &Value, is_required: bool, keys: &mut Vec<String>, found: &mut Vec<Edit>) {
    let old = if given.is_null() { &schema["default"] } else { given };
    let mut values = if old.is_null() { vec![sample(schema)] } else { others(schema, old) };
    values.retain(|value| !value.is_null());
    if !is_required && !given.is_null() && *given != schema["default"] {
        values.push(Value::Null);
    }
    found.extend(values.into_iter().enumerate().map(|(number, new)| Edit {
        keys: keys.clone(),
        number,
        old: old.clone(),
        new,
        default: None,
    }));
    let first = found.len();
    let mut descend = |key: &str, schema, given, is_required| {
        keys.push(key.into());
        walk(schema, given, is_required, keys, found);
        keys.pop();
    };
    match old {
        Value::Object(_) => {
            for (key, member) in json::members(&schema["properties"]) {
                descend(key, member, &old[key], json::items(&schema["required"]).contains(&json!(key)));
            }
        }
        Value::Array(items) if !given.is_null() => {
            items.iter().take(1).for_each(|first| descend("0", &schema["items"], first, true))
        }
        _ => {}
    }
    if given.is_null() {
        found[first..].iter_mut().for_each(|edit| edit.default = Some((keys.clone(), old.clone())));
    }
}

/// Values near `old`, and the empty one, which operators most often refuse.
fn others(schema: &Value, old: &Value) -> Vec<Value> {
    let mut values = match old {
        _ if schema["enum"].is_array() => json::items(&schema["enum"]).to_vec(),
        Value::Bool(flag) => vec![json!(!flag)],
        Value::Number(number) => match number.as_i64() {
            Some(whole) => vec![json!(whole.saturating_add(1)), json!(whole.saturating_sub(1)), json!(0)],
            None => vec![json!(number.as_f64().map(|number| number * 2.0)), json!(0)],
        },
        Value::String(text) => vec![json!(another(text)), json!("")],
        Value::Array(items) => {
            let added = items.last().and_then(|last| others(&schema["items"], last).into_iter().next());
            let longer = [items.clone(), vec![added.unwrap_or_else(|| sample(&schema["items"]))]].concat();
            vec![json!(longer), json!(items[..items.len().saturating_sub(1)])]
        }
        Value::Object(entries) if schema["additionalProperties"].is_object() => {
            let (entry, first) = (&schema["additionalProperties"], entries.iter().next());
            let with = |key: &str, value: Option<Value>| {
                let mut map = old.clone();
                json::set(&mut map, &[key], value.filter(|value| !value.is_null()));
                map
            };
            let mut maps = vec![with("x", Some(sample(entry)))];
            if let Some((key, value)) = first {
                maps.extend(others(entry, value).into_iter().next().map(|other| with(key, Some(other))));
                maps.push(with(key, None));
            }
            maps
        }
        _ => Vec::new(),
    };
    let is_within = |number: f64| {
        schema["minimum"].as_f64().is_none_or(|least| number >= least)
            && schema["maximum"].as_f64().is_none_or(|most| number <= most)
    };
    values.retain(|value| value != old && value.as_f64().is_none_or(is_within));
    values.dedup();
    values.truncate(MAX_VARIANTS);
    values
}

/// Sizes, durations and versions begin with a number, and stay valid with the next one.
fn another(text: &str) -> String {
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    digits.parse::<u32>().map_or_else(|_| format!("{text}x"), |number| format!("{}{rest}", u64::from(number) + 1))
}

/// A value for a field that has none. Null if the schema does not say what it takes.
fn sample(schema: &Value) -> Value {
    match json::text(&schema["type"]) {
        _ if schema["enum"].is_array() => schema["enum"][0].clone(),
        "boolean" => json!(true),
        "integer" | "number" => json!(schema["minimum"].as_f64().map_or(1, |least| (least.ceil() as i64).max(1))),
        "string" => json!("x"),
        "array" => json!([sample(&schema["items"])]),
        "object" if schema["additionalProperties"].is_object() => json!({"x": sample(&schema["additionalProperties"])}),
        "object" => {
            let required = json::items(&schema["required"]).iter().map(json::text);
            Value::Object(required.map(|key| (key.to_owned(), sample(&schema["properties"][key]))).collect())
        }
        _ if schema["x-kubernetes-int-or-string"] == true => json!(1),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(schema: Value, given: Value) -> Value {
        let schema = json!({"properties": {"spec": {"properties": {"a": schema}}}});
        let edited = |edit: &Edit| edit.applied_to(&json!({"spec": {"a": given}}))["spec"]["a"].clone();
        edits(&schema, &json!({"spec": {"a": given}})).iter().map(edited).collect()
    }

    #[test]
    fn each_type_gets_near_values_and_an_optional_field_is_removed() {
        let text = json!({"type": "string"});
        assert_eq!(values(text.clone(), json!("9Gi")), json!(["10Gi", "", null]));
        assert_eq!(values(text.clone(), Value::Null), json!(["x"]));
        assert_eq!(values(json!({"type": "boolean", "default": true}), Value::Null), json!([false]));
        assert_eq!(values(json!({"minimum": 1, "maximum": 3}), json!(3)), json!([2, null]));
        assert_eq!(values(json!({"enum": ["a", "b", null]}), json!("a")), json!(["b", null]));
        assert_eq!(values(json!({"items": text}), json!(["a"])), json!([["a", "ax"], [], null, ["ax"], [""]]));
        assert_eq!(
            values(json!({"additionalProperties": text}), json!({"k": "1"})),
            json!([{"k": "1", "x": "x"}, {"k": "2"}, {}, null])
        );
        let defaulted = json!({"default": {"b": true, "c": 1}, "required": ["b"], "properties": {"b": {}}});
        assert_eq!(values(defaulted, Value::Null), json!([{"b": false, "c": 1}]));
        let nested = json!({"type": "object", "required": ["b"], "properties": {"b": text, "c": {"type": "integer"}}});
        assert_eq!(values(nested.clone(), Value::Null), json!([{"b": "x"}]));
        assert_eq!(values(nested, json!({"b": ""})), json!([null, {"b": "x"}, {"b": "", "c": 1}]));
    }
}
