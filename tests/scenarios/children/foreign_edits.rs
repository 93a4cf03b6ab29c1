//! A property: whatever others do to a child, it ends as returned, with their own fields, and then is left alone.
//!
//! `EDIT_SEEDS=100..200` tries other histories.

use super::{assert_writes_have_stopped, object};
use crate::support::{Widget, only, start_confined, widget};
use fastrand::Rng;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service, networking::v1::NetworkPolicy};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams, PostParams};
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

fn returned(kind: &str) -> Value {
    let labels = json!({"app": "a"});
    let container = json!({
        "name": "main",
        "image": "app:1",
        "args": ["serve", "now"],
        "env": [{"name": "MODE", "value": "safe"}, {"name": "POD", "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}}],
        "ports": [{"name": "web", "containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
        "securityContext": {"privileged": false},
        "volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}],
    });
    let pod = json!({"containers": [container], "tolerations": [], "volumes": [{"name": "scratch", "emptyDir": {}}]});
    let spec = match kind {
        "Deployment" => json!({
            "replicas": 2,
            "strategy": {"type": "Recreate"},
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        }),
        "Service" => json!({
            "type": "ClusterIP",
            "selector": labels,
            "externalIPs": [],
            "ports": [{"name": "web", "port": 80, "targetPort": 8080}, {"name": "admin", "port": 90}],
        }),
        _ => json!({
            "podSelector": {"matchLabels": labels},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": [],
            "egress": [{"ports": [{"port": 53, "protocol": "UDP"}]}],
        }),
    };
    json!({"metadata": {"labels": labels}, "spec": spec})
}

#[child(ready = false, recreate)]
fn deployment(_: &Widget) -> Deployment {
    object(returned("Deployment"))
}

#[child(recreate)]
fn service(_: &Widget) -> Service {
    object(returned("Service"))
}

#[child(recreate)]
fn policy(_: &Widget) -> NetworkPolicy {
    object(returned("NetworkPolicy"))
}

/// Edits that a blind change of one value does not reach, by the end of the path that they are for.
fn special_edit(pointer: &str) -> Option<Value> {
    let edits = json!({
        "/strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1}},
        "/env/0": {"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
        "/env/1": {"name": "POD", "value": "fixed"},
        "/readinessProbe": {"exec": {"command": ["true"]}},
        "/volumes/0": {"name": "scratch", "hostPath": {"path": "/"}},
        "/tolerations": [{"operator": "Exists"}],
        "/spec/type": "NodePort",
        "/externalIPs": ["192.0.2.1"],
        "/ingress": [{}],
        "/egress": [{}],
        "/policyTypes": ["Egress"],
    });
    edits.as_object()?.iter().find(|(end, _)| pointer.ends_with(*end)).map(|(_, edit)| edit.clone())
}

fn pointers(value: &Value, at: &str) -> Vec<String> {
    let members = value.as_object().into_iter().flatten().map(|(key, inner)| (key.clone(), inner));
    let items = value.as_array().into_iter().flatten().enumerate().map(|(index, inner)| (index.to_string(), inner));
    members
        .chain(items)
        .flat_map(|(key, inner)| pointers(inner, &format!("{at}/{key}")))
        .chain([at.to_owned()])
        .collect()
}

/// Changes or removes something that the operator has returned.
fn spoil(live: &mut Value, wanted: &Value, random: &mut Rng) -> String {
    let mut places = [pointers(&wanted["spec"], "/spec"), vec!["/metadata/labels/app".into()]].concat();
    if random.u8(..3) == 0 {
        places.retain(|place| special_edit(place).is_some());
    }
    let place = random.choice(places).unwrap();
    let changed = match live.pointer(&place) {
        Some(Value::String(text)) => Some(format!("{text}x").into()),
        Some(Value::Number(number)) => Some((number.as_i64().unwrap() + 1).into()),
        Some(Value::Bool(flag)) => Some((!flag).into()),
        Some(Value::Array(items)) => Some(items.iter().rev().cloned().collect()),
        _ => None,
    };
    let operations = match special_edit(&place).or(changed).filter(|_| random.u8(..4) > 0) {
        Some(value) if live.pointer(&place).is_some() => json!([{"op": "replace", "path": place, "value": value}]),
        Some(value) => json!([{"op": "add", "path": place, "value": value}]),
        None => json!([{"op": "remove", "path": place}]),
    };
    // An earlier edit may have removed the place.
    let _ = json_patch::patch(live, &object::<json_patch::Patch>(operations.clone()));
    operations.to_string()
}

/// A field of another manager's own.
fn own_field(kind: &str, manager: &str, random: &mut Rng) -> Value {
    match (random.u8(..3), kind) {
        (0, "Deployment") => {
            json!({"spec": {"minReadySeconds": 5, "template": {"metadata": {"annotations": {manager: "yes"}}}}})
        }
        (0, "Service") => json!({"spec": {"publishNotReadyAddresses": true}}),
        (1, _) => json!({"metadata": {"labels": {manager: "yes"}}}),
        _ => json!({"metadata": {"annotations": {manager: "yes"}}}),
    }
}

/// Whether `live` has all of `wanted`. Others may add to the lists that the server merges by key, and to no other.
fn has(live: &Value, wanted: &Value, name: &str) -> bool {
    let theirs = live.as_array().map_or(&[][..], Vec::as_slice);
    match wanted {
        Value::Object(members) => live.is_object() && members.iter().all(|(key, inner)| has(&live[key], inner, key)),
        Value::Array(items) if ["containers", "env", "ports", "volumes", "volumeMounts"].contains(&name) => {
            items.iter().all(|item| theirs.iter().any(|live| has(live, item, "")))
        }
        Value::Array(items) => theirs == items,
        _ => live == wanted,
    }
}

struct Child {
    api: Api<DynamicObject>,
    kind: String,
    name: String,
    /// What other managers have set for themselves.
    others: Value,
    history: Vec<String>,
}

impl Child {
    async fn live(&self) -> Value {
        json!(self.api.get(&self.name).await.unwrap())
    }

    /// Returns whether the server took the edit.
    async fn edit(&mut self, manager: &str, random: &mut Rng) -> bool {
        let before = self.live().await;
        let (mut after, own) = (before.clone(), own_field(&self.kind, manager, random));
        let edit = spoil(&mut after, &returned(&self.kind), random);
        json_patch::merge(&mut after, &own);
        let (method, params) = (random.choice(["patch", "replace", "apply"]).unwrap(), PatchParams::apply(manager));
        let reply = match method {
            "patch" => self.api.patch(&self.name, &params, &Patch::Json::<()>(json_patch::diff(&before, &after))).await,
            "replace" => {
                let params = PostParams { field_manager: Some(manager.into()), ..PostParams::default() };
                self.api.replace(&self.name, &params, &object(after)).await
            }
            _ => {
                let mut body = json!({"apiVersion": after["apiVersion"], "kind": after["kind"], "spec": after["spec"]});
                json_patch::merge(&mut body, &own);
                self.api.patch(&self.name, &params.force(), &Patch::Apply(body)).await
            }
        };
        match reply {
            Ok(_) => json_patch::merge(&mut self.others, &own),
            Err(kube::Error::Api(refusal)) if [400, 409, 422, 500].contains(&refusal.code) => return false,
            Err(error) => panic!("{error}"),
        }
        self.history.push(format!("{method} {edit}"));
        true
    }
}

async fn run(test: &Harness, seed: u64) -> usize {
    let (name, random) = (format!("w{seed}"), &mut Rng::with_seed(seed));
    test.apply(&widget(&name, json!({}))).await;
    test.wait_ready::<Widget>(&name).await;
    let mut taken = 0;
    for kind in [
        ApiResource::erase::<Deployment>(&()),
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<NetworkPolicy>(&()),
    ] {
        let api = Api::default_namespaced_with(test.client(), &kind);
        let mut child = Child { api, kind: kind.kind, name: name.clone(), others: json!({}), history: Vec::new() };
        let (uid, wanted) = (child.live().await["metadata"]["uid"].clone(), returned(&child.kind));
        for round in 0..3 {
            for at in 0..random.u8(1..=3) {
                taken += usize::from(child.edit(&format!("other-{round}-{at}"), random).await);
            }
            let what = format!("the {} of seed {seed} is as returned after {:#?}", child.kind, child.history);
            test.wait_until(&what, async || has(&child.live().await, &wanted, "")).await;
            test.settle().await;
            let live = child.live().await;
            assert!(has(&live, &wanted, "") && has(&live, &child.others, ""), "{what}: {live:#}");
            assert_eq!(live["metadata"]["uid"], uid, "{what}");
        }
    }
    test.wait_ready::<Widget>(&name).await;
    taken
}

#[tokio::test]
async fn random_foreign_edits_are_undone_and_others_own_fields_survive() {
    let seeds = std::env::var("EDIT_SEEDS").unwrap_or("0..12".into());
    let (first, end) = seeds.split_once("..").expect("EDIT_SEEDS is a range like 0..12");
    let seeds = first.parse::<u64>().unwrap()..end.parse().unwrap();
    let (mut test, _, proxy) = start_confined(only![deployment, service, policy]).await;
    let mut taken = 0;
    for seed in seeds.clone() {
        taken += run(&test, seed).await;
    }
    assert!(taken >= 6 * seeds.count(), "the server took only {taken} edits");
    assert_writes_have_stopped(&mut test, &proxy).await;
}
