//! The annotation that repeats the ids from the state. Backups keep annotations, and most leave out the status.

use crate::{
    config::{handler::HandlerConfig, kind::KindConfig},
    invoke::attempt::Attempt,
    object::{
        cached::{Key, Object},
        digest::fingerprint,
        json::{self, Difference},
    },
    state::document::ExternalResource,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;

/// What one function has made, and for which object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Ids {
    /// Controllers copy annotations to objects of other kinds.
    kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
    name: String,
    pub(super) uid: String,
    /// The key and the id, by name.
    pub(super) resources: BTreeMap<String, (String, Value)>,
}

/// By the id of the function.
fn parse(config: &KindConfig, object: &Value) -> BTreeMap<String, Ids> {
    serde_json::from_str(json::text(&object["metadata"]["annotations"][&config.names.external])).unwrap_or_default()
}

impl Ids {
    pub(super) fn on(config: &KindConfig, handler: &HandlerConfig, object: &Value) -> Option<Self> {
        let mut all = parse(config, object);
        handler.ids().find_map(|id| all.remove(id)).filter(|ids| ids.kind == config.kind.id())
    }

    /// The object that they were made for.
    pub(super) fn home(&self) -> Key {
        Key::new(self.namespace.as_deref(), &self.name)
    }

    pub(super) fn has(&self, id: &Value) -> bool {
        self.resources.values().any(|(_, own)| own == id)
    }
}

/// Names a resource among those of all of a kind's functions.
pub(super) fn claim(handler: &HandlerConfig, id: &Value) -> String {
    fingerprint(&[handler.external_type.unwrap_or_default(), &id.to_string()])
}

/// The resources that the object has itself, and not from a copy.
pub(super) fn claims_of(config: &KindConfig, object: &Object) -> Vec<String> {
    let (value, mut claims) = (object.value_within_limit().0, Vec::new());
    for handler in config.handlers.iter().filter(|handler| handler.external_type.is_some()) {
        let own = Ids::on(config, handler, &value).filter(|ids| *ids.uid == *object.uid);
        claims.extend(own.iter().flat_map(|ids| ids.resources.values()).map(|(_, id)| claim(handler, id)));
    }
    claims
}

/// Brings the function's part of the annotation in line with its record.
pub(super) fn stage(attempt: &Attempt, resources: &BTreeMap<String, ExternalResource>) {
    let (config, handler, parent) = (&attempt.context().config, attempt.handler(), &attempt.object);
    let known =
        resources.iter().filter_map(|(name, known)| Some((name.clone(), (known.key.clone(), known.id.clone()?))));
    let ids = Ids {
        kind: config.kind.id(),
        namespace: parent.key.namespace().map(str::to_owned),
        name: parent.key.name().to_owned(),
        uid: parent.uid.to_string(),
        resources: known.collect(),
    };
    attempt.stage(|object| {
        let mut all = parse(config, object);
        all.retain(|id, _| handler.ids().all(|own| own != id));
        all.extend((!ids.resources.is_empty()).then(|| (handler.id.clone(), ids)));
        let path = ["metadata", "annotations", &config.names.external];
        let new = (!all.is_empty()).then(|| serde_json::to_string(&all)).transpose()?.map(Value::from);
        let change = Difference { path: path.map(str::to_owned).into(), old: json::get(object, &path).cloned(), new };
        Ok(if change.old == change.new { Vec::new() } else { vec![change] })
    });
}
