//! Handlers with a child, steps and a timer, which log when each run begins and ends.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use operator_core::prelude::*;
use std::time::Duration;

/// Logs the end also for a run that is cancelled.
struct Run(String);

impl Drop for Run {
    fn drop(&mut self) {
        tracing::info!(note = "run ends", of = self.0);
    }
}

async fn work(map: &ConfigMap, what: &str) {
    let run = Run(map.name_any());
    tracing::info!(note = "run begins", of = run.0, what);
    tokio::time::sleep(Duration::from_millis(10)).await;
}

#[subhandler(key = name)]
async fn step(_: &Context, map: &ConfigMap, name: &str) -> Result<()> {
    work(map, name).await;
    Ok(())
}

#[on_create]
async fn provision(map: &ConfigMap, cx: Context, edit: Edit<ConfigMap>) -> Result<()> {
    step(&cx, map, "step 1").await?;
    step(&cx, map, "step 2").await?;
    edit.set_annotation("provisioned", "yes");
    Ok(())
}

#[on_field(data["n"])]
async fn follow(map: &ConfigMap, change: Change<String>, edit: Edit<ConfigMap>) {
    let number = change.new.unwrap_or_default();
    work(map, &format!("follow {number}")).await;
    edit.set_annotation("seen", &number);
}

#[child]
fn copy(map: &ConfigMap) -> Secret {
    Secret { string_data: map.data.clone(), ..Secret::default() }
}

#[on_resume]
fn resume(map: &ConfigMap) {
    tracing::info!(note = "resume", of = map.name_any());
}

#[timer(interval = |map| map.annotations().get("every").cloned().unwrap_or("1s".into()))]
async fn beat(map: &ConfigMap) {
    work(map, "timer").await;
}

#[on_delete]
async fn clean_up(map: &ConfigMap) {
    work(map, "cleanup").await;
}
