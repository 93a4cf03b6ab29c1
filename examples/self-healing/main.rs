//! A Website owns two Services: one comes back when it is deleted or edited, and one cannot be deleted at all.
//!
//! Try it: `cargo run --bin self-healing -- dev --apply examples/self-healing/sample.yaml`

use k8s_openapi::api::core::v1::{Service, ServicePort, ServiceSpec};
use kube::api::ObjectMeta;
use operator_core::prelude::*;

/// A site, and the port that it is reached on.
#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "self-healing.example.com", version = "v1", kind = "Website", namespaced)]
struct WebsiteSpec {
    port: u16,
}

#[child]
fn service(site: &Website) -> Service {
    service_for(site, site.name_any())
}

// A Service that is made anew gets a new address, so one whose address must last is protected.
#[child(protect)]
fn stable_service(site: &Website) -> Service {
    service_for(site, format!("{}-stable", site.name_any()))
}

fn service_for(site: &Website, name: String) -> Service {
    Service {
        metadata: ObjectMeta { name: Some(name), ..Default::default() },
        spec: Some(ServiceSpec {
            selector: Some([("site".into(), site.name_any())].into()),
            ports: Some(vec![ServicePort {
                name: Some("http".into()),
                port: site.spec.port.into(),
                ..Default::default()
            }]),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn main() -> std::process::ExitCode {
    Operator::new("self-healing.example.com").main()
}
