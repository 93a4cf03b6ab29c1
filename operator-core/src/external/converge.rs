//! Brings the outside resources of one function in line with what it returns.
//!
//! Whatever may exist outside has an entry in the stored state. So a key is stored before `create`, and an entry goes
//! only after `delete`.

use super::{
    ids,
    inherit::{inherit, taken_import},
    resource::External,
    resync,
    set::ExternalSet,
};
use crate::{
    error::{Error, Next, Result},
    invoke::{attempt::Attempt, proposal::ChildAction},
    object::{
        changes::{FieldChange, changes},
        digest::{digest, fingerprint, to_value},
    },
    state::document::{ExternalResource, Purpose},
    text::listing,
};
use serde_json::Value;
use std::{collections::BTreeMap, sync::Arc};

/// Each takes room in the state and in an annotation.
const MAX_RESOURCES: usize = 200;
const MAX_NAME: usize = 253;

/// `imports` and `returned` are by name, which is empty for a function that returns one. `put_ids` stages its result.
pub(crate) async fn converge<T: External>(
    attempt: &Attempt,
    service: Arc<T::Service>,
    imports: impl FnOnce() -> Result<BTreeMap<String, T::Id>>,
    returned: impl Future<Output = Result<BTreeMap<String, T>>>,
    put_ids: impl FnOnce(BTreeMap<String, T::Id>),
) -> Result<()> {
    let set = &ExternalSet::<T>::new(attempt, service)?;
    if attempt.job.purpose == Purpose::Delete {
        inherit(set, &BTreeMap::new()).await?;
        return prune(set, &BTreeMap::new()).await;
    }
    let result = if attempt.job.prunes_all() {
        prune(set, &BTreeMap::new()).await
    } else {
        let imports = imports()?.into_iter().map(|(name, id)| Ok((name, ExternalSet::<T>::stored(&id)?)));
        let imports = imports.collect::<Result<_>>()?;
        inherit(set, &imports).await?;
        for (name, resource) in set.resources() {
            // The object may have come into scope since the claims were read.
            resource.id.iter().for_each(|id| drop(set.claim(id)));
            if resource.kept != set.options.keep || resource.going {
                set.set(&name, &ExternalResource { kept: set.options.keep, going: false, ..resource });
            }
        }
        async { keep_up(set, &returned.await?, &imports).await }.await
    };
    // After a failure too: those who follow the result must not go on with an id that is gone.
    let resources = set.resources();
    ids::stage(attempt, &resources);
    let typed =
        |(name, resource): (String, ExternalResource)| Some((name, ExternalSet::<T>::typed(&resource.id?).ok()?));
    put_ids(resources.into_iter().filter_map(typed).collect());
    result
}

async fn keep_up<T: External>(
    set: &ExternalSet<'_, T>,
    wanted: &BTreeMap<String, T>,
    imports: &BTreeMap<String, Value>,
) -> Result<()> {
    check_size(wanted)?;
    let is_resync = resync::is_due(set.attempt, set.options.resync) || set.is_preview();
    let mut errors = Vec::new();
    for (name, wanted) in wanted {
        if let Err(error) = converge_one(set, name, wanted, imports.get(name), is_resync).await {
            let is_throttled = matches!(error.next, Next::RetryAfter(_));
            errors.push(error.prefixed(set.label(name)));
            if is_throttled {
                break;
            }
        }
    }
    // One that has failed for good must not end the retries of the others.
    let urgency = |error: &Error| (error.is_permanent(), error.is_wait(), !matches!(error.next, Next::RetryAfter(_)));
    errors.into_iter().min_by_key(urgency).map_or(Ok(()), Err)?;
    if !set.attempt.state.lock().is_incomplete {
        prune(set, wanted).await?;
    }
    if !wanted.is_empty() {
        resync::schedule(set.attempt, set.options.resync, is_resync);
    }
    Ok(())
}

