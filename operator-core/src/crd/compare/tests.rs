use super::*;
use crate::{crd::schema::structural, object::json::tests::any_json};
use proptest::prelude::*;
use schemars::{JsonSchema, schema_for};
use serde_json::json;

fn crd(spec: Value) -> Value {
    json!({
        "metadata": {"name": "apps.example.com"},
        "spec": {
            "scope": "Namespaced",
            "names": {"kind": "App", "shortNames": ["ap"]},
            "versions": [{
                "name": "v1",
                "served": true,
                "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}},
            }],
        },
    })
}

fn lines(old: &[Value], new: &[Value]) -> Vec<String> {
    let line = |found: Difference| format!("{}{}: {}", if found.breaking { "! " } else { "" }, found.place, found.what);
    compare(old, new).into_iter().map(line).collect()
}

fn breaks(old: &Value, new: &Value) -> bool {
    let found = compare(&[crd(old.clone())], &[crd(new.clone())]);
    assert!(!found.is_empty(), "{old} and {new} differ");
    found.iter().any(|difference| difference.breaking)
}

#[test]
fn fields_are_named_by_their_path() {
    let list = |item| json!({"type": "array", "items": item});
    let old = list(json!({"type": "object", "properties": {"a": {"type": "string"}, "b": {"type": "string"}}}));
    let new = list(json!({
        "type": "object",
        "properties": {"b": {"type": "integer"}, "c": {"type": "string"}, "d": {"type": "string", "default": ""}},
        "required": ["c", "d"],
    }));
    let expected = [
        "! apps.example.com v1 spec[].a: field removed; its stored values would be pruned",
        "! apps.example.com v1 spec[].b: type changed from string to integer",
        "apps.example.com v1 spec[].c: field added",
        "! apps.example.com v1 spec[].c: now required, without a default",
        "apps.example.com v1 spec[].d: field added",
        "apps.example.com v1 spec[].d: now required, with a default",
    ];
    assert_eq!(lines(&[crd(old)], &[crd(new)]), expected);
}

#[test]
fn tightening_breaks_and_loosening_does_not() {
    let rule = |rule| json!({"x-kubernetes-validations": [{"rule": rule}]});
    for (loose, tight) in [
        (json!({}), json!({"minimum": 0})),
        (json!({"minimum": -1}), json!({"minimum": 0})),
        (json!({"maxLength": 9}), json!({"maxLength": 8})),
        (json!({"maximum": 1}), json!({"maximum": 1, "exclusiveMaximum": true})),
        (json!({"maximum": 2, "exclusiveMaximum": true}), json!({"maximum": 1})),
        (json!({"multipleOf": 2}), json!({"multipleOf": 4})),
        (json!({"enum": ["a", "b"]}), json!({"enum": ["a"]})),
        (json!({"nullable": true, "allOf": [{"enum": ["a"]}]}), json!({"enum": ["a"]})),
        (json!({"allOf": [{"enum": ["a", "b"]}]}), json!({"allOf": [{"enum": ["a"]}]})),
        (json!({}), json!({"pattern": "a"})),
        (json!({"format": "int64"}), json!({"format": "int32"})),
        (json!({}), rule("self > 0")),
        (json!({"default": 1}), json!({})),
        (json!({"x-kubernetes-preserve-unknown-fields": true}), json!({})),
        (json!({"additionalProperties": {}}), json!({})),
        (json!({"additionalProperties": {}}), json!({"additionalProperties": {"minimum": 1}})),
    ] {
        assert!(breaks(&loose, &tight), "{loose} to {tight}");
        assert!(!breaks(&tight, &loose), "{tight} to {loose}");
    }
    assert!(breaks(&rule("self > 0"), &rule("self > 1")));
    assert!(breaks(&json!({"pattern": "a"}), &json!({"pattern": "b"})));
    assert!(breaks(&json!({"x-kubernetes-list-type": "set"}), &json!({})));
    assert!(!breaks(&json!({"x-kubernetes-list-type": "atomic"}), &json!({})));
    assert!(!breaks(&json!({"description": "a"}), &json!({"description": "b"})));
}

