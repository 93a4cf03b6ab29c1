//! Compares a state with those of undisturbed runs, in all that those agree on.

use super::fake::is_fake;
use crate::{object::json, text::shorten};
use serde_json::Value;
use std::collections::BTreeSet;

/// A resource, an object's name and a field, or a fake and a field. It may stop anywhere.
pub(super) type Path = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Difference {
    pub(super) path: Path,
    pub(super) expected: Value,
    pub(super) found: Value,
    /// The values are numbers of entries, as their names differ from run to run.
    pub(super) is_count: bool,
}

impl Difference {
    pub(super) fn describe(&self, hides_values: bool) -> String {
        let (place, is_object) = (describe_path(&self.path), is_object(&self.path));
        let show = |value: &Value| if value.is_null() { "nothing".into() } else { shorten(&value.to_string(), 200) };
        match self {
            Self { is_count: true, .. } => format!("{place}: there are {}, and not {}", self.found, self.expected),
            _ if is_object && self.found.is_null() => format!("{place} is missing"),
            _ if is_object => format!("{place} should not exist"),
            _ if hides_values || self.path[0] == "secrets" => format!("{place} differs"),
            _ => format!("{place} is {}, and not {}", show(&self.found), show(&self.expected)),
        }
    }
}

fn is_object(path: &[String]) -> bool {
    path.len() == 2 && !is_fake(&path[0])
}

pub(super) fn describe_path(path: &[String]) -> String {
    match path {
        [resource, name] if !is_fake(resource) => format!("{resource}/{name}"),
        [resource, name, field @ ..] if !is_fake(resource) => format!("{} of {resource}/{name}", field.join(".")),
        _ => path.join("."),
    }
}

/// `expected` must not be empty. Nothing at or inside a `masked` path counts.
pub(super) fn differences(expected: &[&Value], found: &Value, masked: &BTreeSet<Path>) -> Vec<Difference> {
    let mut walk = Walk { masked, path: Vec::new(), differences: Vec::new() };
    walk.compare(expected, found);
    walk.differences
}

struct Walk<'a> {
    masked: &'a BTreeSet<Path>,
    path: Path,
    differences: Vec<Difference>,
}

impl Walk<'_> {
    fn compare(&mut self, expected: &[&Value], found: &Value) {
        // A fake may list things in the order in which concurrent handlers made them.
        let is_fake = self.path.first().is_some_and(|root| is_fake(root));
        if self.masked.contains(&self.path)
            || expected.iter().any(|one| *one == found || is_fake && is_reordered(one, found))
        {
            return;
        }
        let all = || expected.iter().copied().chain([found]);
        // A missing map is an empty one, so that masks inside it hold.
        let is_map = |value: &Value| value.is_object() || value.is_null() && !is_object(&self.path);
        let length = |value: &Value| value.as_array().map(Vec::len);
        if all().all(is_map) {
            self.compare_maps(expected, found);
        } else if let Some(items) = length(found).filter(|_| all().all(|list| length(list) == length(found))) {
            for at in 0..items {
                self.inside(&at.to_string(), &Vec::from_iter(expected.iter().map(|list| &list[at])), &found[at]);
            }
        } else if expected.iter().all(|one| *one == expected[0]) || found.is_null() {
            self.add(expected[0].clone(), found.clone(), false);
        } else if let Some(items) =
            length(expected[0]).filter(|_| expected.iter().all(|list| length(list) == length(expected[0])))
        {
            self.add(items.into(), json::items(found).len().into(), true);
        }
    }

    /// Keys that only some undisturbed runs have are random, so only their number can be compared.
    fn compare_maps(&mut self, expected: &[&Value], found: &Value) {
        let is_masked = |key: &String| self.masked.contains(&[&self.path[..], std::slice::from_ref(key)].concat());
        let keys = |map: &Value| {
            BTreeSet::from_iter(json::members(map).map(|(key, _)| key.clone()).filter(|key| !is_masked(key)))
        };
        let (of_each, of_found) = (Vec::from_iter(expected.iter().map(|map| keys(map))), keys(found));
        let mut stable = of_each[0].clone();
        stable.retain(|key| of_each.iter().all(|keys| keys.contains(key)));
        if of_each.iter().all(|keys| *keys == stable) {
            stable.extend(of_found);
        } else {
            let others = of_found.difference(&stable).count();
            if of_each.iter().all(|keys| keys.len() - stable.len() != others) {
                self.add(of_each[0].len().into(), (stable.len() + others).into(), true);
            }
        }
        for key in &stable {
            self.inside(key, &Vec::from_iter(expected.iter().map(|map| &map[key])), &found[key]);
        }
    }

    fn inside(&mut self, key: &str, expected: &[&Value], found: &Value) {
        self.path.push(key.into());
        self.compare(expected, found);
        self.path.pop();
    }

    fn add(&mut self, expected: Value, found: Value, is_count: bool) {
        self.differences.push(Difference { path: self.path.clone(), expected, found, is_count });
    }
}

fn is_reordered(one: &Value, other: &Value) -> bool {
    let sorted = |list: &Value| {
        let mut texts = Vec::from_iter(list.as_array()?.iter().map(Value::to_string));
        texts.sort();
        Some(texts)
    };
    one.is_array() && sorted(one) == sorted(other)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn said(expected: &[Value], found: Value, masked: &[&str]) -> Vec<String> {
        let masked = masked.iter().map(|path| path.split('.').map(Into::into).collect()).collect();
        differences(&Vec::from_iter(expected), &found, &masked).iter().map(|found| found.describe(false)).collect()
    }

    #[test]
    fn only_what_undisturbed_runs_agree_on_counts() {
        let pod = |ip, size| json!({"pods": {"a": {"ip": ip, "size": size}}});
        assert_eq!(said(&[pod(1, 1), pod(2, 1)], pod(3, 2), &[]), ["size of pods/a is 2, and not 1"]);
        let lost = json!({"pods": {"a": {"size": 1}}});
        assert_eq!(said(&[pod(1, 1), pod(2, 1)], lost, &[]), ["ip of pods/a is nothing, and not 1"]);
        assert_eq!(said(&[pod(1, 1)], json!({}), &[]), ["pods/a is missing"]);
        assert_eq!(said(&[json!({})], pod(1, 1), &[]), ["pods/a should not exist"]);
        assert!(said(&[json!({})], pod(1, 1), &["pods.a"]).is_empty());
        let with_status = json!({"pods": {"a": {"status": {"seen": 1}}}});
        assert!(said(&[json!({"pods": {"a": {}}})], with_status, &["pods.a.status.seen"]).is_empty());
    }

    #[test]
    fn random_names_and_items_are_counted() {
        let runs = [json!({"pods": {"a": {}}, "fake": ["a"]}), json!({"pods": {"b": {}}, "fake": ["b"]})];
        assert!(said(&runs, json!({"pods": {"c": {}}, "fake": ["c"]}), &[]).is_empty());
        let doubled = said(&runs, json!({"pods": {"c": {}, "d": {}}, "fake": ["c", "d"]}), &[]);
        assert_eq!(doubled, ["fake: there are 2, and not 1", "pods: there are 2, and not 1"]);
        assert!(said(&[json!({"fake": [1, 2]})], json!({"fake": [2, 1]}), &[]).is_empty());
    }

    #[test]
    fn the_values_of_a_secret_are_not_shown() {
        let secret = |value| json!({"secrets": {"a": {"data": {"key": value}}}});
        assert_eq!(said(&[secret("old")], secret("new"), &[]), ["data.key of secrets/a differs"]);
    }
}
