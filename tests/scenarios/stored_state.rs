//! Objects as released versions left them, which every later version must read. Never edit or re-record a fixture.
//!
//! A new format gets a new folder: `RECORD_STATE_IN=fixtures/state/v2 cargo test --test scenarios stored_state`.

use crate::support::*;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use operator_core::{prelude::*, testing::Harness};
use operator_tests::proxy::Proxy;
use serde_json::{Value, json};
use std::{collections::BTreeMap, fs, path::Path, time::Duration};

const NAME: &str = "state.example.com";
const RELICS: [&str; 6] = ["finished", "retrying", "failed", "waiting", "leaving", "ticking"];
const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
/// While this gate is closed, handlers stop half-way.
const GO_ON: &str = "the way";

#[crd]
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "state.example.com", version = "v1", kind = "Relic", namespaced, status = "RelicStatus")]
struct RelicSpec {
    size: i32,
    /// With this, every sort of JSON value goes into a digest.
    traits: Traits,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Traits {
    flags: Vec<bool>,
    weights: BTreeMap<String, f64>,
    text: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
struct RelicStatus {
    found: Option<String>,
}

#[subhandler]
async fn plain(_: &Context, journal: &Journal) -> Result<String> {
    journal.note("a step runs");
    Ok("plain".into())
}

#[subhandler(key = key)]
async fn keyed(_: &Context, journal: &Journal, key: &str) -> Result<(usize, bool)> {
    journal.note("a step runs");
    Ok((key.len(), true))
}

#[subhandler]
async fn outer(cx: &Context, journal: &Journal) -> Result<String> {
    let inner = plain(cx, journal).await?;
    pause(journal)?;
    Ok(format!("outer {inner}"))
}

fn pause(journal: &Journal) -> Result<()> {
    journal.check(GO_ON).map_err(|_| Error::wait(CENTURY, "it waits"))
}

#[on_create(result = status.found)]
async fn create(relic: &Relic, cx: Context, journal: State<Journal>) -> Result<String> {
    let name = relic.name_any();
    journal.note(format!("{name}: create"));
    match &*name {
        "retrying" => journal.check(GO_ON).map_err(|_| Error::retry_after(CENTURY, "it stumbled"))?,
        "failed" => journal.check(GO_ON).map_err(|_| Error::permanent("it fell"))?,
        "waiting" => {
            let first = plain(&cx, &journal).await?;
            let keyed = [keyed(&cx, &journal, "a/b]\\").await?, keyed(&cx, &journal, &"long".repeat(50)).await?];
            return Ok(format!("{first} {keyed:?} {}", outer(&cx, &journal).await?));
        }
        _ => {}
    }
    Ok(name)
}

#[on_field(spec.size)]
async fn path_with_value(relic: &Relic, change: Change<i32>, journal: State<Journal>) {
    journal.note(format!("{}: size from {:?} to {:?}", relic.name_any(), change.old, change.new));
}

#[on_field(spec.traits)]
async fn path_without_value(relic: &Relic, journal: State<Journal>) {
    journal.note(format!("{}: traits", relic.name_any()));
}

#[on_update]
async fn essence_with_value(relic: &Relic, diff: Diff, journal: State<Journal>) {
    for entry in diff.entries() {
        let (path, old, new) = (entry.path.join("."), json!(entry.old.value()), json!(entry.new));
        journal.note(format!("{}: {path}: {old} -> {new}", relic.name_any()));
    }
}

#[on_update]
async fn essence_without_value(relic: &Relic, journal: State<Journal>) {
    journal.note(format!("{}: update", relic.name_any()));
}

#[on_delete]
async fn clean_up(relic: &Relic, cx: Context, journal: State<Journal>) -> Result<()> {
    let step = plain(&cx, &journal).await?;
    pause(&journal)?;
    journal.note(format!("{}: cleaned after {step}", relic.name_any()));
    Ok(())
}

#[timer(interval = "1h", labels = "role=ticking")]
async fn tick(_: &Relic, journal: State<Journal>) -> Result<()> {
    journal.check(GO_ON).map_err(|_| Error::permanent("it broke"))
}

#[child(labels = "role=finished")]
fn plaque(relic: &Relic) -> ConfigMap {
    ConfigMap { data: Some([("size".into(), relic.spec.size.to_string())].into()), ..ConfigMap::default() }
}

/// A harness with the CRD installed, and the operator that keeps its state in `home`.
async fn prepare_for(home: &str) -> (Harness, Journal, Operator) {
    let journal = Journal::default();
    let operator = Operator::new(NAME).module(module_path!()).state(journal.clone());
    let test = Harness::prepare(operator.clone()).await;
    (test, journal, if home == "status" { operator } else { operator.foreign::<Relic>() })
}

fn document(relic: &Value, home: &str) -> Value {
    let annotation = &relic["metadata"]["annotations"][format!("{NAME}/operator-core.state")];
    let text = if home == "status" { &relic["status"][NAME] } else { annotation };
    serde_json::from_str(text.as_str().unwrap_or("null")).unwrap()
}

/// Whether a relic's state has what the relic is there to show.
fn shows_its_case(relic: &Value, home: &str) -> bool {
    let handlers = &document(relic, home)["handlers"];
    let (run, cleanup) = (&handlers["create"]["run"], &handlers["clean_up"]["cleanup"]);
    let has_value = |id: &str, path: &str| {
        let seen = &handlers[id]["seen"][path];
        seen["digest"].is_string().then(|| !seen["value"].is_null())
    };
    let has_baselines = has_value("path_with_value", "spec.size") == Some(true)
        && has_value("path_without_value", "spec.traits") == Some(false)
        && has_value("essence_with_value", "") == Some(true)
        && has_value("essence_without_value", "") == Some(false);
    has_baselines
        && match relic["metadata"]["name"].as_str().unwrap() {
            "finished" => handlers["create"]["created"] == true,
            "waiting" => run["state"] == "waiting" && run["steps"]["outer/plain"]["done"] == "plain",
            "leaving" => cleanup["state"] == "waiting" && cleanup["steps"]["plain"]["done"] == "plain",
            "ticking" => handlers["tick"]["background"]["state"] == "failed",
            state => run["state"] == state,
        }
}

async fn record(home: &str) {
    let (mut test, journal, operator) = prepare_for(home).await;
    journal.close(GO_ON);
    test.set_operator(operator).await;
    test.run().await;
    let traits = json!({"flags": [true, false], "weights": {"b": 1.5, "a": -2, "é": 1e20}, "text": "\"grüß\"\n🦀"});
    for name in RELICS {
        let metadata = json!({"name": name, "labels": {"role": name}, "annotations": {"note": "kept"}});
        let spec = json!({"size": 1, "traits": traits});
        test.apply(&json!({"apiVersion": "state.example.com/v1", "kind": "Relic", "metadata": metadata, "spec": spec}))
            .await;
    }
    test.settle().await;
    test.delete::<Relic>("leaving").await;
    let mut relics = Vec::new();
    for name in RELICS {
        let mut relic = test.wait_for_json::<Relic>(name, |relic| shows_its_case(relic, home)).await;
        relic["metadata"].as_object_mut().unwrap().remove("managedFields");
        relics.push(relic);
    }
    let child = test.wait_for_json::<ConfigMap>("finished", |_| true).await;
    if let Some(folder) = std::env::var_os("RECORD_STATE_IN") {
        fs::create_dir_all(&folder).unwrap();
        let file = fs::File::create_new(Path::new(&folder).join(format!("{home}.json"))).unwrap();
        serde_json::to_writer_pretty(file, &json!({"relics": relics, "child": child})).unwrap();
    }
}

#[tokio::test]
async fn this_version_can_record_every_case() {
    record("status").await;
    record("annotation").await;
}

/// The object less what the server sets.
fn as_written(object: &Value) -> Value {
    let mut object = object.clone();
    let kept = ["name", "namespace", "labels", "annotations", "finalizers", "ownerReferences"];
    object["metadata"].as_object_mut().unwrap().retain(|key, _| kept.contains(&key.as_str()));
    object
}

/// Digests are salted with the UID, so the proxy shows each relic under the one that it had.
async fn restore(test: &Harness, proxy: &Proxy, namespace: &str, fixture: &Value) {
    test.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})).await;
    let mut child = as_written(&fixture["child"]).to_string();
    for relic in fixture["relics"].as_array().unwrap() {
        let name = format!("{namespace}/{}", relic["metadata"]["name"].as_str().unwrap());
        // Under an unchanged generation, a digest that no longer fits could be put down to a new default.
        let mut first = as_written(relic);
        first["spec"]["size"] = 0.into();
        test.apply(&first).await;
        let created = test.get::<Relic>(&name).await.unwrap();
        let (old, new) = (relic["metadata"]["uid"].as_str().unwrap(), created.uid().unwrap());
        proxy.disguise_uid(&new, old);
        child = child.replace(old, &new);
        let mut patch: Value = serde_json::from_str(&as_written(relic).to_string().replace(old, &new)).unwrap();
        patch.as_object_mut().unwrap().retain(|key, value| key != "kind" && key != "apiVersion" && !value.is_null());
        // Under the operator's own field manager, as the release wrote it.
        let own = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
        let annotations = Patch::Merge(json!({"metadata": {"annotations": patch["metadata"]["annotations"]}}));
        Api::<Relic>::namespaced(test.client(), namespace)
            .patch(&created.name_any(), &own, &annotations)
            .await
            .unwrap();
        test.patch::<Relic>(&name, patch).await;
        if relic["metadata"]["deletionTimestamp"].is_string() {
            test.delete::<Relic>(&name).await;
        }
    }
    let child = Patch::Apply(serde_json::from_str::<Value>(&child).unwrap());
    let maps = Api::<ConfigMap>::namespaced(test.client(), namespace);
    maps.patch("finished", &PatchParams::apply(NAME), &child).await.unwrap();
}

