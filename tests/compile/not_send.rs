use k8s_openapi::api::batch::v1::Job;
use operator_core::prelude::*;

#[on_create]
async fn holds_an_rc(_: &Job) {
    let shared = std::rc::Rc::new(1);
    std::future::ready(()).await;
    drop(shared);
}

fn main() {}
