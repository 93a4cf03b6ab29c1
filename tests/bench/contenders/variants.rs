//! Widget operators on this SDK that wait, idle, keep children or read a Secret. `BENCH_VARIANT` chooses one.

use k8s_openapi::api::core::v1::Secret;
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

fn main() -> ExitCode {
    let operator = Operator::new("bench.example.com");
    match std::env::var("BENCH_VARIANT").as_deref() {
        Ok("waiting") => operator.only(handlers![wait]).main(),
        Ok("timers") => operator.only(handlers![hourly]).main(),
        Ok("children") => operator.only(handlers![secret, copy_size]).main(),
        Ok("lookup") => operator.only(handlers![look_up]).main(),
        _ => {
            eprintln!("set BENCH_VARIANT to waiting, timers, children or lookup");
            ExitCode::FAILURE
        }
    }
}
