use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::prelude::*;

#[child(rollout = 2)]
fn without_ready(_: &ConfigMap) -> Secret {
    Secret::default()
}

#[child(ready, rollout = "110%")]
fn too_many(_: &ConfigMap) -> Secret {
    Secret::default()
}

#[on_create(restored = ignore)]
fn unknown_choice(_: &ConfigMap) {}

#[on_update(existing = skip)]
fn misplaced(_: &ConfigMap) {}

#[on_create(concurrency = 0)]
fn never(_: &ConfigMap) {}

#[timer(interval = "1h", catch_up = "6h")]
fn without_cron(_: &ConfigMap) {}

#[timer(cron = |_| 5)]
fn no_schedule(_: &ConfigMap) {}

fn main() {}
