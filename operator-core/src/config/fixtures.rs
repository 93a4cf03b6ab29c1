//! Handlers and kinds for the tests of the layers that need no server.

use super::{
    handler::{HandlerConfig, On, TriggerConfig, Watched},
    kind::KindConfig,
    source::Source,
};
use crate::object::{
    cached::{Object, Scanned},
    json,
    kind::{Decoder, KindRef, downcast},
    names::Names,
};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use std::sync::Arc;

pub(crate) fn widgets() -> KindRef {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Widget"));
    KindRef { resource, namespaced: true, metadata_only: false }
}

/// The Widget `ns/a` with a size of 1, after the merge patch `patch`.
pub(crate) fn widget(patch: Value) -> Value {
    let metadata = json!({"name": "a", "namespace": "ns", "uid": "u", "resourceVersion": "1", "generation": 1});
    let mut widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata, "spec": {"size": 1}});
    json_patch::merge(&mut widget, &patch);
    widget
}

pub(crate) fn cached(object: &Value) -> Arc<Object> {
    Arc::new(Scanned::new(&object.to_string()).unwrap().into_object(&widgets(), &Names::new("op").unwrap()))
}

pub(crate) fn size() -> Watched {
    let read = |object: &dyn std::any::Any| {
        Ok(json::get(&downcast::<DynamicObject>(object)?.data, &["spec", "size"]).cloned())
    };
    Watched { path: "spec.size".into(), read: Some(Arc::new(read)), ..Watched::default() }
}

pub(crate) fn handler(id: &str, on: On) -> HandlerConfig {
    HandlerConfig {
        id: id.into(),
        was: Vec::new(),
        source: Source::caller(),
        kind: Some(widgets()),
        resources: None,
        metadata_only: false,
        decoder: Decoder::of::<DynamicObject>(),
        blocking: false,
        returns_children: matches!(on, On::Child(_)),
        child_kind: None,
        imports: false,
        external_type: matches!(on, On::External(_)).then_some("Bucket"),
        triggers: vec![TriggerConfig::new(on)],
        concurrency: None,
        needs: Default::default(),
        result_schema: None,
    }
}

/// Widgets under the operator `op`, which keeps its state in their annotation.
pub(crate) fn kind_config(handlers: impl IntoIterator<Item = HandlerConfig>) -> Arc<KindConfig> {
    Arc::new(KindConfig {
        kind: widgets(),
        names: Arc::new(Names::new("op").unwrap()),
        handlers: handlers.into_iter().map(Arc::new).collect(),
        owned: None,
        defaults: Default::default(),
        in_memory: false,
        is_pinned: false,
        marked_sensitive: false,
        select: Default::default(),
        retired: Vec::new(),
        kopf: None,
    })
}
