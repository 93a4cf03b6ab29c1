//! Exports a trace of each reconcile over OTLP, to the collector that `OTEL_EXPORTER_OTLP_ENDPOINT` names.

use k8s_openapi::api::core::v1::ConfigMap;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use operator_core::prelude::*;
use std::process::ExitCode;

#[subhandler]
async fn count_keys(_: &Context, map: &ConfigMap) -> Result<usize> {
    tracing::info!("counting");
    Ok(map.data.iter().flatten().count())
}

#[on_field(data, labels = "example.com/traced")]
async fn note_size(map: &ConfigMap, cx: Context, edit: Edit<ConfigMap>) -> Result<()> {
    edit.set_annotation("example.com/keys", &count_keys(&cx, map).await?.to_string());
    Ok(())
}

fn main() -> Result<ExitCode, Box<dyn std::error::Error>> {
    let operator = Operator::new("traces.example.com");
    if std::env::var_os("OTEL_EXPORTER_OTLP_ENDPOINT").is_none() {
        return Ok(operator.main());
    }
    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    let service = Resource::builder().with_service_name("traces-example").build();
    let provider = SdkTracerProvider::builder().with_resource(service).with_batch_exporter(exporter).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("operator"));

    let code = operator.tracing_layer(layer).main();
    // Sends the last batch.
    provider.shutdown()?;
    Ok(code)
}
