//! `Check` on small operators, each with one planted fault. Each test has a control plane of its own and takes many
//! runs, so `.ci/check-crash-tests` runs most of them.

use super::{assert_has, panic_of};
use crate::support::only;
use k8s_openapi::{
    api::core::v1::{ConfigMap, Secret},
    jiff::Timestamp,
};
use operator_core::{prelude::*, testing::Check};
use parking_lot::Mutex;
use std::{collections::BTreeMap, sync::Arc};

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "check.example.com", version = "v1", kind = "Order", namespaced, status = "OrderStatus")]
struct OrderSpec {
    item: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct OrderStatus {
    note: Option<String>,
}

fn order(name: &str, item: &str) -> String {
    format!("{{apiVersion: check.example.com/v1, kind: Order, metadata: {{name: {name}}}, spec: {{item: '{item}'}}}}")
}

/// With an object that plays no part, which the smallest case must not have.
fn check(operator: Operator) -> Check {
    Check::new(operator)
        .apply_yaml("{apiVersion: v1, kind: Secret, metadata: {name: idle}}")
        .apply_yaml(&order("a", "tea"))
}

/// The report, which must have one fault with these parts, in the Order alone.
async fn fault(check: Check, parts: &[&str]) -> String {
    let report = panic_of(check.run()).await;
    assert_has(&report, &["Found 1 fault", "Objects: Order a (apply_yaml:1)\n", file!()]);
    assert_has(&report, parts);
    report
}

/// Parcels by their key, or by a number if they came without one.
#[derive(Clone, Default)]
struct Shop(Arc<Mutex<BTreeMap<String, String>>>);

impl Shop {
    fn send(&self, key: Option<String>, item: &str) {
        let mut parcels = self.0.lock();
        let key = key.unwrap_or_else(|| parcels.len().to_string());
        parcels.insert(key, item.into());
    }
}

fn with_shop(operator: Operator) -> Check {
    check(operator).create_only("spec.item").fake(|| {
        let shop = Shop::default();
        (shop.clone(), move || Vec::from_iter(shop.0.lock().values().cloned()))
    })
}

fn map(name: String, text: &str) -> ConfigMap {
    serde_json::from_value(serde_json::json!({"metadata": {"name": name}, "data": {"text": text}})).unwrap()
}

#[on_create]
async fn pack(order: &Order, maps: Children<ConfigMap>) -> Result<()> {
    maps.create(map(format!("box-{}", fastrand::u64(..)), &order.spec.item)).await.map(drop)
}

#[tokio::test]
#[ignore = "slow"]
async fn a_child_with_a_random_name_is_found_and_its_seed_replays() {
    let planted = || check(only![pack]).create_only("spec.item");
    let parts = [
        "Handler: pack\n",
        "a crash before write 1 to orders.check.example.com/status",
        "configmaps: there are 2, and not 1",
    ];
    let report = fault(planted(), &parts).await;
    let seed = report.split_once(".seed(\"").unwrap().1.split_once('"').unwrap().0;
    assert_has(&fault(planted().seed(seed), &parts).await, &["in 1 case."]);
    assert_has(&panic_of(planted().seed("crash:pods:1").run()).await, &["the scenario has no case crash:pods:1"]);
}

#[on_create]
fn ship(order: &Order, shop: State<Shop>) {
    shop.send(None, &order.spec.item);
}

#[tokio::test]
#[ignore = "slow"]
async fn an_outside_call_without_its_key_is_found() {
    let parts = ["Handler: ship\n", "a crash before write 1", r#"fake is ["tea","tea"], and not ["tea"]"#];
    fault(with_shop(only![ship]).keep("fake"), &parts).await;
}

#[timer(interval = "20ms")]
fn idle(_: &Order) {}

#[tokio::test]
#[ignore = "slow"]
async fn a_timer_hides_no_fault_and_the_report_shows_no_value_of_a_secret() {
    let card = "{apiVersion: v1, kind: Secret, metadata: {name: card}, stringData: {number: tea}}";
    let report = panic_of(with_shop(only![ship, idle]).apply_yaml(card).seed("plain").run()).await;
    assert_has(&report, &["Handler: ship\n", "fake differs"]);
}

#[on_create]
fn ship_once(order: &Order, cx: Context, shop: State<Shop>) {
    shop.send(Some(cx.idempotency_key()), &order.spec.item);
}

#[on_delete]
fn recall(_: &Order, shop: State<Shop>) {
    shop.0.lock().clear();
}

#[on_startup]
fn open_shop() -> Result<State<Shop>> {
    Err(Error::permanent("the real shop must not be reached"))
}

#[tokio::test]
#[ignore = "slow"]
async fn an_outside_call_with_its_key_and_a_cleanup_passes_on_the_fake() {
    with_shop(only![open_shop, ship_once, recall]).run().await;
}

#[tokio::test]
#[ignore = "slow"]
async fn a_missing_cleanup_is_found() {
    let parts =
        ["left after the deletion", "Handler: ship_once\n", "Case:    undisturbed", r#"fake is ["tea"], and not []"#];
    fault(with_shop(only![ship_once]), &parts).await;
}

#[on_create(rbac(kind = ConfigMap, verbs = "create"))]
async fn scribble(order: &Order, maps: Api<ConfigMap>) -> Result<()> {
    match maps.create(&Default::default(), &map(order.name_any(), "")).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        made => Ok(made.map(drop)?),
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn an_object_without_an_owner_is_found_unless_it_is_to_be_kept() {
    fault(check(only![scribble]), &["Handler: scribble\n", "configmaps/a should not exist"]).await;
    check(only![scribble]).keep("ConfigMap").run().await;
}

#[on_create(result = status.note)]
fn confirm(order: &Order) -> String {
    format!("one {}", order.spec.item)
}

#[tokio::test]
#[ignore = "slow"]
async fn a_create_handler_that_ignores_edits_is_found() {
    let parts = [
        "Handler: confirm\n",
        r#"spec.item of Order a goes from "tea" to "teax""#,
        r#"status.note of orders.check.example.com/a is "one tea", and not "one teax""#,
        r#".create_only("FIELD")"#,
    ];
    fault(check(only![confirm]), &parts).await;
}

#[on_update(rbac(kind = Order, verbs = "patch"))]
#[on_create]
async fn stamp(order: &Order, orders: Api<Order>) -> Result<()> {
    let patch = serde_json::json!({"metadata": {"annotations": {"seen": Timestamp::now().to_string()}}});
    Ok(orders.patch(&order.name_any(), &Default::default(), &kube::api::Patch::Merge(patch)).await.map(drop)?)
}

#[child]
fn receipt(order: &Order) -> ConfigMap {
    map(order.name_any(), &Timestamp::now().as_second().to_string())
}

#[tokio::test]
#[ignore = "slow"]
async fn a_timestamp_is_found_whether_it_loops_or_comes_with_each_restart() {
    fault(check(only![stamp]), &["keeps writing", "Handler: stamp\n", "metadata.annotations.seen of"]).await;
    fault(check(only![receipt]), &["A restart changes", "Handler: receipt\n", "data.text of configmaps/a"]).await;
}

#[on_create]
async fn peek(_: &Order, secrets: Api<Secret>) -> Result<()> {
    Ok(secrets.get_opt("card").await.map(drop)?)
}

#[tokio::test]
async fn a_request_without_its_right_is_found() {
    fault(check(only![peek]), &["A right is missing", "Handler: peek\n", r#"cannot get resource "secrets""#]).await;
}

#[on_field(spec.item)]
fn accept(order: &Order, status: Status<Order>) -> Result<()> {
    if order.spec.item.is_empty() {
        status.set(|status| status.note = Some("refused".into()));
    }
    match order.spec.item.is_empty() || order.status.as_ref().is_some_and(|status| status.note.is_some()) {
        true => Err(Error::permanent("the order was refused")),
        false => Ok(()),
    }
}

#[tokio::test]
#[ignore = "slow"]
async fn an_operator_that_does_not_recover_is_found() {
    let parts = ["does not recover", "Handler: accept\n", r#"from "tea" to "", and back"#, "the order was refused"];
    fault(check(only![accept]), &parts).await;
}

#[on_update]
fn amend(order: &Order, status: Status<Order>) {
    status.set(|status| status.note = Some(order.spec.item.clone()));
}

#[tokio::test]
#[ignore = "slow"]
async fn a_handler_that_needs_to_see_each_edit_is_found() {
    let report = panic_of(check(only![amend]).then_yaml(&order("a", "jam")).run()).await;
    assert_has(&report, &["Handler: amend\n  Case:    all is applied while the operator is down", "(then_yaml:1)"]);
}

#[tokio::test]
async fn a_mistake_in_the_check_itself_is_refused_before_anything_runs() {
    let refusal = async |check: Check| panic_of(check.run()).await;
    assert_has(&refusal(Check::new(only![confirm])).await, &["the scenario has no objects"]);
    assert_has(&refusal(check(only![confirm]).seed("17")).await, &[r#""17" is no seed"#]);
    assert_has(&refusal(check(only![confirm]).ignore("a..b")).await, &[r#""a..b" is no field"#]);
    assert_has(&refusal(with_shop(only![confirm])).await, &["no handler takes a State<", "Shop"]);
}

#[tokio::test]
#[ignore = "slow"]
async fn a_scenario_that_checks_nothing_is_refused() {
    let idle = Check::new(only![confirm]).apply_yaml("{apiVersion: v1, kind: Secret, metadata: {name: idle}}");
    assert_has(&panic_of(idle.run()).await, &["no handler ran"]);
    let refused = Check::new(only![confirm]).apply_yaml(&order("No_Name", "tea")).seed("late");
    assert_has(&panic_of(refused.run()).await, &["apply_yaml:1", "No_Name"]);
    assert_has(&panic_of(check(only![confirm]).create_only("spec.itme").run()).await, &["has the field spec.itme"]);
}

#[on_create]
fn reserve(order: &Order, shop: State<Shop>) {
    shop.send(order.uid(), "reserved");
}

#[on_delete]
fn release(order: &Order, shop: State<Shop>) {
    shop.0.lock().remove(&order.uid().unwrap());
}

#[tokio::test]
#[ignore = "slow"]
async fn every_case_cleans_up_in_a_system_that_has_no_fake() {
    let sandbox = Shop::default();
    check(only![reserve, release].state(sandbox.clone())).run().await;
    assert_eq!(*sandbox.0.lock(), BTreeMap::new());
}
