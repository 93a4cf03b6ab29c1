//! Why a test does not get what it waits for: the objects, their explanations and the log.

use super::Harness;
use crate::{
    client::objects::Objects,
    config::kind::KindConfig,
    crd::yaml::to_yaml,
    explain,
    object::{
        cached::Key,
        json,
        kind::{Kind, KindRef},
    },
    testing::must::{for_caller, must},
};
use serde_json::{Value, json};
use std::sync::Arc;

/// How many objects a time-out shows.
const MAX_SHOWN: usize = 5;

impl Harness {
    /// What the `explain` command says about the object.
    #[track_caller]
    pub fn explain<K: Kind<DynamicType = ()>>(&self, name: &str) -> impl Future<Output = String> {
        for_caller(async move {
            let kind = KindRef::of::<K>();
            let Some(object) = self.get_json::<K>(name).await else {
                return format!("{} {name} does not exist\n", kind.name());
            };
            self.explanation(&self.kind_configs().await, &kind, object)
        })
    }

    /// Shows the awaited object, and then the handled ones: a child that does not come is its parent's to explain.
    pub(super) async fn diagnosis(&self, awaited: Option<(KindRef, Key)>) -> String {
        let (handled, mut shown) = (self.kind_configs().await, Vec::from_iter(awaited));
        for kind in handled.iter().map(|kind_config| &kind_config.kind) {
            let objects = Objects { connection: &self.admin, kind };
            // The server may be what is broken, and the log is worth showing all the same.
            let _ = objects
                .list(Some(&self.namespace), "", |object| {
                    if !shown.iter().any(|(known, key)| known.id() == kind.id() && *key == object.key) {
                        shown.push((kind.clone(), object.key.clone()));
                    }
                })
                .await;
        }
        let mut parts = Vec::new();
        for (kind, key) in shown.iter().take(MAX_SHOWN) {
            parts.push(match explain::fetch(&self.admin, kind, key).await {
                Ok(object) => format!("{}\n{}", self.printed(kind, &object), self.explanation(&handled, kind, object)),
                Err(error) if error.is(404) => format!("{} {key} does not exist\n", kind.name()),
                Err(error) => format!("{} {key} cannot be read: {error}\n", kind.name()),
            });
        }
        parts.extend((shown.len() > MAX_SHOWN).then(|| format!("{} more are not shown\n", shown.len() - MAX_SHOWN)));
        parts.push(format!("The operator's log:\n{}", self.log()));
        parts.join("\n")
    }

    pub(super) fn is_sensitive(&self, kind: &KindRef) -> bool {
        kind.is_secret() || self.operator.options.kinds.get(&kind.id()).is_some_and(|options| options.sensitive)
    }

    pub(in crate::testing) async fn kind_configs(&self) -> Vec<Arc<KindConfig>> {
        let definition = must("use this operator", self.operator.definition());
        let kinds = definition.discover(&self.admin).await.unwrap_or_else(|_| definition.kinds.clone());
        kinds.into_iter().map(|handled| handled.kind_config).collect()
    }

    pub(in crate::testing) fn explanation(&self, handled: &[Arc<KindConfig>], kind: &KindRef, object: Value) -> String {
        match handled.iter().find(|kind_config| kind_config.kind.id() == kind.id()) {
            Some(kind_config) => explain::explain(kind_config, object, &self.operator.options.states),
            None => format!("{} have no handlers in this operator\n", kind.id()),
        }
    }

    /// A test's output ends up in CI logs, so a sensitive object shows none of its values.
    fn printed(&self, kind: &KindRef, object: &Value) -> String {
        let mut object = object.clone();
        json::set(&mut object, &["metadata", "managedFields"], None);
        if self.is_sensitive(kind) {
            // kubectl keeps a copy of the values in an annotation.
            json::set(&mut object, &["metadata", "annotations"], None);
            object = json!({"kind": object["kind"], "metadata": object["metadata"]});
        }
        to_yaml(&[object]).unwrap_or_else(|error| error.to_string())
    }
}
