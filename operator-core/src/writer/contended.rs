//! A write for an object that changes faster than a round trip, where a guard on its version never holds.
//!
//! It is a JSON Patch that tests the UID, the state, and the old value of each field that it changes.

use crate::object::{conditions, json};
use serde_json::{Value, json};

/// `patch` is a merge patch for `base`. The values at the paths in `also_tested` must still be those of `base`.
pub(super) fn operations(base: &Value, patch: &Value, also_tested: &[&[&str]]) -> Value {
    let mut operations = Vec::new();
    for path in [&["metadata", "uid"][..]].iter().chain(also_tested) {
        // A test for null passes for a missing member, but only if its parent exists.
        let known = (1..path.len()).find(|length| json::get(base, &path[..*length]).is_none()).unwrap_or(path.len());
        operations.push(test(&path[..known], json::get(base, &path[..known])));
    }
    convert(base, patch, &mut Vec::new(), &mut operations);
    operations.into()
}

fn pointer(path: &[&str]) -> String {
    path.iter().map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1"))).collect()
}

fn test(path: &[&str], value: Option<&Value>) -> Value {
    json!({"op": "test", "path": pointer(path), "value": value})
}

fn convert<'a>(base: &Value, patch: &'a Value, path: &mut Vec<&'a str>, operations: &mut Vec<Value>) {
    for (key, new) in patch.as_object().into_iter().flatten() {
        path.push(key);
        match (json::get(base, &[key]), new) {
            _ if *path == ["metadata", "resourceVersion"] => {}
            (Some(old @ Value::Object(_)), Value::Object(_)) => convert(old, new, path, operations),
            // Other controllers keep their own conditions in this list.
            (Some(Value::Array(old)), Value::Array(new)) if *path == conditions::PATH && new.len() >= old.len() => {
                for (at, item) in new.iter().enumerate().filter(|(at, item)| old.get(*at) != Some(item)) {
                    let list = pointer(path);
                    operations.extend(match old.get(at) {
                        Some(old) => vec![
                            json!({"op": "test", "path": format!("{list}/{at}"), "value": old}),
                            json!({"op": "replace", "path": format!("{list}/{at}"), "value": item}),
                        ],
                        // It lands at `at` only if nobody else has added one, perhaps of the same type.
                        None => vec![
                            json!({"op": "add", "path": format!("{list}/-"), "value": item}),
                            json!({"op": "test", "path": format!("{list}/{at}"), "value": item}),
                        ],
                    });
                }
            }
            (None, Value::Null) => {}
            (old, Value::Null) => operations.extend([test(path, old), json!({"op": "remove", "path": pointer(path)})]),
            (old, new) => {
                let value = if new.is_object() { json::without_nulls(new.clone()) } else { new.clone() };
                operations.extend([test(path, old), json!({"op": "add", "path": pointer(path), "value": value})]);
            }
        }
        path.pop();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_changed_field_is_tested_and_nothing_else_but_what_is_asked_for() {
        let conditions = json!([{"type": "Theirs"}, {"type": "Ready", "status": "False"}]);
        let metadata = json!({"uid": "u", "resourceVersion": "1", "labels": {"a/b": "1", "kept": "1"}});
        let base = json!({"metadata": metadata, "status": {"conditions": conditions, "count": 1}});
        let conditions = json!([{"type": "Theirs"}, {"type": "Ready", "status": "True"}]);
        let metadata = json!({"resourceVersion": "1", "labels": {"a/b": null}});
        let patch = json!({"metadata": metadata, "status": {"conditions": conditions, "size": 2}});
        let operations = operations(&base, &patch, &[&["metadata", "annotations", "state"]]);
        let line = |it: &Value| format!("{} {} {}", json::text(&it["op"]), json::text(&it["path"]), it["value"]);
        assert_eq!(
            json::items(&operations).iter().map(line).collect::<Vec<_>>(),
            [
                r#"test /metadata/uid "u""#,
                "test /metadata/annotations null",
                r#"test /metadata/labels/a~1b "1""#,
                "remove /metadata/labels/a~1b null",
                &format!("test /status/conditions/1 {}", base["status"]["conditions"][1]),
                &format!("replace /status/conditions/1 {}", patch["status"]["conditions"][1]),
                "test /status/size null",
                "add /status/size 2",
            ]
        );
    }
}
