//! Paths into JSON, and differences between two values. A null member counts as absent throughout.

use serde_json::{Map, Value};

pub(crate) fn get<'a, S: AsRef<str>>(value: &'a Value, path: &[S]) -> Option<&'a Value> {
    path.iter().try_fold(value, |value, key| value.get(key.as_ref())).filter(|value| !value.is_null())
}

/// Sets or removes the value at `path`, making the maps on the way.
pub(crate) fn set<S: AsRef<str>>(value: &mut Value, path: &[S], new: Option<Value>) {
    let Some((last, parents)) = path.split_last() else {
        *value = new.unwrap_or_default();
        return;
    };
    if let Some(new) = new {
        let parent = parents.iter().fold(value, |value, key| as_map(value).entry(key.as_ref()).or_insert(Value::Null));
        as_map(parent).insert(last.as_ref().to_owned(), new);
    } else if let Some(Value::Object(map)) = parents.iter().try_fold(value, |value, key| value.get_mut(key.as_ref())) {
        map.remove(last.as_ref());
    }
}

fn as_map(value: &mut Value) -> &mut Map<String, Value> {
    match value {
        Value::Object(map) => map,
        other => {
            *other = Value::Object(Map::new());
            as_map(other)
        }
    }
}

/// The keys of a path like `spec.size` or `metadata.labels["app"]`.
pub(crate) fn parse_path(mut text: &str) -> Option<Vec<String>> {
    let mut keys = Vec::new();
    while !text.is_empty() {
        let (key, rest) = match text.strip_prefix("[\"") {
            Some(quoted) => quoted.split_once("\"]")?,
            None => {
                let plain = if keys.is_empty() { text } else { text.strip_prefix('.')? };
                plain.split_at(plain.find(['.', '[', ']', '"', ' ']).unwrap_or(plain.len()))
            }
        };
        keys.push(Some(key).filter(|key| !key.is_empty())?.to_owned());
        text = rest;
    }
    Some(keys)
}

/// Whether two names of a field differ only as Rust's and JSON's usually do, like `cluster_ip` and `clusterIP`.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    let letters = |name: &str| name.trim_start_matches("r#").replace(['_', '-'], "").to_lowercase();
    letters(a) == letters(b)
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub(crate) fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten().filter(|(_, member)| !member.is_null())
}

pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub(crate) fn without_nulls(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(map) => map.retain(|_, member| {
                strip(member);
                !member.is_null()
            }),
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}

/// Adds the members of `defaults` that `value` lacks.
pub(crate) fn fill(value: &mut Value, defaults: &Value) {
    for (key, default) in members(defaults) {
        if value[key].is_null() {
            set(value, &[key], Some(default.clone()));
        }
    }
}

/// One changed value. Lists change whole.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Difference {
    pub(crate) path: Vec<String>,
    pub(crate) old: Option<Value>,
    pub(crate) new: Option<Value>,
}

impl Difference {
    /// For a difference between two whole objects.
    pub(crate) fn is_of_status(&self) -> bool {
        self.path.first().is_some_and(|root| root == "status")
    }
}

pub(crate) fn differences(old: &Value, new: &Value) -> Vec<Difference> {
    fn walk<'a>(old: &'a Value, new: &'a Value, path: &mut Vec<&'a str>, found: &mut Vec<Difference>) {
        // Two whole objects are seldom the same, and comparing them here would compare most members twice.
        if !(path.is_empty() && old.is_object() && new.is_object()) && old == new {
            return;
        }
        // A new map is listed member by member, so that applying it keeps what others put there meanwhile.
        if new.is_object() && (old.is_object() || old.is_null() && members(new).next().is_some()) {
            for (key, _) in members(new).chain(members(old).filter(|(key, _)| new[key].is_null())) {
                path.push(key);
                walk(&old[key], &new[key], path, found);
                path.pop();
            }
        } else {
            let present = |value: &Value| Some(value.clone()).filter(|value| !value.is_null());
            let path = path.iter().map(|key| (*key).to_owned()).collect();
            found.push(Difference { path, old: present(old), new: present(new) });
        }
    }
    let mut found = Vec::new();
    walk(old, new, &mut Vec::new(), &mut found);
    found
}

/// The JSON merge patch from `old` to `new`; null when they are the same.
pub(crate) fn merge_patch(old: &Value, new: &Value) -> Value {
    let mut patch = Value::Null;
    for difference in differences(old, new) {
        set(&mut patch, &difference.path, Some(difference.new.unwrap_or_default()));
    }
    patch
}

/// Turns an edit of a Rust value, `before` to `after`, into differences of the `raw` JSON that it was decoded from.
/// What the Rust type does not know stays, inside list items too.
pub(crate) fn typed_edit(raw: &Value, before: &Value, after: &Value) -> Vec<Difference> {
    let onto_raw = |edit: Difference| {
        let old = get(raw, &edit.path).cloned();
        let new = match (&old, &edit.old, edit.new) {
            (Some(Value::Array(raw)), Some(Value::Array(before)), Some(Value::Array(after))) => {
                Some(edit_list(raw, before, &after))
            }
            (_, _, new) => new,
        };
        Difference { path: edit.path, old, new }
    };
    differences(before, after).into_iter().map(onto_raw).filter(|edit| edit.old != edit.new).collect()
}

