//! `Edit<K>`: staged writes to an object's spec, labels and annotations.

use super::{Extract, Invocation};
use crate::{
    config::needs::Needs,
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::{
        digest::to_value,
        json,
        kind::{Kind, decode},
        names::is_sdk_key,
    },
};
use serde::Serialize;
use serde_json::{Value, json};
use std::{marker::PhantomData, sync::Arc};

/// Changes the object itself. Changes are staged like those of [`Status`](crate::Status).
///
/// They may trigger other handlers, but never the one that made them.
pub struct Edit<K> {
    attempt: Arc<Attempt>,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Edit<K> {
    fn clone(&self) -> Self {
        Self { attempt: self.attempt.clone(), kind: PhantomData }
    }
}

impl<K: Kind> Edit<K> {
    /// Edits the newest version of the object. Only what `edit` changes is sent.
    pub fn set(&self, edit: impl FnOnce(&mut K))
    where
        K: Serialize,
    {
        let encode = |object: &K| {
            let mut value = json::without_nulls(
                to_value(object).map_err(|error| Error::retry(format_args!("the object cannot be stored: {error}")))?,
            );
            // So that clearing a map removes its entries one by one, and ours can be spared.
            let mut metadata = json!({"labels": {}, "annotations": {}});
            json::members(&value["metadata"]).for_each(|(key, member)| metadata[key] = member.clone());
            json::set(&mut value, &["metadata"], Some(metadata));
            Ok::<_, Error>(value)
        };
        self.attempt.stage(|raw| {
            let mut object = decode::<K>(raw)
                .map_err(|mismatch| Error::retry(mismatch.describe(self.attempt.context().config.is_sensitive())))?;
            let before = encode(&object)?;
            edit(&mut object);
            let mut edits = json::typed_edit(raw, &before, &encode(&object)?);
            edits.retain(|edit| !edit.path.last().is_some_and(|key| is_sdk_key(key)));
            Ok(edits)
        });
    }

    /// Sets a label.
    pub fn set_label(&self, key: &str, value: &str) {
        self.put("labels", key, value.into());
    }

    /// Removes a label.
    pub fn remove_label(&self, key: &str) {
        self.put("labels", key, Value::Null);
    }

    /// Sets an annotation.
    pub fn set_annotation(&self, key: &str, value: &str) {
        self.put("annotations", key, value.into());
    }

    /// Removes an annotation.
    pub fn remove_annotation(&self, key: &str) {
        self.put("annotations", key, Value::Null);
    }

    fn put(&self, map: &str, key: &str, value: Value) {
        let only_entry = |value: &Value| json!({"metadata": {map: {key: value}}});
        self.attempt.stage(|object| match is_sdk_key(key) {
            true => Err(Error::retry(format_args!("{key} is the operator's own, and cannot be edited"))),
            false => Ok(json::differences(&only_entry(&object["metadata"][map][key]), &only_entry(&value))),
        });
    }

    /// Stores all that is staged, now.
    pub async fn flush(&self) -> Result<()> {
        self.attempt.flush().await
    }
}

#[diagnostic::do_not_recommend]
impl<K: 'static> Extract<K> for Edit<K> {
    fn declare(needs: &mut Needs) {
        needs.edits = true;
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self { attempt: invocation.attempt.clone(), kind: PhantomData })
    }
}
