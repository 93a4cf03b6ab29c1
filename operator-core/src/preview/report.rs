//! The findings of a preview, with like ones grouped.

use crate::object::{cached::Key, changes::FieldChange, secrets::Secrets};
use serde::Serialize;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};

/// What would happen to one object.
#[derive(Clone, Debug, Default)]
pub(crate) struct Finding {
    pub(crate) action: Action,
    /// The kind of the handled object; empty for CRDs and rights.
    pub(crate) kind: String,
    pub(crate) handler: String,
    /// The kind of the child that it is about, if any.
    pub(crate) child: String,
    pub(crate) detail: String,
    /// The child, or else the handled object.
    pub(crate) object: Option<Key>,
    pub(crate) diff: Vec<FieldChange>,
    /// The diff's values must not be shown.
    pub(crate) is_sensitive: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Action {
    Crd,
    Rights,
    Park,
    Fail,
    Run,
    Create,
    Adopt,
    Change,
    Recreate,
    Prune,
    /// From here on they are not changes.
    Wait,
    #[default]
    Note,
}

#[derive(Default, Serialize)]
pub(crate) struct Report {
    /// How many objects were looked at.
    pub(crate) objects: usize,
    pub(crate) changes: Vec<Group>,
    pub(crate) notes: Vec<Group>,
}

#[derive(Serialize)]
pub(crate) struct Group {
    pub(crate) action: Action,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) handler: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) child: String,
    /// This and the diff are those of the first object.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) detail: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) diff: Vec<FieldChange>,
    /// The others have the same paths in their diffs, but not all the same values.
    pub(crate) varies: bool,
    pub(crate) objects: Vec<String>,
}

const HIDDEN: &str = "[redacted]";

impl Finding {
    /// `text` without what names this very object.
    fn general(&self, text: &str) -> String {
        let Some(key) = &self.object else { return text.into() };
        let (name, text) =
            (key.name(), text.replace(&format!("{}/{}", key.namespace().unwrap_or_default(), key.name()), "*"));
        text.replace(&format!("[{name}]"), "[*]").replace(&format!("\"{name}\""), "*")
    }

    /// Equal for the findings that belong in one group.
    fn likeness(&self) -> impl Ord + use<> {
        let shape = |change: &FieldChange| (self.general(&change.path), change.old.is_null(), change.new.is_null());
        let (names, shapes) =
            ([&self.kind, &self.handler, &self.child].map(String::clone), Vec::from_iter(self.diff.iter().map(shape)));
        (self.action, names, self.general(&self.detail), shapes)
    }
}

impl Report {
    /// `secrets` are the values that the functions can have read.
    pub(crate) fn new(objects: usize, mut findings: Vec<Finding>, secrets: &Secrets) -> Self {
        findings.sort_by(|a, b| a.object.cmp(&b.object));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        findings.into_iter().for_each(|finding| groups.entry(finding.likeness()).or_default().push(finding));
        let (changes, notes) =
            groups.into_values().map(|like| group(&like, secrets)).partition(|group| group.action < Action::Wait);
        Self { objects, changes, notes }
    }
}

fn group(like: &[Finding], secrets: &Secrets) -> Group {
    let Finding { action, kind, handler, child, detail, mut diff, is_sensitive, .. } = like[0].clone();
    // Whether hidden values are equal is not for the report to tell.
    let varies = !is_sensitive && like.iter().any(|other| other.diff != diff);
    // A value that gives way to a reference to a Secret is likely that Secret's, though no function reads it any more.
    let adds_reference =
        diff.iter().any(|change| format!("{} {}", change.path, change.new).contains("secret") && change.old.is_null());
    let hide = |value: &mut Value| *value = if value.is_null() { Value::Null } else { HIDDEN.into() };
    for FieldChange { old, new, .. } in &mut diff {
        // So is the value that a Secret's replaces.
        if redact(new, secrets) || is_sensitive || adds_reference && new.is_null() {
            hide(old);
        }
        if is_sensitive {
            hide(new);
        }
        redact(old, secrets);
    }
    let objects: BTreeSet<_> = like.iter().filter_map(|finding| finding.object.as_ref()).collect();
    let objects = objects.into_iter().map(Key::to_string).collect();
    Group { action, kind, handler, child, detail: secrets.redact(detail), diff, varies, objects }
}

/// Returns whether there was anything to hide.
fn redact(value: &mut Value, secrets: &Secrets) -> bool {
    let redact_all =
        |parts: &mut dyn Iterator<Item = &mut Value>| parts.map(|part| redact(part, secrets)).max().unwrap_or(false);
    match value {
        Value::String(text) => {
            let redacted = secrets.redact(text.clone());
            std::mem::replace(text, redacted) != *text
        }
        Value::Array(items) => redact_all(&mut items.iter_mut()),
        Value::Object(members) => redact_all(&mut members.values_mut()),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn change(name: &str, path: &str, old: Value, new: Value) -> Finding {
        let (object, diff) = (Some(Key::new(Some("shop"), name)), vec![FieldChange { path: path.into(), old, new }]);
        Finding { action: Action::Change, object, diff, ..Finding::default() }
    }

    #[test]
    fn findings_group_by_their_paths_whatever_the_names_and_values() {
        let findings = vec![
            change("b", "containers[b].image", json!("x"), json!("y")),
            change("a", "containers[a].image", json!("w"), json!("y")),
            change("c", "containers[c].image", Value::Null, json!("y")),
        ];
        let report = Report::new(3, findings, &Secrets::default());
        let groups: Vec<_> = report.changes.iter().map(|group| (group.objects.join(" "), group.varies)).collect();
        assert_eq!(groups, [("shop/a shop/b".into(), true), ("shop/c".into(), false)]);
    }

    #[test]
    fn neither_a_secrets_value_nor_the_one_that_it_replaces_shows() {
        let mut moved = change("d", "env[A].value", json!("hunter5"), Value::Null);
        moved.diff.extend(change("d", "env[A].valueFrom", Value::Null, json!({"secretKeyRef": {}})).diff);
        let findings = vec![
            moved,
            change("a", "data.url", json!("db://hunter1@host"), json!("db://hunter2@host")),
            change("b", "env", Value::Null, json!([{"value": "hunter2"}])),
            Finding { is_sensitive: true, ..change("c", "data.key", json!("hunter3"), json!("hunter4")) },
            Finding { detail: "cannot log in with hunter2".into(), ..Finding::default() },
        ];
        let report = Report::new(3, findings, &Secrets::of([&json!({"stringData": {"password": "hunter2"}})]));
        for shown in [serde_json::to_string(&report).unwrap(), report.to_string()] {
            assert!(!shown.contains("hunter") && shown.contains("db://[redacted]@host"), "{shown}");
        }
    }
}
