//! Compares two structural schemas, field by field.

use super::{
    checks,
    report::{Report, keys},
};
use crate::object::json::{items, text};
use serde_json::Value;

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

pub(super) fn compare(report: &mut Report, version: &str, path: &str, old: &Value, new: &Value) {
    if old == new {
        return;
    }
    let place = |path: &str| format!("{version} {path}").trim_end().to_owned();
    let child = |name: &str| if path.is_empty() { name.to_owned() } else { format!("{path}.{name}") };
    if type_name(old) != type_name(new) {
        return report.add(&place(path), format!("type changed from {} to {}", type_name(old), type_name(new)), true);
    }
    report.members(&place(path), "", old, new, |keyword, _, _| match (path, keyword) {
        // It only stands in for the status until the operator has written one.
        ("status", "default") => Some(false),
        ("status.conditions", "x-kubernetes-list-type" | "x-kubernetes-list-map-keys") if old[keyword].is_null() => {
            Some(false)
        }
        _ => breaks(keyword, old, new),
    });

    let (old_fields, new_fields) = (&old["properties"], &new["properties"]);
    let required = |schema: &Value, name: &str| items(&schema["required"]).iter().any(|entry| entry == name);
    let mut names = keys(old_fields, new_fields);
    names.extend([old, new].into_iter().flat_map(|schema| items(&schema["required"])).map(text));
    let is_resource = path.is_empty() || new["x-kubernetes-embedded-resource"] == true;
    for name in names {
        let (old_field, new_field, path) = (&old_fields[name], &new_fields[name], child(name));
        match (old_field.is_null(), new_field.is_null()) {
            (false, true) if is_resource && matches!(name, "apiVersion" | "kind" | "metadata") => {
                report.add(&place(&path), "no longer declared, but the server keeps it", false);
                continue;
            }
            (false, true) => {
                let fate = if new[PRESERVE] == true { "" } else { "; its stored values would be pruned" };
                report.add(&place(&path), format!("field removed{fate}"), true);
                continue;
            }
            (true, false) => report.add(&place(&path), "field added", false),
            _ => compare(report, version, &path, old_field, new_field),
        }
        match (required(old, name), required(new, name)) {
            (false, true) if new_field["default"].is_null() => {
                report.add(&place(&path), "now required, without a default", true)
            }
            (false, true) => report.add(&place(&path), "now required, with a default", false),
            (true, false) => report.add(&place(&path), "no longer required", false),
            _ => {}
        }
    }
    for (keyword, path) in [("items", format!("{path}[]")), ("additionalProperties", child("*"))] {
        if old[keyword].is_object() && new[keyword].is_object() {
            compare(report, version, &path, &old[keyword], &new[keyword]);
        }
    }
}

fn type_name(schema: &Value) -> &str {
    let untyped = if schema["x-kubernetes-int-or-string"] == true { "int-or-string" } else { "untyped" };
    schema["type"].as_str().unwrap_or(untyped)
}

/// Whether the change of one keyword breaks. `None` for a keyword that `compare` looks into.
fn breaks(keyword: &str, old_schema: &Value, new_schema: &Value) -> Option<bool> {
    let (old, new) = (&old_schema[keyword], &new_schema[keyword]);
    let differs_from = |implied| old.as_str().unwrap_or(implied) != new.as_str().unwrap_or(implied);
    Some(match keyword {
        "properties" | "required" => return None,
        "items" | "additionalProperties" if old.is_object() && new.is_object() => return None,
        "items" | "additionalProperties" if new.is_null() => new_schema[PRESERVE] != true,
        "items" | "additionalProperties" => !old.is_null() || old_schema[PRESERVE] == true,
        "description" | "title" | "example" | "externalDocs" => false,
        // Objects that were stored without the field would change their meaning.
        "default" => !old.is_null(),
        "nullable" | PRESERVE => *old == true,
        "x-kubernetes-embedded-resource" => *old == true || *new == true,
        // These decide who owns what in a server-side apply.
        "x-kubernetes-list-type" => differs_from("atomic"),
        "x-kubernetes-map-type" => differs_from("granular"),
        "x-kubernetes-list-map-keys" => true,
        "x-kubernetes-validations" => {
            let same = |a: &Value, b: &Value| a["rule"] == b["rule"] && a["optionalOldSelf"] == b["optionalOldSelf"];
            !items(new).iter().all(|rule| items(old).iter().any(|known| same(known, rule)))
        }
        _ => !checks::follows(&[old_schema], new_schema, keyword),
    })
}
