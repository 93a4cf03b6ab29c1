//! The example's spans reach a collector, as one tree for each reconcile.

use axum::{Router, body::Bytes, routing::post};
use opentelemetry_proto::tonic::{collector::trace::v1::ExportTraceServiceRequest, trace::v1::Span};
use prost::Message;
use std::sync::mpsc;
use tokio::{net::TcpListener, process::Command};

/// The names from the root of its trace down to `span`.
fn path(spans: &[Span], span: &Span) -> String {
    let parent = spans.iter().find(|other| other.span_id == span.parent_span_id && other.trace_id == span.trace_id);
    parent.map_or(span.name.clone(), |parent| format!("{} > {}", path(spans, parent), span.name))
}

#[tokio::test]
async fn a_reconcile_is_one_tree_and_the_log_keeps_its_context() {
    let (listener, (sender, bodies)) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let collector = Router::new().route("/v1/traces", post(async move |body: Bytes| sender.send(body).unwrap()));
    tokio::spawn(axum::serve(listener, collector).into_future());

    let mut operator = Command::new(env!("CARGO_BIN_EXE_traces"));
    operator.args(["dev", "--apply", "sample.yaml", "--exit-when-idle", "--log", "info"]);
    operator.env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint).env("NO_PROXY", "127.0.0.1");
    let ended = operator.kill_on_drop(true).output().await.unwrap();
    let log = String::from_utf8(ended.stderr).unwrap();
    assert!(ended.status.success(), "{log}");
    assert!(log.contains(r#"INFO handling{kind="ConfigMap" object=default/colours handler="note_size""#), "{log}");
    let own_line = log.lines().find(|line| line.ends_with("counting")).unwrap_or_default();
    assert!(own_line.contains(r#"handler="note_size""#) && own_line.contains(r#"step="count_keys""#), "{log}");
    assert!(!log.contains("reconcile{") && !log.contains(":handling{"), "{log}");

    let requests = bodies.try_iter().map(|body| ExportTraceServiceRequest::decode(body).unwrap());
    let scopes = requests.flat_map(|request| request.resource_spans).flat_map(|resource| resource.scope_spans);
    let spans: Vec<_> = scopes.flat_map(|scope| scope.spans).collect();
    let paths: Vec<_> = spans.iter().map(|span| path(&spans, span)).collect();
    assert!(paths.iter().all(|path| path.starts_with("reconcile ConfigMap")), "{paths:#?}");
    for end in ["note_size > count_keys", "PATCH"] {
        assert!(paths.iter().any(|path| path.ends_with(end)), "{paths:#?}");
    }
    for (name, key) in [("reconcile ConfigMap", "reason"), ("note_size", "outcome"), ("PATCH", "url.path")] {
        let span = spans.iter().find(|span| span.name == name).unwrap();
        assert!(span.attributes.iter().any(|attribute| attribute.key == key), "{span:#?}");
    }
}
