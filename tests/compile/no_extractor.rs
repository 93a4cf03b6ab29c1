use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_create]
async fn takes_a_string(_: &Job, _: Context, _: String) {}

#[on_create]
async fn takes_the_object_by_value(_: Job) {}

fn main() {}
