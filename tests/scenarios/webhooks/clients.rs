//! Callers that are not the API server: wrong, oversized and slow ones.

use super::tools::{address, bundle, configuration_name, connect, exchange, post};
use crate::support::{config_map, labelled, start, this_module};
use k8s_openapi::api::core::v1::ConfigMap;
use operator_core::prelude::*;
use serde_json::json;
use std::time::Duration;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

const PATH: &str = "/validate/refuse.configmaps";
/// Less than the server gives a slow client, so that no answer comes from waiting one out.
const QUICK: Duration = Duration::from_secs(8);

#[validate(labels = "guard")]
fn refuse(_: &ConfigMap) -> Result<()> {
    Err(Error::permanent("refused"))
}

#[tokio::test]
async fn a_malformed_or_oversized_request_gets_a_quick_4xx() {
    let (test, _) = start(this_module!()).await;
    let (address, bundle) = (address(&test), bundle(&test, &configuration_name(&test)).await);
    let head = |header: &str| format!("POST {PATH} HTTP/1.1\r\nhost: a\r\n{header}\r\n\r\n");
    let too_much = (8 << 20) + 1;
    for (request, code) in [
        (post(PATH, "{"), 400),
        (post(PATH, "{}"), 400),
        (post(PATH, r#"{"request": {"uid": 1}}"#), 400),
        (post(PATH, &format!(r#"{{"request": {{"object": {}"#, "[".repeat(10_000))), 400),
        (b"\x01 nonsense\r\n\r\n".to_vec(), 400),
        (format!("GET {PATH} HTTP/1.1\r\nhost: a\r\n\r\n").into(), 405),
        (head("content-length: 0").replace(PATH, "/other").into(), 404),
        (head("content-length: 9000000000").into(), 413),
        (format!("{}{too_much:x}\r\n{}", head("transfer-encoding: chunked"), " ".repeat(too_much)).into(), 413),
    ] {
        let stream = connect(address, &bundle).await.unwrap();
        let answer = timeout(QUICK, exchange(stream, &request)).await.unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {code}")), "expected {code}: {answer}");
    }
}

#[tokio::test]
async fn the_filters_hold_whatever_the_configuration_says() {
    let (test, _) = start(this_module!()).await;
    let (address, bundle) = (address(&test), bundle(&test, &configuration_name(&test)).await);
    let (plain, guarded) = (config_map("a", json!({})), labelled(config_map("a", json!({})), json!({"guard": ""})));
    for (operation, namespace, object, old, allowed) in [
        ("CREATE", test.namespace(), &guarded, None, false),
        ("UPDATE", test.namespace(), &plain, Some(&guarded), false),
        ("CREATE", test.namespace(), &plain, None, true),
        ("CREATE", "elsewhere", &guarded, None, true),
        ("DELETE", test.namespace(), &guarded, Some(&guarded), true),
    ] {
        let request =
            json!({"uid": "u", "operation": operation, "namespace": namespace, "object": object, "oldObject": old});
        let stream = connect(address, &bundle).await.unwrap();
        let answer = exchange(stream, &post(PATH, &json!({"request": request}).to_string())).await;
        assert!(answer.contains(&format!(r#""allowed":{allowed}"#)), "{request}: {answer}");
    }
}

#[tokio::test]
async fn slow_clients_hold_up_nobody_and_are_sent_away() {
    let (test, _) = start(this_module!()).await;
    let (address, bundle) = (address(&test), bundle(&test, &configuration_name(&test)).await);
    let mut in_handshake = Vec::new();
    for _ in 0..50 {
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(&[0x16, 3, 1]).await.unwrap();
        in_handshake.push(stream);
    }
    let answer = timeout(QUICK, async {
        let (mut in_head, mut in_body) = (connect(address, &bundle).await?, connect(address, &bundle).await?);
        in_head.write_all(b"POST /val").await?;
        in_body.write_all(post(PATH, "{}").strip_suffix(b"}").unwrap()).await?;
        let review = json!({"request": {"uid": "prompt", "operation": "CREATE"}}).to_string();
        std::io::Result::Ok((exchange(connect(address, &bundle).await?, &post(PATH, &review)).await, in_body))
    });
    let (answer, in_body) = answer.await.unwrap().unwrap();
    assert!(answer.contains(r#""uid":"prompt""#), "{answer}");

    let sent_away = async { (exchange(in_body, b"").await, in_handshake[0].read(&mut [0]).await.unwrap_or(0)) };
    let (late, read) = timeout(Duration::from_secs(60), sent_away).await.unwrap();
    assert!(late.starts_with("HTTP/1.1 408") && read == 0, "{late}");
}
