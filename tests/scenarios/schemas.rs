//! What depends on the installed CRD. Each test has a kind of its own, as it changes or extends the schema.

use crate::support::*;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition as Crd;
use operator_core::{prelude::*, testing::Harness};
use serde_json::{Value, json};

fn object(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": format!("{group}.example.com/v1"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}

/// Installs the CRD again, with `edit` applied to its schema's properties.
async fn edit_schema(test: &Harness, name: &str, edit: impl FnOnce(&mut Value)) {
    let mut versions = test.get_json::<Crd>(name).await.unwrap()["spec"]["versions"].take();
    edit(&mut versions[0]["schema"]["openAPIV3Schema"]["properties"]);
    test.patch::<Crd>(name, json!({"spec": {"versions": versions}})).await;
}

mod results {
    use super::*;
    use std::collections::BTreeMap;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "results.example.com", version = "v1", kind = "Report", namespaced, status = "ReportStatus")]
    struct ReportSpec {
        keys: Vec<String>,
    }

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct ReportStatus {
        required: u32,
        nested: Option<Nested>,
    }

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct Nested {
        count: usize,
    }

    #[on_field(spec.keys)]
    async fn lengths(report: &Report) -> Option<BTreeMap<String, usize>> {
        Some(report.spec.keys.iter().map(|key| (key.clone(), key.len())).collect())
            .filter(|_| !report.spec.keys.is_empty())
    }

    #[on_field(spec.keys, result = status.nested.count)]
    async fn count(report: &Report) -> anyhow::Result<usize> {
        Ok(report.spec.keys.len())
    }

    #[tokio::test]
    async fn a_result_replaces_the_last_one_whole_in_a_status_seeded_by_its_default() {
        let (test, _) = start(this_module!()).await;
        for (keys, expected) in [
            (json!(["a", "bb"]), json!({"a": 1, "bb": 2})),
            (json!(["ccc"]), json!({"ccc": 3})),
            (json!([]), Value::Null),
        ] {
            test.apply(&object("results", "Report", "r", json!({"keys": keys}))).await;
            test.wait_ready::<Report>("r").await;
            let status = test.get_json::<Report>("r").await.unwrap()["status"].take();
            assert_eq!(status.get("lengths"), Some(&expected).filter(|expected| !expected.is_null()));
            assert_eq!(
                (&status["required"], &status["nested"]["count"]),
                (&json!(0), &json!(keys.as_array().unwrap().len()))
            );
        }
    }
}

mod without_subresource {
    use super::*;
    use kube::CustomResourceExt;

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "plain.example.com", version = "v1", kind = "Plain", namespaced, status = "PlainStatus")]
    struct PlainSpec {}

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct PlainStatus {
        kept: Option<u32>,
    }

    #[on_create(result = status.kept)]
    #[on_update]
    async fn kept(_: &Plain) -> u32 {
        7
    }

    #[on_reconcile]
    async fn pruned(_: &Plain) -> u32 {
        8
    }

    #[tokio::test]
    async fn a_result_is_stored_with_no_subresource_and_a_pruned_one_warns_once() {
        let (mut test, _) = prepare(this_module!()).await;
        let mut crd = Plain::crd();
        crd.spec.versions[0].subresources = None;
        test.control_plane().unwrap().install_crds(&[crd]).await.unwrap();
        test.run().await;
        for name in ["a", "b"] {
            test.apply(&object("plain", "Plain", name, json!({}))).await;
            test.wait_for_json::<Plain>(name, |plain| plain["status"] == json!({"kept": 7})).await;
        }
        test.settle().await;
        assert_eq!(test.ran("a"), ["kept", "pruned"]);
        assert!(event(&test, "a", "FieldPruned").await.contains("status.pruned"));
        assert_eq!(test.log().matches("dropped status.pruned").count(), 1);
    }
}

mod defaults {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "defaults.example.com", version = "v1", kind = "Tuned", namespaced)]
    struct TunedSpec {
        level: Option<u32>,
        other: Option<u32>,
    }

    #[on_update]
    async fn update(_: &Tuned, diff: Diff, journal: State<Journal>) {
        journal.note(format!("{diff:?}"));
    }

    #[on_field(spec.level)]
    async fn level(_: &Tuned) {}

    #[tokio::test]
    async fn a_new_default_moves_the_baseline_without_a_run() {
        let (mut test, journal) = start(this_module!()).await;
        test.apply(&object("defaults", "Tuned", "a", json!({}))).await;
        test.wait_ready::<Tuned>("a").await;
        test.stop().await;
        edit_schema(&test, "tuneds.defaults.example.com", |fields| {
            fields["spec"]["properties"]["level"]["default"] = json!(3)
        })
        .await;
        test.wait_for("a", |tuned: &Tuned| tuned.spec.level == Some(3)).await;
        test.run().await;
        test.settle().await;
        test.patch::<Tuned>("a", json!({"spec": {"other": 1}})).await;
        test.wait_ready::<Tuned>("a").await;
        assert_eq!((test.ran("a"), journal.notes()), (vec!["update".to_owned()], vec!["Diff(spec.other)".to_owned()]));
    }
}

