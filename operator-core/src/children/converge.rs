//! One run of a `#[child]`: calls the function, applies what it returns, prunes the rest, and waits for readiness.

use super::{
    apply::apply,
    decide::{has_marks_of, is_returned_by, is_terminating_unprotected},
    ownership::{MadeBy, Ownership},
    prune::prune,
    set::{ChildSet, Live},
};
use crate::{
    cache::subscribers::Topic,
    error::{Error, Next, Result},
    object::{cached::Object, json},
};
use serde_json::Value;
use std::{collections::HashSet, sync::Arc};

/// `function` is awaited only if it has to run.
pub(crate) async fn converge(set: &ChildSet, function: impl Future<Output = Result<Vec<Value>>>) -> Result<()> {
    let topic = Topic::Parent(set.parent().label());
    let children = if set.attempt.job.prunes_all() {
        apply_and_prune(set, &topic, Vec::new()).await?
    } else if let Some(existing) = made_once(set, &topic)? {
        link_all(set, existing).await?
    } else {
        apply_and_prune(set, &topic, function.await?).await?
    };
    let awaited = children.iter().filter(|_| set.options.ready == Some(true));
    let problems = awaited.filter_map(|child| check_ready(set, child).err()).collect();
    first_of(problems).map_err(|mut error| {
        if error.is_wait() {
            // A wait would otherwise drop the delay that the function asked for.
            error.next = Next::Wait(set.attempt.state.lock().again_after);
        }
        error
    })
}

fn children(set: &ChildSet, topic: &Topic) -> Result<Vec<Live>> {
    set.ours(set.attempt.read(&set.store, topic))
}

/// The children of a `once` function, unless one of them is missing.
fn made_once(set: &ChildSet, topic: &Topic) -> Result<Option<Vec<Live>>> {
    if !set.options.once {
        return Ok(None);
    }
    let (parent, mut made) = (set.parent(), children(set, topic)?);
    made.retain(|Live { value, .. }| {
        is_returned_by(set.attempt.handler(), &parent, value) && !is_terminating_unprotected(&parent, value)
    });
    let returned = |child: &Live| json::text(&child.value["metadata"]["annotations"][&parent.names.once]).parse().ok();
    // A child from before the function had `once` does not say how many there were.
    let expected = made.iter().map(|child| returned(child).unwrap_or(usize::MAX)).max().unwrap_or(1).max(1);
    Ok(Some(made).filter(|made| made.len() >= expected))
}

async fn link_all(set: &ChildSet, children: Vec<Live>) -> Result<Vec<Arc<Object>>> {
    let (parent, mut linked) = (set.parent(), Vec::new());
    for child in children {
        let key = &child.object.key;
        set.add_parent_finalizer(key).await?;
        let is_linked = parent.ownership(key, &child.value) == Ownership::Ours
            && has_marks_of(&set.options, &parent, set.attempt.handler(), &child.value);
        let newest = if is_linked { Some(child.object.clone()) } else { set.link(&child, true, None).await? };
        linked.push(newest.ok_or_else(|| set.wait_for(key, "to reach the cache in its newest version"))?);
    }
    Ok(linked)
}

async fn apply_and_prune(set: &ChildSet, topic: &Topic, wanted: Vec<Value>) -> Result<Vec<Arc<Object>>> {
    set.attempt.subscriptions.subscribe(&set.store, topic.clone());
    let (mut keys, mut applied, mut errors, returned) = (HashSet::new(), Vec::new(), Vec::new(), wanted.len());
    // Nothing is pruned unless the name of every wanted child is known.
    let mut is_complete = !set.attempt.state.lock().is_incomplete;
    for item in wanted {
        let child = match set.key_for(&item, |_| None) {
            Ok(key) if !keys.insert(key.clone()) => {
                Err(Error::permanent(format_args!("{} is returned twice", set.describe(&key))))
            }
            Ok(key) => apply(set, &key, item, MadeBy::Child, returned).await,
            Err(error) => {
                is_complete = false;
                Err(error)
            }
        };
        errors.extend(child.map(|child| applied.extend(child)).err());
    }
    let leftovers = set.store.read(topic).into_iter().filter(|child| is_complete && !keys.contains(&child.key));
    for child in set.ours(leftovers.collect())? {
        errors.extend(prune(set, &child).await.err());
    }
    first_of(errors).map(|()| applied)
}

/// A wait while the child is not ready, and a permanent error if it has failed.
fn check_ready(set: &ChildSet, child: &Object) -> Result<()> {
    let value = child.value()?;
    let usual = || set.attempt.context().cluster.check_ready(set.kind(), &child.key, &value);
    let Some(test) = &set.options.ready_when else { return usual() };
    match test
        .passes(&value)
        .map_err(|error| error.prefixed(format_args!("`ready` on {}", set.describe(&child.key))))?
    {
        true => Ok(()),
        false => usual().and(Err(set.wait_for(&child.key, "to pass the predicate of `ready`"))),
    }
}

/// A failure is reported before a wait, and one that is retried before a permanent one.
fn first_of(mut errors: Vec<Error>) -> Result<()> {
    errors.sort_by_key(|error| (error.is_wait(), error.is_permanent()));
    let more = errors.len().saturating_sub(1);
    match errors.into_iter().next() {
        None => Ok(()),
        Some(first) if more == 0 => Err(first),
        Some(first) => Err(Error::new(first.next, format_args!("{first} (and {more} more)"))),
    }
}
