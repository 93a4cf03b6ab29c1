//! The `crd` command.

use crate::process::{
    DATABASE, Ended, JOB_WATCHER, LIVE_STATUS, ONE_RESULT, QUICKSTART, SELF_HEALING, STEPS, assert_line, crds, lines,
    offline,
};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

async fn check(example: &str, committed: &str) -> Ended {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, committed).unwrap();
    offline(example, &["crd", "--check", file.path().to_str().unwrap()]).await
}

/// Checks against a file whose spec had other fields.
async fn check_against(edit: impl FnOnce(&mut Value)) -> Ended {
    let mut crd = crds(ONE_RESULT).await.remove(0);
    edit(crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties").unwrap());
    check(ONE_RESULT, &crd.to_string()).await
}

#[tokio::test]
async fn a_file_of_other_objects_is_not_called_out_of_date() {
    let ended = check(QUICKSTART, "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}").await;
    assert_eq!((ended.code, lines(&ended.log, &["has objects but no CRD"])), (Some(2), 1), "{ended:#?}");
    assert_eq!(offline(QUICKSTART, &["crd", "--check", "missing.yaml"]).await.code, Some(2));
}

#[tokio::test]
async fn the_reference_has_the_doc_comments_the_rules_and_the_conditions() {
    let page = offline(DATABASE, &["crd", "--docs"]).await.success();
    let crd = crds(DATABASE).await.pop().unwrap();
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let description = root["description"].as_str().unwrap();
    assert_eq!(description, root["properties"]["spec"]["description"]);
    assert!(page.contains(&format!("## Database (database.example.com/v1)\n\n{description}\n")), "{page}");
    assert_line(&page, &["| `spec.storage` |", "| Yes |", "pattern: `"]);
    assert_line(&page, &["| `spec` |", "Rule: `", "volumes cannot shrink"]);
    assert_eq!(lines(&page, &["`Stalled=True`", "`HandlerFailed`"]), 2);
    assert!(!page.contains("Do not edit"));
}

#[tokio::test]
async fn the_version_is_that_of_the_operators_package() {
    let expected = format!("greetings.example.com {} (operator-core ", env!("CARGO_PKG_VERSION"));
    assert!(offline(QUICKSTART, &["--version"]).await.success().starts_with(&expected));
}

#[tokio::test]
async fn the_output_is_stable_and_passes_its_own_check() {
    for example in [QUICKSTART, DATABASE, STEPS, SELF_HEALING, LIVE_STATUS, ONE_RESULT, JOB_WATCHER] {
        let first = offline(example, &["crd"]).await.success();
        for _ in 0..3 {
            assert_eq!(offline(example, &["crd"]).await.success(), first);
        }
        assert_line(&check(example, &first).await.success(), &["is up to date"]);
    }
}

#[tokio::test]
async fn a_new_optional_field_is_a_safe_difference() {
    let ended = check_against(|fields| *fields = json!({})).await;
    assert_eq!((ended.code, lines(&ended.output, &["BREAKING"])), (Some(1), 0), "{ended:#?}");
    assert_line(&ended.output, &["safe", "spec.text"]);
}

#[tokio::test]
async fn a_removed_field_is_a_breaking_difference() {
    let ended = check_against(|fields| fields["colour"] = json!({"type": "string"})).await;
    assert_eq!(ended.code, Some(3), "{ended:#?}");
    assert_line(&ended.output, &["BREAKING", "spec.colour"]);
}
