//! What a webhook leaves alone, so that the cluster and the operator can recover while it is down.

use crate::support::only;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::api::PostParams;
use operator_core::{
    prelude::*,
    testing::{ControlPlane, Harness},
};
use serde_json::{Value, json};

#[validate]
fn check_pod(_: &Pod) {}

#[validate(system_namespaces, labels = "strict")]
fn check_all_pods(_: &Pod) {}

#[validate]
fn check_lease(_: &Lease) -> Result<()> {
    Err(Error::permanent("no Leases"))
}

async fn is_admitted(test: &Harness, namespace: &str, labels: Value) -> bool {
    let spec = json!({"containers": [{"name": "a", "image": "a"}]});
    let pod: Pod = serde_json::from_value(json!({"metadata": {"name": "a", "labels": labels}, "spec": spec})).unwrap();
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    let created = Api::namespaced(test.client(), namespace).create(&dry_run, &pod).await;
    created.inspect_err(|error| assert!(error.to_string().contains("failed calling webhook"), "{error}")).is_ok()
}

#[tokio::test]
async fn kube_system_and_the_operators_lease_are_covered_only_on_request() {
    let operator = only![check_pod, check_all_pods, check_lease, lead].namespaces(["*"]);
    let mut test = Harness::prepare_on(ControlPlane::start().await.unwrap(), operator).await;
    test.use_lease();
    test.run().await;
    let leases = Api::<Lease>::default_namespaced(test.client());
    let foreign = serde_json::from_value(json!({"metadata": {"name": "foreign"}})).unwrap();
    assert!(leases.create(&Default::default(), &foreign).await.unwrap_err().to_string().contains("no Leases"));
    let renewed = async || leases.list(&Default::default()).await.unwrap().items[0].resource_version();
    let first = renewed().await;
    test.wait_until("the operator renews its Lease", async || renewed().await != first).await;

    test.kill().await;
    assert!(is_admitted(&test, "kube-system", json!({})).await);
    assert!(!is_admitted(&test, "kube-system", json!({"strict": "yes"})).await);
    assert!(!is_admitted(&test, test.namespace(), json!({})).await);
}

#[on_create]
async fn lead(_: &Pod) {}
