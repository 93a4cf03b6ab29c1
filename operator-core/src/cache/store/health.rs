//! Whether a store can be used, and what its watches have found out about the kind.

use super::Store;
use crate::{cache::status::WatchStatus, object::defaults::Defaults};
use std::sync::Arc;

impl Store {
    /// The watches that cover `namespace`, or all of them without one.
    pub(super) fn parts<'a>(
        &'a self,
        all: &'a [WatchStatus],
        namespace: Option<&'a str>,
    ) -> impl Iterator<Item = &'a WatchStatus> {
        let covers = move |own: &Option<String>| own.as_deref().zip(namespace).is_none_or(|(own, other)| own == other);
        all.iter().zip(&self.namespaces).filter(move |(_, own)| covers(own)).map(|(part, _)| part)
    }

    /// Whether the store is full for `namespace`, or without one for all.
    pub(crate) fn is_usable(&self, namespace: Option<&str>) -> bool {
        self.parts(&self.health.borrow(), namespace).all(WatchStatus::is_current)
    }

    pub(crate) async fn until_usable(&self, namespace: Option<&str>) {
        self.until(namespace, WatchStatus::is_current).await;
    }

    /// Whether the cluster lacks the kind, so that there can be no objects of it.
    pub(crate) fn is_unserved(&self) -> bool {
        self.health.borrow().iter().any(|part| part.is_unserved)
    }

    /// Whether the cluster lacks a kind that `returns` names. That is no fault of the operator's installation.
    pub(crate) fn is_absent(&self) -> bool {
        self.kind.is_unresolved() && self.is_unserved()
    }

    pub(crate) async fn until_usable_or_absent(&self) {
        self.until(None, |part| part.is_current() || part.is_unserved && self.kind.is_unresolved()).await;
    }

    /// Also returns if it is known why the store is not full.
    pub(crate) async fn until_usable_or_failing(&self) {
        self.until(None, |part| part.is_current() || part.problem.is_some()).await;
    }

    pub(super) async fn until(&self, namespace: Option<&str>, condition: impl Fn(&WatchStatus) -> bool) {
        // The sender lives in `self`, so this cannot fail.
        let _ = self.health.subscribe().wait_for(|all| self.parts(all, namespace).all(&condition)).await;
    }

    /// Why a store that has been [usable or failing](Self::until_usable_or_failing) is not usable now.
    pub(crate) fn problem(&self, namespace: Option<&str>) -> Option<String> {
        let filling = || format!("the cache of {} is still filling", self.kind.id());
        let problem = |part: &WatchStatus| part.problem.clone().or_else(|| (part.asked != part.answered).then(filling));
        self.parts(&self.health.borrow(), namespace).filter(|part| !part.is_current()).find_map(problem)
    }

    /// Makes the store unusable until it holds all that the server has by now.
    pub(crate) fn require_catch_up(&self) {
        self.health.send_modify(|parts| parts.iter_mut().for_each(|part| part.asked = part.asked.wrapping_add(1)));
    }

    pub(crate) fn has_status_subresource(&self) -> bool {
        self.health.borrow().iter().any(|part| part.status_subresource)
    }

    /// The defaults in the kind's CRD, if its handlers need them.
    pub(crate) fn installed_defaults(&self) -> Arc<Defaults> {
        self.health.borrow().iter().find(|part| part.usable).map(|part| part.defaults.clone()).unwrap_or_default()
    }
}
