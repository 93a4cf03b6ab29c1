//! kubectl, and a client that talks to the webhook server as the API server would.

use crate::support::OPERATOR;
use k8s_openapi::api::admissionregistration::v1::ValidatingWebhookConfiguration;
use kube::Api;
use operator_core::testing::Harness;
use std::{net::SocketAddr, process::Stdio, sync::Arc};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use tokio_rustls::{
    TlsConnector,
    client::TlsStream,
    rustls::{
        ClientConfig, RootCertStore,
        crypto::CryptoProvider,
        pki_types::{CertificateDer, pem::PemObject},
    },
};

/// Runs kubectl in the test's namespace. Either way, the text is all that it printed.
pub(super) async fn kubectl(test: &Harness, arguments: &str, input: impl ToString) -> Result<String, String> {
    let (plane, cache) = (test.control_plane().unwrap(), tempfile::tempdir().unwrap());
    let mut command = tokio::process::Command::new(plane.kubectl());
    command.env_clear().arg("--kubeconfig").arg(plane.kubeconfig()).arg("--cache-dir").arg(cache.path());
    command.args(["-n", test.namespace()]).args(arguments.split(' '));
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.to_string().as_bytes()).await.unwrap();
    let output = child.wait_with_output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    if output.status.success() { Ok(text) } else { Err(text) }
}

/// Where the operator last said that it serves.
pub(super) fn address(test: &Harness) -> SocketAddr {
    let log = test.log();
    let (_, rest) = log.rsplit_once("serving webhooks address=").expect(&log);
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub(super) fn configuration_name(test: &Harness) -> String {
    format!("{}.{OPERATOR}", test.namespace())
}

pub(super) async fn configuration(test: &Harness, name: &str) -> Option<ValidatingWebhookConfiguration> {
    Api::all(test.client()).get_opt(name).await.unwrap()
}

/// The CAs that the API server is told to trust.
pub(super) async fn bundle(test: &Harness, name: &str) -> Vec<u8> {
    configuration(test, name).await.unwrap().webhooks.unwrap().remove(0).client_config.ca_bundle.unwrap().0
}

pub(super) async fn connect(address: SocketAddr, bundle: &[u8]) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(bundle).map(Result::unwrap));
    let config = ClientConfig::builder_with_provider(CryptoProvider::get_default().unwrap().clone());
    let config =
        config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    TlsConnector::from(Arc::new(config)).connect(address.ip().into(), TcpStream::connect(address).await?).await
}

/// The certificate that the server shows, which `bundle` must vouch for.
pub(super) async fn certificate(address: SocketAddr, bundle: &[u8]) -> std::io::Result<Vec<u8>> {
    Ok(connect(address, bundle).await?.get_ref().1.peer_certificates().unwrap()[0].to_vec())
}

/// Sends raw bytes, and returns all that comes back.
pub(super) async fn exchange(mut stream: TlsStream<TcpStream>, request: &[u8]) -> String {
    // The server may answer and close before it has taken everything.
    let _ = async { stream.write_all(request).await.and(stream.flush().await) }.await;
    let mut answer = Vec::new();
    let _ = stream.read_to_end(&mut answer).await;
    String::from_utf8(answer).unwrap()
}

pub(super) fn post(path: &str, body: &str) -> Vec<u8> {
    format!("POST {path} HTTP/1.1\r\nhost: a\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}", body.len())
        .into()
}
