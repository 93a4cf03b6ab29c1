//! The garbage collector, as single writes between which anything else can happen.

use super::{Cascade, Cluster, Endpoint, Key, finalizers, is_terminating, items, uid};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// Of a dependent whose owner is being deleted with `--cascade=orphan`.
    RemoveOwnerReference(Key),
    /// A dependent whose owner is gone, or is being deleted in the foreground.
    Delete(Key),
    /// Of an owner that has no dependents left.
    RemoveFinalizer(Key, &'static str),
}

/// No object in the model has more than one.
fn owner(object: &Value) -> Option<&str> {
    items(&object["metadata"]["ownerReferences"]).first()?["uid"].as_str()
}

impl Cluster {
    /// All that the collector could do next.
    pub(crate) fn collector_steps(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (key, object) in &self.objects {
            if let Some(owner) = owner(object) {
                match self.objects.values().find(|other| uid(other) == owner).map(|owner| Cascade::shown_by(owner)) {
                    Some(Some(Cascade::Orphan)) => steps.push(Step::RemoveOwnerReference(key.clone())),
                    None | Some(Some(Cascade::Foreground)) if !is_terminating(object) => {
                        steps.push(Step::Delete(key.clone()))
                    }
                    _ => {}
                }
            }
            if let Some(finalizer) = Cascade::shown_by(object).and_then(Cascade::finalizer)
                && self.objects.values().all(|other| owner(other) != Some(uid(object)))
            {
                steps.push(Step::RemoveFinalizer(key.clone(), finalizer));
            }
        }
        steps
    }

    pub(crate) fn collect(&mut self, step: &Step) {
        match step {
            Step::RemoveOwnerReference(key) => {
                self.patch(key, Endpoint::Main, &json!({"metadata": {"ownerReferences": null}})).unwrap();
            }
            Step::Delete(key) => self.delete(key, Cascade::Background),
            Step::RemoveFinalizer(key, finalizer) => {
                let others: Vec<_> = finalizers(&self.objects[key]).iter().filter(|name| name != finalizer).collect();
                let patch = json!({"metadata": {"finalizers": others}});
                self.patch(key, Endpoint::Main, &patch).unwrap();
            }
        }
    }
}
