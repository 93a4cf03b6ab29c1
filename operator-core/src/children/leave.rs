//! The fields of a child that are written when our value changes, and otherwise left to others.

use super::managed_fields;
use crate::{
    config::child::LeftField,
    error::{Error, Result},
    object::{digest::digest, json, names::Names},
};
use serde_json::Value;

pub(super) struct LeftValues(Vec<LeftValue>);

struct LeftValue {
    field: LeftField,
    /// Our value with its JSON path, if the handler has returned one.
    wanted: Option<(Vec<String>, Value)>,
    /// Empty without a value.
    digest: String,
}

impl LeftValues {
    /// Takes the fields out of `body`. Each comes with whether the Rust value has it.
    pub(super) fn take<'a>(
        body: &mut Value,
        fields: impl Iterator<Item = (&'a LeftField, bool)>,
        salt: &str,
    ) -> Result<Self> {
        let take = |(field, is_set): (&LeftField, bool)| {
            let wanted = find(body, &field.keys);
            if is_set && wanted.is_none() {
                return Err(Error::permanent(format_args!(
                    "`leave = {}` is not in the child's JSON under that name. Write the JSON path as a string, like \
                     `leave = \"spec.replicas\"`",
                    field.text
                )));
            }
            wanted.iter().for_each(|(path, _)| json::set(body, path, None));
            let digest = wanted.as_ref().map(|(_, value)| digest(salt, value)).unwrap_or_default();
            Ok(LeftValue { field: field.clone(), wanted, digest })
        };
        fields.map(take).collect::<Result<_>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// By path, the digests of our values.
    pub(super) fn annotation(&self) -> Option<String> {
        let digests: Value = self.0.iter().map(|left| (&*left.field.text, &*left.digest)).collect();
        (!self.is_empty()).then(|| digests.to_string())
    }

    /// Adds to `body` those of our values that are news to `live`, and the live ones that the apply would remove.
    pub(super) fn put(&self, body: &mut Value, live: Option<&Value>, names: &Names) {
        let live = live.unwrap_or(&Value::Null);
        let written: Value =
            serde_json::from_str(json::text(&live["metadata"]["annotations"][&names.left])).unwrap_or_default();
        let owned = managed_fields::applied(live, &names.operator).unwrap_or(&Value::Null);
        for LeftValue { field, wanted, digest } in &self.0 {
            let current = find(live, &field.keys);
            let is_others = current.as_ref().is_some_and(|(path, _)| !is_touched_by_apply(owned, path));
            // Without a record, as on an adopted child, another's value may well be an autoscaler's.
            let is_news = written[&field.text].as_str().map_or(!is_others, |written| written != digest);
            if let Some((path, value)) = wanted.clone().filter(|_| is_news).or(current.filter(|_| !is_others)) {
                json::set(body, &path, Some(value));
            }
        }
    }
}

/// Whether an apply without the field could remove it: it is ours, or lies in a map that may be replaced whole.
fn is_touched_by_apply(owned: &Value, path: &[String]) -> bool {
    let fields: Vec<_> = path.iter().map(|key| format!("f:{key}")).collect();
    let Some((last, parents)) = fields.split_last() else { return true };
    json::get(owned, parents).is_none_or(|parent| managed_fields::is_leaf(parent) || parent.get(last).is_some())
}

/// The JSON path and the value for `keys`, which may be Rust's names.
fn find(object: &Value, keys: &[String]) -> Option<(Vec<String>, Value)> {
    let (mut path, mut value) = (Vec::new(), object);
    for key in keys {
        let exact = json::members(value).find(|(name, _)| *name == key);
        let (name, inner) = exact.or_else(|| json::members(value).find(|(name, _)| json::is_same_name(name, key)))?;
        path.push(name.clone());
        value = inner;
    }
    Some((path, value.clone()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::child::ChildTest;
    use serde_json::json;
    use std::sync::Arc;

    fn left(wanted: Option<u8>) -> (LeftValues, Value) {
        let is_set = ChildTest { kind: None, test: Arc::new(|_| Ok(true)) };
        let field = LeftField { text: "spec.min_size".into(), keys: vec!["spec".into(), "min_size".into()], is_set };
        let mut body = json::without_nulls(json!({"spec": {"minSize": wanted, "other": 1}}));
        (LeftValues::take(&mut body, [(&field, wanted.is_some())].into_iter(), "salt").unwrap(), body)
    }

    #[test]
    fn our_value_is_sent_when_it_changes_and_the_live_one_while_it_is_ours() {
        let names = Names::new("op").unwrap();
        // What we last returned, if that is on record; whether we own the live 7; what we return; and what is sent.
        for (last, is_owned, wanted, sent) in [
            (Some(Some(2)), false, Some(2), None),
            (Some(Some(2)), false, Some(3), Some(3)),
            (Some(Some(2)), false, None, None),
            (Some(Some(7)), true, None, Some(7)),
            (Some(Some(7)), true, Some(7), Some(7)),
            (Some(None), false, Some(2), Some(2)),
            (None, false, Some(2), None),
            (None, true, Some(2), Some(2)),
        ] {
            let fields =
                json::without_nulls(json!({"f:spec": {"f:other": {}, "f:minSize": is_owned.then(|| json!({}))}}));
            let metadata = json!({
                "annotations": {&names.left: last.and_then(|last| left(last).0.annotation())},
                "managedFields": [{"manager": "op", "operation": "Apply", "fieldsV1": fields}],
            });
            let (values, mut body) = left(wanted);
            values.put(&mut body, Some(&json!({"metadata": metadata, "spec": {"minSize": 7}})), &names);
            assert_eq!(body["spec"]["minSize"], json!(sent), "{last:?} {is_owned} {wanted:?}");
        }
    }
}
