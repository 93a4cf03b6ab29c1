//! A kind in three versions, of which the middle one is stored.

use super::tools::kubectl;
use crate::support::{OPERATOR, ready, start, this_module};
use operator_core::{builder::Conversion, prelude::*};
use serde_json::{Value, json};

macro_rules! versions {
    ($($module:ident $version:tt $storage:tt $field:ident)*) => {$(
        mod $module {
            use super::*;

            #[crd]
            #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
            #[kube(group = "versions.example.com", version = $version, kind = "Rope", namespaced, storage = $storage)]
            pub(super) struct RopeSpec {
                pub(super) $field: i64,
            }
        }
    )*};
}

versions!(v1 "v1" false metres v2 "v2" true centimetres v3 "v3" false millimetres);

// None of these passes on the metadata or the status.

#[convert]
fn v1_to_v2(old: &v1::Rope) -> v2::Rope {
    v2::Rope::new("", v2::RopeSpec { centimetres: old.spec.metres * 100 })
}

#[convert]
fn v2_to_v1(new: &v2::Rope) -> Result<v1::Rope> {
    if new.spec.centimetres % 100 != 0 {
        return Err(Error::permanent("v1 has only whole metres"));
    }
    Ok(v1::Rope::new("", v1::RopeSpec { metres: new.spec.centimetres / 100 }))
}

#[convert]
async fn v2_to_v3(old: &v2::Rope) -> v3::Rope {
    let mut new = v3::Rope::new("", v3::RopeSpec { millimetres: old.spec.centimetres * 10 });
    new.annotations_mut().insert("unit".into(), "mm".into());
    new
}

#[convert]
async fn v3_to_v2(new: &v3::Rope) -> v2::Rope {
    let mut old = v2::Rope::new("", v2::RopeSpec { centimetres: new.spec.millimetres / 10 });
    old.annotations_mut().insert("unit".into(), String::new());
    old
}

/// Not on the stored version, so that its watch and all its writes are converted.
#[on_field(spec.millimetres)]
async fn measure(rope: &v3::Rope) -> i64 {
    rope.spec.millimetres
}

#[validate]
fn has_length(rope: &v3::Rope) -> Result<()> {
    if rope.spec.millimetres > 0 { Ok(()) } else { Err(Error::permanent("it has no length")) }
}

fn rope(version: &str, spec: Value) -> Value {
    let metadata = json!({"name": "a", "labels": {"kept": "yes"}, "annotations": {"note": "kept"}});
    json!({"apiVersion": format!("versions.example.com/{version}"), "kind": "Rope", "metadata": metadata, "spec": spec})
}

#[tokio::test]
async fn versions_round_trip_with_one_handler_run_per_write() {
    let (mut test, _) = start(this_module!()).await;
    let writes = [("v1", "metres", 1), ("v2", "centimetres", 200), ("v1", "metres", 3), ("v3", "millimetres", 4000)];
    for (metres, (version, field, length)) in (1..).zip(writes) {
        kubectl(&test, "apply --server-side -f -", rope(version, json!({field: length}))).await.unwrap();
        test.wait_for_json::<v2::Rope>("a", |rope| rope["status"]["measure"] == metres * 1000).await;
        test.settle().await;
        assert_eq!(test.ran("a").len(), metres);
        let stored = test.get_json::<v2::Rope>("a").await.unwrap();
        assert!(ready(&stored)["status"] == "True" && stored["status"][OPERATOR].is_string());
        assert_eq!(stored["metadata"]["annotations"], json!({"note": "kept"}));
        for (version, spec) in [("v1", json!({"metres": metres})), ("v3", json!({"millimetres": metres * 1000}))] {
            let read =
                kubectl(&test, &format!("get ropes.{version}.versions.example.com a -o json"), "").await.unwrap();
            let read: Value = serde_json::from_str(&read).unwrap();
            assert_eq!((&read["spec"], &read["status"]), (&spec, &stored["status"]));
            assert_eq!(read["metadata"]["labels"], json!({"kept": "yes"}));
            assert_eq!(read["metadata"]["annotations"]["unit"] == "mm", version == "v3");
        }
    }
    test.restart().await;
    test.settle().await;
    assert_eq!(test.ran("a").len(), 4);
    test.delete::<v2::Rope>("a").await;
}

#[tokio::test]
async fn kubectl_shows_what_another_versions_validator_and_a_converter_object_to() {
    let (test, _) = start(this_module!()).await;
    let denied = kubectl(&test, "create -f -", rope("v1", json!({"metres": 0}))).await.unwrap_err();
    assert!(denied.contains("it has no length"), "{denied}");
    let incomplete = kubectl(&test, "create -f -", rope("v1", json!({}))).await.unwrap_err();
    assert!(incomplete.contains("metres"), "no length may be made up: {incomplete}");
    test.apply(&rope("v2", json!({"centimetres": 150}))).await;
    let failed = kubectl(&test, "get ropes.v1.versions.example.com a", "").await.unwrap_err();
    assert!(failed.contains("v2_to_v1: v1 has only whole metres"), "{failed}");
    test.delete::<v2::Rope>("a").await;
}

#[tokio::test]
async fn start_up_names_a_missing_direction() {
    let up = Conversion::new("up", |old: v1::Rope, ()| async move { Ok(v1_to_v2(&old)) });
    let nowhere = kube::Config::new("https://127.0.0.1:0".parse().unwrap());
    let error =
        Operator::new(OPERATOR).only([]).config(nowhere).handler(up).run(async {}).await.unwrap_err().to_string();
    assert!(error.starts_with("nothing converts ropes.versions.example.com from v"), "{error}");
    assert!(error.contains("Add `#[convert] fn"), "{error}");
}
