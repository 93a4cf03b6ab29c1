//! Webhooks on a local control plane, for `dev` and the test kit: knowing that they are in force, and removing them.

use super::{
    catalog::Catalog,
    configuration::{ECHO, echo_labels},
    remote::Remote,
};
use crate::{
    client::{connection::Connection, error::ApiError},
    error::{OperatorError, fatal},
};
use kube::core::{
    Request,
    params::{DeleteParams, Patch, PatchParams, PostParams},
};
use serde_json::json;
use std::time::Duration;
use tokio::time::{Instant, sleep};

const EFFECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The API server takes a moment to follow a configuration, and a write in that moment would pass unseen.
pub(crate) async fn until_in_effect(
    catalog: &Catalog,
    connection: &Connection,
    wanted: bool,
) -> Result<(), OperatorError> {
    let maps = Request::new(format!("/api/v1/namespaces/{}/configmaps", &connection.default_namespace()));
    let (began, params) = (Instant::now(), PostParams { dry_run: true, field_manager: None });
    for role in catalog.roles() {
        let map = json!({"metadata": {"generateName": "echo-", "labels": echo_labels(catalog, role)}});
        loop {
            let sent = async { connection.send(maps.create(&params, map.to_string().into())?).await };
            let answer = sent.await.err().map(|error| error.to_string());
            if answer.as_ref().map_or(!wanted, |refusal| wanted && refusal.contains(ECHO)) {
                break;
            } else if began.elapsed() > EFFECT_TIMEOUT {
                return Err(fatal!(
                    "the API server does not follow the webhook configuration ({}). If it runs on another machine, \
                     give the operator a `webhook_url` that it can reach",
                    answer.as_deref().unwrap_or("it calls nobody")
                ));
            }
            sleep(Duration::from_millis(10)).await;
        }
    }
    Ok(())
}

pub(crate) async fn remove_configurations(catalog: &Catalog, connection: &Connection) -> Result<(), ApiError> {
    for role in catalog.roles() {
        let remote = Remote::configuration(role, catalog.configuration_name());
        let request = Request::new(remote.collection).delete(&remote.name, &DeleteParams::default())?;
        connection.send(request).await.map(drop).or_else(|error| if error.is(404) { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// A kind that cannot be listed would hold up the garbage collector for everyone.
pub(crate) async fn remove_conversions(catalog: &Catalog, connection: &Connection) -> Result<(), ApiError> {
    let patch = Patch::Merge(json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}));
    for remote in converted_crds(catalog).map(Remote::crd) {
        connection.send(Request::new(remote.collection).patch(&remote.name, &PatchParams::default(), &patch)?).await?;
    }
    Ok(())
}

/// Their names, sorted.
pub(crate) fn converted_crds(catalog: &Catalog) -> impl Iterator<Item = String> {
    catalog.conversions.iter().map(|versions| versions.id.clone())
}
