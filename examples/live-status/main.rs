//! A Backup shows PENDING while its handler works, and then READY or ERROR.
//!
//! Try it: `cargo run --bin live-status -- dev --apply examples/live-status/sample.yaml`

use operator_core::prelude::*;
use std::time::Duration;

/// A slow copy to a bucket.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "live-status.example.com", version = "v1", kind = "Backup", namespaced, status = "BackupStatus")]
#[kube(printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.state"}"#)]
struct BackupSpec {
    bucket: String,
    /// How long the copy pretends to take.
    seconds: u32,
    /// Whether the plain function does the work, and not the async one.
    #[serde(default)]
    blocking: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct BackupStatus {
    state: Option<Stage>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
enum Stage {
    Pending,
    Ready,
    Error,
}

#[on_create(when = |backup| !backup.spec.blocking)]
async fn copy(backup: &Backup, status: Status<Backup>) -> Result<()> {
    status.set(|s| s.state = Some(Stage::Pending));
    tokio::time::sleep(Duration::from_secs(backup.spec.seconds.into())).await;
    let outcome = upload(&backup.spec.bucket);
    status.set(|s| s.state = Some(if outcome.is_ok() { Stage::Ready } else { Stage::Error }));
    outcome
}

// A plain function runs on a thread of its own, so it may block.
#[on_create(when = |backup| backup.spec.blocking)]
fn copy_blocking(backup: &Backup, status: Status<Backup>) -> Result<()> {
    status.set(|s| s.state = Some(Stage::Pending));
    std::thread::sleep(Duration::from_secs(backup.spec.seconds.into()));
    let outcome = upload(&backup.spec.bucket);
    status.set(|s| s.state = Some(if outcome.is_ok() { Stage::Ready } else { Stage::Error }));
    outcome
}

fn upload(bucket: &str) -> Result<()> {
    if bucket == "archive" { Ok(()) } else { Err(Error::permanent(format!("there is no bucket {bucket:?}"))) }
}

fn main() -> std::process::ExitCode {
    Operator::new("live-status.example.com").main()
}
