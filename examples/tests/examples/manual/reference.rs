//! The manual names what the code has, and nothing that it lacks.

use super::{Names, assert_none, files, find, read};
use crate::process::{WEBHOOKS, offline};
use regex::Regex;
use std::path::PathBuf;

const CORE: &str = "operator-core/src";
const MACROS: &str = "operator-macros/src";

/// The code of `paths`, less its unit tests and comments.
fn code(paths: impl IntoIterator<Item = PathBuf>) -> String {
    let mut code = String::new();
    for text in paths.into_iter().filter(|path| !path.ends_with("tests.rs")).map(read) {
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().split_inclusive('\n');
        code.extend(lines.filter(|line| !line.trim_start().starts_with("//")));
    }
    code
}

fn code_in(folder: &str) -> String {
    code(files(folder, "rs"))
}

fn section(title: &str) -> String {
    let page = read("docs/reference.md");
    let found = page.split("\n## ").find(|section| section.lines().next() == Some(title));
    found.unwrap_or_else(|| panic!("docs/reference.md has no section {title}")).to_owned()
}

/// All that `find` finds, a line each, to be searched further.
#[track_caller]
fn extract(pattern: &str, text: &str) -> String {
    Vec::from_iter(find(pattern, text)).join("\n")
}

/// The code spans in the first column of the tables, a line each.
fn entries(text: &str) -> String {
    extract("`([^`]+)`", &extract(r"(?m)^\| (`.*?) \|", text))
}

#[track_caller]
fn assert_same(in_manual: &Names, in_code: &Names) {
    assert_none("the manual lacks", in_code.difference(in_manual));
    assert_none("the code lacks", in_manual.difference(in_code));
}

#[test]
fn attributes() {
    let exported = extract(r"pub use operator_macros::([^;]+);", &read("operator-core/src/lib.rs"));
    assert_same(&find(r"#\[(\w+)", &entries(&section("Attributes"))), &find(r"(\w+)", &exported));
}

#[test]
fn options() {
    // The grammars are lists of words. Two other lists are not: kube's own options, and RBAC's verbs, which end in "*".
    let macros = code(files(MACROS, "rs").into_iter().filter(|path| !path.ends_with("crd.rs")));
    let grammars = extract(r#"&\[((?:\s*"\w+",?)+)\s*\]"#, &macros);
    assert_same(&find(r"(?m)^(\w+)", &entries(&section("Options"))), &find(r"(\w+)", &grammars));
}

#[test]
fn extractors() {
    let mut in_code = find(r"\bExtract(?:Global|<K>) for (\w+)", &code_in(CORE));
    // The macros hand this one over by its name.
    in_code.insert("Admission".into());
    assert_same(&find(r"(?m)^(\w+)", &entries(&section("Extractors"))), &in_code);
}

#[test]
fn the_extractors_methods_exist() {
    let functions = find(r"pub (?:async )?fn (\w+)", &code_in(CORE));
    let mut named = find(r"`(\w+)\(", &section("Extractors"));
    named.extend(find(r"(?m)^(\w+)\(", &entries(&read("docs/children.md"))));
    assert_none("the code lacks", named.difference(&functions));
}

#[test]
fn builder_methods() {
    let blocks = extract(r"(?ms)^impl Operator \{(.*?)^\}", &code_in(CORE));
    let mut in_manual = find(r"(?m)^(\w+)", &entries(&section("Builder")));
    in_manual.extend(find(r"`(\w+)\(", &section("Flags")));
    assert_same(&in_manual, &find(r"pub (?:async )?fn (\w+)", &blocks));
}

#[tokio::test]
async fn commands_and_flags() {
    let mut help = offline(WEBHOOKS, &["--help"]).await.success();
    let mut commands = find(r"(?m)^  (\w+) ", &help);
    commands.remove("help");
    let headings = extract(r"(?m)^## (.+)", &read("docs/commands.md"));
    assert_same(&find(r"(\w+)", &headings), &commands);

    for command in &commands {
        help += &offline(WEBHOOKS, &[command, "--help"]).await.success();
    }
    let mut flags = find(r"(?m)^ +(?:-\w, )?(--[\w-]+)", &help);
    flags.remove("--help");
    assert_same(&find(r"(?m)^(--[\w-]+)", &entries(&section("Flags"))), &flags);
}

#[test]
fn variables() {
    let in_manual = find(r"`(OPERATOR_\w+)`", &(section("Flags") + &section("Variables")));
    assert_same(&in_manual, &find(r#""(OPERATOR_\w+)""#, &code_in(CORE)));
}

#[test]
fn reasons() {
    let mut in_code =
        find(r#"(?:\.(?:warn|post_warning|report)\((?:\s*[^,()"]+,)?|\breason:)\s*"(\w+)""#, &code_in(CORE));
    in_code.extend(find(r#"=> "(\w+)""#, &code(["operator-core/src/object/conditions.rs".into()])));
    assert_same(&find(r"(\w+)", &entries(&section("Conditions and Events"))), &in_code);
}

#[test]
fn the_stored_format() {
    let mut stored =
        find(r"(?m)^    (?:pub\(crate\) )?(\w+): .*,$", &code(["operator-core/src/state/document.rs".into()]));
    // Two never leave the memory, two are flattened, and one is renamed.
    stored.retain(|member| !["unclaimed", "private", "progress", "unknown", "generation"].contains(&&**member));
    stored.insert("gen".into());
    let page = read("docs/state.md");
    let (members, keys) = page.split_once("## Other keys").unwrap();
    assert_same(&find(r"(?m)^(\w+)$", &entries(members)), &stored);

    let mut in_manual = find(r"operator-core\.([\w-]+)", keys);
    in_manual.insert("state".into());
    assert_same(&in_manual, &find(r#"key\("([\w-]+)"\)"#, &read("operator-core/src/object/names.rs")));
}

#[test]
fn troubleshooting_quotes_real_messages() {
    let code = code_in(CORE) + &code_in(MACROS);
    let code = Regex::new(r"\\\n\s*").unwrap().replace_all(&code, "");
    let quotes = entries(&read("docs/troubleshooting.md"));
    let is_unsaid = |quote: &&str| {
        let parts: Vec<_> = quote.split('…').map(regex::escape).collect();
        !Regex::new(&parts.join(".*")).unwrap().is_match(&code)
    };
    assert_none("the code has no such message", quotes.lines().filter(is_unsaid));
}