fn check_size<T>(wanted: &BTreeMap<String, T>) -> Result<()> {
    let (count, longest) = (wanted.len(), wanted.keys().map(String::len).max().unwrap_or_default());
    if count > MAX_RESOURCES || longest > MAX_NAME {
        return Err(Error::permanent(format_args!(
            "it returns {count} outside resources with names of up to {longest} bytes, and the limits are \
             {MAX_RESOURCES} and {MAX_NAME}. Spread them over several objects, or shorten the names"
        )));
    }
    Ok(())
}

async fn converge_one<T: External>(
    set: &ExternalSet<'_, T>,
    name: &str,
    wanted: &T,
    import: Option<&Value>,
    is_resync: bool,
) -> Result<()> {
    let wanted_digest = digest(&set.attempt.object.uid, &encode(wanted)?);
    if let Some(id) = import {
        take_over(set, name, id).await?;
    }
    if let Some(mut resource) = settle(set, name).await?
        && let Some(id) = resource.id.clone()
    {
        let is_unchanged = resource.digest == wanted_digest;
        if is_unchanged && !is_resync {
            return Ok(());
        }
        // If this attempt fails, the next reads again, also in another process.
        resource.digest.clear();
        let compared = compare(set, name, wanted, &resource, &id, is_unchanged).await;
        match compared.inspect_err(|_| set.set(name, &resource))? {
            Found::Yes => {
                set.set(name, &ExternalResource { digest: wanted_digest, ..resource });
                return Ok(());
            }
            Found::No if import.is_some() => {
                set.set(name, &resource);
                return Err(missing_import(&id));
            }
            Found::No if set.is_preview() => {}
            Found::No => {
                let lost = format!("{} {id} was deleted outside the cluster, so it is made anew", set.label(name));
                let message = set.attempt.redact_and_shorten(&lost);
                set.attempt.warn("ExternalLost", &format!("{}[{name}]", set.attempt.handler().id), &message);
                set.forget(name);
            }
        }
    }
    if set.is_preview() {
        set.propose(ChildAction::Create, name, Vec::new());
        return Ok(());
    }
    create(set, name, wanted, wanted_digest).await
}

fn encode<T: External>(value: &T) -> Result<Value> {
    to_value(value).map_err(|error| Error::permanent(format_args!("it cannot be serialised: {error}")))
}

enum Found {
    Yes,
    No,
}

/// Reads the resource, and updates it if it differs. `resource` is its entry without a digest.
async fn compare<T: External>(
    set: &ExternalSet<'_, T>,
    name: &str,
    wanted: &T,
    resource: &ExternalResource,
    id: &Value,
    is_unchanged: bool,
) -> Result<Found> {
    let Some(current) = set.look_twice(|| set.read(id)).await? else { return Ok(Found::No) };
    if current == *wanted {
        return Ok(Found::Yes);
    }
    let differences = changes(&encode(&current)?, &encode(wanted)?);
    if set.is_preview() {
        set.propose(ChildAction::Change, name, differences);
        return Ok(Found::Yes);
    }
    if !is_unchanged {
        // Or a crash after the update, and an edit back to the old value, would leave the new one in place.
        set.set(name, resource);
        set.attempt.flush().await?;
    }
    set.update(wanted, id).await?;
    match is_unchanged {
        true => {
            set.report("ExternalRepaired", name, id, &format!("differed in {}, and was put back", paths(&differences)))
        }
        false => tracing::info!("updated {} {id}", set.label(name)),
    }
    Ok(Found::Yes)
}

/// Without the values, which may be secret.
fn paths(differences: &[FieldChange]) -> String {
    let paths = listing(differences.iter().map(|change| &change.path).filter(|path| !path.is_empty()));
    if paths.is_empty() { "its value".into() } else { paths }
}

/// The resource's entry, after asking the service about a creation whose outcome is not known.
async fn settle<T: External>(set: &ExternalSet<'_, T>, name: &str) -> Result<Option<ExternalResource>> {
    let Some(mut resource) = set.get(name) else { return Ok(None) };
    if resource.id.is_none() && !set.is_preview() {
        resource.id = set.look_twice(|| set.find(&resource.key)).await?;
        record_made(set, name, &resource);
    }
    Ok(Some(resource))
}

