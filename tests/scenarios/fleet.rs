//! Running many objects: previews, rollouts, pauses, backups, and the options that go with them.

mod backups;
mod options;
mod pause;
mod plan;
mod rollout;

use crate::support::{OPERATOR, Widget};
use operator_core::testing::Harness;
use serde_json::{Value, json};

async fn annotate(test: &Harness, name: &str, key: &str, value: Value) {
    test.patch::<Widget>(name, json!({"metadata": {"annotations": {format!("{OPERATOR}/{key}"): value}}})).await;
}

/// As the `retry` command does, where `request` is like `!again provision`.
async fn retry(test: &Harness, name: &str, request: &str) {
    annotate(test, name, "operator-core.retry", format!("{} {request}", fastrand::u32(..)).into()).await;
}
