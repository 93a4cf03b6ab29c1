//! The options of a `#[child]`, and of a set of `Children`.

use crate::{
    error::{Result, catch_panic},
    object::{kind::KindRef, metadata::Cascade},
};
use serde_json::Value;
use std::{fmt, sync::Arc};

#[derive(Clone, Default)]
pub(crate) struct ChildOptions {
    pub(crate) adopt: bool,
    /// Narrows `adopt`.
    pub(crate) adopt_when: Option<ChildTest>,
    pub(crate) protect: bool,
    /// What a recreation does to the child's own dependents. `None` forbids it.
    pub(crate) recreate: Option<Cascade>,
    /// Allows pruning and recreating the kinds that hold data.
    pub(crate) delete_data: bool,
    pub(crate) once: bool,
    pub(crate) keep: bool,
    pub(crate) leave: Vec<LeftField>,
    /// `None` if the author has not said.
    pub(crate) ready: Option<bool>,
    /// Replaces the usual rules of `ready`.
    pub(crate) ready_when: Option<ChildTest>,
    pub(crate) rollout: Option<Budget>,
}

/// How many parents a rollout may have changed and not yet ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Budget {
    Parents(usize),
    Percent(usize),
}

impl Budget {
    /// A share is rounded down, but never to nothing.
    pub(crate) fn among(self, parents: usize) -> usize {
        match self {
            Self::Parents(count) => count,
            Self::Percent(percent) => (parents * percent / 100).max(1),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Parents(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

type Test = dyn Fn(&Value) -> Result<bool> + Send + Sync;

/// A user's function over a child.
#[derive(Clone)]
pub(crate) struct ChildTest {
    /// The kind that it takes; `None` for `DynamicObject`.
    pub(crate) kind: Option<KindRef>,
    pub(crate) test: Arc<Test>,
}

impl ChildTest {
    pub(crate) fn passes(&self, child: &Value) -> Result<bool> {
        catch_panic(|| (self.test)(child))
    }
}

/// The path of a `leave`.
#[derive(Clone)]
pub(crate) struct LeftField {
    /// As the user wrote it, with Rust's names or JSON's.
    pub(crate) text: String,
    pub(crate) keys: Vec<String>,
    /// Whether the returned child has a value there.
    pub(crate) is_set: ChildTest,
}

impl ChildOptions {
    /// The kinds that its functions and paths are written for.
    pub(crate) fn named_kinds(&self) -> impl Iterator<Item = &KindRef> {
        let paths = self.leave.iter().map(|field| &field.is_set);
        self.adopt_when.iter().chain(&self.ready_when).chain(paths).filter_map(|test| test.kind.as_ref())
    }

    /// Why these options cannot go together, if they cannot.
    pub(crate) fn problem(&self) -> Option<&'static str> {
        let is_rewritten = self.recreate.is_some() || !self.leave.is_empty();
        Some(match self.rollout {
            _ if self.once && is_rewritten => {
                "a `once` child is never written again, so it takes neither `recreate` nor `leave`"
            }
            Some(_) if self.once => "a `once` child is never written again, so it takes no `rollout`",
            Some(_) if self.ready != Some(true) => "`rollout` goes on as children get ready, so it needs `ready`",
            Some(Budget::Parents(0) | Budget::Percent(0 | 101..)) => "`rollout` is at least 1, or from 1% to 100%",
            _ => return None,
        })
    }
}

impl fmt::Display for ChildOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = [
            (self.ready == Some(true), "ready"),
            (self.once, "once"),
            (self.keep, "keep"),
            (self.adopt, "adopt"),
            (self.protect, "protect"),
            (self.recreate == Some(Cascade::Delete), "recreate"),
            (self.recreate == Some(Cascade::Orphan), "recreate = orphan"),
            (self.delete_data, "delete_data"),
        ];
        let flags = flags.into_iter().filter(|(is_set, _)| *is_set).map(|(_, name)| name.to_owned());
        let left = self.leave.iter().map(|field| format!("leave = {}", field.text));
        let rollout = self.rollout.map(|budget| format!("rollout = {budget}"));
        f.write_str(&flags.chain(left).chain(rollout).collect::<Vec<_>>().join(", "))
    }
}
