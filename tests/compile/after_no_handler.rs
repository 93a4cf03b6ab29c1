use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

async fn helper(_: &Job) {}

#[on_create(after = helper)]
async fn after_a_plain_function(_: &Job) {}

#[on_create(after = nothing)]
async fn after_a_typo(_: &Job) {}

fn main() {}
