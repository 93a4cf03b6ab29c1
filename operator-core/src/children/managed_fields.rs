//! Reads `managedFields`: which field manager owns what in an object, and which one made it.

use crate::{
    object::{json, names::Names},
    state::restore::VELERO_LABEL,
};
use serde_json::{Value, json};

/// They write to objects for the cluster's own purposes.
const CLUSTER_MANAGERS: [&str; 3] = ["kube-controller-manager", "kube-scheduler", "kubelet"];

pub(super) fn entries(object: &Value) -> &[Value] {
    json::items(&object["metadata"]["managedFields"])
}

/// The fields that `manager` has applied.
pub(super) fn applied<'a>(object: &'a Value, manager: &str) -> Option<&'a Value> {
    let is_its = |entry: &&Value| entry["manager"] == manager && entry["operation"] == "Apply" && is_main(entry);
    entries(object).iter().find(is_its).map(|entry| &entry["fieldsV1"])
}

fn is_main(entry: &Value) -> bool {
    entry["subresource"].is_null()
}

/// Whether a set of fields has no members: the value is owned whole, or only its existence is.
pub(super) fn is_leaf(fields: &Value) -> bool {
    json::members(fields).all(|(key, _)| key == ".")
}

/// Whether `item` is the one that a keyed list's `k:<keys>` names. The server fills in keys that have a default, so a
/// missing one matches.
pub(super) fn has_keys(name: &str, item: &Value) -> bool {
    keys(name).is_some_and(|keys| json::members(&keys).all(|(key, value)| item[key].is_null() || item[key] == *value))
}

pub(super) fn keys(name: &str) -> Option<Value> {
    serde_json::from_str(name.strip_prefix("k:")?).ok()
}

/// Whether `manager` wrote the object's reference to the owner with this UID.
pub(super) fn has_set_owner(object: &Value, manager: &str, uid: &str) -> bool {
    // A handler's own `Api` call that names no manager gets the start of our user agent for one.
    let by_default = format!("{manager} operator-core");
    entries(object)
        .iter()
        .any(|entry| (entry["manager"] == manager || entry["manager"] == by_default) && owns_reference(entry, uid))
}

fn owns_reference(entry: &Value, uid: &str) -> bool {
    entry["fieldsV1"]["f:metadata"]["f:ownerReferences"].get(format!("k:{}", json!({"uid": uid}))).is_some()
}

/// All fields that any of `entries` owns.
pub(super) fn union<'a>(entries: impl IntoIterator<Item = &'a Value>) -> Value {
    fn add(all: &mut Value, fields: &Value) {
        for (name, inner) in json::members(fields) {
            if all[name].is_null() {
                all[name] = json!({});
            }
            add(&mut all[name], inner);
        }
    }
    let mut all = json!({});
    entries.into_iter().for_each(|entry| add(&mut all, &entry["fieldsV1"]));
    all
}

/// Removes from `value` what is among `fields` and not among `kept`, as an apply does with the fields that it gives up.
pub(super) fn remove(value: &mut Value, fields: &Value, kept: &Value) {
    // Returns whether the member stays.
    let visit = |name: &str, member: &mut Value| {
        let (inner, is_kept) = (&fields[name], kept[name].is_object());
        remove(member, inner, &kept[name]);
        is_kept || !inner.is_object() || !is_leaf(inner) && inner.get(".").is_none()
    };
    match value {
        Value::Object(members) => members.retain(|key, member| visit(&format!("f:{key}"), member)),
        Value::Array(items) => items.retain_mut(|item| {
            let name = json::members(fields).map(|(name, _)| name).find(|name| has_keys(name, item));
            name.is_none_or(|name| visit(name, item))
        }),
        _ => {}
    }
}

/// The manager that made `child` for the parent with this UID, or restored it. The server does not record that, so this
/// takes the one with the best signs.
fn maker<'a>(child: &'a Value, names: &Names, parent_uid: &str) -> Option<&'a str> {
    let signs = |entry: &&Value| {
        let fields = &entry["fieldsV1"];
        let content = || json::members(fields).filter(|(name, _)| *name != "f:metadata");
        (
            // Our own link is no sign.
            content().next().is_some() || entry["manager"] != names.operator,
            fields["f:metadata"]["f:annotations"].get(format!("f:{}", names.origin)).is_some(),
            owns_reference(entry, parent_uid),
            // An entry's time is that of its last change.
            entry["time"] == child["metadata"]["creationTimestamp"],
            content().next().is_some(),
            content().any(|(_, inner)| inner.get(".").is_some()),
            fields.to_string().len(),
        )
    };
    let best = entries(child).iter().filter(|entry| is_main(entry)).max_by_key(signs)?;
    best["manager"].as_str().filter(|manager| !CLUSTER_MANAGERS.contains(manager))
}

