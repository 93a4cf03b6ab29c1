//! How two sets of CRDs differ, and whether going from one to the other would break stored objects or their users.

mod checks;
mod fields;
mod report;
#[cfg(test)]
mod tests;

use crate::object::json::{items, text};
use checks::is_subset;
use report::{Difference, Report, keys};
use serde_json::Value;
use std::collections::BTreeMap;

/// Empty just when `old` and `new` are equal. A change that cannot be shown to be safe counts as breaking.
pub(crate) fn compare(old: &[Value], new: &[Value]) -> Vec<Difference> {
    let mut report = Report::default();
    for (name, old, new) in pair(old, new, |crd| &crd["metadata"]["name"]) {
        let name = if name.is_empty() { "an object without a name" } else { name };
        match (old, new) {
            (Some(old), Some(new)) => compare_crds(&mut report, name, old, new),
            (Some(_), None) => report.add(name, "CRD removed", true),
            (None, _) => report.add(name, "CRD added", false),
        }
    }
    if report.0.is_empty() && old != new {
        report.add("CRDs", "only order, repetition or null members differ", false);
    }
    report.0
}

fn compare_crds(report: &mut Report, name: &str, old: &Value, new: &Value) {
    report.members(name, "", old, new, |key, _, _| (key != "spec").then_some(key == "apiVersion" || key == "kind"));
    let (old, new) = (&old["spec"], &new["spec"]);
    report.members(name, "", old, new, |key, old, new| match key {
        "names" | "versions" => None,
        "group" | "scope" => Some(true),
        "conversion" => Some(old["strategy"] == "Webhook" && new["strategy"] != "Webhook"),
        "preserveUnknownFields" => Some(*old == true),
        _ => Some(false),
    });
    report.members(name, "names.", &old["names"], &new["names"], |key, old, new| match key {
        "shortNames" | "categories" => Some(!is_subset(old, new)),
        // The server derives these from the kind when they are absent.
        "singular" | "listKind" => Some(!old.is_null() && !new.is_null()),
        _ => Some(true),
    });
    for (version, old, new) in pair(items(&old["versions"]), items(&new["versions"]), |version| &version["name"]) {
        let place = format!("{name} {version}");
        match (old, new) {
            (Some(old), Some(new)) => compare_versions(report, &place, old, new),
            (Some(_), None) => report.add(&place, "version removed", true),
            (None, _) => report.add(&place, "version added", false),
        }
    }
}

fn compare_versions(report: &mut Report, place: &str, old: &Value, new: &Value) {
    report.members(place, "", old, new, |key, old, new| match key {
        "schema" | "subresources" => None,
        "served" => Some(*old == true),
        "selectableFields" => Some(!is_subset(old, new)),
        _ => Some(false),
    });
    let (old_schema, new_schema) = (&old["schema"]["openAPIV3Schema"], &new["schema"]["openAPIV3Schema"]);
    report.members(place, "subresources.", &old["subresources"], &new["subresources"], |key, old, new| match key {
        // With the subresource, the server ignores a status that is written with the rest of the object.
        "status" => Some(new.is_null() || !old_schema["properties"]["status"].is_null()),
        _ => Some(keys(old, new).into_iter().any(|path| !old[path].is_null() && old[path] != new[path])),
    });
    let first = report.0.len();
    fields::compare(report, place, "", old_schema, new_schema);
    report.sum_up_descriptions(place, first);
}

/// Each name in either list, with what each list has under it.
fn pair<'a>(
    old: &'a [Value],
    new: &'a [Value],
    name_of: fn(&Value) -> &Value,
) -> impl Iterator<Item = (&'a str, Option<&'a Value>, Option<&'a Value>)> {
    let mut pairs = BTreeMap::<_, (Option<_>, Option<_>)>::new();
    old.iter().for_each(|item| _ = pairs.entry(text(name_of(item))).or_default().0.get_or_insert(item));
    new.iter().for_each(|item| _ = pairs.entry(text(name_of(item))).or_default().1.get_or_insert(item));
    pairs.into_iter().map(|(name, (old, new))| (name, old, new))
}