fn record_made<T: External>(set: &ExternalSet<'_, T>, name: &str, resource: &ExternalResource) {
    // What our own key has made is ours, whatever another object says.
    resource.id.iter().for_each(|id| drop(set.claim(id)));
    set.set(name, resource);
}

async fn create<T: External>(set: &ExternalSet<'_, T>, name: &str, wanted: &T, digest: String) -> Result<()> {
    let mut resource = match set.get(name) {
        Some(resource) => resource,
        None => {
            let (attempt, count) = (set.attempt, set.read_record(|_, count| count).to_string());
            let key = fingerprint(&[&attempt.object.uid, &attempt.handler().id, "external", &count, name]);
            // The state may have been lost or rolled back since this very key was used.
            let resource =
                ExternalResource { id: set.find(&key).await?, key, kept: set.options.keep, ..Default::default() };
            record_made(set, name, &resource);
            resource
        }
    };
    if let Some(id) = &resource.id {
        if let Found::No = compare(set, name, wanted, &resource, id, false).await? {
            return Err(Error::retry(format_args!("`find` gives the id {id}, for which `read` finds nothing")));
        }
    } else {
        set.attempt.flush().await?;
        let id = resource.id.insert(set.create(wanted, &resource.key).await?);
        set.report("ExternalCreated", name, id, "was created");
    }
    record_made(set, name, &ExternalResource { digest, ..resource });
    Ok(())
}

/// Makes the resource that `import` names this object's.
async fn take_over<T: External>(set: &ExternalSet<'_, T>, name: &str, id: &Value) -> Result<()> {
    if let Some(own) = settle(set, name).await?.and_then(|resource| resource.id) {
        if own == *id {
            return Ok(());
        }
        if set.look_twice(|| set.read(&own)).await?.is_some() {
            return Err(Error::retry(format_args!(
                "`import` names {id}, but the object has {own} already, which would be left behind. Take the import \
                 back, or delete {own} first"
            )));
        }
    }
    let taken = |holder| taken_import(id, &holder);
    set.other_holder(id).map_or(Ok(()), |holder| Err(taken(holder)))?;
    set.read(id).await?.ok_or_else(|| missing_import(id))?;
    set.claim(id).map_err(taken)?;
    set.forget(name);
    set.set(name, &ExternalResource { id: Some(id.clone()), kept: set.options.keep, ..Default::default() });
    match set.is_preview() {
        true => set.propose(ChildAction::Adopt, name, Vec::new()),
        false => set.report("ExternalImported", name, id, "was imported"),
    }
    Ok(())
}

fn missing_import(id: &Value) -> Error {
    Error::retry(format_args!(
        "`import` names {id}, which does not exist. Correct it, or leave it out to get a new one"
    ))
}

/// Deletes all but the `wanted` resources, in the reverse of the order in which they are made.
async fn prune<T: External>(set: &ExternalSet<'_, T>, wanted: &BTreeMap<String, T>) -> Result<()> {
    for (name, resource) in set.resources().iter().rev() {
        if !wanted.contains_key(name) && !resource.kept && !set.options.keep {
            delete(set, name).await.map_err(|error| error.prefixed(set.label(name)))?;
        }
    }
    Ok(())
}

async fn delete<T: External>(set: &ExternalSet<'_, T>, name: &str) -> Result<()> {
    if set.is_preview() && !set.get(name).and_then(|resource| resource.id).is_some_and(|id| set.is_shared(&id)) {
        set.propose(ChildAction::Prune, name, Vec::new());
        return Ok(());
    }
    if let Some(resource) = settle(set, name).await?
        && let Some(id) = &resource.id
        && !set.is_shared(id)
    {
        if set.attempt.job.purpose != Purpose::Delete {
            // If it is returned again after a crash, it must not pass for being there.
            set.set(name, &ExternalResource { digest: String::new(), going: true, ..resource.clone() });
            set.attempt.flush().await?;
        }
        set.delete(id).await?;
        set.report("ExternalDeleted", name, id, "was deleted");
    }
    set.forget(name);
    Ok(())
}
