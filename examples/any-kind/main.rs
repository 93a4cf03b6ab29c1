//! A read-only auditor: for kinds that have no Rust type here, and for Secrets without their data.

use k8s_openapi::api::core::v1::Secret;
use kube::core::{DynamicObject, PartialObjectMeta};
use operator_core::prelude::*;

// Any kind of this group, also one that is installed later.
#[on_event(group = "apps", labels = "audit")]
async fn workload(object: &DynamicObject, cx: Context) {
    tracing::info!(replicas = object.data["spec"]["replicas"].as_i64(), "{:?} of a {}", cx.cause(), cx.resource().kind);
}

// Only the metadata is watched, so no Secret's data ever reaches this process.
#[on_field(metadata.labels["owner"])]
async fn secret_owner(_: &PartialObjectMeta<Secret>, change: Change<String>) {
    tracing::info!(old = ?change.old, new = ?change.new, "the owner has changed");
}

fn main() -> std::process::ExitCode {
    Operator::new("any-kind.example.com").in_memory::<Secret>().events(false).standalone().main()
}
