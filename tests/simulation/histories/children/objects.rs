//! The ConfigMaps of these histories: which handler makes which, and which are someone else's.

use crate::{
    cluster::{Key, Kind},
    histories::journal::Handler,
};
use serde_json::Value;

/// The parent's namespace, and one that an owner reference cannot reach.
pub(super) const NAMESPACES: [&str; 2] = ["default", "other"];
pub(super) const MAKERS: [Handler; 4] = [Handler::Plain, Handler::Protected, Handler::Remote, Handler::Tick];
/// A parent of this size wants the names that the foreign ConfigMaps have.
pub(super) const CLASHING_SIZE: i32 = 3;

fn key(namespace: usize, name: &str) -> Key {
    Key::new(Kind::ConfigMap, NAMESPACES[namespace], name)
}

/// The children that `handler` makes for a parent of this size.
pub(super) fn children(handler: Handler, size: i32) -> Vec<Key> {
    let numbered = |namespace| (0..size).map(|number| key(namespace, &format!("{}-{number}", handler.id()))).collect();
    match handler {
        Handler::Plain | Handler::Protected => numbered(0),
        Handler::Remote => numbered(1),
        Handler::Tick => vec![key(1, "tick-remote"), key(0, "tick-protected")],
        _ => Vec::new(),
    }
}

pub(super) fn wanted(handler: Handler, parent: &Value) -> Vec<Key> {
    children(handler, parent["spec"]["size"].as_i64().unwrap() as i32)
}

pub(super) fn maker(child: &Key) -> Handler {
    MAKERS.into_iter().find(|handler| child.name.starts_with(handler.id())).unwrap()
}

pub(super) fn needs_protection(child: &Key) -> bool {
    child.name.contains("protected")
}

pub(super) fn foreign() -> [Key; 2] {
    [key(0, "plain-2"), key(1, "remote-2")]
}

pub(super) fn is_child(key: &Key) -> bool {
    key.kind == Kind::ConfigMap && !foreign().contains(key)
}
