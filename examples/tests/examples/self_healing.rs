//! The `self-healing` example: Services that come back, or cannot go.

use crate::{
    process::{NO_RETRIES, Process, SELF_HEALING, start},
    world::{Kind, World, sample},
};
use serde_json::{Value, json};

pub(crate) const WEBSITE: Kind = Kind("self-healing.example.com/v1", "Website", "websites");
pub(crate) const SERVICE: Kind = Kind("v1", "Service", "services");

pub(crate) async fn with_sample() -> (World, Process) {
    let world = World::new().await;
    let operator = start(&world, SELF_HEALING, NO_RETRIES).await;
    world.kubectl(&["apply", "-f", &sample("self-healing")]).await;
    world.wait_for(SERVICE, "shop-stable", Value::is_object).await;
    world.wait_ready(WEBSITE, "shop", "True").await;
    (world, operator)
}

async fn delete_service(world: &World) -> impl Fn(&Value) -> bool + use<> {
    let uid = world.get(SERVICE, "shop").await["metadata"]["uid"].clone();
    world.delete(SERVICE, "shop").await;
    move |service| service["metadata"]["uid"] != uid
}

#[tokio::test]
async fn the_watch_brings_back_a_deleted_service() {
    let (world, _operator) = with_sample().await;
    world.proxy.clear();
    let service = world.wait_for(SERVICE, "shop", delete_service(&world).await).await;

    assert_eq!(service["spec"]["ports"][0]["port"], 80);
    let requests = world.requests("/services");
    assert!(requests.len() == 1 && requests[0].is_write(), "{requests:#?}");
}

#[tokio::test]
async fn an_edit_of_our_fields_is_undone_and_others_are_kept() {
    let (world, _operator) = with_sample().await;
    let edit = json!({"metadata": {"labels": {"team": "web"}}, "spec": {"selector": {"site": "other"}}});
    world.patch(SERVICE, "shop", edit).await;
    let service = world.wait_for(SERVICE, "shop", |service| service["spec"]["selector"]["site"] == "shop").await;
    assert_eq!(service["metadata"]["labels"]["team"], "web");
}

#[tokio::test]
async fn an_edited_port_is_put_back() {
    let (world, _operator) = with_sample().await;
    // The port's number is its key in the list, so to the server this is another entry of the same name.
    world.patch(SERVICE, "shop", json!({"spec": {"ports": [{"name": "http", "port": 81}]}})).await;
    let service = world.wait_for(SERVICE, "shop", |service| service["spec"]["ports"][0]["port"] == 80).await;
    assert_eq!(service["spec"]["ports"].as_array().unwrap().len(), 1);

    // The repair leaves no second owner, who would keep the port alive once the Website drops it.
    world.patch(WEBSITE, "shop", json!({"spec": {"port": 8080}})).await;
    let service = world.wait_for(SERVICE, "shop", |service| service["spec"]["ports"][0]["port"] == 8080).await;
    assert!(!service["metadata"]["managedFields"].to_string().contains("repair"), "{service:#}");
}

#[tokio::test]
async fn a_service_that_went_while_the_operator_was_down_comes_back() {
    let (world, operator) = with_sample().await;
    operator.kill().await;
    let is_new = delete_service(&world).await;
    assert!(world.get(SERVICE, "shop").await.is_null());

    let _operator = start(&world, SELF_HEALING, NO_RETRIES).await;
    assert_eq!(world.wait_for(SERVICE, "shop", is_new).await["spec"]["selector"]["site"], "shop");
}

#[tokio::test]
async fn a_protected_service_stays_until_its_parent_goes() {
    let (world, _operator) = with_sample().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    let before = world.get(SERVICE, "shop-stable").await;
    world.delete(SERVICE, "shop-stable").await;
    // The new port shows that the operator has dealt with the Service since.
    world.patch(WEBSITE, "shop", json!({"spec": {"port": 8080}})).await;
    let after = world.wait_for(SERVICE, "shop-stable", |service| service["spec"]["ports"][0]["port"] == 8080).await;
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);

    world.delete(WEBSITE, "shop").await;
    world.wait_gone(SERVICE, "shop-stable").await;
}

#[tokio::test]
async fn the_services_go_with_their_parent() {
    let (world, _operator) = with_sample().await;
    if operator_tests::controllers::are_missing(world.plane()) {
        return;
    }
    world.delete(WEBSITE, "shop").await;
    for (kind, name) in [(WEBSITE, "shop"), (SERVICE, "shop"), (SERVICE, "shop-stable")] {
        world.wait_gone(kind, name).await;
    }
}
