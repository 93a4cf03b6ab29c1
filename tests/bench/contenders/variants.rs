//! Widget operators on this SDK that each strain one part of it. `BENCH_VARIANT` chooses one.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use operator_core::prelude::*;
use std::{collections::BTreeMap, process::ExitCode, time::Duration};

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "bench.example.com", version = "v1", kind = "Widget", namespaced, status = "WidgetStatus")]
struct WidgetSpec {
    size: i64,
    settings: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct WidgetStatus {
    size: Option<i64>,
}

// Each variant sets the size, so that the driver sees that it has run.

#[on_create]
async fn wait(widget: &Widget, status: Status<Widget>) -> Result<()> {
    status.set(|status| status.size = Some(widget.spec.size));
    Err(Error::wait(Duration::from_secs(3600), "for an hour"))
}

#[timer(interval = "1h", result = status.size)]
async fn hourly(widget: &Widget) -> i64 {
    widget.spec.size
}

#[child]
async fn secret(widget: &Widget) -> Secret {
    Secret { string_data: Some(widget.spec.settings.clone()), ..Secret::default() }
}

#[on_field(spec.size, result = status.size, after = secret)]
async fn copy_size(widget: &Widget) -> i64 {
    widget.spec.size
}

/// Copies the length of one Secret's value, so that the driver sees each change arrive.
#[on_reconcile(result = status.size)]
async fn look_up(_: &Widget, secrets: Lookup<Secret>) -> Result<i64> {
    let secret = secrets.wait_until("read", |_| true).await?;
    Ok(secret.data.iter().flatten().map(|(_, value)| value.0.len()).sum::<usize>().try_into()?)
}

#[subhandler(key = number)]
async fn step(_: &Context, number: i64) -> Result<i64> {
    Ok(number)
}

#[on_field(spec.size, result = status.size)]
async fn steps(widget: &Widget, cx: Context) -> Result<i64> {
    for number in 0..widget.spec.size {
        step(&cx, number).await?;
    }
    Ok(widget.spec.size)
}

#[on_reconcile(result = status.size)]
async fn list(_: &Widget, maps: Cache<ConfigMap>) -> i64 {
    maps.list().iter().map(|map| i64::from(map.data.is_some())).sum()
}

#[on_reconcile(result = status.size)]
async fn list_shared(_: &Widget, maps: Cache<ConfigMap>) -> i64 {
    maps.list_shared().iter().map(|map| i64::from(map.data.is_some())).sum()
}

#[child]
async fn maps(widget: &Widget) -> Vec<ConfigMap> {
    let map = |number| ConfigMap {
        metadata: ObjectMeta { name: Some(format!("object-{number:06}")), ..ObjectMeta::default() },
        data: Some([("size".into(), "1".into())].into()),
        ..ConfigMap::default()
    };
    (0..widget.spec.size).map(map).collect()
}

#[on_field(spec.size, result = status.size, after = maps)]
async fn count_maps(widget: &Widget) -> i64 {
    widget.spec.size
}

/// Stands for a call to an outside service.
#[on_field(spec.size, result = status.size)]
async fn slow(widget: &Widget) -> i64 {
    tokio::time::sleep(Duration::from_millis(500)).await;
    widget.spec.size
}

fn main() -> ExitCode {
    let operator = Operator::new("bench.example.com");
    match std::env::var("BENCH_VARIANT").as_deref() {
        Ok("waiting") => operator.only(handlers![wait]).main(),
        Ok("timers") => operator.only(handlers![hourly]).main(),
        Ok("children") => operator.only(handlers![secret, copy_size]).main(),
        Ok("lookup") => operator.only(handlers![look_up]).main(),
        Ok("steps") => operator.only(handlers![steps]).main(),
        Ok("list") => operator.only(handlers![list]).main(),
        Ok("list-shared") => operator.only(handlers![list_shared]).main(),
        Ok("maps") => operator.only(handlers![maps, count_maps]).main(),
        Ok("slow") => operator.only(handlers![slow]).main(),
        _ => {
            eprintln!("set BENCH_VARIANT to waiting, timers, children, lookup, steps, list, list-shared, maps or slow");
            ExitCode::FAILURE
        }
    }
}
