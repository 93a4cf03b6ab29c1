//! The operator of `.ci/check-upgrade`. It prints each piece of work that it finishes.
//!
//! The build against the release leaves out the lines that end in `// new`.

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use operator_core::{prelude::*, testing::ControlPlane};
use std::{process::ExitCode, time::Duration};

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "upgrade.example.com", version = "v1", kind = "Database", namespaced)]
struct DatabaseSpec {
    size: u32,
    backup: Backup,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Backup {
    to: String,
    keep: Option<u32>, // new
    #[serde(default)] // new
    verify: bool, // new
}

fn done(work: &str, object: &impl ResourceExt) {
    println!("{work} {}", object.name_any());
}

/// Keeps the work on an object half done until it gets the label `go`.
fn gate(database: &Database) -> Result<()> {
    let is_open = database.labels().contains_key("go");
    if is_open { Ok(()) } else { Err(Error::wait(Duration::from_millis(200), "for the label")) }
}

#[subhandler]
async fn allocate(_: &Context, database: &Database) -> Result<()> {
    done("allocate", database);
    Ok(())
}

#[on_create]
async fn create(database: &Database, cx: Context) -> Result<()> {
    allocate(&cx, database).await?;
    gate(database)?;
    done("create", database);
    Ok(())
}

#[on_field(spec.size)]
async fn resize(database: &Database) {
    done("resize", database);
}

#[on_field(spec.backup)]
async fn backup(database: &Database) {
    done("backup", database);
}

#[on_update(labels = "followed")]
async fn update(database: &Database) {
    done("update", database);
}

#[child]
fn settings(database: &Database) -> ConfigMap {
    ConfigMap { data: Some([("size".into(), database.spec.size.to_string())].into()), ..ConfigMap::default() }
}

#[child(protect)]
fn password(_: &Database) -> Secret {
    Secret::default()
}

#[subhandler]
async fn dump(_: &Context, database: &Database) -> Result<()> {
    done("dump", database);
    Ok(())
}

#[on_delete]
async fn delete(database: &Database, cx: Context) -> Result<()> {
    dump(&cx, database).await?;
    gate(database)?;
    done("delete", database);
    Ok(())
}

/// Its state is in an annotation.
#[on_create(labels = "team")]
#[on_field(metadata.labels["team"], labels = "team")]
async fn enrol(account: &ServiceAccount) {
    done("enrol", account);
}

/// Prints the paths of kubectl and the kubeconfig, and serves until its input ends.
#[tokio::main(flavor = "current_thread")]
async fn control_plane() -> ExitCode {
    let plane = ControlPlane::start().await.unwrap();
    println!("{}\n{}", plane.kubectl().display(), plane.kubeconfig().display());
    std::io::stdin().lines().for_each(drop);
    ExitCode::SUCCESS
}

fn main() -> ExitCode {
    if std::env::args().any(|word| word == "control-plane") {
        return control_plane();
    }
    Operator::new("upgrade.example.com").main()
}
