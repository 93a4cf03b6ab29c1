//! Brings a handler's children in line with all that it returns.

use super::ownership::{MadeBy, Origin, Ownership, has_finalizer, holds_data};
use super::set::ChildSet;
use crate::{
    cache::subscribers::Topic,
    error::{Error, Result},
    object::{cached::Object, json},
};
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

impl ChildSet {
    /// What a `#[child]` does with its return value: applies each item, and prunes what it no longer returns.
    pub(crate) async fn converge(&self, wanted: Vec<Value>) -> Result<()> {
        let topic = Topic::Parent(self.parent().label());
        self.attempt.subscriptions.subscribe(&self.store, topic.clone());
        let (mut keys, mut errors, mut is_complete) =
            (HashSet::new(), Vec::new(), !self.attempt.state.lock().is_incomplete);
        for item in wanted {
            let applied = match self.place(&item, |_| None) {
                Ok(key) if !keys.insert(key.clone()) => {
                    Err(Error::permanent(format_args!("{} is returned twice", self.about(&key))))
                }
                Ok(key) => self.ensure(&key, item, MadeBy::Child).await.map(drop),
                Err(error) => {
                    is_complete = false;
                    Err(error)
                }
            };
            errors.extend(applied.err());
        }
        let leftovers =
            self.store.read(&topic).into_iter().filter(|child| is_complete && !keys.contains(&child.key)).collect();
        for (child, value) in self.ours(leftovers)? {
            errors.extend(self.prune(&child, &value).await.err());
        }
        // A failure outranks a wait, and one that can heal outranks one that cannot.
        errors.sort_by_key(|error| (error.is_wait(), error.is_permanent()));
        let more = errors.len().saturating_sub(1);
        match errors.into_iter().next() {
            None => Ok(()),
            Some(first) if more == 0 => Err(first),
            Some(first) => Err(Error::new(first.next, format_args!("{first} (and {more} more)"))),
        }
    }

    async fn prune(&self, child: &Arc<Object>, value: &Value) -> Result<()> {
        let parent = self.parent();
        let is_ours_to_prune = Origin::of(value, parent.names)
            .is_some_and(|origin| origin.made_by == MadeBy::Child && self.is_mine(origin));
        if !is_ours_to_prune || child.terminating && !has_finalizer(value, &parent.names.protection) {
            return Ok(());
        }
        if holds_data(&self.store.kind) && !self.options.delete_data {
            let message = format!(
                "{} is no longer returned, but is kept because it holds data. Delete it by hand, or add `delete_data`",
                self.about(&child.key)
            );
            self.attempt.complain("ChildKept", json::text(&value["metadata"]["uid"]), &message);
            return Ok(());
        }
        if parent.ownership(&child.key, value) != Ownership::Ours {
            self.confirm_parent().await?;
        }
        tracing::info!("pruning {}", self.about(&child.key));
        self.delete(child).await
    }
}
