//! One run of a `#[child]`: calls the function, applies what it returns, prunes the rest, and waits for readiness.

use super::{
    apply::apply,
    decide::{has_marks_of, is_returned_by, is_terminating_unprotected},
    ownership::{MadeBy, Ownership},
    preview,
    prune::prune,
    returned::{Returned, WantedHasher},
    set::{ChildSet, Live},
};
use crate::{
    cache::subscribers::Topic,
    error::{Error, Next, Result},
    object::{cached::Object, json},
};
use futures::{StreamExt, stream};
use serde_json::Value;
use std::{collections::HashSet, num::NonZeroU64, sync::Arc};

/// Half of the requests that may be under way by default, so that one parent leaves room for others.
const PARALLEL_CHILDREN: usize = 32;

/// `function` is awaited only if it has to run.
pub(crate) async fn converge(
    set: &ChildSet,
    function: impl Future<Output = Result<Vec<Box<dyn Returned>>>>,
) -> Result<()> {
    let topic = Topic::children(&set.parent().label());
    let children = if set.attempt.job.prunes_all() {
        apply_and_prune(set, &topic, Vec::new()).await?
    } else if let Some(existing) = made_once(set, &topic)? {
        link_all(set, existing).await?
    } else {
        apply_and_prune(set, &topic, function.await?).await?
    };
    let is_awaited = set.options.ready == Some(true) && !set.is_preview();
    let awaited = children.iter().filter(|child| is_awaited && !child.checked.is_ready());
    let problems =
        awaited.filter_map(|child| check_ready(set, child).map(|()| child.checked.set_ready()).err()).collect();
    first_of(problems).map_err(|mut error| {
        if error.is_wait() {
            // A wait would otherwise drop the delay that the function asked for.
            error.next = Next::Wait(set.attempt.state.lock().again_after);
        }
        match set.rollout.as_ref().is_some_and(|request| request.is_changing()) {
            true => Error::new(error.next, format_args!("{error} (this counts against the rollout's budget)")),
            false => error,
        }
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
        if !is_linked && set.is_preview() {
            preview::link(set, key);
            continue;
        }
        let newest = if is_linked { Some(child.object.clone()) } else { set.link(&child, true, None).await? };
        linked.push(newest.ok_or_else(|| set.wait_for(key, "to reach the cache in its newest version"))?);
    }
    Ok(linked)
}

async fn apply_and_prune(set: &ChildSet, topic: &Topic, wanted: Vec<Box<dyn Returned>>) -> Result<Vec<Arc<Object>>> {
    set.attempt.subscriptions.subscribe(&set.store, topic.clone());
    let (mut keys, mut applied, mut applies, mut errors) =
        (HashSet::with_capacity(wanted.len()), vec![None; wanted.len()], Vec::new(), Vec::new());
    // Nothing is pruned unless the name of every wanted child is known.
    let (mut is_complete, returned) = (!set.attempt.state.lock().is_incomplete, wanted.len());
    let mut hasher = WantedHasher::new(&set.parent(), &set.attempt.handler().id, set.attempt.job.trigger);
    for (at, child) in wanted.into_iter().enumerate() {
        let hash = hasher.hash(&*child).filter(|_| !set.options.once);
        set.rollout.iter().zip(hash).for_each(|(request, hash)| request.note_wanted(hash.get()));
        let settled = hash.and_then(|hash| settled(set, &*child, hash));
        let value = if settled.is_some() { Value::Null } else { child.value()? };
        match settled.as_ref().map_or_else(|| set.key_for(&value, |_| None), |settled| Ok(settled.key.clone())) {
            Ok(key) if !keys.insert(key.clone()) => {
                errors.push(Error::permanent(format_args!("{} is returned twice", set.describe(&key))));
            }
            Ok(_) if settled.is_some() => applied[at] = settled,
            // Boxed, as the list would otherwise be made of large futures.
            Ok(key) => applies
                .push(Box::pin(async move { (at, apply(set, &key, value, MadeBy::Child, returned, hash).await) })),
            Err(error) => {
                is_complete = false;
                errors.push(error);
            }
        }
    }
    for (at, child) in side_by_side(applies).await {
        errors.extend(child.map(|child| applied[at] = child).err());
    }
    let leftovers = set.store.read(topic).into_iter().filter(|child| is_complete && !keys.contains(&child.key));
    let leftovers = set.ours(leftovers.collect())?;
    errors.extend(
        side_by_side(leftovers.iter().map(|child| prune(set, child)).collect())
            .await
            .into_iter()
            .filter_map(Result::err),
    );
    first_of(errors).map(|()| applied.into_iter().flatten().collect())
}

/// The cached child, if an earlier run has found that very version to be as `wanted`.
fn settled(set: &ChildSet, wanted: &dyn Returned, hash: NonZeroU64) -> Option<Arc<Object>> {
    let (namespace, name) = wanted.place().filter(|_| !set.kind().is_unresolved())?;
    let key =
        set.watched(set.parent().key(set.kind(), namespace, name.unwrap_or(set.attempt.object.key.name()))).ok()?;
    set.store.get(&key).filter(|child| child.checked.is_settled_for(hash) && set.is_tracked(&key))
}

/// The results are in the order of `work`.
async fn side_by_side<W: Future>(mut work: Vec<W>) -> Vec<W::Output> {
    match work.len() {
        0 => Vec::new(),
        1 => vec![work.remove(0).await],
        _ => stream::iter(work).buffered(PARALLEL_CHILDREN).collect().await,
    }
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
