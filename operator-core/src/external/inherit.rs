//! The ids that an object brings along: a restored one keeps its resources, and a copy gets its own.

use super::{ids::Ids, resource::External, set::ExternalSet};
use crate::{
    error::{Error, Result},
    object::{cached::Key, names::is_path_segment},
    state::{
        document::{ExternalResource, Purpose},
        restore::{is_marked, is_restored},
    },
};
use serde_json::Value;
use std::collections::BTreeMap;

/// Does nothing for a function that has a record of any resource. `imports` are left to the option that names them.
pub(super) async fn inherit<T: External>(set: &ExternalSet<'_, T>, imports: &BTreeMap<String, Value>) -> Result<()> {
    let (attempt, config) = (set.attempt, &set.attempt.context().config);
    if set.read_record(|resources, _| !resources.is_empty()) {
        return Ok(());
    }
    let Some(ids) = Ids::on(config, attempt.handler(), &attempt.view.object) else { return Ok(()) };
    // An object that is going leaves alone what it cannot prove to be its own.
    let is_going = attempt.job.purpose == Purpose::Delete;
    let original = match original(set, &ids).await {
        Err(_) if is_going => return Ok(()),
        original => original?,
    };
    if let Some(id) = imports.values().find(|id| original.as_ref().is_some_and(|original| original.has(id))) {
        return Err(taken_import(id, &ids.home()));
    }
    let mut inherited = Vec::new();
    for (name, (key, id)) in ids.resources.iter().filter(|(name, (_, id))| imports.get(*name) != Some(id)) {
        let at_home = original.as_ref().filter(|original| original.has(id)).map(|_| ids.home());
        match at_home.or_else(|| set.other_holder(id)) {
            Some(holder) => report_copy(set, name, id, &holder),
            None => match proof(set, &ids, key, id).await.map_err(|error| error.prefixed(set.label(name)))? {
                Proof::Ours => inherited.push((name, key, id)),
                Proof::Lacking(doubt) if !is_going => return Err(Error::retry(doubt).prefixed(set.label(name))),
                Proof::Lacking(_) | Proof::Gone => {}
            },
        }
    }
    // All at once, as this runs again only while there is no record.
    for (name, key, id) in inherited {
        match set.claim(id) {
            Ok(()) => set.set(name, &ExternalResource { key: key.clone(), id: Some(id.clone()), ..Default::default() }),
            Err(holder) => report_copy(set, name, id, &holder),
        }
    }
    Ok(())
}

pub(super) fn taken_import(id: &Value, holder: &Key) -> Error {
    Error::retry(format_args!("`import` names {id}, which belongs to {holder}. Name another"))
}

fn report_copy<T: External>(set: &ExternalSet<'_, T>, name: &str, id: &Value, holder: &Key) {
    if !set.is_preview() {
        set.report("ExternalNotShared", name, id, &format!("belongs to {holder}, so this copy does not get it"));
    }
}

/// The ids on the object that they were made for, if that is another one and exists. It may be outside our cache.
async fn original<T: External>(set: &ExternalSet<'_, T>, ids: &Ids) -> Result<Option<Ids>> {
    let (attempt, context, home) = (set.attempt, set.attempt.context(), ids.home());
    let is_name = home.namespace().into_iter().chain([home.name()]).all(is_path_segment);
    if home == attempt.object.key || !is_name {
        return Ok(None);
    }
    let names = &context.config.names;
    match context.cluster.objects(&context.store.kind).get(&home).await {
        Ok(found) => Ok(found.and_then(|found| Ids::on(&context.config, attempt.handler(), &found.value().ok()?))),
        Err(error) if error.is(403) && is_marked(&attempt.view.object, names) => Ok(None),
        Err(error) => Err(Error::retry(format_args!(
            "it has the ids of {home}, and whether that still exists cannot be seen: {error}. If it is gone, set the \
             annotation {}=true. For resources of its own, remove the annotation {}",
            names.restored, names.external
        ))),
    }
}

enum Proof {
    Ours,
    Gone,
    /// It may be someone else's, for this reason.
    Lacking(String),
}

/// For a resource that no other object here has.
async fn proof<T: External>(set: &ExternalSet<'_, T>, ids: &Ids, key: &str, id: &Value) -> Result<Proof> {
    let (attempt, names) = (set.attempt, &set.attempt.context().config.names);
    if set.read(id).await?.is_none() {
        return Ok(Proof::Gone);
    }
    let own_cure = format!("For a resource of its own, remove the annotation {}", names.external);
    // The original may be alive in another cluster.
    if *ids.uid != *attempt.object.uid && !is_restored(&attempt.view.object, names) {
        return Ok(Proof::Lacking(format!(
            "the object has the id {id} of another, which is not in this cluster. If it takes that one's place, set \
             the annotation {}=true. {own_cure}",
            names.restored
        )));
    }
    // Whoever can edit the object can write any id into the annotation.
    if key.is_empty() || !set.is_preview() && set.find(key).await?.as_ref() != Some(id) {
        return Ok(Proof::Lacking(format!(
            "the object has the id {id}, but `find` does not confirm that this operator made it. To take it over, \
             name it by `import`. {own_cure}"
        )));
    }
    Ok(Proof::Ours)
}
