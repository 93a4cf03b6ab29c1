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

#[tokio::test]
async fn it_serves_with_only_the_generated_rights() {
    // Its configurations would catch the requests of other tests.
    let world = crate::world::World::apart().await;
    let home = &world.namespace;
    let manifests = ["manifests", "--image", "i", "--install-namespace", home, "--name", home];
    world.apply_text(&offline(WEBHOOKS, &manifests).await.success(), &[]).await;
    let kubeconfig = world.confine(WEBHOOKS, &[]).await;
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let arguments = ["run", "--webhook-listen", &address, "--webhook-url", &format!("https://{address}")];
    let operator = crate::process::Process::spawn(WEBHOOKS, &arguments, Some(&kubeconfig));
    operator.wait_for_log("started").await;
    let (kubectl, admin, file) = (world.plane().kubectl(), world.plane().kubeconfig(), sample("webhooks"));
    let is_applied = async || {
        let applying = crate::process::Process::spawn(kubectl, &["-n", home, "apply", "-f", &file], Some(admin));
        (applying.end().await.code == Some(0)).then_some(())
    };
    crate::world::eventually("the server has the operator's CA", is_applied).await;
    let is_handled =
        async || world.kubectl(&["get", "buckets", "-o", "yaml"]).await.contains("20 GiB in eu-north").then_some(());
    crate::world::eventually("the sample is converted, defaulted and handled", is_handled).await;
    assert!(!operator.stop().await.contains("lacks these rights"));
}
