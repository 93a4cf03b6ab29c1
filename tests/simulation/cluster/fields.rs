//! Server-side apply for ConfigMaps. Only the operator applies, so `managedFields` has its entry or none.

use super::items;
use crate::widget::{OPERATOR, STATE, document};
use serde_json::{Value, json};
use std::{collections::BTreeMap, sync::Arc};

/// The maps and lists whose members have an owner each.
const GROUPS: [&[&str]; 5] = [
    &["data"],
    &["metadata", "labels"],
    &["metadata", "annotations"],
    &["metadata", "finalizers"],
    &["metadata", "ownerReferences"],
];

/// A group, and a member's name as `fieldsV1` spells it.
type Field = (&'static [&'static str], String);

/// A forced apply: sets the fields of `body`, and removes those that only an earlier apply had.
pub(super) fn apply(object: &mut Value, body: &Value) {
    let applied = fields(body);
    for (group, name) in owned(object).iter().filter(|field| !applied.contains_key(field)) {
        match group_mut(object, group) {
            Value::Array(list) => list.retain(|item| item_name(item) != *name),
            map => drop(map.as_object_mut().unwrap().remove(&name[2..])),
        }
    }
    for ((group, name), &value) in &applied {
        let members = group_mut(object, group);
        if let Some(key) = name.strip_prefix("f:") {
            members[key] = value.clone();
        } else {
            let mut list = items(members).to_vec();
            match list.iter().position(|item| item_name(item) == *name) {
                Some(at) => list[at] = value.clone(),
                None => list.push(value.clone()),
            }
            *members = list.into();
        }
    }
    set_owned(object, applied.into_keys());
}

/// Any other write takes the fields that it changes or removes out of the operator's entry.
pub(super) fn disown_changed(old: &Value, new: &mut Value) {
    if old["metadata"]["managedFields"].is_null() || old["kind"] != "ConfigMap" {
        return;
    }
    let (before, after) = (fields(old), fields(new));
    let kept: Vec<_> = owned(old).into_iter().filter(|field| before.get(field) == after.get(field)).collect();
    set_owned(new, kept);
}

/// Of a Widget's `managedFields`, the model has only who last changed the state.
pub(super) fn note_state_manager(old: Option<&Arc<Value>>, new: &mut Value, is_operator: bool) {
    if document(new).is_none() {
        new["metadata"].as_object_mut().unwrap().remove("managedFields");
    } else if old.is_none_or(|old| document(old) != document(new)) {
        let fields = match new["status"][OPERATOR].is_string() {
            true => json!({"f:status": {format!("f:{OPERATOR}"): {}}}),
            false => json!({"f:metadata": {"f:annotations": {format!("f:{STATE}"): {}}}}),
        };
        let manager = if is_operator { OPERATOR } else { "kubectl" };
        new["metadata"]["managedFields"] = json!([{"manager": manager, "operation": "Update", "fieldsV1": fields}]);
    }
}

fn fields(object: &Value) -> BTreeMap<Field, &Value> {
    let mut fields = BTreeMap::new();
    for group in GROUPS {
        match group.iter().fold(object, |value, step| &value[step]) {
            Value::Object(map) => fields.extend(map.iter().map(|(key, value)| ((group, format!("f:{key}")), value))),
            list => fields.extend(items(list).iter().map(|item| ((group, item_name(item)), item))),
        }
    }
    fields
}

fn item_name(item: &Value) -> String {
    if item.is_object() { format!("k:{}", json!({"uid": item["uid"]})) } else { format!("v:{item}") }
}

fn group_mut<'a>(object: &'a mut Value, group: &[&str]) -> &'a mut Value {
    group.iter().fold(object, |value, step| &mut value[step])
}

fn owned(object: &Value) -> Vec<Field> {
    let entry = &object["metadata"]["managedFields"][0]["fieldsV1"];
    let members = |group: &'static [&'static str]| {
        let names = group.iter().fold(entry, |value, step| &value[format!("f:{step}")]).as_object();
        names.into_iter().flatten().map(move |(name, _)| (group, name.clone()))
    };
    GROUPS.into_iter().flat_map(members).collect()
}

fn set_owned(object: &mut Value, fields: impl IntoIterator<Item = Field>) {
    let mut entry = json!({"manager": OPERATOR, "operation": "Apply", "fieldsType": "FieldsV1", "fieldsV1": {}});
    for (group, name) in fields {
        group.iter().fold(&mut entry["fieldsV1"], |value, step| &mut value[format!("f:{step}")])[name] = json!({});
    }
    object["metadata"]["managedFields"] = Value::Array(vec![entry]);
}
