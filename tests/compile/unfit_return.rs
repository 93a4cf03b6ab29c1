use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_create]
async fn not_serialisable(_: &Job) -> std::time::Instant {
    std::time::Instant::now()
}

#[on_create]
async fn no_error_type(_: &Job) -> Result<(), u8> {
    Err(1)
}

#[on_create]
async fn hidden_error(_: &Job) -> Option<Result<u8, String>> {
    None
}

#[on_create(result = status.active)]
async fn wrong_for_the_field(_: &Job) -> String {
    String::new()
}

#[child]
fn no_resource(_: &Job) -> String {
    String::new()
}

#[subhandler]
async fn stale_on_replay(_: &Context) -> Result<Job> {
    Ok(Job::default())
}

fn main() {}
