use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_field(status.succeeded)]
async fn wrong_type(_: &Job, _: Change<String>) {}

#[on_field(status.succeeded)]
#[on_field(status.failed)]
async fn two_paths(_: &Job, _: Change<i32>) {}

#[timer(interval = "1s")]
async fn on_a_timer(_: &Job, _: Change<i32>) {}

fn main() {}
