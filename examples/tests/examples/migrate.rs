//! The `migrate` command, on the example with two versions.

use crate::{
    process::{Process, WEBHOOKS, assert_line, lines, offline},
    world::{Kind, World, eventually},
};
use operator_tests::proxy::Fault;
use serde_json::json;

const CRD: &str = "crd/buckets.webhooks.example.com";
const BUCKET: Kind = Kind("webhooks.example.com/v2", "Bucket", "buckets");

async fn store(world: &World, version: usize) {
    let set = |at: usize| json!({"op": "replace", "path": format!("/spec/versions/{at}/storage"), "value": at + 1 == version});
    world.kubectl(&["patch", CRD, "--type=json", "-p", &json!([set(0), set(1)]).to_string()]).await;
}

#[tokio::test]
async fn after_it_the_old_version_can_go_and_no_handler_has_run() {
    let world = World::apart().await;
    let (home, names) = (&world.namespace, ["a", "b", "c"]);
    world
        .apply_text(
            &offline(WEBHOOKS, &["manifests", "--image", "i", "--install-namespace", home, "--name", home])
                .await
                .success(),
            &[],
        )
        .await;
    store(&world, 1).await;
    let kubeconfig = world.confine(WEBHOOKS, &[]).await;
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let operator = Process::spawn(
        WEBHOOKS,
        &["run", "--webhook-listen", &address, "--webhook-url", &format!("https://{address}")],
        Some(&kubeconfig),
    );
    operator.wait_for_log("started").await;
    let apply = async |name: &str, version: &str, spec| {
        let (file, metadata) = (tempfile::NamedTempFile::new().unwrap(), json!({"name": name, "namespace": home}));
        let object = json!({"apiVersion": format!("webhooks.example.com/{version}"), "kind": "Bucket", "metadata": metadata, "spec": spec});
        std::fs::write(&file, object.to_string()).unwrap();
        let arguments = ["apply", "--server-side", "-f", file.path().to_str().unwrap()];
        Process::spawn(world.plane().kubectl(), &arguments, Some(world.plane().kubeconfig())).end().await
    };
    for name in names {
        eventually("the webhooks are up", async || {
            (apply(name, "v1", json!({"size": 1})).await.code == Some(0)).then_some(())
        })
        .await;
        world.wait_ready(BUCKET, name, "True").await;
    }
    let migrate = async || Process::spawn(WEBHOOKS, &["migrate"], Some(&kubeconfig)).end().await;
    let stored = async || world.kubectl(&["get", CRD, "-o", "jsonpath={.status.storedVersions}"]).await;
    assert_line(&migrate().await.error(), &["stores v1, and this build v2", "`crd`"]);
    store(&world, 2).await;
    assert_line(&world.command(WEBHOOKS, &["migrate", "bukket"]).await.error(), &["no kind \"bukket\"", "Bucket"]);

    world.proxy.set_fault(|seen| (seen.is_write() && seen.path.ends_with("/buckets/b")).then_some(Fault::Status(500)));
    assert_line(&migrate().await.error(), &["1 of 3 buckets could not be rewritten"]);
    assert_eq!(stored().await, r#"["v2","v1"]"#);
    world.proxy.clear_fault();
    assert_line(&migrate().await.success(), &["Bucket: all 3 are stored as v2"]);
    assert_refused_for_a_reader(&world).await;
    assert_eq!(stored().await, r#"["v2"]"#);

    world.kubectl(&["patch", CRD, "--type=json", "-p", r#"[{"op": "remove", "path": "/spec/versions/0"}]"#]).await;
    let is_dropped = async || !world.kubectl(&["api-versions"]).await.contains("webhooks.example.com/v1");
    eventually("v1 is gone", async || is_dropped().await.then_some(())).await;
    assert_eq!(world.list(BUCKET).await.len(), 3);
    apply("a", "v2", json!({"quota": {"gibibytes": 2}})).await.success();
    assert_eq!(world.wait_ready(BUCKET, "a", "True").await["status"]["provision"], "2 GiB in eu-north");
    assert_eq!(lines(&operator.stop().await, &["provision", "succeeded"]), names.len() + 1);
}

async fn assert_refused_for_a_reader(world: &World) {
    let (file, name) = (tempfile::NamedTempFile::new().unwrap(), "reader");
    world.proxy.write_kubeconfig_as(file.path(), Some(name));
    world.kubectl(&["create", "clusterrole", name, "--verb=get,list", "--resource=customresourcedefinitions"]).await;
    world.kubectl(&["create", "clusterrolebinding", name, "--clusterrole", name, "--user", name]).await;
    let look = async || {
        world.proxy.clear();
        Some(Process::spawn(WEBHOOKS, &["migrate"], Some(file.path())).end().await)
            .filter(|ended| ended.log.contains("needs these rights"))
    };
    let refused = eventually("the role holds", look).await.error();
    assert_line(&refused, &["patch buckets.webhooks.example.com", "patch customresourcedefinitions"]);
    // With the last slash, as the name of the operator's Lease begins alike.
    assert!(!world.requests("/buckets/").iter().any(|seen| seen.is_write()));
}