fn sorted(mut notes: Vec<String>) -> Vec<String> {
    notes.sort();
    notes
}

async fn read(version: &str, home: &str) {
    let path = format!("{}/fixtures/state/{version}/{home}.json", env!("CARGO_MANIFEST_DIR"));
    let fixture: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    let namespace = fixture["child"]["metadata"]["namespace"].as_str().unwrap();
    let at = |name: &str| format!("{namespace}/{name}");
    let (mut test, journal, operator) = prepare_for(home).await;
    let proxy = Proxy::start(test.config()).await;
    restore(&test, &proxy, namespace, &fixture).await;
    test.set_operator(operator.config(proxy.config()).namespaces([namespace])).await;
    let explanation = test.explain::<Relic>(&at("ticking")).await;
    assert!(explanation.contains("it broke"), "{explanation}");
    test.run().await;

    // Only what was waiting goes on, and none of its steps runs.
    let found = |relic: &Relic| relic.status.as_ref().and_then(|status| status.found.clone());
    let waiting = test.wait_for(&at("waiting"), |relic: &Relic| found(relic).is_some()).await;
    assert_eq!(found(&waiting).unwrap(), "plain [(5, true), (200, true)] outer plain");
    test.wait_gone::<Relic>(&at("leaving")).await;
    test.settle().await;
    assert_eq!(sorted(journal.take()), ["leaving: cleaned after plain", "waiting: create"]);
    assert!(test.ran("finished").contains(&"plaque".to_owned()));
    assert!(!writes(&proxy).iter().any(|write| write.contains("configmaps")), "{:?}", writes(&proxy));
    for (name, message) in [("retrying", "it stumbled"), ("failed", "it fell")] {
        let relic = test.get_json::<Relic>(&at(name)).await.unwrap();
        assert_eq!(document(&relic, home)["handlers"]["create"]["run"]["message"], message);
    }
    // A timer runs in every process, and its success ends the failure.
    test.wait_for_json::<Relic>(&at("ticking"), |relic| !relic.to_string().contains("it broke")).await;

    test.patch::<Relic>(&at("finished"), json!({"spec": {"size": 2}})).await;
    test.wait_for_json::<ConfigMap>(&at("finished"), |map| map["data"]["size"] == "2").await;
    test.settle().await;
    let delivered = ["finished: size from Value(1) to Some(2)", "finished: spec.size: 1 -> 2", "finished: update"];
    assert_eq!(sorted(journal.take()), delivered);

    for name in ["retrying", "failed"] {
        test.patch::<Relic>(&at(name), json!({"spec": {"size": 2}})).await;
        test.wait_for(&at(name), |relic: &Relic| found(relic).as_deref() == Some(name)).await;
    }
}

#[tokio::test]
async fn version_1_is_read_from_the_status() {
    read("v1", "status").await;
}

#[tokio::test]
async fn version_1_is_read_from_the_annotation() {
    read("v1", "annotation").await;
}
