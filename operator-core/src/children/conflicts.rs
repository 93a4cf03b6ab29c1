//! A child with our fields laid over it, and the fields that are not ours, of which some may conflict with ours.

use super::managed_fields::{self, is_leaf};
use crate::object::json;
use serde_json::Value;

/// Of the content alone. The metadata stays as it is.
pub(super) struct Overlay {
    object: Value,
    /// The largest parts that the body lacks, as JSON pointers, in the order of the object.
    pub(super) others: Vec<String>,
}

impl Overlay {
    /// `live` has all its `managedFields`, which show the lists that are merged by key.
    pub(super) fn new(body: &Value, live: &Value) -> Self {
        let (fields, mut object, mut others) =
            (managed_fields::union(managed_fields::entries(live)), live.clone(), Vec::new());
        let is_content = |key: &&String| !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status");
        for key in json::members(body).map(|(key, _)| key).filter(is_content) {
            lay_over(&body[key], &mut object[key], &fields[format!("f:{key}")], &pointer("", key), &mut others);
        }
        Self { object, others }
    }

    /// The object less the parts with these indexes in `others`, which are in ascending order.
    pub(super) fn without(&self, removed: &[usize]) -> Value {
        let mut object = self.object.clone();
        // From the back, so that the places of the earlier list items hold.
        for (parent, last) in removed.iter().rev().filter_map(|at| self.others[*at].rsplit_once('/')) {
            match (object.pointer_mut(parent), last.parse::<usize>()) {
                (Some(Value::Array(items)), Ok(at)) => drop(items.remove(at)),
                (Some(Value::Object(members)), _) => drop(members.remove(&last.replace("~1", "/").replace("~0", "~"))),
                _ => {}
            }
        }
        object
    }
}

fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn lay_over(wanted: &Value, live: &mut Value, fields: &Value, at: &str, others: &mut Vec<String>) {
    let keys = json::members(fields).find_map(|(name, _)| managed_fields::keys(name));
    match (wanted, &mut *live, keys) {
        (Value::Object(_), Value::Object(members), _) if fields.is_null() || !is_leaf(fields) => {
            others.extend(members.keys().filter(|key| wanted[*key].is_null()).map(|key| pointer(at, key)));
            for (key, wanted) in json::members(wanted) {
                lay_over(wanted, &mut live[key], &fields[format!("f:{key}")], &pointer(at, key), others);
            }
        }
        (Value::Array(wanted), Value::Array(items), Some(keys)) => {
            let is_same = |wanted: &Value, item: &Value| {
                json::members(&keys).all(|(key, _)| wanted[key].is_null() || wanted[key] == item[key])
            };
            let missing: Vec<_> =
                wanted.iter().filter(|wanted| !items.iter().any(|item| is_same(wanted, item))).collect();
            items.extend(missing.into_iter().cloned());
            let mut unplaced: Vec<_> = wanted.iter().collect();
            for (index, item) in items.iter_mut().enumerate() {
                let at = format!("{at}/{index}");
                let Some(ours) = unplaced.iter().position(|wanted| is_same(wanted, item)) else {
                    others.push(at);
                    continue;
                };
                let fields = json::members(fields).find(|(name, _)| managed_fields::has_keys(name, item));
                // An item is never owned whole.
                let fields = fields.map(|(_, fields)| fields).filter(|fields| !is_leaf(fields));
                lay_over(unplaced.remove(ours), item, fields.unwrap_or(&Value::Null), &at, others);
            }
        }
        _ => live.clone_from(wanted),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn keyed_lists_are_merged_and_what_is_owned_whole_is_replaced() {
        let env = json!({r#"k:{"name":"A"}"#: {"f:name": {}, "f:valueFrom": {}}, r#"k:{"name":"X"}"#: {}});
        let fields = json!({"f:spec": {"f:env": env, "f:args": {}, "f:selector": {}}});
        let spec = json!({
            "env": [{"name": "X"}, {"name": "A", "valueFrom": {}}, {"name": "Y"}],
            "args": ["theirs"], "selector": {"theirs": "x"}, "a/b": 1,
        });
        let live = json!({"metadata": {"managedFields": [{"fieldsV1": fields}]}, "spec": spec});
        let wanted =
            json!({"env": [{"name": "A", "value": "1"}, {"name": "B"}], "args": ["ours"], "selector": {"ours": "x"}});
        let overlay = Overlay::new(&json!({"metadata": {}, "spec": wanted}), &live);
        assert_eq!(overlay.others, ["/spec/a~1b", "/spec/env/0", "/spec/env/1/valueFrom", "/spec/env/2"]);
        assert_eq!(overlay.without(&[0, 1, 2, 3])["spec"], wanted);
        assert_eq!(
            overlay.without(&[2])["spec"]["env"],
            json!([{"name": "X"}, {"name": "A", "value": "1"}, {"name": "Y"}, {"name": "B"}])
        );
    }
}
