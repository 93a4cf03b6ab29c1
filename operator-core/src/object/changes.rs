//! How two versions of an object differ, for people to read: down into lists, whose items go by name if they have one.

use super::json;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct FieldChange {
    /// Like `spec.containers[server].image`.
    pub(crate) path: String,
    /// Null where there is no value.
    pub(crate) old: Value,
    pub(crate) new: Value,
}

pub(crate) fn changes(old: &Value, new: &Value) -> Vec<FieldChange> {
    let mut found = Vec::new();
    walk(old, new, "", &mut found);
    found
}

fn walk(old: &Value, new: &Value, path: &str, found: &mut Vec<FieldChange>) {
    let before = found.len();
    match (old, new) {
        _ if old == new => return,
        (Value::Object(_), Value::Object(_)) => {
            for key in json::members(old).chain(json::members(new)).map(|(key, _)| key).collect::<BTreeSet<_>>() {
                let path = match key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                    true if path.is_empty() => key.clone(),
                    true => format!("{path}.{key}"),
                    false => format!("{path}[{key:?}]"),
                };
                walk(&old[key], &new[key], &path, found);
            }
            return;
        }
        (Value::Array(old), Value::Array(new)) => match names(old).zip(names(new)) {
            Some((old_names, new_names)) => {
                for name in old_names.union(&new_names) {
                    let [old, new] =
                        [old, new].map(|list| list.iter().find(|item| item["name"] == *name).unwrap_or(&Value::Null));
                    walk(old, new, &format!("{path}[{}]", name.escape_debug()), found);
                }
            }
            None if old.len() == new.len() => {
                old.iter()
                    .zip(new)
                    .enumerate()
                    .for_each(|(at, (old, new))| walk(old, new, &format!("{path}[{at}]"), found));
            }
            None => {}
        },
        _ => {}
    }
    // Also a list whose items have only changed places.
    if found.len() == before {
        found.push(FieldChange { path: path.into(), old: old.clone(), new: new.clone() });
    }
}

/// `None` unless each item has a name of its own.
fn names(list: &[Value]) -> Option<BTreeSet<&str>> {
    list.iter()
        .map(|item| item["name"].as_str())
        .collect::<Option<BTreeSet<_>>>()
        .filter(|names| names.len() == list.len())
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn changes_are_named_as_closely_as_they_can_be() {
        let (a, b) = (json!({"name": "a", "value": 1}), json!({"name": "b"}));
        for (old, new, expected) in [
            (json!({"x": {"y": 1, "z": 1}}), json!({"x": {"y": 2, "z": 1, "a.b": 1}}), &[r#"x["a.b"]"#, "x.y"][..]),
            (json!({"env": [a]}), json!({"env": [b, {"name": "a", "value": 2}]}), &["env[a].value", "env[b]"]),
            (json!({"env": [a, b]}), json!({"env": [b, a]}), &["env"]),
            (json!({"args": [1, 2]}), json!({"args": [1, 3]}), &["args[1]"]),
            (json!({"args": [1, 2]}), json!({"args": [1]}), &["args"]),
            (json!({"x": null}), json!({}), &[]),
        ] {
            assert_eq!(Vec::from_iter(changes(&old, &new).into_iter().map(|change| change.path)), expected);
        }
    }
}
