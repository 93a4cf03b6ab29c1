#![expect(dead_code, reason = "the types exist for their schemas")]

use super::structural;
use k8s_openapi::{api::core::v1::PodTemplateSpec, apimachinery::pkg::runtime::RawExtension};
use kube::KubeSchema;
use schemars::{JsonSchema, json_schema, schema_for};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashSet};

fn of<T: JsonSchema>() -> Value {
    structural(&schema_for!(T)).unwrap()
}

fn error_of<T: JsonSchema>() -> String {
    structural(&schema_for!(T)).unwrap_err().to_string()
}

#[derive(Serialize, KubeSchema)]
#[x_kube(validation = "self.on")]
struct Ruled {
    on: bool,
}

#[test]
fn scalars_have_formats_that_the_server_knows() {
    assert_eq!(of::<u8>(), json!({"type": "integer", "format": "int32", "minimum": 0, "maximum": 255}));
    assert_eq!(of::<u32>(), json!({"type": "integer", "format": "int64", "minimum": 0, "maximum": u32::MAX}));
    assert_eq!(of::<i128>(), json!({"type": "integer", "format": "int64"}));
    assert_eq!(of::<Option<f32>>(), json!({"type": "number", "nullable": true}));
    assert_eq!(of::<std::net::IpAddr>(), json!({"type": "string"}));
    assert_eq!(of::<()>(), json!({"type": "object", "nullable": true, "not": {}}));
    let positive = json_schema!({"type": "number", "minimum": -1, "exclusiveMinimum": 0});
    assert_eq!(structural(&positive).unwrap(), json!({"type": "number", "minimum": 0, "exclusiveMinimum": true}));
}

#[test]
fn collections() {
    let string = json!({"type": "string"});
    assert_eq!(of::<BTreeMap<u8, String>>(), json!({"type": "object", "additionalProperties": string}));
    assert_eq!(of::<HashSet<String>>(), json!({"type": "array", "items": string, "x-kubernetes-list-type": "set"}));
    assert_eq!(of::<HashSet<Vec<String>>>(), of::<Vec<Vec<String>>>());
    assert_eq!(of::<(String, String)>(), json!({"type": "array", "items": string, "minItems": 2, "maxItems": 2}));
    assert_eq!(of::<(String, i64)>()["items"]["x-kubernetes-int-or-string"], true);
}

#[test]
fn free_form_values_are_preserved_and_empty_structs_are_not() {
    #[derive(JsonSchema)]
    struct Empty {}
    assert_eq!(of::<Value>(), json!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true}));
    assert_eq!(of::<RawExtension>(), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    assert_eq!(of::<BTreeMap<String, Value>>(), of::<RawExtension>());
    assert_eq!(of::<Empty>(), json!({"type": "object"}));
}

#[test]
fn a_pod_template_keeps_its_labels_and_stays_small() {
    let template = of::<PodTemplateSpec>();
    let labels = &template["properties"]["metadata"]["properties"]["labels"];
    assert_eq!(*labels, json!({"type": "object", "additionalProperties": {"type": "string"}}));
    assert!(template.to_string().len() < 64 * 1024);
}

#[test]
fn unit_variants_are_listed_with_their_doc_comments() {
    /// How loud.
    #[derive(JsonSchema)]
    enum Level {
        Normal,
        /// Everything.
        Loud,
    }
    let (description, values) = ("How loud.\n\n- `Loud`: Everything.", ["Normal", "Loud"]);
    assert_eq!(of::<Level>(), json!({"type": "string", "description": description, "enum": values}));
    let with_values = description.replace("\n\n", "\n\nOne of: \"Normal\", \"Loud\".\n\n");
    let optional = json!({"type": "string", "description": with_values, "nullable": true, "anyOf": [{"enum": values}]});
    assert_eq!(of::<Option<Level>>(), optional);
}

#[test]
fn an_external_enum_takes_one_variant() {
    #[derive(JsonSchema)]
    enum Source {
        Unset,
        /// Inline.
        Text(String),
    }
    let expected = json!({
        "x-kubernetes-preserve-unknown-fields": true,
        "properties": {"Text": {"type": "string", "description": "Inline."}},
        "required": ["Text"],
        "oneOf": [{"not": {"minProperties": 1, "maxProperties": 0}, "maxProperties": 1}, {"enum": ["Unset"]}],
    });
    assert_eq!(of::<Source>(), expected);
}

