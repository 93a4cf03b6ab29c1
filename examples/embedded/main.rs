//! Two operators inside a program that has its own runtime, logging and signals. It serves the kubeconfig's namespace.

use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;

mod painting {
    use super::*;

    #[on_create(labels = "embedded")]
    async fn paint(_: &ConfigMap, edit: Edit<ConfigMap>) {
        edit.set_label("colour", "red");
    }
}

#[on_create(labels = "embedded")]
async fn weigh(map: &ConfigMap, edit: Edit<ConfigMap>) {
    edit.set_label("entries", &map.data.iter().flatten().count().to_string());
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let client = Client::try_default().await?;
    let run = |operator: Operator| {
        let interrupted = async { drop(tokio::signal::ctrl_c().await) };
        operator.client(client.clone()).namespaces([client.default_namespace()]).standalone().run(interrupted)
    };
    tokio::try_join!(
        run(Operator::new("painter.example.com").module("embedded::painting")),
        run(Operator::new("scales.example.com").only(handlers![weigh])),
    )?;
    Ok(())
}
