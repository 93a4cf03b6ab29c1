//! The options of a `child` trigger that are more than a flag.

use super::{path::Path, trigger::Trigger};
use crate::{
    config::{
        child::{Budget, ChildOptions, ChildTest, LeftField},
        handler::On,
    },
    error::{Error, Result},
    object::{
        json,
        kind::{Kind, KindRef, decode},
        metadata::Cascade,
    },
};
use std::sync::Arc;

impl<K: Kind> Trigger<K> {
    /// For `child`: whether the parent is `Ready` only while these children are.
    pub fn ready(self, is_awaited: bool) -> Self {
        self.child_option("ready", |options| options.ready = Some(is_awaited))
    }

    /// For `child`: the parent is `Ready` only while these children pass `test`.
    pub fn ready_when<T: Kind>(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let test = over_child(move |child| Ok(test(child)));
        self.child_option("ready", |options| (options.ready, options.ready_when) = (Some(true), Some(test)))
    }

    /// For `child`: as [`adopt`](Self::adopt), but only for an object that passes `test`.
    pub fn adopt_when<T: Kind>(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        let test = over_child(move |child| Ok(test(child)));
        self.child_option("adopt", |options| (options.adopt, options.adopt_when) = (true, Some(test)))
    }

    /// For `child`: deletes and creates the child when an immutable field changes.
    pub fn recreate(self) -> Self {
        self.child_option("recreate", |options| options.recreate = Some(Cascade::Delete))
    }

    /// For `child`: as [`recreate`](Self::recreate), but the child's own dependents stay.
    pub fn recreate_orphan(self) -> Self {
        self.child_option("recreate", |options| options.recreate = Some(Cascade::Orphan))
    }

    /// For `child`: that field of the child is written when the returned value changes, and otherwise left to others.
    pub fn leave<T: Kind, V>(mut self, path: Path<T, V>) -> Self {
        let (text, read) = (path.watched.path, path.watched.read);
        let keys = json::parse_path(&text).unwrap_or_default();
        let is_identity = |root: &String| {
            root == "metadata" && !matches!(&keys[1..], [map, _] if map == "labels" || map == "annotations")
        };
        if keys.first().is_none_or(|root| root == "status" || is_identity(root)) {
            self.problems.push(format!(
                "`leave` takes a field of the child's content, or one label or annotation, and not {text:?}"
            ));
        }
        let is_set = over_child(move |child: &T| read.as_ref().map_or(Ok(false), |read| Ok(read(child)?.is_some())));
        self.child_option("leave", |options| options.leave.push(LeftField { text, keys, is_set }))
    }

    /// For `child` with `ready`: a change that no edit of the parent caused has at most this many parents changed and
    /// not yet ready.
    pub fn rollout(self, parents: usize) -> Self {
        self.child_option("rollout", |options| options.rollout = Some(Budget::Parents(parents)))
    }

    /// For `child` with `ready`: as [`rollout`](Self::rollout), for a share of the parents. It is rounded down, to at least one.
    pub fn rollout_percent(self, percent: usize) -> Self {
        self.child_option("rollout", |options| options.rollout = Some(Budget::Percent(percent)))
    }

    fn child_option(self, name: &str, set: impl FnOnce(&mut ChildOptions)) -> Self {
        self.special(name, |on| {
            let On::Child(options) = on else { return None };
            set(options);
            Some(())
        })
    }
}

fn over_child<T: Kind>(test: impl Fn(&T) -> Result<bool> + Send + Sync + 'static) -> ChildTest {
    // The value stays out of the message, as the kind may be a sensitive one.
    let test = move |child: &_| test(&decode(child).map_err(|mismatch| Error::retry(mismatch.describe(true)))?);
    ChildTest { kind: KindRef::if_known::<T>(), test: Arc::new(test) }
}