/// The `managedFields` in which we have applied the fields of the child's maker, so that our next apply removes those
/// that it lacks. Finalizers, owners and the sign of a restore stay the maker's. `None` if there is nothing to take.
pub(super) fn taking_over(child: &Value, names: &Names, parent_uid: &str) -> Option<Value> {
    let maker = maker(child, names, parent_uid)?;
    let is_makers = |entry: &Value| entry["manager"] == maker && is_main(entry);
    let mut taken = union(entries(child).iter().filter(|entry| is_makers(entry)));
    let (mut all, restore_label) = (entries(child).to_vec(), format!("f:{VELERO_LABEL}"));
    for entry in all.iter_mut().filter(|entry| is_makers(entry)) {
        let mut rest = json!({});
        for path in [
            &["f:metadata", "f:finalizers"][..],
            &["f:metadata", "f:ownerReferences"],
            &["f:metadata", "f:labels", &restore_label],
        ] {
            json::set(&mut rest, path, json::get(&entry["fieldsV1"], path).cloned());
            json::set(&mut taken, path, None);
        }
        entry["fieldsV1"] = rest;
    }
    all.retain(|entry| !is_leaf(&entry["fieldsV1"]));
    if is_leaf(&taken["f:metadata"]) {
        json::set(&mut taken, &["f:metadata"], None);
    }
    (!is_leaf(&taken)).then(|| {
        all.push(json!({
            "manager": names.operator, "operation": "Apply", "apiVersion": child["apiVersion"],
            "fieldsType": "FieldsV1", "fieldsV1": taken,
        }));
        all.into()
    })
}

/// The `managedFields` in which the fields that we have taken over are another manager's again. `None` if an apply of
/// ours has gone through since: that gives our entry a time.
pub(super) fn giving_back(child: &Value, names: &Names) -> Option<Value> {
    let mut all = entries(child).to_vec();
    let taken = all
        .iter_mut()
        .find(|entry| entry["manager"] == names.operator && entry["operation"] == "Apply" && entry["time"].is_null())?;
    (taken["manager"], taken["operation"]) = (format!("{}/maker", names.operator).into(), "Update".into());
    Some(all.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, time: &str, fields: Value) -> Value {
        json!({"manager": manager, "operation": "Update", "time": time, "fieldsV1": fields})
    }

    fn child(entries: Value) -> Value {
        json!({"metadata": {"creationTimestamp": "first", "managedFields": entries}})
    }

    #[test]
    fn the_maker_is_told_from_later_editors() {
        let (made, edited) =
            (json!({"f:data": {".": {}, "f:a": {}}}), json!({"f:data": {"f:b": {}, "f:c": {}, "f:d": {}}}));
        let owned = json!({"f:data": {"f:a": {}}, "f:metadata": {"f:ownerReferences": {r#"k:{"uid":"u"}"#: {}}}});
        let linked = json!({"f:metadata": owned["f:metadata"]});
        let labelled = json!({"f:metadata": {"f:labels": {}}});
        let mut scaled = entry("editor", "first", edited.clone());
        scaled["subresource"] = "scale".into();
        for (entries, expected) in [
            (json!([entry("maker", "first", made.clone()), entry("editor", "first", edited.clone())]), Some("maker")),
            (json!([entry("maker", "later", made.clone()), entry("editor", "later", edited.clone())]), Some("maker")),
            (json!([entry("maker", "later", owned), entry("editor", "first", edited.clone())]), Some("maker")),
            (json!([entry("maker", "later", made.clone()), entry("op", "first", linked), scaled]), Some("maker")),
            (json!([entry("kube-controller-manager", "first", made), entry("editor", "later", edited)]), None),
            (
                json!([entry("maker", "first", labelled), entry("app", "later", json!({"f:data": {".": {}}}))]),
                Some("maker"),
            ),
            (json!([]), None),
        ] {
            assert_eq!(maker(&child(entries.clone()), &Names::new("op").unwrap(), "u"), expected, "{entries}");
        }
    }

    #[test]
    fn a_takeover_leaves_the_maker_its_finalizers_and_others_their_fields() {
        let finalizers = json!({"f:metadata": {"f:finalizers": {"v:\"x\"": {}}}});
        let made = json!({"f:data": {".": {}, "f:a": {}}, "f:metadata": finalizers["f:metadata"]});
        let editor = entry("editor", "later", json!({"f:data": {"f:b": {}}}));
        let entries =
            taking_over(&child(json!([entry("maker", "first", made), editor])), &Names::new("op").unwrap(), "u");
        let after = child(entries.unwrap());
        assert_eq!(super::entries(&after)[..2], [entry("maker", "first", finalizers), editor]);
        assert_eq!(applied(&after, "op"), Some(&json!({"f:data": {".": {}, "f:a": {}}})));
    }
}
