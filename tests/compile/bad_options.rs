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

fn main() {}
