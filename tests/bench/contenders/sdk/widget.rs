//! The Widget operator on this SDK, with the default settings.

use operator_core::prelude::*;
use std::collections::BTreeMap;

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
struct WidgetSpec {
    size: i64,
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct WidgetStatus {
    size: Option<i64>,
}

#[on_create]
async fn first(_: &Widget) {}

#[on_create]
async fn second(_: &Widget) {}

#[on_field(spec.size, result = status.size)]
async fn copy_size(widget: &Widget) -> i64 {
    widget.spec.size
}

#[on_delete]
async fn clean_up(_: &Widget) {}

fn main() -> std::process::ExitCode {
    Operator::new("bench.example.com").main()
}
