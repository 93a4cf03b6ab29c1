//! Takes over from the Kopf operator in `tests/fixtures/kopf/kopf_operator.py`.

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::{Kopf, prelude::*};

/// A database that Kopf may have handled before.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "kopf.example.com", version = "v1", kind = "Database", namespaced)]
struct DatabaseSpec {
    size: i32,
}

#[on_create]
async fn configure(_: &Database, maps: Children<ConfigMap>) -> Result<()> {
    maps.create(ConfigMap::default()).await?;
    Ok(())
}

#[on_field(spec.size)]
async fn resize(_: &Database, change: Change<i32>) {
    tracing::info!(old = ?change.old, new = ?change.new, "resizing");
}

#[on_delete]
async fn clean_up(db: &Database) {
    tracing::info!("dropping {}", db.name_any());
}

fn main() -> std::process::ExitCode {
    // With the same function names on both sides, `Kopf::default()` would do.
    Operator::new("from-kopf.example.com").take_over_kopf(Kopf::default().id("configure", "configure_database")).main()
}
