//! The manual against itself and against the code. The `serving` scenarios check its metrics.

mod pages;
mod reference;

use regex::Regex;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

type Names = BTreeSet<String>;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn read(path: impl AsRef<Path>) -> String {
    let path = root().join(path);
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files at any depth below `folder`, as paths from the repository's root.
fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in fs::read_dir(root().join(&folder)).unwrap() {
        let path = folder.as_ref().join(entry.unwrap().file_name());
        if root().join(&path).is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found
}

/// The first group of each match. There must be one, or a stale pattern would pass every check.
#[track_caller]
fn find(pattern: &str, text: &str) -> Names {
    let found: Names = Regex::new(pattern).unwrap().captures_iter(text).map(|groups| groups[1].to_owned()).collect();
    assert!(!found.is_empty(), "nothing matches {pattern}");
    found
}

#[track_caller]
fn assert_none(what: &str, found: impl IntoIterator<Item: std::fmt::Debug>) {
    let found = Vec::from_iter(found);
    assert!(found.is_empty(), "{what}: {found:#?}");
}
