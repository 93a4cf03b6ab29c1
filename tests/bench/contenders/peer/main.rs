//! The operators of both workloads by hand on kube-runtime. They keep no progress, take no Lease and log only errors.
//!
//! `BENCH_WORKLOAD` chooses the workload. With `BENCH_VARIANT=tuned`, the peer drops `managedFields` from its caches,
//! skips an apply whose hash is unchanged, and writes `Ready` and `observedGeneration`.

mod app;
#[path = "../app_children.rs"]
mod app_children;
mod shared;
mod widget;

use kube::{Client, CustomResourceExt};
use std::{env, error::Error};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let is = |variable, value| env::var(variable).is_ok_and(|given| given == value);
    let is_app = is("BENCH_WORKLOAD", "App");
    if env::args().nth(1).as_deref() == Some("crd") {
        println!("{}", serde_json::to_string(&if is_app { app::App::crd() } else { widget::Widget::crd() })?);
        return Ok(());
    }
    let peer = shared::Peer { client: Client::try_default().await?, is_tuned: is("BENCH_VARIANT", "tuned") };
    if is_app {
        app::run(peer).await
    } else {
        widget::run(peer).await
    }
    Ok(())
}
