//! What a `#[child]` does with its return value: applies each item, and deletes what it no longer returns.

use super::{
    apply::apply,
    decide::{PruneVerdict, decide_on_leftover},
    ownership::{MadeBy, Ownership},
    set::ChildSet,
};
use crate::{
    cache::subscribers::Topic,
    error::{Error, Result},
    object::cached::Object,
};
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

pub(crate) async fn apply_and_prune(set: &ChildSet, wanted: Vec<Value>) -> Result<()> {
    let topic = Topic::Parent(set.parent().label());
    set.attempt.subscriptions.subscribe(&set.store, topic.clone());
    let (mut keys, mut errors) = (HashSet::new(), Vec::new());
    // Nothing is pruned unless the name of every wanted child is known.
    let mut is_complete = !set.attempt.state.lock().is_incomplete;
    for item in wanted {
        let applied = match set.key_for(&item, |_| None) {
            Ok(key) if !keys.insert(key.clone()) => {
                Err(Error::permanent(format_args!("{} is returned twice", set.describe(&key))))
            }
            Ok(key) => apply(set, &key, item, MadeBy::Child).await.map(drop),
            Err(error) => {
                is_complete = false;
                Err(error)
            }
        };
        errors.extend(applied.err());
    }
    let leftovers = set.store.read(&topic).into_iter().filter(|child| is_complete && !keys.contains(&child.key));
    for (child, value) in set.ours(leftovers.collect())? {
        errors.extend(prune(set, &child, &value).await.err());
    }
    // A failure is reported before a wait, and one that is retried before a permanent one.
    errors.sort_by_key(|error| (error.is_wait(), error.is_permanent()));
    let more = errors.len().saturating_sub(1);
    match errors.into_iter().next() {
        None => Ok(()),
        Some(first) if more == 0 => Err(first),
        Some(first) => Err(Error::new(first.next, format_args!("{first} (and {more} more)"))),
    }
}

async fn prune(set: &ChildSet, child: &Arc<Object>, value: &Value) -> Result<()> {
    let parent = set.parent();
    match decide_on_leftover(&parent, set.attempt.handler(), &set.store.kind, value, set.options) {
        PruneVerdict::Leave => Ok(()),
        PruneVerdict::KeepData => {
            let message = format!(
                "{} is no longer returned, but is kept because it holds data. Delete it by hand, or add `delete_data`",
                set.describe(&child.key)
            );
            set.attempt.warn("ChildKept", &child.uid, &message);
            Ok(())
        }
        PruneVerdict::Delete => {
            if parent.ownership(&child.key, value) != Ownership::Ours {
                set.check_parent_is_alive().await?;
            }
            tracing::info!("pruning {}", set.describe(&child.key));
            set.delete(child).await
        }
    }
}
