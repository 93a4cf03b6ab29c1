//! The end of a run: deletes the scenario's objects, and looks for what stays.

use super::{
    compare::{describe_path, differences},
    fake::is_fake,
    finding::{Finding, Problem},
    setup::Given,
    snapshot::{Snapshot, Stored},
    trial::{Halt, Patience, Trial},
};
use crate::{
    client::{connection::Connection, error::ApiError},
    error::{OperatorError, fatal},
    object::{conditions::Health, json, metadata::is_terminating},
    testing::polling::Polling,
};
use http::{Method, Request, header};
use serde_json::{Value, json};
use std::{collections::BTreeSet, time::Duration};

pub(super) enum Deletion {
    Clean,
    /// A handler waits, perhaps for something that the scenario does not delete.
    Waits(Finding),
    Faulty(Finding),
}

/// `start` is from before the first object was applied.
pub(super) async fn delete(
    trial: &mut Trial<'_>,
    objects: &[&Given],
    start: &Snapshot,
    patience: Patience,
) -> Result<Deletion, Halt> {
    let (admin, mut stored) = (&trial.setup.admin, trial.stored().await?);
    for object in objects.iter().rev() {
        let key = object.key(&trial.home);
        if trial.test.monitor().and_then(|monitor| monitor.serves(&object.kind, &key)) == Some(true) {
            request_deletion(admin, &format!("{}/{}", object.kind.url(key.namespace()), key.name())).await?;
        }
    }
    // The garbage collector may not run, and nothing says when it is done.
    let mut known = BTreeSet::new();
    loop {
        known.extend(uids(&stored));
        trial.settle(patience).await?;
        stored = trial.stored().await?;
        let (live, urls) = (uids(&stored), trial.urls(&trial.activity()));
        let is_gone =
            |owner: &Value| known.contains(json::text(&owner["uid"])) && !live.contains(json::text(&owner["uid"]));
        let is_garbage = |object: &Value| {
            !is_terminating(object) && !owners(object).is_empty() && owners(object).iter().all(is_gone)
        };
        let garbage: Vec<_> =
            stored.iter().filter(|(_, object)| is_garbage(object)).filter_map(|(id, _)| urls.get(id)).collect();
        if garbage.is_empty() {
            break;
        }
        for url in garbage {
            request_deletion(admin, url).await?;
        }
    }

    let is_ours = |finalizer: &Value| *finalizer == admin.names.finalizer || *finalizer == admin.names.protection;
    let is_held =
        |object: &Value| is_terminating(object) && json::items(&object["metadata"]["finalizers"]).iter().any(is_ours);
    let held: Vec<_> = stored
        .iter()
        .filter(|(_, object)| is_held(object))
        .map(|(id, _)| format!("{} stays", describe_path(id)))
        .collect();
    if held.is_empty() {
        return Ok(leftovers(trial, stored, start)?.map_or(Deletion::Clean, Deletion::Faulty));
    }
    let (handlers, why) =
        trial.unfinished().await.map(|finding| (finding.handlers, finding.details)).unwrap_or_default();
    let finding = Finding { problem: Problem::StuckDeletion, handlers, details: [held, why].concat() };
    let worst =
        trial.test.monitor().and_then(|monitor| monitor.unhealthy().into_iter().map(|(_, _, health)| health).max());
    Ok(if worst == Some(Health::Waiting) { Deletion::Waits(finding) } else { Deletion::Faulty(finding) })
}

fn leftovers(trial: &Trial<'_>, mut stored: Stored, start: &Snapshot) -> Result<Option<Finding>, OperatorError> {
    let (setup, touches) = (trial.setup, trial.touches());
    stored.retain(|id, object| {
        let is_kept = setup.kept.iter().any(|field| field.covers(json::text(&object["kind"]), &[]))
            || object["metadata"]["annotations"][&setup.admin.names.keep].is_string();
        !is_kept && !trial.applied.contains_key(id) && owners(object).is_empty() && !is_terminating(object)
    });
    let mut masked = setup.masked(&touches);
    masked.extend(setup.kept.iter().map(|field| field.keys.clone()).filter(|keys| !keys.is_empty()));
    masked.extend(touches.0.iter().filter(|(_, handler)| setup.keeps_external(handler)).map(|(path, _)| path.clone()));
    let mut left = differences(&[&start.state], &trial.snapshot_of(&stored)?.state, &masked);
    // Of the objects that a start-up handler has made, only the existence counts.
    left.retain(|difference| {
        !difference.found.is_null() && (difference.path.len() <= 2 || is_fake(&difference.path[0]))
    });
    Ok(Finding::of(Problem::Leftover, &left, &touches, setup))
}

fn owners(object: &Value) -> &[Value] {
    json::items(&object["metadata"]["ownerReferences"])
}

fn uids(stored: &Stored) -> BTreeSet<String> {
    stored.values().map(|object| json::text(&object["metadata"]["uid"]).to_owned()).collect()
}

async fn request_deletion(admin: &Connection, url: &str) -> Result<(), OperatorError> {
    match send(admin, Method::DELETE, url, json!({"propagationPolicy": "Background"})).await {
        Err(error) if !error.is(404) => Err(fatal!("cannot delete {url}: {error}")),
        _ => Ok(()),
    }
}

/// Removes objects whatever holds them, so that the next run does not meet them.
pub(super) async fn purge(admin: &Connection, urls: impl IntoIterator<Item = String>) -> Result<(), OperatorError> {
    for url in urls {
        let mut polling = Polling::within(Duration::from_secs(30));
        loop {
            let round = async {
                send(admin, Method::DELETE, &url, json!({"propagationPolicy": "Background"})).await?;
                let object = send(admin, Method::PATCH, &url, json!({"metadata": {"finalizers": null}})).await?;
                if object["kind"] == "Namespace" {
                    send(admin, Method::PUT, &format!("{url}/finalize"), json!({"metadata": object["metadata"]}))
                        .await?;
                }
                Ok::<_, ApiError>(())
            };
            match round.await {
                // The server keeps its own namespaces.
                Err(error) if error.is(404) || error.is(403) => break,
                _ if polling.again().await => {}
                last => {
                    return Err(fatal!(
                        "cannot remove {url} for the next run{}",
                        last.err().map(|error| format!(": {error}")).unwrap_or_default()
                    ));
                }
            }
        }
    }
    Ok(())
}

async fn send(admin: &Connection, method: Method, url: &str, body: Value) -> Result<Value, ApiError> {
    let format = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
    let request =
        Request::builder().method(method).uri(url).header(header::CONTENT_TYPE, format).body(body.to_string().into());
    Ok(serde_json::from_slice(&admin.send(request.map_err(kube::core::request::Error::BuildRequest)?).await?.body)?)
}
