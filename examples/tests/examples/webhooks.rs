//! The example with a converter, a mutator and a validator.

use crate::{
    process::{WEBHOOKS, assert_line, offline},
    world::sample,
};

#[tokio::test]
async fn dev_converts_and_defaults_the_sample() {
    let output = offline(WEBHOOKS, &["dev", "--apply", &sample("webhooks"), "--exit-when-idle"]).await.success();
    assert_line(&output, &["provision:", "20 GiB in eu-north"]);
}

#[tokio::test]
async fn the_handlers_command_lists_webhooks() {
    let output = offline(WEBHOOKS, &["handlers"]).await.success();
    assert_line(&output, &["Bucket", "only_grows", "validate(create, update)", "webhooks/main.rs:"]);
    assert_line(&output, &["Bucket", "default_region", "mutate(create, update)"]);
    assert_line(&output, &["Bucket", "up", "convert(v1 to v2)"]);
}
