//! Makes a serde default fit for a CRD.

use super::shape::{Kind, Shape};
use serde_json::Value;

/// The default in the same order on every run. One that breaks its field's own limits would make the server refuse the
/// whole CRD, so it is left for serde to fill in.
pub(super) fn settle(shape: &Shape, mut default: Value) -> Option<Value> {
    sort_sets(shape, &mut default);
    admits(shape, &default).then_some(default)
}

fn sort_sets(shape: &Shape, value: &mut Value) {
    for choice in &shape.choices {
        if let Some(branch) = choice.branches.iter().find(|branch| admits(branch, value)) {
            sort_sets(branch, value);
        }
    }
    match value {
        Value::Array(items) => {
            if let Some(item_shape) = &shape.items {
                items.iter_mut().for_each(|item| sort_sets(item_shape, item));
            }
            if shape.unique {
                items.iter_mut().for_each(Value::sort_all_objects);
                items.sort_by_cached_key(|item| (item.as_i64(), item.to_string()));
            }
        }
        Value::Object(members) => {
            for (name, member) in members {
                if let Some(member_shape) = member_shape(shape, name) {
                    sort_sets(member_shape, member);
                }
            }
        }
        _ => {}
    }
}

fn member_shape<'a>(shape: &'a Shape, name: &str) -> Option<&'a Shape> {
    shape.properties.get(name).or(shape.others.as_deref())
}

/// Whether the server would accept the value, as far as that can be told without its regex and CEL engines.
fn admits(shape: &Shape, value: &Value) -> bool {
    let limit = |keyword| shape.limits.get(keyword).and_then(Value::as_f64);
    let within =
        |min, max, size: f64| limit(min).is_none_or(|min| size >= min) && limit(max).is_none_or(|max| size <= max);
    let content_fits = match value {
        Value::Null => return shape.can_be(Kind::Null),
        Value::Bool(_) => true,
        Value::Number(number) => number.as_f64().is_some_and(|size| {
            within("minimum", "maximum", size)
                && limit("exclusiveMinimum").is_none_or(|min| size > min)
                && limit("exclusiveMaximum").is_none_or(|max| size < max)
                && (number.is_i64() || shape.can_be(Kind::Fraction))
        }),
        // `String::default()` seldom matches a pattern or a format.
        Value::String(text) if text.is_empty() && (shape.limits.contains_key("pattern") || shape.format.is_some()) => {
            false
        }
        Value::String(text) => within("minLength", "maxLength", text.chars().count() as f64),
        Value::Array(items) => {
            within("minItems", "maxItems", items.len() as f64)
                && shape.items.as_ref().is_none_or(|item_shape| items.iter().all(|item| admits(item_shape, item)))
        }
        Value::Object(members) => {
            within("minProperties", "maxProperties", members.len() as f64)
                && shape.required.iter().all(|name| members.contains_key(name))
                && members
                    .iter()
                    .all(|(name, member)| member_shape(shape, name).is_none_or(|shape| admits(shape, member)))
        }
    };
    content_fits
        && shape.can_be(Kind::of(value))
        && shape.values.as_ref().is_none_or(|values| values.contains(value))
        && shape.choices.iter().all(|choice| choice.branches.iter().any(|branch| admits(branch, value)))
}
