//! The layers of operator-core import in one direction: each uses only those that its lib.rs declares before it.

mod imports;
mod rules;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use std::{collections::BTreeMap, fs, path::Path};
use syn::{Item, UseTree};

/// Each file's text, by its path within `src`.
type Sources = BTreeMap<String, String>;

/// What the crate root declares.
#[derive(Default)]
struct Root {
    /// From the bottom.
    layers: Vec<String>,
    /// The layers whose file has another name, by its stem.
    renamed: BTreeMap<String, String>,
    /// The first segment of each re-export's path: a layer, or another crate.
    exports: BTreeMap<String, String>,
}

impl Root {
    fn parse(text: &str) -> Self {
        let mut root = Self::default();
        for item in syn::parse_file(text).unwrap().items {
            match item {
                Item::Use(item) => root.export(&item.tree, None),
                Item::Mod(item) => {
                    root.layers.push(item.ident.to_string());
                    for path in item.attrs.iter().filter(|attribute| attribute.path().is_ident("path")) {
                        let file = path.meta.require_name_value().unwrap().value.to_token_stream();
                        let file = syn::parse2::<syn::LitStr>(file).unwrap().value();
                        root.renamed.insert(modules_of(&file)[0].into(), item.ident.to_string());
                    }
                }
                _ => {}
            }
        }
        root
    }

    fn export(&mut self, tree: &UseTree, origin: Option<&syn::Ident>) {
        let name = match tree {
            UseTree::Path(path) if path.ident == "crate" || path.ident == "self" => {
                return self.export(&path.tree, None);
            }
            UseTree::Path(path) => return self.export(&path.tree, origin.or(Some(&path.ident))),
            UseTree::Group(group) => return group.items.iter().for_each(|tree| self.export(tree, origin)),
            UseTree::Glob(_) => return,
            UseTree::Name(name) => &name.ident,
            UseTree::Rename(rename) => &rename.rename,
        };
        self.exports.insert(name.to_string(), origin.unwrap_or(name).to_string());
    }

    fn height(&self, layer: &str) -> Option<usize> {
        self.layers.iter().position(|known| known == layer)
    }

    /// Why `layer` may not use `crate::{name}`.
    fn objection(&self, layer: &str, name: &str) -> Option<String> {
        let origin = match (self.height(name), self.exports.get(name)) {
            (Some(_), _) => name,
            (None, Some(origin)) => origin,
            (None, None) => return Some("whose layer is unknown".into()),
        };
        (self.height(origin) > self.height(layer)).then(|| format!("from the higher layer `{origin}`"))
    }
}

fn modules_of(file: &str) -> Vec<&str> {
    file.trim_end_matches(".rs").trim_end_matches("/mod").split('/').collect()
}

/// The names that code `depth` modules deep takes from the crate root. Tokens show the paths inside macros too.
fn root_names(code: TokenStream, depth: usize) -> Vec<String> {
    let tokens = Vec::from_iter(code);
    let before = |at: usize, back: usize| at.checked_sub(back).map(|at| tokens[at].to_string()).unwrap_or_default();
    let mut names = Vec::new();
    for (at, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => {
                names.extend(root_names(group.stream(), depth + usize::from(before(at, 2) == "mod")));
            }
            TokenTree::Ident(word) if word == "crate" => {
                // Exported macros name `$crate::__private`, and expand in users' crates.
                let reached = after_separator(&tokens[at + 1..]).map(|rest| reach(rest, 0)).unwrap_or_default();
                names.extend(reached.into_iter().filter(|name| before(at, 1) != "$" || name != "__private"));
            }
            TokenTree::Ident(word) if word == "super" && before(at, 3) != "super" => {
                names.extend(reach(&tokens[at..], depth));
            }
            _ => {}
        }
    }
    names
}

fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let (separator, rest) = tokens.split_at_checked(2)?;
    separator.iter().all(|token| token.to_string() == ":").then_some(rest)
}

