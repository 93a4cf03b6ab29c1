//! Objects that bring the ids of outside resources along: restored ones, copies and forgeries.

use super::{
    bucket,
    cloud::{Bucket, Cloud},
    id_of, start_with,
};
use crate::support::*;
use operator_core::testing::Harness;
use serde_json::{Value, json};

const IDS: &str = "test.example.com/operator-core.external";

/// Makes the Widget `a` with the bucket "1", and returns what a backup has of it.
async fn backup(test: &Harness) -> Value {
    test.apply(&widget("a", json!({"size": 1}))).await;
    test.wait_ready::<Widget>("a").await;
    test.get_json::<Widget>("a").await.unwrap()
}

/// Takes `a` away with no cleanup, as the loss of a cluster does.
async fn lose(test: &mut Harness) {
    test.stop().await;
    test.patch::<Widget>("a", json!({"metadata": {"finalizers": null}})).await;
    test.delete::<Widget>("a").await;
}

fn copy(backup: &Value, name: &str) -> Value {
    let mut copy = widget(name, json!({"size": 2}));
    copy["metadata"]["annotations"] = backup["metadata"]["annotations"].clone();
    copy
}

fn by_velero(copy: Value) -> Value {
    labelled(copy, json!({"velero.io/restore-name": "monday"}))
}

#[tokio::test]
async fn a_restored_object_keeps_its_resource_with_or_without_the_status_and_under_another_name() {
    for (name, has_status) in [("a", false), ("a", true), ("moved", false)] {
        let cloud = Cloud::default();
        let (mut test, _, _proxy) = start_with(&cloud, only![bucket]).await;
        let backup = backup(&test).await;
        lose(&mut test).await;
        test.apply(&if has_status { copy(&backup, name) } else { by_velero(copy(&backup, name)) }).await;
        if has_status {
            test.patch::<Widget>(name, json!({"status": backup["status"]})).await;
        }
        test.run().await;
        test.settle().await;
        assert_eq!(id_of(&test, name).await.unwrap(), "1");
        // A second restore of the same backup is a copy of the first.
        test.apply(&by_velero(copy(&backup, "again"))).await;
        assert_eq!(id_of(&test, "again").await.unwrap(), "2");
        test.delete::<Widget>(name).await;
        test.wait_gone::<Widget>(name).await;
        assert_eq!(cloud.take_changes(), ["create bucket", "update bucket", "create bucket", "delete bucket"]);
    }
}

#[tokio::test]
async fn a_copy_of_a_live_object_gets_its_own_resource_also_if_the_original_is_out_of_scope() {
    let cloud = Cloud::default();
    let (mut test, _, _proxy) = start_with(&cloud, only![bucket]).await;
    let backup = backup(&test).await;
    test.stop().await;
    test.set_operator(only![bucket].state(cloud.clone()).share("velero.io/restore-name")).await;
    test.run().await;
    test.apply(&by_velero(copy(&backup, "copy"))).await;
    assert_eq!(id_of(&test, "copy").await.unwrap(), "2");
    assert!(event(&test, "copy", "ExternalNotShared").await.contains("/a, so this copy does not get it"));
    test.delete::<Widget>("copy").await;
    test.wait_gone::<Widget>("copy").await;
    assert_eq!(cloud.buckets(), [Bucket::new("bucket", 1)]);
}

#[tokio::test]
async fn ids_that_may_be_someone_elses_wait_for_a_decision() {
    let cloud = Cloud::default();
    let (mut test, _, _proxy) = start_with(&cloud, only![bucket]).await;
    let backup = backup(&test).await;
    lose(&mut test).await;
    test.run().await;
    let (mut forged, others) = (by_velero(copy(&backup, "forged")), cloud.add(Bucket::new("others", 9)));
    let ids = &mut forged["metadata"]["annotations"][IDS];
    *ids = ids.as_str().unwrap().replace("\"1\"", &format!("{others:?}")).into();
    test.apply(&forged).await;
    reported(&test, "forged", "`find` does not confirm").await;
    test.delete::<Widget>("forged").await;
    test.wait_gone::<Widget>("forged").await;

    // As from another cluster, where the original may be alive.
    test.apply(&copy(&backup, "a")).await;
    reported(&test, "a", "set the annotation test.example.com/restored=true").await;
    assert_eq!(cloud.take_changes(), ["create bucket"]);
    test.patch::<Widget>("a", json!({"metadata": {"annotations": {"test.example.com/restored": "true"}}})).await;
    assert_eq!(id_of(&test, "a").await.unwrap(), "1");
    assert_eq!(cloud.buckets(), [Bucket::new("bucket", 2), Bucket::new("others", 9)]);
}

#[tokio::test]
async fn a_copy_cannot_import_what_its_original_has_outside_the_scope() {
    let cloud = Cloud::default();
    let (mut test, _, _proxy) = start_with(&cloud, only![bucket]).await;
    let mut copy = by_velero(copy(&backup(&test).await, "copy"));
    test.stop().await;
    test.set_operator(only![bucket].state(cloud.clone()).share("velero.io/restore-name")).await;
    test.run().await;
    copy["spec"]["color"] = "1".into();
    test.apply(&copy).await;
    reported(&test, "copy", "/a. Name another").await;
    assert_eq!(cloud.take_changes(), ["create bucket"]);
}

#[tokio::test]
async fn a_restored_object_that_is_deleted_before_the_operator_sees_it_takes_its_resource_along() {
    let cloud = Cloud::default();
    let (mut test, _, _proxy) = start_with(&cloud, only![bucket]).await;
    let mut restored = by_velero(copy(&backup(&test).await, "a"));
    lose(&mut test).await;
    restored["metadata"]["finalizers"] = json!([FINALIZER]);
    test.apply(&restored).await;
    test.delete::<Widget>("a").await;
    test.run().await;
    test.wait_gone::<Widget>("a").await;
    assert_eq!(cloud.take_changes(), ["create bucket", "delete bucket"]);
}