#[test]
fn a_tag_selects_the_checks_of_its_variant() {
    #[derive(JsonSchema)]
    #[serde(tag = "type")]
    enum Source {
        /// Nothing.
        Unset,
        Text {
            text: String,
        },
    }
    let is_text = json!({"required": ["type"], "properties": {"type": {"enum": ["Text"]}}});
    let expected = json!({
        "type": "object",
        "properties": {
            "type": {"type": "string", "enum": ["Unset", "Text"], "description": "- `Unset`: Nothing."},
            "text": {"type": "string"},
        },
        "required": ["type"],
        "allOf": [{"anyOf": [{"required": ["text"]}, {"not": is_text}]}],
    });
    assert_eq!(of::<Source>(), expected);
}

#[test]
fn a_default_stays_only_if_every_variant_has_it() {
    #[derive(JsonSchema)]
    #[serde(tag = "type")]
    enum Probe {
        Http {
            #[serde(default)]
            everywhere: u8,
            #[serde(default)]
            here: u8,
        },
        Tcp {
            #[serde(default)]
            everywhere: u8,
        },
    }
    let properties = &of::<Probe>()["properties"];
    assert_eq!(properties["everywhere"]["default"], 0);
    assert_eq!(properties["here"].get("default"), None);
}

#[test]
fn defaults_are_sorted_and_valid() {
    #[derive(JsonSchema)]
    #[serde(default)]
    struct Spec {
        sets: BTreeMap<String, Option<HashSet<u8>>>,
        list: Vec<u8>,
        #[schemars(range(min = 1))]
        too_small: u8,
        absent: Option<u8>,
    }
    impl Default for Spec {
        fn default() -> Self {
            let sets = [("a".to_owned(), Some((0..20).collect()))].into();
            Self { sets, list: vec![2, 1], too_small: 0, absent: None }
        }
    }
    let schema = of::<Spec>();
    let defaults = ["sets", "list", "too_small", "absent"].map(|name| schema["properties"][name].get("default"));
    assert_eq!(defaults, [Some(&json!({"a": (0..20).collect::<Vec<u8>>()})), Some(&json!([2, 1])), None, None]);
}

#[test]
fn the_rule_of_a_variant_checks_the_tag_first() {
    #[derive(JsonSchema)]
    #[serde(tag = "namespace")]
    enum Tagged {
        A(Ruled),
        B,
    }
    let expected = json!([{"rule": r#"!has(self.__namespace__) || self.__namespace__ != "A" || (self.on)"#}]);
    assert_eq!(of::<Tagged>()["x-kubernetes-validations"], expected);
}

#[test]
fn a_rule_that_the_server_would_misapply_or_skip_is_an_error() {
    #[derive(JsonSchema)]
    #[serde(tag = "type", content = "value")]
    enum Adjacent {
        A(Ruled),
        B { on: bool },
    }
    #[derive(JsonSchema)]
    enum Mixed {
        A(Ruled),
        B,
    }
    assert!(error_of::<Adjacent>().starts_with("`value` has a CEL rule for only some of the variants"));
    assert!(error_of::<Vec<Mixed>>().starts_with("`[]` has values of several JSON types"));
}

#[test]
fn a_recursive_type_is_named_with_its_field() {
    #[derive(JsonSchema)]
    struct Tree {
        children: Vec<Tree>,
    }
    #[derive(JsonSchema)]
    struct Spec {
        tree: Option<Tree>,
    }
    #[derive(JsonSchema)]
    struct Root {
        spec: Spec,
    }
    let cure = r#"put `#[schemars(with = "serde_json::Value")]` on that field to store it unchecked"#;
    let expected =
        format!("`spec.tree.children[]` makes the type `Tree` contain itself, which a CRD cannot express; {cure}");
    assert_eq!(error_of::<Root>(), expected);
    assert!(error_of::<Tree>().starts_with("`children[]` makes the type `Tree` contain itself"));
}

#[test]
fn a_malformed_schema_does_not_panic() {
    assert!(
        structural(&json_schema!({"$ref": "#/$defs/Missing"})).unwrap_err().to_string().contains("`#/$defs/Missing`")
    );
    let junk = json_schema!({"type": 1, "oneOf": [], "anyOf": [1, false], "properties": {"a": []}, "required": [1]});
    assert!(structural(&junk).is_ok());
}