/// The names in the root that a path or a `use` tree leads to, from a module `depth` below the root.
fn reach(path: &[TokenTree], depth: usize) -> Vec<String> {
    match path {
        [TokenTree::Ident(word), rest @ ..] if word == "super" => {
            after_separator(rest).map(|rest| reach(rest, depth.saturating_sub(1))).unwrap_or_default()
        }
        [TokenTree::Group(group), ..] => {
            let items = Vec::from_iter(group.stream());
            items.split(|token| token.to_string() == ",").flat_map(|item| reach(item, depth)).collect()
        }
        [name, ..] if depth == 0 => vec![name.to_string()],
        _ => Vec::new(),
    }
}

fn violations(sources: &Sources) -> Vec<String> {
    let root = Root::parse(&sources["lib.rs"]);
    let mut found = Vec::new();
    // A file of tests may drive its layer through a whole operator.
    for (file, text) in sources.iter().filter(|(file, _)| *file != "lib.rs" && !file.ends_with("/tests.rs")) {
        let modules = modules_of(file);
        let layer = root.renamed.get(modules[0]).map_or(modules[0], String::as_str);
        assert!(root.height(layer).is_some(), "{file} is in no module that lib.rs declares");
        for name in root_names(text.parse().unwrap(), modules.len()) {
            found.extend(root.objection(layer, &name).map(|why| format!("{file} uses `{name}`, {why}")));
        }
    }
    found
}

fn read(src: &Path, folder: &Path, sources: &mut Sources) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            read(src, &path, sources);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            sources.insert(path.strip_prefix(src).unwrap().display().to_string(), fs::read_to_string(&path).unwrap());
        }
    }
}

fn sources() -> Sources {
    let (src, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../operator-core/src"), Sources::new());
    read(&src, &src, &mut sources);
    assert!(sources.contains_key("object/mod.rs"));
    sources
}

#[test]
fn no_layer_uses_a_higher_one() {
    let found = violations(&sources());
    assert!(found.is_empty(), "move what is used down, or its user up:\n{}", found.join("\n"));
}

fn violations_in(file: &str, text: &str) -> Vec<String> {
    let root = r#"mod low; #[path = "centre.rs"] mod middle; mod high;
                  pub use {low::Low, high::{a::{Top, Other as Peak}}}; pub use macros::derive;"#;
    violations(&[("lib.rs".into(), root.into()), (file.into(), text.into())].into())
}

#[test]
fn every_way_to_reach_upwards_is_found() {
    for (file, text, name) in [
        ("low.rs", "use crate::high::Top;", "high"),
        ("centre.rs", "use crate::{low::{a, b}, high::{self, c}};", "high"),
        ("low/a.rs", "fn f() -> Vec<crate::high::Top> {}", "high"),
        ("low/a.rs", "fn f() { println!(\"{}\", crate::high::f()) }", "high"),
        ("low/a.rs", "macro_rules! m { () => { $crate::high::f() } }", "high"),
        ("low/a.rs", "use crate::{Low, Top};", "Top"),
        ("low/a.rs", "use crate::Peak;", "Peak"),
        ("low/mod.rs", "use super::high;", "high"),
        ("low/a.rs", "use super::{b, super::Top};", "Top"),
        ("low/a.rs", "mod tests { use super::super::super::high; }", "high"),
    ] {
        assert_eq!(violations_in(file, text), [format!("{file} uses `{name}`, from the higher layer `high`")]);
    }
    assert_eq!(violations_in("low.rs", "use crate::*;"), ["low.rs uses `*`, whose layer is unknown"]);
}

#[test]
fn reaching_downwards_or_within_a_layer_is_allowed() {
    let text = "//! See [`crate::Top`].
                use crate::{Low, derive, low::high, middle::b};
                use super::high;
                pub(crate) fn f() {}
                pub(super) mod tests { use super::{super::high, *}; }";
    assert_eq!(violations_in("centre/a.rs", text), [""; 0]);
    assert_eq!(violations_in("low/tests.rs", "use crate::Top;"), [""; 0]);
}
