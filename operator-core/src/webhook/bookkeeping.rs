//! Which updates no webhook is asked about, so that none can keep an object from going.

use crate::object::{
    bookkeeping::Bookkeeping,
    conditions,
    json::{self, Difference},
    names::Names,
};
use serde_json::Value;

/// Whether an update changes only an operator's bookkeeping, or removes finalizers or owners. `default_status` is what the first
/// write of a status adds.
pub(super) fn is_bookkeeping(old: &Value, new: &Value, names: &Names, default_status: &Value) -> bool {
    let (old, new) = (with_maps(old), with_maps(new));
    json::differences(&old, &new).iter().all(|difference| {
        let path: Vec<_> = difference.path.iter().map(String::as_str).collect();
        let (before, after) = lists(difference);
        match (Bookkeeping::at(&path, |field| field == names.operator), &path[..]) {
            (Some(Bookkeeping::ToolKey), _) => false,
            (Some(Bookkeeping::Finalizers), _) => {
                after.iter().all(|name| before.contains(name) || *name == names.finalizer || *name == names.protection)
            }
            (Some(Bookkeeping::Conditions), _) => {
                let is_theirs = |condition: &&Value| !conditions::is_ours(condition);
                before.iter().filter(is_theirs).eq(after.iter().filter(is_theirs))
            }
            (Some(_), _) => true,
            // The garbage collector orphans children before their owner can go.
            (None, ["metadata", "ownerReferences"]) => after.iter().all(|owner| before.contains(owner)),
            (None, ["status", field @ ..]) => {
                difference.old.is_none() && difference.new.as_ref() == json::get(default_status, field)
            }
            (None, _) => false,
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
