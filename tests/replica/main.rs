//! The operator that the scenarios run as a process, to kill, freeze and stop it.
//!
//! Its handlers log what they do as `note`. `BRISK` in the environment shortens the Lease to 6 s, and
//! `SHARED` chooses the handlers of the scenarios with shards.

mod shared;

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;
use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

const BEAT: Duration = Duration::from_millis(50);

#[on_create(labels = "!mode")]
async fn create(map: &ConfigMap) {
    tracing::info!(note = format!("create {}", map.name_any()));
}

/// Works for as long as it is let, and ignores `Stop`. It writes only after its process was frozen.
#[on_create(labels = "mode=busy")]
async fn busy(_map: &ConfigMap, edit: Edit<ConfigMap>, maps: Api<ConfigMap>) -> Result<()> {
    loop {
        tracing::info!(note = "busy handler");
        let beat = Instant::now();
        tokio::time::sleep(BEAT).await;
        if beat.elapsed() > Duration::from_secs(4) {
            edit.set_label("thawed", "yes");
            maps.delete_opt("meanwhile", &Default::default()).await?;
        }
    }
}

#[timer(interval = "50ms", labels = "mode=background")]
async fn tick(_map: &ConfigMap) {
    tracing::info!(note = "busy timer");
}

#[daemon(labels = "mode=background")]
async fn hum(_map: &ConfigMap) {
    loop {
        tracing::info!(note = "busy daemon");
        tokio::time::sleep(BEAT).await;
    }
}

/// Goes on until the ConfigMap `gate` exists.
#[on_create(labels = "mode=gated")]
async fn gated(_map: &ConfigMap, maps: Api<ConfigMap>) -> Result<()> {
    tracing::info!(note = "gated begins");
    while maps.get_opt("gate").await?.is_none() {
        tokio::time::sleep(BEAT).await;
    }
    tracing::info!(note = "gated ends");
    Ok(())
}

#[on_create(labels = "mode=stuck")]
fn stuck(_map: &ConfigMap) {
    loop {
        tracing::info!(note = "stuck");
        std::thread::sleep(BEAT);
    }
}

/// A newcomer's mistake: an async handler that blocks its thread.
#[on_create(labels = "mode=blocking")]
async fn blocking(map: &ConfigMap) {
    tracing::info!(note = "blocking");
    let seconds = map.data.as_ref().and_then(|data| data.get("seconds")?.parse().ok());
    std::thread::sleep(seconds.map_or(Duration::MAX, Duration::from_secs));
}

#[on_create(labels = "mode=failing")]
async fn failing(_map: &ConfigMap) -> Result<()> {
    Err(Error::permanent("on purpose"))
}

fn main() -> ExitCode {
    // The test holds the other end, so a test that is killed leaves no replica behind.
    std::thread::spawn(|| {
        let _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
        std::process::exit(2)
    });
    let operator = Operator::new("replica.example.com");
    let operator = match std::env::var("SHARED").as_deref() {
        Ok("always") => operator.module("replica::shared").sharded(),
        Ok(_) => operator.module("replica::shared"),
        Err(_) => operator.only(handlers![create, busy, tick, hum, gated, stuck, blocking, failing]),
    };
    if std::env::var_os("BRISK").is_none() {
        return operator.main();
    }
    operator.lease_timing(Duration::from_secs(6), Duration::from_secs(4), Duration::from_millis(500)).main()
}
