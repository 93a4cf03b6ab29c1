//! The deployed form on a real control plane: behind a Service, and with no more than the listed rights.

use super::*;
use crate::{
    Error, Operator,
    client::connection::{Access, Connection},
    files::apply::apply,
    testing::Harness,
    webhook::builder::{Conversion, Webhook},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, CustomResource};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "deploy.example.com", version = "v1", kind = "Pipe", root = "Old", namespaced, status = "Nothing")]
struct OldSpec {
    size: u32,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "deploy.example.com", version = "v2", kind = "Pipe", root = "Young", namespaced, status = "Nothing")]
#[kube(storage = false)]
struct YoungSpec {
    length: u32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct Nothing {}

fn operator() -> Operator {
    let up =
        Conversion::new("up", |old: Old, ()| async move { Ok(Young::new("", YoungSpec { length: old.spec.size })) });
    let down =
        Conversion::new("down", |new: Young, ()| async move { Ok(Old::new("", OldSpec { size: new.spec.length })) });
    let refuse = Webhook::validate("refuse", |_: Secret, _, ()| async { Err(Error::permanent("no secrets")) });
    Operator::new("deploy.example.com").only([]).crd::<Old>().crd::<Young>().handler(up).handler(down).handler(refuse)
}

fn grants(at: usize, rule: &Rule, user: &str) -> [Value; 2] {
    let (kind, group) = (if rule.in_own_namespace { "Role" } else { "ClusterRole" }, "rbac.authorization.k8s.io");
    let (api_version, name) = (format!("{group}/v1"), format!("{user}-{at}"));
    let rules = json!([{
        "apiGroups": [rule.group], "resources": [rule.resource], "verbs": rule.verbs, "resourceNames": rule.resource_names,
    }]);
    let binding = json!({
        "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": {"name": name},
        "roleRef": {"apiGroup": group, "kind": kind, "name": name}, "subjects": [{"kind": "User", "name": user}],
    });
    [json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "rules": rules}), binding]
}

#[tokio::test]
async fn the_objects_and_the_rights_are_all_that_a_deployment_needs() {
    let test = Harness::prepare(operator()).await;
    let (namespace, mut config) = (test.namespace(), test.config());
    config.auth_info.impersonate = Some(namespace.to_owned());
    let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let operator = operator().namespaces([namespace]).config(config.clone()).webhook_listen(address);
    let definition = operator.definition().unwrap();
    let catalog = &definition.webhooks;
    let refused = operator.clone().run(std::future::pending()).await.unwrap_err().to_string();
    assert!(refused.contains("cannot read the Secret") && refused.contains("`manifests`"), "{refused}");
    assert_eq!(serving(catalog, pod())["containers"][0]["ports"][0]["containerPort"], address.port());

    let labels = BTreeMap::from([("app".to_owned(), "pipes".to_owned())]);
    let mut manifests = definition.definitions().unwrap();
    add_conversion(catalog, namespace, &mut manifests);
    manifests.extend(rights(catalog).iter().enumerate().flat_map(|(at, rule)| grants(at, rule, namespace)));
    manifests.extend(objects(catalog, namespace, &labels));
    // No pod runs here, so the Service leads to this process instead.
    for object in &manifests {
        let text = object.to_string().replace(r#""port":443"#, &format!(r#""port":{}"#, address.port()));
        let mut object: Value = serde_json::from_str(&text).unwrap();
        if object["kind"] == "Service" {
            json::fill(&mut object["spec"], &json!({"type": "ExternalName", "externalName": "127.0.0.1"}));
        }
        test.apply(&object).await;
    }
    let secrets = Api::<Secret>::default_namespaced(kube::Client::try_from(config).unwrap());
    test.wait_until("the rights hold", async || secrets.get(&catalog.service_name()).await.is_ok()).await;

    let admin = Access::Config(Box::new(test.config()));
    let admin = Connection::new(admin, definition.names.clone(), &Default::default()).await.unwrap();
    let secret =
        |labels| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"generateName": "a", "labels": labels}});
    let use_it = async {
        let is_denied = async || {
            apply(&admin, namespace, secret(json!({})))
                .await
                .is_err_and(|error| error.to_string().contains("no secrets"))
        };
        test.wait_until("the validator is called", is_denied).await;
        test.apply(&secret(json!(labels))).await;
        test.apply(&Old::new("a", OldSpec { size: 7 })).await;
        assert_eq!(test.get::<Young>("a").await.unwrap().spec.length, 7);
    };
    operator.run(use_it).await.unwrap();
}

#[test]
fn files_take_no_secret_and_no_rights_and_no_webhooks_take_nothing() {
    let with_files = operator().webhook_cert_dir("/certs").definition().unwrap().webhooks;
    let kinds: Vec<_> = objects(&with_files, "a", &BTreeMap::new()).iter().map(|it| it["kind"].clone()).collect();
    assert_eq!(kinds, ["Service", "ValidatingWebhookConfiguration"]);
    let mounted = serving(&with_files, pod());
    assert_eq!(mounted["containers"][0]["args"], json!(["--webhook-listen=[::]:9443"]));
    assert_eq!(mounted["containers"][0]["volumeMounts"][0]["mountPath"], "/certs");
    assert_eq!(mounted["volumes"][0]["secret"]["secretName"], with_files.service_name());
    assert_eq!(rights(&with_files), []);

    let none = Operator::new("a").only([]).definition().unwrap().webhooks;
    assert!(
        objects(&none, "a", &BTreeMap::new()).is_empty() && rights(&none).is_empty() && serving(&none, pod()) == pod()
    );
}

fn pod() -> Value {
    json!({"containers": [{"name": "operator"}]})
}
