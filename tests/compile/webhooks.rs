use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[validate]
fn changes_its_object(_: &mut Job) {}

#[mutate]
fn cannot_change_its_object(_: &Job) {}

#[mutate(operations = "delete")]
fn mutates_a_deletion(_: &mut Job) {}

#[validate(operations = "create,patch")]
fn unknown_operation(_: &Job) {}

#[validate(retries = 3)]
fn retried(_: &Job) {}

#[validate]
#[on_create]
fn stacked(_: &Job) {}

#[convert]
fn asks_for_the_request(job: &Job, _: Admission<Job>) -> Job {
    job.clone()
}

#[validate]
fn answers_with_a_bool(_: &Job) -> bool {
    false
}

#[validate]
fn takes_what_only_handlers_can(_: &Job, _: Client, _: Status<Job>) {}

#[on_startup]
async fn takes_what_needs_an_object(_: Events) {}

fn main() {}
