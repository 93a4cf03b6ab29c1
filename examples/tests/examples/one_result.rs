//! The `one-result` example: two attributes on one function.

use crate::{
    process::{NO_RETRIES, ONE_RESULT, lines, start},
    world::{CONFIG_MAP, Kind, World, sample},
};
use serde_json::{Value, json};

const BANNER: Kind = Kind("one-result.example.com/v1", "Banner", "banners");

/// The status without what the SDK keeps there.
fn results(banner: &Value) -> Value {
    let mut status = banner["status"].as_object().unwrap().clone();
    status.retain(|key, _| !["conditions", "observedGeneration", "one-result.example.com"].contains(&key.as_str()));
    status.into()
}

#[tokio::test]
async fn it_runs_once_on_creation_and_once_per_change_into_one_field() {
    let world = World::new().await;
    let operator = start(&world, ONE_RESULT, NO_RETRIES).await;
    world.kubectl(&["apply", "-f", &sample("one-result")]).await;
    assert_eq!(results(&world.wait_ready(BANNER, "welcome", "True").await), json!({"publish": "welcome"}));
    for text in ["Hello!", "Goodbye!"] {
        world.patch(BANNER, "welcome", json!({"spec": {"text": text}})).await;
        assert_eq!(results(&world.wait_ready(BANNER, "welcome", "True").await), json!({"publish": "welcome"}));
        assert_eq!(world.get(CONFIG_MAP, "welcome").await["data"]["text"], text);
    }
    let log = operator.stop().await;
    assert_eq!(lines(&log, &["publish", "succeeded"]), 3, "{log}");
}

#[tokio::test]
async fn none_leaves_no_key() {
    let world = World::new().await;
    let _operator = start(&world, ONE_RESULT, NO_RETRIES).await;
    world.create(BANNER, "b", json!({"spec": {}})).await;
    assert_eq!(results(&world.wait_ready(BANNER, "b", "True").await), json!({}));

    world.patch(BANNER, "b", json!({"spec": {"text": "Hello!"}})).await;
    assert_eq!(results(&world.wait_ready(BANNER, "b", "True").await), json!({"publish": "b"}));
    world.patch(BANNER, "b", json!({"spec": {"text": null}})).await;
    assert_eq!(results(&world.wait_ready(BANNER, "b", "True").await), json!({}));
    assert!(world.get(CONFIG_MAP, "b").await.is_null());
}
