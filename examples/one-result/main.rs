//! One function handles both the creation of a Banner and each change of its text, and has one result.
//!
//! Try it: `cargo run --bin one-result -- dev --apply examples/one-result/sample.yaml`

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;

/// A text to publish in a ConfigMap.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "one-result.example.com", version = "v1", kind = "Banner", namespaced)]
struct BannerSpec {
    text: Option<String>,
}

// A new Banner with a text matches both attributes, and this runs once. Its result goes to `status.publish`.
#[on_create]
#[on_field(spec.text)]
async fn publish(banner: &Banner, maps: Children<ConfigMap>) -> Result<Option<String>> {
    let Some(text) = banner.spec.text.clone() else {
        maps.delete(&banner.name_any()).await?;
        return Ok(None);
    };
    let map = ConfigMap { data: Some([("text".into(), text)].into()), ..Default::default() };
    Ok(Some(maps.apply(map).await?.name_any()))
}

fn main() -> std::process::ExitCode {
    Operator::new("one-result.example.com").main()
}