fn edit_list(raw: &[Value], before: &[Value], after: &[Value]) -> Value {
    let mut taken = vec![false; before.len()];
    let mut origins = vec![None; after.len()];
    let same_identity = |old: &Value, new: &Value| {
        ["name", "type"]
            .iter()
            .map(|key| (&old[key], &new[key]))
            .find(|(old, _)| !old.is_null())
            .map(|(old, new)| old == new)
    };
    // Each new item descends from an equal old one, else from one of its name, else from the one in its place.
    for round in 0..3 {
        for (at, new) in after.iter().enumerate() {
            let fits = |&from: &usize| {
                !taken[from]
                    && match round {
                        0 => before[from] == *new,
                        1 => same_identity(&before[from], new) == Some(true),
                        _ => from == at && before.len() == after.len() && same_identity(&before[from], new).is_none(),
                    }
            };
            if origins[at].is_none()
                && let Some(from) = (0..before.len()).find(fits)
            {
                taken[from] = true;
                origins[at] = Some(from);
            }
        }
    }
    let edited = after.iter().zip(origins).map(|(new, origin)| {
        let from = origin.filter(|_| new.is_object())?;
        // A set is not decoded in the order of the raw list.
        let mut item = raw.get(from).into_iter().chain(raw).find(|item| agree(item, &before[from]))?.clone();
        for edit in typed_edit(&item, &before[from], new) {
            set(&mut item, &edit.path, edit.new);
        }
        Some(item)
    });
    edited.zip(after).map(|(kept, new)| kept.unwrap_or_else(|| new.clone())).collect()
}

/// Whether two maps have the same value for each scalar member that both have.
fn agree(raw: &Value, typed: &Value) -> bool {
    raw.is_object()
        && members(typed).all(|(key, value)| match &raw[key] {
            Value::Null | Value::Array(_) | Value::Object(_) => true,
            Value::Number(number) => number.as_f64() == value.as_f64(),
            other => other == value,
        })
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    pub(crate) fn any_json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::from),
            (0..4).prop_map(Value::from),
            prop::sample::select(vec![
                json!(-1),
                json!(0.5),
                json!(-0.5),
                json!(1e300),
                json!(i64::MIN),
                json!(u64::MAX),
                json!(u64::MAX - 1)
            ]),
            "[ab\"é]{0,2}".prop_map(Value::from)
        ];
        let nested = leaf.prop_recursive(3, 24, 4, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                prop::collection::btree_map("[abc]", inner, 0..4).prop_map(Value::from_iter),
            ]
        });
        prop::collection::btree_map("[abc]", nested, 0..4).prop_map(Value::from_iter)
    }

    proptest! {
        #[test]
        fn a_merge_patch_leads_from_old_to_new(old in any_json(), new in any_json()) {
            let (mut patched, new) = (without_nulls(old), without_nulls(new));
            let patch = merge_patch(&patched, &new);
            prop_assert_eq!(patch.is_null(), patched == new);
            if !patch.is_null() {
                json_patch::merge(&mut patched, &patch);
            }
            prop_assert_eq!(patched, new);
        }

        #[test]
        fn each_difference_names_its_old_and_new_value_and_none_lies_inside_another(old in any_json(), new in any_json()) {
            let (old, new) = (without_nulls(old), without_nulls(new));
            let found = differences(&old, &new);
            for Difference { path, old: was, new: is } in &found {
                prop_assert_eq!((was.as_ref(), is.as_ref()), (get(&old, path), get(&new, path)));
                prop_assert_ne!(was, is);
                prop_assert_eq!(found.iter().filter(|other| other.path.starts_with(path)).count(), 1);
            }
        }

        #[test]
        fn an_edit_through_a_type_that_knows_everything_is_exact(old in any_json(), new in any_json()) {
            let (mut raw, new) = (without_nulls(old), without_nulls(new));
            for edit in typed_edit(&raw, &raw, &new) {
                set(&mut raw, &edit.path, edit.new);
            }
            prop_assert_eq!(raw, new);
        }
    }

    #[test]
    fn unknown_fields_of_list_items_survive_an_edit() {
        let raw = json!({"list": [{"name": "a", "n": 1, "extra": "x"}, {"name": "b", "n": 1, "extra": "y"}]});
        let before = json!({"list": [{"name": "a", "n": 1}, {"name": "b", "n": 1}]});
        let after = json!({"list": [{"name": "c"}, {"name": "b", "n": 2}]});
        let edits = typed_edit(&raw, &before, &after);
        assert_eq!(edits[0].new, Some(json!([{"name": "c"}, {"name": "b", "n": 2, "extra": "y"}])));
    }

    #[test]
    fn named_paths_take_dots_and_quoted_keys() {
        assert_eq!(parse_path(r#"metadata.labels["a.b/c"].x"#).unwrap(), ["metadata", "labels", "a.b/c", "x"]);
        for text in ["a..b", ".a", "a.", "a[0]", "a[\"b", "a b"] {
            assert_eq!(parse_path(text), None, "{text}");
        }
    }
}
