//! Shows that each value which passed the old checks of a field passes a new one.
//!
//! `known` is always a list of old schemas that the value passed: the field's own, and the branches assumed so far.

use crate::{
    crd::schema::read::BASE64,
    object::json::{items, members, text},
};
use serde_json::{Value, json};

/// Whether the check that `new` makes under `keyword` follows from what is `known`. False when in doubt.
pub(super) fn follows(known: &[&Value], new: &Value, keyword: &str) -> bool {
    let known: Vec<_> = known.iter().flat_map(|schema| items(&schema["allOf"]).iter().chain([*schema])).collect();
    let check = &new[keyword];
    let some_old =
        |test: &dyn Fn(&Value) -> bool| known.iter().any(|old| !old[keyword].is_null() && test(&old[keyword]));
    match keyword {
        _ if check.is_null() => true,
        "minimum" | "minLength" | "minItems" | "minProperties" => within(&known, new, keyword, 1.0),
        "maximum" | "maxLength" | "maxItems" | "maxProperties" => within(&known, new, keyword, -1.0),
        "exclusiveMinimum" => *check == false || within(&known, new, "minimum", 1.0),
        "exclusiveMaximum" => *check == false || within(&known, new, "maximum", -1.0),
        _ if some_old(&|old| old == check) => true,
        // Whether null passes is a matter of `nullable`.
        "enum" => some_old(&|old| items(old).iter().all(|value| value.is_null() || items(check).contains(value))),
        "format" if *check == "int32" => {
            let bounds = json!({"minimum": i32::MIN, "maximum": i32::MAX});
            within(&known, &bounds, "minimum", 1.0) && within(&known, &bounds, "maximum", -1.0)
        }
        "format" => matches!(text(check), "int64" | "double"),
        "pattern" => *check == BASE64 && known.iter().any(|old| old["format"] == "byte"),
        "multipleOf" => some_old(&|old| old.as_f64().zip(check.as_f64()).is_some_and(|(old, new)| old % new == 0.0)),
        "required" => items(check).iter().all(|name| known.iter().any(|old| items(&old["required"]).contains(name))),
        "properties" => {
            members(check).all(|(name, checks)| is_new_field(&known, name) || all_follow(&field(&known, name), checks))
        }
        "items" => all_follow(&known.iter().map(|old| &old["items"]).collect::<Vec<_>>(), check),
        "allOf" => items(check).iter().all(|part| all_follow(&known, part)),
        "anyOf" | "oneOf" => some_branch_follows(&known, items(check), keyword),
        "not" => is_ruled_out(&known, check),
        _ => false,
    }
}

fn all_follow(known: &[&Value], new: &Value) -> bool {
    members(new).all(|(keyword, _)| follows(known, new, keyword))
}

/// `sign` is 1 for a lower bound and -1 for an upper one.
fn within(known: &[&Value], new: &Value, keyword: &str, sign: f64) -> bool {
    let tightness = |schema: &Value| {
        let exclusive = match keyword {
            "minimum" => schema["exclusiveMinimum"] == true,
            "maximum" => schema["exclusiveMaximum"] == true,
            _ => false,
        };
        Some((schema[keyword].as_f64()? * sign, exclusive))
    };
    let by_format = |old: &Value| Some((bound_of_format(text(&old["format"]), keyword)? * sign, false));
    known.iter().any(|old| tightness(old) >= tightness(new) || by_format(old) >= tightness(new))
}

/// Other generators leave the bounds of an integer type to its format. No operator could read a value beyond them.
fn bound_of_format(format: &str, keyword: &str) -> Option<f64> {
    let count = 2f64.powi(format.trim_start_matches('u').strip_prefix("int")?.parse().ok()?);
    let lowest = if format.starts_with('u') { 0.0 } else { -count / 2.0 };
    match keyword {
        "minimum" => Some(lowest),
        "maximum" => Some(lowest + count - 1.0),
        _ => None,
    }
}

/// Either one new branch takes every value, or each branch of an old choice has a new one that takes its values.
fn some_branch_follows(known: &[&Value], branches: &[Value], keyword: &str) -> bool {
    let is_taken = |known: &[&Value]| branches.iter().any(|branch| all_follow(known, branch));
    // Values that passed an `anyOf` may fit two branches, which a `oneOf` refuses.
    let mut old_choices = known.iter().flat_map(|old| [items(&old["oneOf"]), items(&old[keyword])]);
    is_taken(known)
        || old_choices.any(|old| !old.is_empty() && old.iter().all(|branch| is_taken(&[known, &[branch]].concat())))
}

/// Whether no old value can fit `schema`.
fn is_ruled_out(known: &[&Value], schema: &Value) -> bool {
    let was_refused = |old: &&Value| old["not"] == *schema || items(&old["not"]["anyOf"]).contains(schema);
    let needs_the_impossible = |name: &Value| {
        let values = &schema["properties"][text(name)]["enum"];
        let has_none = |old: &&Value| {
            old["enum"].is_array() && !items(&old["enum"]).iter().any(|value| items(values).contains(value))
        };
        is_new_field(known, text(name)) || values.is_array() && field(known, text(name)).iter().any(has_none)
    };
    known.iter().any(was_refused)
        || items(&schema["required"]).iter().any(needs_the_impossible)
        || schema["anyOf"].as_array().is_some_and(|branches| branches.iter().all(|branch| is_ruled_out(known, branch)))
}

fn field<'a>(known: &[&'a Value], name: &str) -> Vec<&'a Value> {
    known.iter().map(|old| &old["properties"][name]).collect()
}

/// A field that was not declared is taken to have no stored values.
fn is_new_field(known: &[&Value], name: &str) -> bool {
    field(known, name).iter().all(|old| old.is_null())
}

pub(super) fn is_subset(part: &Value, whole: &Value) -> bool {
    items(part).iter().all(|item| items(whole).contains(item))
}
