//! A Greeting becomes a ConfigMap. Try it: `cargo run --bin quickstart -- dev --apply examples/quickstart/sample.yaml`

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;

/// Whom to greet.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced, status = "GreetingStatus")]
struct GreetingSpec {
    name: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct GreetingStatus {
    message: Option<String>,
}

#[on_field(spec.name, result = status.message)]
async fn greet(greeting: &Greeting, change: Change<String>) -> Result<String> {
    tracing::info!(old = ?change.old, new = ?change.new, "greeting");
    if greeting.spec.name.is_empty() {
        return Err(Error::permanent("spec.name is empty"));
    }
    Ok(format!("Hello, {}!", greeting.spec.name))
}

#[child(after = greet)]
async fn card(greeting: &Greeting) -> Option<ConfigMap> {
    let message = greeting.status.as_ref()?.message.clone()?;
    Some(ConfigMap { data: Some([("message".into(), message)].into()), ..ConfigMap::default() })
}

#[on_delete]
async fn say_goodbye(greeting: &Greeting) {
    tracing::info!("Goodbye, {}!", greeting.spec.name);
}

fn main() -> std::process::ExitCode {
    Operator::new("greetings.example.com").main()
}
