//! Which file of operator-core names what, read from its tokens so that paths inside macros count too.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub(super) type Path = Vec<String>;

/// The code without its inline modules of tests.
pub(super) fn without_tests(text: &str) -> TokenStream {
    let (mut kept, mut tokens) = (Vec::<TokenTree>::new(), text.parse::<TokenStream>().unwrap().into_iter());
    while let Some(token) = tokens.next() {
        if token.to_string() == "tests" && kept.last().is_some_and(|last| last.to_string() == "mod") {
            tokens.next();
        } else {
            kept.push(token);
        }
    }
    kept.into_iter().collect()
}

/// Every path of two or more segments, with each branch of a `use` tree as one.
pub(super) fn paths(code: TokenStream) -> Vec<Path> {
    let (tokens, mut found, mut at) = (Vec::from_iter(code), Vec::new(), 0);
    while at < tokens.len() {
        let before = |back: usize| at.checked_sub(back).map(|at| tokens[at].to_string()).unwrap_or_default();
        match &tokens[at] {
            // `pub(in crate::testing)` uses nothing.
            TokenTree::Group(_) if before(1) == "pub" => {}
            TokenTree::Group(group) => found.extend(paths(group.stream())),
            TokenTree::Ident(_) => {
                let (mut branches, length) = tree(&tokens[at..]);
                // Exported macros name `$crate::__private`, and expand in users' crates.
                branches.retain(|path| path.len() > 1 && (before(1) != "$" || path[1] != "__private"));
                found.extend(branches);
                at += length - 1;
            }
            _ => {}
        }
        at += 1;
    }
    found
}

/// The paths of the tree that `tokens` starts with, and how many tokens it takes.
fn tree(tokens: &[TokenTree]) -> (Vec<Path>, usize) {
    match tokens {
        [TokenTree::Group(group), ..] if group.delimiter() == Delimiter::Brace => {
            let items = Vec::from_iter(group.stream());
            (items.split(|token| token.to_string() == ",").flat_map(|item| tree(item).0).collect(), 1)
        }
        [TokenTree::Ident(name), a, b, rest @ ..] if a.to_string() == ":" && b.to_string() == ":" => {
            let (mut tails, length) = tree(rest);
            if tails.is_empty() {
                tails.push(Vec::new());
            }
            (tails.into_iter().map(|tail| [vec![name.to_string()], tail].concat()).collect(), 3 + length)
        }
        [TokenTree::Ident(name), ..] => (vec![vec![name.to_string()]], 1),
        _ => (Vec::new(), 0),
    }
}

/// `path` from the crate's root, as written in `module`. `None` if it leads out of the crate.
pub(super) fn absolute(path: &[String], module: &[String], is_module: impl Fn(&[String]) -> bool) -> Option<Path> {
    match path[0].as_str() {
        "crate" => Some(path[1..].to_vec()),
        "self" => Some([module, &path[1..]].concat()),
        "super" => {
            let ups = path.iter().take_while(|segment| *segment == "super").count();
            Some([&module[..module.len().checked_sub(ups)?], &path[ups..]].concat())
        }
        _ => is_module(&[module, &path[..1]].concat()).then(|| [module, path].concat()),
    }
}
