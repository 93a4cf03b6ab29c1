use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_create(retrys = 3)]
async fn unknown(_: &Job) {}

#[on_create(backoff = "2 fortnights")]
async fn duration(_: &Job) {}

#[on_create(labels = "app=db canary")]
async fn selector(_: &Job) {}

#[timer(cron = "61 * * * *")]
async fn schedule(_: &Job) {}

#[on_create(timeout = "1s")]
fn blocking(_: &Job) {}

#[on_startup(timeout = "1s")]
fn blocking_start_up() {}

#[timer(interval = "0s")]
async fn no_pause(_: &Job) {}

#[on_create(was = "an old name")]
async fn earlier_id(_: &Job) {}

#[on_create(rbac(kind = Job, verbs = "read"))]
async fn verb(_: &Job) {}

#[subhandler(backoff = |_| "1s")]
async fn step_with_a_closure(_: &Context) -> Result<()> {
    Ok(())
}

fn main() {}
