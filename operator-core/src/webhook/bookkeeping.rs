//! Which updates no webhook is asked about, so that none can keep an object from going.

use crate::object::{
    conditions,
    json::{self, Difference},
    names::{Names, is_sdk_key},
};
use serde_json::Value;

/// Whether an update only keeps an operator's books, or lets go of the object. `default_status` is what the first
/// write of a status adds.
pub(super) fn is_bookkeeping(old: &Value, new: &Value, names: &Names, default_status: &Value) -> bool {
    let (old, new) = (with_maps(old), with_maps(new));
    json::differences(&old, &new).iter().all(|difference| {
        let path: Vec<_> = difference.path.iter().map(String::as_str).collect();
        let (before, after) = lists(difference);
        match path[..] {
            ["metadata", "resourceVersion" | "generation" | "managedFields"] => true,
            ["metadata", "labels" | "annotations", key] => is_sdk_key(key),
            ["metadata", "finalizers"] => {
                after.iter().all(|name| before.contains(name) || *name == names.finalizer || *name == names.protection)
            }
            // The garbage collector orphans children before their owner can go.
            ["metadata", "ownerReferences"] => after.iter().all(|owner| before.contains(owner)),
            ["status", "observedGeneration"] => true,
            ["status", key] if key == names.operator => true,
            ["status", "conditions"] => {
                let is_theirs = |condition: &&Value| !conditions::is_ours(condition);
                before.iter().filter(is_theirs).eq(after.iter().filter(is_theirs))
            }
            ["status", ref field @ ..] => {
                difference.old.is_none() && difference.new.as_ref() == json::get(default_status, field)
            }
            _ => false,
        }
    })
}

/// A map goes with its last entry, and that must read as a change of the entry.
fn with_maps(object: &Value) -> Value {
    let mut object = object.clone();
    for map in [["metadata", "labels"], ["metadata", "annotations"]] {
        if json::get(&object, &map).is_none() {
            json::set(&mut object, &map, Some(serde_json::Map::new().into()));
        }
    }
    object
}

fn lists(difference: &Difference) -> (&[Value], &[Value]) {
    (difference.old.as_ref().map_or(&[], json::items), difference.new.as_ref().map_or(&[], json::items))
}
