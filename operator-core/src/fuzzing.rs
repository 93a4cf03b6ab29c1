//! The parsers as the fuzz targets in `fuzz/` reach them. Each function panics if its parser breaks a rule.

use crate::{
    Kopf,
    children::{drift, ownership::Origin},
    config::{resources::Resources, scope::Scope},
    files::parse_objects,
    object::{
        cached::Scanned,
        json,
        kind::KindRef,
        names::Names,
        selector::{Selector, selector_problem},
    },
    state::{document::Document, retry::Retry},
};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};

fn names() -> Names {
    Names::new("op").unwrap()
}

/// A selector that parses prints as one that means the same.
pub fn selector(text: &str) {
    for labels in [true, false] {
        let parsed = Selector::parse(text, labels);
        assert_eq!(parsed.is_ok(), selector_problem(text, labels).is_none());
        let Ok(selector) = parsed else { continue };
        selector.matches(&json!({"a": "b"}));
        assert_eq!(Selector::parse(&selector.to_string(), labels), Ok(selector));
    }
}

/// Patterns by line. A namespace that is watched by name is admitted.
pub fn namespaces(text: &str) {
    let patterns: Vec<_> = text.lines().map(String::from).collect();
    let Ok(scope) = Scope::new(&patterns, Selector::default()) else { return };
    scope.admits_name("team-a");
    assert!(scope.literal().iter().all(|name| scope.admits_name(name)));
}

/// A path has the same keys when all are quoted.
pub fn path(text: &str) {
    let Some(keys) = json::parse_path(text) else { return };
    let quoted: String = keys.iter().map(|key| format!("[\"{key}\"]")).collect();
    assert_eq!(json::parse_path(&quoted), Some(keys));
}

/// A resource's name is shown as it was written, but for its dots.
pub fn resources(text: &str) {
    assert_eq!(Resources::named(text).to_string().replace('.', ""), text.replace('.', ""));
}

/// A document is new only if it names another UID, and what is read can be stored and read again.
pub fn document(text: &str) {
    match Document::parse(text, "u") {
        Ok(Some(document)) => {
            let stored = document.stored_form();
            assert_eq!(stored.stored_form(), stored);
            assert_eq!(Document::parse(&stored.to_text(), "u"), Ok(Some(stored)));
        }
        Ok(None) => {
            let Ok(value) = serde_json::from_str::<Value>(text) else { return };
            assert!(value["uid"].as_str().is_some_and(|uid| uid != "u"));
        }
        Err(_) => {}
    }
}

/// The cached text is the object, less its managedFields and with its type.
pub fn object(text: &str) {
    let Ok(scanned) = Scanned::new(text) else { return };
    let object = scanned.into_object(&KindRef::of::<ConfigMap>(), &names());
    let Ok(mut given) = serde_json::from_str::<Value>(text) else { return };
    let mut kept = object.value().unwrap();
    if given["metadata"].is_object() {
        assert_eq!(*object.uid, *json::text(&given["metadata"]["uid"]));
        for path in [&["metadata", "managedFields"][..], &["apiVersion"], &["kind"]] {
            json::set(&mut given, path, None);
            json::set(&mut kept, path, None);
        }
        assert_eq!(kept, given);
    }
}

/// Any text is a request to retry, and a handler's id is taken from it unchanged.
pub fn retry(text: &str) {
    let names = names();
    let object = json!({"metadata": {"annotations": {&names.retry: text}}});
    let (request, _) = Retry::on(&object, &names).unwrap();
    let again = json!({"metadata": {"annotations": {&names.retry: request.to_annotation()}}});
    assert_eq!(Retry::on(&again, &names).unwrap().0, request);
}

/// An origin names the handler in its second word.
pub fn origin(text: &str) {
    let names = names();
    if let Some(origin) = Origin::of(&json!({"metadata": {"annotations": {&names.origin: text}}}), &names) {
        assert_eq!(Some(origin.handler), text.split(' ').nth(1));
    }
}

/// Takes `[fieldsV1, wanted spec, live spec]`. A settled child has drifted once someone removes a value of ours.
pub fn managed_fields(text: &str) {
    let Ok([owned, wanted, live]) = serde_json::from_str::<[Value; 3]>(text) else { return };
    let body = json!({"spec": wanted});
    let live = json!({"metadata": {"managedFields": [{"manager": names().operator, "operation": "Apply", "fieldsV1": owned}]}, "spec": live});
    if drift::is_settled(&body, &live, &names()) && owned["f:spec"].is_object() {
        // The server does not store blank values, so their absence is no drift.
        let blanks = [json!(""), json!(false), json!(0), json!([]), json!({})];
        for (key, _) in json::members(&wanted).filter(|(_, value)| !blanks.contains(value)) {
            let mut edited = live.clone();
            json::set(&mut edited, &["spec", key], None);
            json::set(&mut edited["metadata"]["managedFields"][0], &["fieldsV1", "f:spec", &format!("f:{key}")], None);
            assert!(!drift::is_settled(&body, &edited, &names()), "{key}");
        }
    }
}

/// Takes a prefix, a handler's id and an object, by line. Whatever is found is a trace of Kopf.
pub fn kopf(text: &str) {
    let [prefix, id, object] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let (kopf, object) = (Kopf::default().prefix(prefix), serde_json::from_str(object).unwrap_or_default());
    let is_found = kopf.last_handled(&object).is_some() | kopf.progress(&object, id).is_some();
    assert!(!is_found || kopf.has_traces(&object) || prefix.contains('/'));
}

/// An error names the file, and an object has a kind.
pub fn files(bytes: &[u8]) {
    match parse_objects("file", bytes) {
        Ok(objects) => assert!(objects.iter().all(|object| object.value["kind"].is_string())),
        Err(error) => assert!(error.to_string().starts_with("file")),
    }
}

/// Keeps the targets building and true between runs of the fuzzer.
#[test]
fn every_target_has_seeds_and_passes_them() {
    let fuzz = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz");
    let list = |folder| std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect::<Vec<_>>();
    for target in list(fuzz.join("fuzz_targets")) {
        let name = target.file_stem().unwrap().to_str().unwrap();
        let check: fn(&str) = match name {
            "document" => document,
            "files" => |text| files(text.as_bytes()),
            "kopf" => kopf,
            "managed_fields" => managed_fields,
            "namespaces" => namespaces,
            "object" => object,
            "origin" => origin,
            "path" => path,
            "resources" => resources,
            "retry" => retry,
            "selector" => selector,
            _ => panic!("add the target {name} here"),
        };
        let seeds = list(fuzz.join("seeds").join(name));
        assert!(!seeds.is_empty(), "{name} has no seeds");
        seeds.iter().for_each(|seed| check(&std::fs::read_to_string(seed).unwrap()));
    }
}