mod rollback {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "rollback.example.com", version = "v1", kind = "Rolled", namespaced)]
    struct RolledSpec {
        size: u32,
    }

    #[on_create]
    async fn create(_: &Rolled) {}

    #[on_update]
    async fn update(_: &Rolled) {}

    #[tokio::test]
    async fn a_crd_that_would_prune_the_state_pauses_its_kind_until_it_is_put_right() {
        let (mut test, _) = prepare(this_module!()).await;
        test.apply(&object("rollback", "Rolled", "a", json!({"size": 0}))).await;
        // Serving one namespace it reads the published schema, and serving all of them the CRD.
        for (round, operator) in [this_module!(), this_module!().namespaces(["*"])].into_iter().enumerate() {
            test.set_operator(operator.clone()).await;
            test.restart().await;
            test.wait_ready::<Rolled>("a").await;
            let pauses = test.log().matches("is paused").count();
            let forget =
                |fields: &mut Value| drop(fields["status"]["properties"].as_object_mut().unwrap().remove(OPERATOR));
            edit_schema(&test, "rolleds.rollback.example.com", forget).await;
            test.wait_until("the kind is paused", async || test.log().matches("is paused").count() > pauses).await;
            assert!(test.log().contains("`crd` command"));
            if round == 0 {
                // This write erases the hidden state, which the operator still has in memory.
                test.patch::<Rolled>("a", json!({"spec": {"size": 1}})).await;
            } else {
                test.restart().await;
            }
            test.set_operator(operator).await;
            test.wait_ready::<Rolled>("a").await;
            test.settle().await;
        }
        assert_eq!(test.ran("a"), ["create", "update"]);
    }
}

mod options {
    use super::*;
    use kube::KubeSchema;

    /// Some workers.
    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
    #[kube(
        group = "options.example.com",
        version = "v1",
        kind = "Crew",
        namespaced,
        status = "CrewStatus",
        shortname = "crw"
    )]
    #[kube(scale(spec_replicas_path = ".spec.size", status_replicas_path = ".status.size"))]
    #[kube(printcolumn(name = "Size", type_ = "integer", json_path = ".spec.size"))]
    #[kube(validation = Rule::new("self.spec.size < 10").message("too many"))]
    struct CrewSpec {
        /// How many there are.
        #[serde(default = "three")]
        size: i32,
    }

    fn three() -> i32 {
        3
    }

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct CrewStatus {
        size: Option<i32>,
    }

    #[on_field(spec.size, result = status.size)]
    async fn hire(crew: &Crew) -> i32 {
        crew.spec.size
    }

    #[tokio::test]
    async fn docs_defaults_rules_columns_short_names_and_scale_reach_the_server() {
        let (test, _) = start(this_module!()).await;
        let crd = test.get_json::<Crd>("crews.options.example.com").await.unwrap();
        let version = &crd["spec"]["versions"][0];
        let spec = &version["schema"]["openAPIV3Schema"]["properties"]["spec"];
        assert_eq!(
            [&spec["description"], &spec["properties"]["size"]["description"]],
            ["Some workers.", "How many there are."]
        );
        assert_eq!(
            [&crd["spec"]["names"]["shortNames"][0], &version["additionalPrinterColumns"][0]["name"]],
            ["crw", "Size"]
        );

        test.apply(&object("options", "Crew", "a", json!({}))).await;
        test.wait_for_json::<Crew>("a", |crew| crew["status"]["size"] == 3).await;
        let (crews, params) = (Api::<Crew>::default_namespaced(test.client()), Default::default());
        crews.patch_scale("a", &params, &kube::api::Patch::Merge(json!({"spec": {"replicas": 5}}))).await.unwrap();
        test.wait_for_json::<Crew>("a", |crew| crew["status"]["size"] == 5).await;
        let refused =
            crews.patch("a", &params, &kube::api::Patch::Merge(json!({"spec": {"size": 10}}))).await.unwrap_err();
        assert!(refused.to_string().contains("too many"), "{refused}");
    }
}

mod corpus {
    use super::*;
    use crate::crd_corpus::{invalid_samples, samples};
    use kube::{
        api::PostParams,
        core::{ApiResource, DynamicObject, GroupVersionKind},
    };

