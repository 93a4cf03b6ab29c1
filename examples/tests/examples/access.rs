//! The `access` example, against the service that it starts.

use crate::{process::*, world::*};
use serde_json::{Value, json};

const RESOURCE: Kind = Kind("access.example.com/v1", "Resource", "resources");
const GRANT: Kind = Kind("access.example.com/v1", "Grant", "grants");

struct Service(String);

impl Service {
    fn of(operator: &Process) -> Self {
        Self(operator.log().split_once("service is at ").unwrap().1.lines().next().unwrap().into())
    }

    async fn send(&self, method: &str, path: &str, body: Value) -> Value {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let request = client.request(method.parse().unwrap(), format!("{}/{path}", self.0)).json(&body);
        request.send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    /// Waits until it has just these values, by id.
    async fn has(&self, wanted: Value) {
        let look = async || {
            let mut all = self.send("GET", "", Value::Null).await;
            all.as_object_mut().unwrap().values_mut().for_each(|thing| *thing = thing["value"].take());
            (all == wanted).then_some(())
        };
        eventually(&format!("the service has {wanted}"), look).await;
    }
}

fn editors(resource: &str) -> Value {
    json!({"resource": resource, "user": "editors", "role": "writer"})
}

#[tokio::test]
async fn a_grant_waits_for_its_resource_follows_a_new_id_and_holds_up_its_deletion() {
    let world = World::new().await;
    let operator = start(&world, ACCESS, NO_RETRIES).await;
    let (service, wiki) = (Service::of(&operator), json!({"description": "Wiki"}));
    world.create(GRANT, "editors", json!({"spec": editors("wiki")})).await;
    world.wait_for(GRANT, "editors", |grant| ready(grant)["message"].to_string().contains("wiki to")).await;
    world.create(RESOURCE, "wiki", json!({"spec": wiki})).await;
    assert_eq!(world.wait_ready(GRANT, "editors", "True").await["status"]["id"], "grants-2");
    service.has(json!({"resources-1": wiki, "grants-2": editors("resources-1")})).await;

    service
        .send("PUT", "grants/grants-2", json!({"resource": "resources-1", "user": "editors", "role": "owner"}))
        .await;
    service.send("DELETE", "resources/resources-1", Value::Null).await;
    service.has(json!({"resources-3": wiki, "grants-2": editors("resources-3")})).await;
    assert_line(&operator.log(), &["RemoteGrant \"grants-2\" differed in role"]);
    assert_line(&operator.log(), &["RemoteResource \"resources-1\" was deleted outside the cluster"]);

    world.delete(RESOURCE, "wiki").await;
    world.wait_for(RESOURCE, "wiki", |wiki| ready(wiki)["message"] == "unused: the Grant editors needs it").await;
    service.has(json!({"resources-3": wiki, "grants-2": editors("resources-3")})).await;
    world.delete(GRANT, "editors").await;
    world.wait_gone(RESOURCE, "wiki").await;
    service.has(json!({})).await;
}

#[tokio::test]
async fn plan_shows_outside_changes_and_makes_none() {
    let (world, host) = (World::new().await, World::new().await);
    // This one serves an empty namespace, and keeps the service up while the other is stopped.
    let keeper = start(&host, ACCESS, &[]).await;
    let (service, kubeconfig) = (Service::of(&keeper), world.confine(ACCESS, &["-n", &world.namespace]).await);
    let spawn = |arguments: &[&str]| {
        let (url, scope) = (format!("ACCESS_URL={}", service.0), ["-n", &*world.namespace]);
        Process::spawn("/usr/bin/env", &[&[&url, ACCESS], arguments, &scope].concat(), Some(&kubeconfig))
    };
    let operator = spawn(&["run", "--standalone"]);
    for name in ["edited", "deleted"] {
        world.create(RESOURCE, name, json!({"spec": {"description": name}})).await;
        world.wait_ready(RESOURCE, name, "True").await;
    }
    operator.stop().await;
    let plan = || spawn(&["plan", "--name", &world.namespace, "--install-namespace", &world.namespace]).end();
    assert_line(&plan().await.success(), &["Nothing to do for 2 objects"]);

    let old = service.send("POST", "resources/by-key/by-hand", json!({"description": "old"})).await;
    world.patch(RESOURCE, "edited", json!({"spec": {"description": "new"}})).await;
    world.delete(RESOURCE, "deleted").await;
    world.create(RESOURCE, "added", json!({"spec": {"description": "added"}})).await;
    world.create(RESOURCE, "imported", json!({"spec": {"description": "old", "existingId": old}})).await;
    let (before, Ended { code, output, .. }) = (service.send("GET", "", Value::Null).await, plan().await);
    assert_eq!(code, Some(3), "{output}");
    for action in ["create", "adopt", "change", "prune"] {
        assert_line(&output, &[&format!("resource of Resource would {action} 1 × RemoteResource")]);
    }
    assert_line(&output, &["~ description: \"edited\" → \"new\""]);
    assert_eq!(service.send("GET", "", Value::Null).await, before);
}
