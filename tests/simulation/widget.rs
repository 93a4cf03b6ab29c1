//! The kind that the operator handles.

use operator_core::prelude::*;
use serde_json::Value;
use std::collections::BTreeMap;

pub(crate) const OPERATOR: &str = "sim.example.com";
pub(crate) const FINALIZER: &str = "sim.example.com/finalizer";
pub(crate) const STATE: &str = "sim.example.com/operator-core.state";

/// The text of the state document, in either place.
pub(crate) fn document(object: &Value) -> Option<&str> {
    object["status"][OPERATOR].as_str().or(object["metadata"]["annotations"][STATE].as_str())
}

#[crd]
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "sim.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
pub(crate) struct WidgetSpec {
    pub(crate) size: Option<i32>,
    pub(crate) colour: Option<i32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct WidgetStatus {
    pub(crate) create: Option<String>,
    pub(crate) resize: Option<String>,
    pub(crate) follow: Option<String>,
    pub(crate) update: Option<String>,
    pub(crate) cleanup: Option<String>,
    pub(crate) notes: BTreeMap<String, String>,
}
