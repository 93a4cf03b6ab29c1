//! Every page is compiled and listed, and every link leads somewhere.

use super::{Names, assert_none, files, find, read, root};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use std::path::{Path, PathBuf};

#[derive(Default)]
struct Page {
    links: Vec<String>,
    anchors: Names,
    /// The word after each code fence, which is empty if there is none.
    languages: Vec<String>,
}

impl Page {
    fn at(path: &Path) -> Self {
        let (mut page, mut text) = (Self::default(), String::new());
        for event in Parser::new_ext(&read(path), Options::ENABLE_TABLES) {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    page.languages.push(language.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Text(part) | Event::Code(part) => text += &part,
                Event::End(TagEnd::Heading(_)) => drop(page.anchors.insert(anchor(&text))),
                _ => {}
            }
        }
        page
    }
}

/// As GitHub makes it.
fn anchor(heading: &str) -> String {
    heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && c != '-' && c != '_', "")
}

fn pages() -> Vec<PathBuf> {
    let names = std::fs::read_dir(root()).unwrap().map(|entry| PathBuf::from(entry.unwrap().file_name()));
    let at_top = names.filter(|name| name.extension().is_some_and(|extension| extension == "md"));
    at_top.chain(files("docs", "md")).collect()
}

#[test]
fn every_rust_snippet_is_compiled() {
    let compiled = find(r#""([^"]+\.md)""#, &read("tests/src/manual.rs"));
    let is_compiled = |path: &Path, language: &str| {
        compiled.contains(path.to_str().unwrap()) && !language.split(',').any(|word| word.trim() == "ignore")
    };
    let escapes = |path: &PathBuf| {
        let languages = Page::at(path).languages;
        let mut rust = languages.iter().filter(|language| language.is_empty() || language.starts_with("rust"));
        rust.any(|language| !is_compiled(path, language))
    };
    assert_none("these have `ignore`, or are not in tests/src/manual.rs", pages().into_iter().filter(escapes));
}

#[test]
fn the_readme_links_to_every_page() {
    let links = Page::at(Path::new("README.md")).links;
    let is_unlinked = |page: &PathBuf| !links.iter().any(|link| Path::new(link) == page);
    assert_none("README.md has no link to", files("docs", "md").into_iter().filter(is_unlinked));
}

#[test]
fn relative_links_and_their_anchors_resolve() {
    let mut broken = Vec::new();
    for path in pages() {
        for link in Page::at(&path).links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            if !root().join(&target).exists() || !anchor.is_empty() && !Page::at(&target).anchors.contains(anchor) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert_none("these links lead nowhere", broken);
}
