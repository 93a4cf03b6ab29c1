//! The defaults in a kind's schema, and whether they account for the difference between two values.

use super::json;
use serde_json::Value;

/// How many sets of defaults are tried: all of eight defaults, or each one and each pair of twenty.
const MAX_TRIES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Defaults(Vec<FieldDefault>);

#[derive(Clone, Debug, PartialEq)]
struct FieldDefault {
    /// `None` stands for each item of a list, and each value of a map.
    path: Vec<Option<String>>,
    value: Value,
}

impl Defaults {
    /// Those in the spec of an object with this OpenAPI schema.
    pub(crate) fn of(schema: &Value) -> Self {
        let mut found = Self::default();
        found.collect(&schema["properties"]["spec"], &[Some("spec".into())]);
        found
    }

    fn collect(&mut self, schema: &Value, path: &[Option<String>]) {
        if !schema["default"].is_null() {
            self.0.push(FieldDefault { path: path.to_vec(), value: schema["default"].clone() });
        }
        let members = json::members(&schema["properties"]).map(|(name, member)| (Some(name.clone()), member));
        for (key, inner) in members.chain([(None, &schema["items"]), (None, &schema["additionalProperties"])]) {
            if inner.is_object() {
                self.collect(inner, &[path, &[key]].concat());
            }
        }
    }

    pub(crate) fn and(&self, other: &Self) -> Self {
        Self(self.0.iter().chain(other.0.iter().filter(|default| !self.0.contains(default))).cloned().collect())
    }

    /// Those for which `object` has no value anywhere.
    pub(crate) fn absent_from(&self, object: &Value) -> Self {
        fn has(value: &Value, path: &[Option<String>]) -> bool {
            match path.split_first() {
                None => !value.is_null(),
                Some((Some(key), rest)) => has(&value[key], rest),
                Some((None, rest)) => {
                    json::members(value).map(|(_, inner)| inner).chain(json::items(value)).any(|inner| has(inner, rest))
                }
            }
        }
        Self(self.0.iter().filter(|default| !has(object, &default.path)).cloned().collect())
    }

    /// Whether `new`, the value at `path`, is the old value with nothing but defaults added. Only the old value's
    /// digest may be known, so `is_old` is asked about `new` less some of its defaults. Null stands for no value.
    pub(crate) fn account_for(&self, path: &[String], new: &Value, is_old: impl Fn(&Value) -> bool) -> bool {
        let mut candidates: Vec<_> = self.0.iter().filter_map(|default| default.relative_to(path)).collect();
        // The server adds defaults inside a default too, so the inner ones come off first.
        candidates.sort_by_key(|default| std::cmp::Reverse(default.path.len()));
        let mut bare = new.clone();
        candidates.retain(|default| default.remove_from(&mut bare) | default.remove_from(&mut new.clone()));
        if candidates.is_empty() {
            return false;
        }
        // The smallest sets first: each leads to those with one later candidate more.
        let mut sets = vec![(0, new.clone())];
        for at in 0..MAX_TRIES {
            let Some((from, value)) = sets.get(at).cloned() else { break };
            for (index, default) in candidates.iter().enumerate().skip(from).take(MAX_TRIES - sets.len()) {
                let mut less = value.clone();
                if default.remove_from(&mut less) {
                    if is_old(&less) {
                        return true;
                    }
                    sets.push((index + 1, less));
                }
            }
        }
        is_old(&bare)
    }
}

impl FieldDefault {
    /// `path` has Rust's names, and the schema has JSON's. A field that serde renames beyond its case is not found.
    fn relative_to(&self, path: &[String]) -> Option<Self> {
        let is_same =
            |(own, key): (&Option<String>, &String)| own.as_ref().is_none_or(|own| json::is_same_name(own, key));
        self.path.iter().zip(path).all(is_same).then_some(())?;
        let mut value = &self.value;
        for key in path.iter().skip(self.path.len()) {
            value = json::members(value).find(|(name, _)| json::is_same_name(name, key))?.1;
        }
        Some(Self { path: self.path.iter().skip(path.len()).cloned().collect(), value: value.clone() })
    }

    /// Returns whether `value` had this default anywhere.
    fn remove_from(&self, value: &mut Value) -> bool {
        fn remove(value: &mut Value, path: &[Option<String>], default: &Value) -> bool {
            let Some((key, rest)) = path.split_first() else {
                let is_default = json::without_nulls(value.clone()) == *default;
                if is_default {
                    *value = Value::Null;
                }
                return is_default;
            };
            let inner: Vec<_> = match (key, value) {
                (Some(key), Value::Object(members)) => members.get_mut(key).into_iter().collect(),
                (None, Value::Object(members)) => members.values_mut().collect(),
                (None, Value::Array(items)) => items.iter_mut().collect(),
                _ => Vec::new(),
            };
            inner.into_iter().map(|inner| remove(inner, rest, default)).filter(|was_there| *was_there).count() > 0
        }
        remove(value, &self.path, &json::without_nulls(self.value.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_an_added_member_with_the_default_of_its_own_place_is_accounted_for() {
        let backup = json!({"default": {}, "properties": {"keep": {"default": 7}, "on": {"default": true}, "to": {}}});
        let ports = json!({"items": {"properties": {"protocol": {"default": "TCP"}}}});
        let members = json!({"backupPolicy": backup, "ports": ports, "mirror": {"properties": {"on": {}}}});
        let defaults = Defaults::of(&json!({"properties": {"spec": {"properties": members}}}));
        for (path, old, new, expected) in [
            ("spec.backup_policy", json!({"on": true}), json!({"on": true, "keep": 7}), true),
            ("spec.backup_policy", json!({"to": "a"}), json!({"to": "a", "on": true, "keep": 7}), true),
            ("spec.backup_policy", Value::Null, json!({"on": true, "keep": 7}), true),
            ("spec.backup_policy.keep", Value::Null, json!(7), true),
            ("spec", json!({"ports": [{}, {}]}), json!({"ports": [{"protocol": "TCP"}, {"protocol": "TCP"}]}), true),
            ("spec.backup_policy", json!({"on": true}), json!({"on": true, "keep": 8}), false),
            ("spec.backup_policy", json!({"on": true}), json!({"on": true, "to": "a"}), false),
            ("spec.backup_policy", json!({"keep": 8}), json!({"keep": 7}), false),
            ("spec.backup_policy", json!({"keep": 7, "on": true}), json!({"on": true}), false),
            ("spec.backup_policy.keep", json!(7), Value::Null, false),
            ("spec.mirror", json!({}), json!({"on": true}), false),
        ] {
            let is_old = |value: &Value| json::without_nulls(value.clone()) == old;
            let found = defaults.account_for(&json::parse_path(path).unwrap(), &new, is_old);
            assert_eq!(found, expected, "{path}: {old} to {new}");
        }
        let object = json!({"spec": {"backupPolicy": {"keep": 7}, "ports": [{}, {"protocol": "TCP"}]}});
        let absent: Vec<_> = defaults.absent_from(&object).0.into_iter().map(|default| default.value).collect();
        assert_eq!(absent, [true]);
    }
}