#[test]
#[expect(dead_code)]
fn an_enum_may_gain_variants_but_not_demands() {
    macro_rules! check {
        ($($attribute:meta)?) => {{
            #[derive(JsonSchema)]
            $(#[$attribute])?
            enum Old { A { size: u8 }, B { size: u16, name: Option<String> } }
            #[derive(JsonSchema)]
            $(#[$attribute])?
            enum Grown { C { other: bool }, A { size: u8 }, B { size: u16, name: Option<String> } }
            #[derive(JsonSchema)]
            $(#[$attribute])?
            enum Demanding { A { size: u8 }, B { size: u16, name: String } }
            let [old, grown, demanding] =
                [schema_for!(Old), schema_for!(Grown), schema_for!(Demanding)].map(|root| structural(&root).unwrap());
            assert!(!breaks(&old, &grown), "{old} to {grown}");
            assert!(breaks(&grown, &old), "{grown} to {old}");
            assert!(breaks(&old, &demanding), "{old} to {demanding}");
            assert!(!breaks(&demanding, &old), "{demanding} to {old}");
        }};
    }
    check!();
    check!(serde(tag = "type"));
    check!(serde(tag = "type", deny_unknown_fields));
    check!(serde(tag = "type", content = "value"));
    check!(serde(untagged));
}

#[test]
fn changes_around_the_schema() {
    let old = [crd(json!({}))];
    for (pointer, value, expected) in [
        ("/spec/scope", json!("Cluster"), r#"! apps.example.com: `scope` changed from "Namespaced" to "Cluster""#),
        ("/spec/names/kind", json!("Ap"), r#"! apps.example.com: `names.kind` changed from "App" to "Ap""#),
        ("/spec/names/shortNames", json!(null), "! apps.example.com: `names.shortNames` removed"),
        ("/spec/versions", json!([]), "! apps.example.com v1: version removed"),
        ("/spec/versions/0/served", json!(false), "! apps.example.com v1: `served` changed from true to false"),
        ("/spec/versions/0/subresources", json!({}), "! apps.example.com v1: `subresources.status` removed"),
    ] {
        let mut new = old.clone();
        *new[0].pointer_mut(pointer).unwrap() = value;
        assert_eq!(lines(&old, &new), [expected]);
    }
    let mut new = old.clone();
    new[0]["spec"]["versions"][0]["additionalPrinterColumns"] = json!([]);
    assert_eq!(lines(&old, &new), ["apps.example.com v1: `additionalPrinterColumns` added: []"]);
    assert_eq!(lines(&old, &[]), ["! apps.example.com: CRD removed"]);
    assert_eq!(lines(&[], &old), ["apps.example.com: CRD added"]);
}

#[test]
#[expect(dead_code)]
fn the_same_types_from_another_generator_break_nothing() {
    #[derive(JsonSchema)]
    struct Spec {
        a: i32,
        b: u32,
        c: u8,
        d: i16,
        e: Option<Colour>,
    }
    #[derive(JsonSchema)]
    enum Colour {
        Red,
    }
    let integer = |format| json!({"type": "integer", "format": format, "description": "A number."});
    let colour = json!({"type": "string", "nullable": true, "enum": ["Red", null]});
    let fields = json!({"a": integer("int32"), "b": integer("uint32"), "c": integer("uint8"), "d": integer("int16"), "e": colour});
    let mut old = json!({"type": "object", "properties": fields, "required": ["a", "b", "c", "d"]});
    let new = structural(&schema_for!(Spec)).unwrap();
    assert!(!breaks(&old, &new), "{:#?}", lines(&[crd(old)], &[crd(new)]));
    old["properties"]["a"] = integer("int64");
    assert!(breaks(&old, &new));

    let mut declared = crd(json!({}));
    let root = &mut declared["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"];
    (root["apiVersion"], root["metadata"]) = (json!({"type": "string"}), json!({"type": "object"}));
    let found = compare(&[declared], &[crd(json!({}))]);
    assert!(found.len() == 2 && found.iter().all(|difference| !difference.breaking), "{found:?}");
}

#[test]
fn many_descriptions_take_one_line() {
    let described = |text: &str| {
        let fields = (0..9).map(|number| (number.to_string(), json!({"description": text})));
        [crd(json!({"properties": fields.collect::<Value>()}))]
    };
    assert_eq!(lines(&described("a"), &described("b")), ["apps.example.com v1: the descriptions of 9 fields differ"]);
}

#[test]
fn order_alone_is_a_harmless_difference() {
    assert!(!breaks(&json!({"required": ["a", "b"]}), &json!({"required": ["b", "a"]})));
    assert!(!breaks(&json!({"enum": ["a", "b"]}), &json!({"enum": ["b", "a"]})));
}

proptest! {
    #[test]
    fn there_is_no_difference_just_when_they_are_equal(a in any_json(), b in any_json()) {
        let as_schema = |junk: &Value| {
            crd(json!({"properties": junk, "anyOf": junk["a"], "not": junk["b"], "required": junk["c"]}))
        };
        for (old, new) in [([as_schema(&a)], [as_schema(&b)]), ([json!({"spec": a})], [json!({"spec": b})])] {
            prop_assert_eq!(compare(&old, &old), []);
            prop_assert_eq!(compare(&old, &new).is_empty(), old == new);
        }
    }
}
