//! Work in the background: a timer by interval, one by cron, and a daemon.

use operator_core::prelude::*;
use std::time::Duration;

/// Something to keep an eye on.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "timers.example.com", version = "v1", kind = "Monitor", namespaced, status = "MonitorStatus")]
struct MonitorSpec {
    target: String,
    /// How often to check, like "30s".
    every: String,
    /// When to report, as a cron schedule.
    report: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct MonitorStatus {
    checks: Option<u64>,
    following: Option<String>,
}

#[derive(Default)]
struct Checks(u64);

#[timer(interval = |monitor| &monitor.spec.every, result = status.checks)]
async fn check(_: &Monitor, checks: Memo<Checks>) -> u64 {
    checks.with(|checks| {
        checks.0 += 1;
        checks.0
    })
}

#[timer(cron = |monitor| &monitor.spec.report, time_zone = "Europe/Berlin")]
async fn report(_: &Monitor, checks: Memo<Checks>, events: Events) {
    events.normal("Report", format!("{} checks since the operator started", checks.with(|checks| checks.0)));
}

#[daemon(grace = "5s")]
async fn follow(_: &Monitor, latest: Latest<Monitor>, status: Status<Monitor>, stop: Stop) -> Result<()> {
    loop {
        let target = latest.get()?.spec.target.clone();
        status.set(|status| status.following = Some(target));
        if !stop.sleep(Duration::from_secs(1)).await {
            tracing::info!("no longer following");
            return Ok(());
        }
    }
}

fn main() -> std::process::ExitCode {
    Operator::new("timers.example.com").main()
}
