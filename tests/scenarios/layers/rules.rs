//! The rules for operator-core's files that docs/architecture.md states, beyond the order of the layers.

use super::{
    Sources,
    imports::{Path, absolute, paths, without_tests},
    modules_of, sources,
};
use quote::ToTokens;
use std::collections::{BTreeMap, BTreeSet};
use syn::{ImplItem, Item, Visibility};

fn module_of(file: &str) -> Path {
    modules_of(file).into_iter().map(|name| if name == "private" { "__private" } else { name }.to_owned()).collect()
}

/// The files that are part of a build without tests, less the root, which only declares and exports.
fn code(sources: &Sources) -> impl Iterator<Item = (&String, &String)> {
    sources
        .iter()
        .filter(|(file, _)| *file != "lib.rs" && !file.ends_with("/tests.rs") && !file.ends_with("/fixtures.rs"))
}

/// For each file, the other files that it takes anything from.
fn imports(sources: &Sources) -> BTreeMap<&str, BTreeSet<&str>> {
    let files: BTreeMap<_, _> = code(sources).map(|(file, _)| (module_of(file), file.as_str())).collect();
    let uses = |file: &String, text: &String| {
        let module = module_of(file);
        let inside = paths(without_tests(text))
            .into_iter()
            .filter_map(|path| absolute(&path, &module, |path| files.contains_key(path)));
        let owners =
            inside.filter_map(|path| (1..=path.len()).rev().find_map(|length| files.get(&path[..length]).copied()));
        owners.filter(|owner| owner != file).collect()
    };
    code(sources).map(|(file, text)| (file.as_str(), uses(file, text))).collect()
}

/// The files that lie on a circle of imports.
fn in_circles(sources: &Sources) -> Vec<&str> {
    let imports = imports(sources);
    let reaches_itself = |start: &&str| {
        let (mut reached, mut next) = (BTreeSet::new(), vec![*start]);
        while let Some(file) = next.pop() {
            next.extend(imports[file].iter().filter(|other| reached.insert(**other)));
        }
        reached.contains(start)
    };
    imports.keys().copied().filter(reaches_itself).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    assert_eq!(in_circles(&sources()), [""; 0]);
}

#[test]
fn circles_are_found_in_every_spelling() {
    for (a, b, parent, expected) in [
        ("use super::b::B;", "fn f() { super::a::g() }", "", &["x/a.rs", "x/b.rs"][..]),
        ("use crate::x::{b::{self, B}};", "fn f() { m!(crate::x::a::A) }", "", &["x/a.rs", "x/b.rs"]),
        ("use super::b;", "use super::X;", "use a::A;", &["x/a.rs", "x/b.rs", "x/mod.rs"]),
        ("use super::b::B;", "pub(in crate::x) struct B; mod tests { use crate::x::a::A; }", "use a::A;", &[]),
    ] {
        let sources =
            [("x/a.rs", a), ("x/b.rs", b), ("x/mod.rs", parent)].map(|(file, text)| (file.into(), text.into()));
        assert_eq!(in_circles(&sources.into()), expected, "{a} {b}");
    }
}

/// What gives a function I/O, a clock or randomness.
fn impurities(text: &str) -> Vec<String> {
    let is_impure = |path: &String| {
        let effects = ["tokio::", "fastrand::", "tracing::", "std::fs", "std::env", "crate::context", "crate::cache"];
        let is_client = path.starts_with("crate::client") && !path.ends_with("::Endpoint");
        is_client || effects.iter().any(|start| path.starts_with(start)) || path.ends_with("::now")
    };
    let code = without_tests(text);
    let awaits = code.to_string().contains(". await").then(|| "await".to_owned());
    paths(code).iter().map(|path| path.join("::")).filter(is_impure).chain(awaits).collect()
}

#[test]
fn the_plan_the_transaction_and_the_verdicts_use_no_io_clock_or_randomness() {
    let sources = sources();
    let children = ["alterations", "body", "conflicts", "decide", "drift", "leave", "managed_fields", "ownership"]
        .map(|name| format!("children/{name}.rs"));
    for start in ["plan/", "writer/transaction", "writer/draft.rs", "writer/patch.rs", "writer/attempts.rs"]
        .into_iter()
        .chain(children.iter().map(String::as_str))
    {
        let files: Vec<_> = code(&sources).filter(|(file, _)| file.starts_with(start)).collect();
        assert!(!files.is_empty(), "{start}");
        files.into_iter().for_each(|(file, text)| assert_eq!(impurities(text), [""; 0], "{file}"));
    }
    assert_eq!(impurities("fn f() { g(time::now(), fastrand::f64()).await }"), ["time::now", "fastrand::f64", "await"]);
}

/// The functions that other files can call, and whose error is a `String`.
fn with_text_errors(text: &str) -> Vec<String> {
    let functions = syn::parse_file(text).unwrap().items.into_iter().flat_map(|item| match item {
        Item::Fn(function) => vec![(function.vis, function.sig)],
        Item::Impl(block) => Vec::from_iter(block.items.into_iter().filter_map(|item| match item {
            ImplItem::Fn(function) => Some((function.vis, function.sig)),
            _ => None,
        })),
        _ => Vec::new(),
    });
    let has_text_error = |signature: &syn::Signature| {
        let text = signature.to_token_stream().to_string();
        text.match_indices("Result <").any(|(at, _)| {
            let mut depth = 0;
            let end = text[at..].find(|c| {
                depth += i32::from(c == '<') - i32::from(c == '>');
                c == '>' && depth == 0
            });
            end.is_some_and(|end| text[at..at + end].ends_with(", String "))
        })
    };
    let shared = functions
        .filter(|(visibility, signature)| !matches!(visibility, Visibility::Inherited) && has_text_error(signature));
    shared.map(|(_, signature)| signature.ident.to_string()).collect()
}

#[test]
fn no_error_crosses_a_module_as_a_string() {
    code(&sources()).for_each(|(file, text)| assert_eq!(with_text_errors(text), [""; 0], "{file}"));
    let sample = "pub(super) fn a() -> Result<Vec<u8>, String> {} fn b() -> Result<(), String> {}
                  impl X { pub fn c(f: impl Fn() -> Result<(), String>) {} pub fn d() -> Result<Map<u8, String>> {} }";
    assert_eq!(with_text_errors(sample), ["a", "c"]);
}

#[test]
fn only_the_object_writer_holds_a_transaction() {
    let sources = sources();
    let is_named = |text: &str| without_tests(text).into_iter().any(|token| token.to_string().contains("Transaction"));
    let users = code(&sources).filter(|(file, text)| !file.starts_with("writer/transaction") && is_named(text));
    assert_eq!(users.map(|(file, _)| file).collect::<Vec<_>>(), ["writer/object_writer.rs"]);
}
