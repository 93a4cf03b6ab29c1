use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_field(status.succeded)]
async fn follows(_: &Job) {}

#[on_create(result = status.actve)]
async fn stores(_: &Job) -> i32 {
    1
}

fn main() {}
