//! The operator's own certificates, and those that come as files.

use super::tools::{address, bundle, certificate, configuration_name};
use crate::support::{OPERATOR, config_map};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{ListParams, PostParams};
use operator_core::{builder::Webhook, prelude::*, testing::Harness};
use serde_json::json;
use std::{collections::BTreeSet, net::SocketAddr, time::Duration};
use tokio::net::{TcpListener, TcpStream};

const LIFETIME: Duration = Duration::from_secs(15);

fn stamper(name: &str) -> Operator {
    let stamp = Webhook::mutate("stamp", |mut map: ConfigMap, _, ()| async move {
        map.labels_mut().insert("stamped".into(), "yes".into());
        Ok(map)
    });
    let allow = Webhook::validate("allow", |_: ConfigMap, _, ()| async { Ok(()) });
    Operator::new(name).only([]).handler(stamp).handler(allow)
}

/// Whether the API server has called both webhooks.
async fn is_stamped(test: &Harness) -> kube::Result<bool> {
    let map = serde_json::from_value(config_map("a", json!({}))).unwrap();
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    Ok(Api::<ConfigMap>::default_namespaced(test.client())
        .create(&dry_run, &map)
        .await?
        .labels()
        .contains_key("stamped"))
}

/// Sends requests until each server has shown this many certificates, all under a bundle that was read before.
async fn watch_rotations(test: &Harness, name: &str, servers: &[SocketAddr], count: usize) -> Vec<BTreeSet<Vec<u8>>> {
    let mut shown = vec![BTreeSet::new(); servers.len()];
    test.wait_until("the certificates have rotated", async || {
        assert!(is_stamped(test).await.unwrap());
        let bundle = bundle(test, name).await;
        for (server, shown) in servers.iter().zip(&mut shown) {
            shown.insert(certificate(*server, &bundle).await.unwrap());
        }
        shown.iter().all(|shown| shown.len() >= count)
    })
    .await;
    shown
}

#[tokio::test]
async fn three_rotations_under_steady_requests_fail_none() {
    let test = Harness::start(stamper(OPERATOR).webhook_cert_lifetime(LIFETIME)).await;
    let (name, server) = (configuration_name(&test), address(&test));
    let first = bundle(&test, &name).await;
    watch_rotations(&test, &name, &[server], 4).await;
    assert!(certificate(server, &first).await.is_err(), "the CA has not changed");
    let is_dropped = async || !bundle(&test, &name).await.starts_with(&first);
    test.wait_until("the expired CA has left the bundle", is_dropped).await;
}

#[tokio::test]
async fn two_replicas_share_one_secret_through_rotations() {
    let balancer = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (mut one, mut two) = tokio::join!(Harness::prepare(stamper(OPERATOR)), Harness::prepare(stamper(OPERATOR)));
    let name = format!("replicas.{}", one.namespace());
    let replica = stamper(&name).config(one.config()).namespaces([one.namespace()]).webhook_cert_lifetime(LIFETIME);
    let replica = replica.webhook_url(format!("https://{}", balancer.local_addr().unwrap()));
    tokio::join!(one.set_operator(replica.clone()), two.set_operator(replica));
    tokio::join!(one.run(), two.run());
    let servers = [address(&one), address(&two)];
    tokio::spawn(async move {
        for server in servers.into_iter().cycle() {
            let (mut front, mut back) = (balancer.accept().await.unwrap().0, TcpStream::connect(server).await.unwrap());
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut front, &mut back).await });
        }
    });
    one.wait_until("the webhooks are in force", async || is_stamped(&one).await.unwrap()).await;

    let shown = watch_rotations(&one, &name, &servers, 3).await;
    assert!(shown[0].intersection(&shown[1]).count() >= 2);
    let secrets = Api::<Secret>::default_namespaced(one.client()).list(&ListParams::default()).await.unwrap();
    assert_eq!(secrets.items.len(), 1);
}

#[tokio::test]
async fn a_damaged_secret_is_restored_and_a_restart_keeps_the_certificate() {
    let mut test = Harness::start(stamper(OPERATOR).webhook_cert_lifetime(Duration::from_secs(600))).await;
    let (secret, bundle) = ("webhooks-test-example-com", bundle(&test, &configuration_name(&test)).await);
    let (data, shown) = (test.get::<Secret>(secret).await.unwrap().data, certificate(address(&test), &bundle).await);
    test.patch::<Secret>(secret, json!({"stringData": {"certificates.json": "[1"}})).await;
    test.wait_for(secret, |secret: &Secret| secret.data == data).await;
    test.restart().await;
    assert_eq!(certificate(address(&test), &bundle).await.unwrap(), shown.unwrap());
}

#[tokio::test]
async fn files_are_reloaded_once_they_fit_together() {
    let folder = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| std::fs::write(folder.path().join(name), text).unwrap();
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    write("ca.crt", &(old.cert.pem() + &new.cert.pem()));
    write("tls.crt", &old.cert.pem());
    write("tls.key", &old.signing_key.serialize_pem());
    let test = Harness::start(stamper(OPERATOR).webhook_cert_dir(folder.path())).await;
    let shows = async |made: &rcgen::Certificate| {
        certificate(address(&test), made.pem().as_bytes()).await.is_ok_and(|shown| shown == made.der().to_vec())
    };

    write("tls.crt", &new.cert.pem());
    test.wait_until("the misfit is noticed", async || test.log().contains("keep their certificate")).await;
    assert!(shows(&old.cert).await);
    write("tls.key", &new.signing_key.serialize_pem());
    test.wait_until("the new certificate is served", async || shows(&new.cert).await).await;
    assert!(is_stamped(&test).await.unwrap());
    assert!(test.get::<Secret>("webhooks-test-example-com").await.is_none());
}
