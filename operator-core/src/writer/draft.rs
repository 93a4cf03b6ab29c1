//! An object as the server has it, and the edits that are staged on top.

use super::attempts::AttemptId;
use crate::{
    client::objects::Endpoint,
    object::{
        cached::Object,
        conditions,
        json::{self, Difference},
    },
};
use serde_json::Value;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Draft {
    pub(super) object: Arc<Object>,
    pub(super) base: Arc<Value>,
    /// The base with every edit applied.
    pub(super) current: Arc<Value>,
    edits: Vec<Edit>,
    /// How many edits were ever staged.
    pub(super) staged: u64,
}

#[derive(Clone)]
struct Edit {
    attempt: AttemptId,
    serial: u64,
    change: Difference,
}

/// Someone else changed a list that this attempt edited.
pub(super) struct Clash {
    pub(super) attempt: AttemptId,
    pub(super) path: String,
}

impl Draft {
    pub(super) fn new(object: Arc<Object>, base: Arc<Value>) -> Self {
        Self { object, current: base.clone(), base, edits: Vec::new(), staged: 0 }
    }

    pub(super) fn stage(&mut self, attempt: AttemptId, changes: Vec<Difference>) -> Vec<Clash> {
        let mut fits = true;
        for change in changes {
            fits &= apply(Arc::make_mut(&mut self.current), &change);
            self.staged += 1;
            self.edits.push(Edit { attempt, serial: self.staged, change });
        }
        if fits { Vec::new() } else { self.replay() }
    }

    /// Whether any of the first `staged` edits is not stored yet.
    pub(super) fn has_edits(&self, staged: u64) -> bool {
        self.edits.first().is_some_and(|edit| edit.serial <= staged)
    }

    pub(super) fn edits_status_alone(&self) -> bool {
        self.edits.iter().all(|edit| edit.change.is_of_status())
    }

    pub(super) fn has_stored_spec(&self) -> bool {
        self.edits.iter().all(|edit| edit.change.path.first().is_none_or(|root| root != "spec"))
    }

    /// In the order of their first edits.
    pub(super) fn attempts(&self) -> Vec<AttemptId> {
        let mut attempts = Vec::new();
        for edit in &self.edits {
            if !attempts.contains(&edit.attempt) {
                attempts.push(edit.attempt);
            }
        }
        attempts
    }

    /// Forgets the first `staged` edits, or only those that went to `endpoint`.
    pub(super) fn confirm(&mut self, staged: u64, endpoint: Option<Endpoint>) {
        let endpoint_of = |edit: &Edit| if edit.change.is_of_status() { Endpoint::Status } else { Endpoint::Main };
        self.edits
            .retain(|edit| edit.serial > staged || endpoint.is_some_and(|endpoint| endpoint != endpoint_of(edit)));
    }

    /// Puts the edits on a newer version of the object.
    pub(super) fn rebase(&mut self, object: Arc<Object>, base: Arc<Value>) -> Vec<Clash> {
        // A write whose reply was lost may have stored them already.
        let current = &self.current;
        self.edits.retain(|edit| json::get(&base, &edit.change.path) != json::get(current, &edit.change.path));
        (self.object, self.base) = (object, base);
        self.replay()
    }

    /// Drops the edits of every attempt that is not to be kept.
    pub(super) fn retain(&mut self, keep: impl Fn(AttemptId) -> bool) -> Vec<Clash> {
        self.edits.retain(|edit| keep(edit.attempt));
        self.replay()
    }

    /// An attempt that clashes loses all edits, as the retry will make them again.
    fn replay(&mut self) -> Vec<Clash> {
        let mut clashes = Vec::new();
        loop {
            self.current = self.base.clone();
            let clashing = self.edits.iter().find(|edit| !apply(Arc::make_mut(&mut self.current), &edit.change));
            let Some(clash) = clashing.map(|edit| Clash { attempt: edit.attempt, path: edit.change.path.join(".") })
            else {
                return clashes;
            };
            self.edits.retain(|edit| edit.attempt != clash.attempt);
            clashes.push(clash);
        }
    }
}

/// Returns false, and changes nothing, if the change would overwrite a list that its attempt has not seen.
fn apply(object: &mut Value, change: &Difference) -> bool {
    let live = json::get(object, &change.path);
    let (old, new) = (change.old.as_ref(), change.new.as_ref());
    // Adding an empty map, as a default status does, must not empty one that has appeared since.
    if old.is_none()
        && new.and_then(Value::as_object).is_some_and(|map| map.is_empty())
        && live.is_some_and(Value::is_object)
    {
        return true;
    }
    let has_changed_since = live != old && live != new && [old, new].into_iter().flatten().any(Value::is_array);
    let value = match has_changed_since {
        false => change.new.clone(),
        true if change.path == conditions::PATH => Some(conditions::merge(live, old, new)),
        true => return false,
    };
    json::set(object, &change.path, value);
    true
}
