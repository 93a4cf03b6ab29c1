use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::Secret};
use kube::api::DynamicObject;
use operator_core::prelude::*;

#[child]
fn without_returns(_: &Job) -> Option<DynamicObject> {
    None
}

#[child(returns = "servicemonitors.monitoring.coreos.com")]
fn without_a_version(_: &Job) -> Option<DynamicObject> {
    None
}

#[child(returns = "secrets.v1")]
fn typed(_: &Job) -> Secret {
    Secret::default()
}

#[child(once, leave = data)]
fn once_and_left(_: &Job) -> Secret {
    Secret::default()
}

#[child(keep = true)]
fn keep_with_a_value(_: &Job) -> Secret {
    Secret::default()
}

#[child(recreate = cascade)]
fn unknown_recreation(_: &Job) -> Secret {
    Secret::default()
}

#[child(ready = "yes")]
fn ready_with_text(_: &Job) -> Secret {
    Secret::default()
}

#[child(adopt = |job: &Job| job.spec.is_some())]
fn predicate_over_the_parent(_: &Job) -> Secret {
    Secret::default()
}

#[child(leave = spec.replica)]
fn misspelt(_: &Job) -> Deployment {
    Deployment::default()
}

#[on_create(ready)]
fn ready_elsewhere(_: &Job) {}

#[on_create]
fn looks_up_no_kind(_: &Job, _: Lookup<String>) {}

#[on_startup]
fn looks_up_too_early(_: Lookup<Secret>) {}

#[convert]
fn converts_with_a_cache(job: &Job, _: Cache<Secret>) -> Job {
    job.clone()
}

#[child]
fn without_returns_in_a_result(_: &Job) -> Result<Vec<kube::api::DynamicObject>> {
    Ok(Vec::new())
}

fn main() {}