    #[tokio::test]
    async fn each_type_of_the_corpus_installs_and_its_values_come_back_unchanged() {
        let (test, _) = prepare(Operator::new(OPERATOR).module("scenarios::crd_corpus")).await;
        let create = async |sample: &Value| {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(
                "corpus.example.com",
                "v1",
                sample["kind"].as_str().unwrap(),
            ));
            let api = Api::<DynamicObject>::default_namespaced_with(test.client(), &resource);
            api.create(
                &PostParams { dry_run: true, field_manager: None },
                &serde_json::from_value(sample.clone()).unwrap(),
            )
            .await
        };
        for sample in samples() {
            assert_eq!(create(&sample).await.unwrap().data["spec"], sample["spec"]);
        }
        for sample in invalid_samples() {
            assert!(matches!(create(&sample).await, Err(kube::Error::Api(status)) if status.code == 422), "{sample}");
        }
    }
}

mod odd_conditions {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "odd.example.com", version = "v1", kind = "Forecast", namespaced, status = "ForecastStatus")]
    struct ForecastSpec {}

    #[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
    struct ForecastStatus {
        conditions: Option<String>,
    }

    #[on_create(result = status.conditions)]
    async fn predict(_: &Forecast) -> String {
        "sunny".into()
    }

    #[tokio::test]
    async fn conditions_that_cannot_hold_ready_stay_the_users_and_the_log_says_so() {
        let (test, _) = start(this_module!()).await;
        test.apply(&object("odd", "Forecast", "f", json!({}))).await;
        test.wait_for_json::<Forecast>("f", |forecast| forecast["status"]["conditions"] == "sunny").await;
        assert_eq!(test.log().matches("get no `Ready` condition").count(), 1, "{}", test.log());
    }
}

mod as_kubectl_sees_them {
    use super::*;
    use k8s_openapi::api::core::v1::PodTemplateSpec;

    /// As kopium writes it.
    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
    #[kube(group = "kubectl.example.com", version = "v1", kind = "Loose", namespaced, status = "LooseStatus")]
    #[kube(schema = "disabled")]
    struct LooseSpec {
        size: u32,
    }

    #[derive(Clone, Debug, Default, Serialize, Deserialize)]
    struct LooseStatus {
        size: Option<u32>,
    }

    #[on_field(spec.size, result = status.size)]
    async fn copy(loose: &Loose) -> u32 {
        loose.spec.size
    }

    #[tokio::test]
    async fn a_kind_without_a_schema_is_installed_and_keeps_its_fields() {
        let (test, _) = start(only![copy]).await;
        test.apply(&object("kubectl", "Loose", "a", json!({"size": 7}))).await;
        assert_eq!(test.wait_ready::<Loose>("a").await.status.unwrap().size, Some(7));
    }

    /// Runs a pod.
    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "kubectl.example.com", version = "v1", kind = "Runner", namespaced)]
    struct RunnerSpec {
        speed: Option<Speed>,
        template: PodTemplateSpec,
    }

    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    enum Speed {
        Slow,
        Fast,
    }

    #[on_create]
    async fn run(_: &Runner) {}

    #[tokio::test]
    async fn nulls_are_taken_as_by_kubectl_apply_and_explain_shows_an_optional_enum() {
        let (test, _) = start(only![run]).await;
        let template = json!({"metadata": {"creationTimestamp": null, "labels": null}});
        test.apply(&object("kubectl", "Runner", "a", json!({"speed": null, "template": template}))).await;
        test.wait_ready::<Runner>("a").await;

        let (plane, cache, mut text) = (test.control_plane().unwrap(), tempfile::tempdir().unwrap(), String::new());
        let is_published = async || {
            let mut kubectl = tokio::process::Command::new(plane.kubectl());
            kubectl.args(["explain", "runners.spec", "--api-version=kubectl.example.com/v1"]);
            kubectl.env("KUBECONFIG", plane.kubeconfig()).env("KUBECACHEDIR", cache.path());
            text = String::from_utf8(kubectl.output().await.unwrap().stdout).unwrap();
            text.contains("speed")
        };
        test.wait_until("the schema is published", is_published).await;
        assert!(text.contains("speed\t<string>") && text.contains(r#"One of: "Slow", "Fast"."#), "{text}");
    }
}

mod without_spec {
    use super::*;

    #[crd]
    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(group = "flat.example.com", version = "v1", kind = "Note", namespaced, no_spec)]
    struct NoteFields {
        text: String,
    }

    #[on_field(spec.text)]
    async fn length(note: &Note) -> usize {
        note.spec.text.len()
    }

    #[on_update]
    async fn updated(note: &Note) -> String {
        note.spec.text.clone()
    }

    #[tokio::test]
    async fn edits_of_fields_beside_the_metadata_are_handled() {
        let (test, _) = start(this_module!()).await;
        for (text, updated) in [("a", Value::Null), ("bb", json!("bb"))] {
            test.apply(&Note::new("a", NoteFields { text: text.into() })).await;
            test.wait_ready::<Note>("a").await;
            let note = test.get_json::<Note>("a").await.unwrap();
            assert_eq!(
                [&note["text"], &note["status"]["length"], &note["status"]["updated"]],
                [&json!(text), &json!(text.len()), &updated]
            );
        }
    }
}
