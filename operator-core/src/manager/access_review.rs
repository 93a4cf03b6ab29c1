//! Asks the server at start-up whether the operator has its rights, so that a missing one is named before it is missed.

use super::rbac::Grant;
use crate::{
    client::{connection::Connection, error::ApiError},
    text::listing,
};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use std::{collections::BTreeSet, sync::Arc};

/// It only reports: the rights may come a moment later, and what does not need them works meanwhile.
pub(super) async fn report_missing_permissions(connection: Arc<Connection>, grants: BTreeSet<Grant>) {
    match missing_permissions(&connection, grants).await {
        Ok(missing) if missing.is_empty() => {}
        Ok(missing) => tracing::error!(
            "the operator lacks these rights: {}. Apply the output of its `rbac` command",
            listing(missing)
        ),
        Err(error) => tracing::debug!("cannot check the operator's rights: {error}"),
    }
}

/// Those of `grants` that the server does not give, in words.
pub(crate) async fn missing_permissions(
    connection: &Connection,
    grants: BTreeSet<Grant>,
) -> Result<Vec<String>, ApiError> {
    let any = || "*".to_owned();
    if is_allowed(connection, &Grant { namespace: None, group: any(), resource: any(), name: None, verb: any() })
        .await?
    {
        return Ok(Vec::new());
    }
    let review = |grant| async move { Ok::<_, ApiError>((!is_allowed(connection, &grant).await?).then_some(grant)) };
    let reviewed: Vec<_> = stream::iter(grants).map(review).buffered(4).try_collect().await?;
    Ok(reviewed.into_iter().flatten().map(describe).collect())
}

async fn is_allowed(connection: &Connection, grant: &Grant) -> Result<bool, ApiError> {
    let (resource, subresource) = grant.resource.split_once('/').unwrap_or((&grant.resource, ""));
    let attributes = json!({
        "namespace": grant.namespace, "group": grant.group, "resource": resource, "subresource": subresource,
        "name": grant.name, "verb": grant.verb,
    });
    let review = json!({"spec": {"resourceAttributes": attributes}}).to_string();
    let request = kube::core::Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
        .create(&Default::default(), review.into())?;
    let answer: Value = connection.send(request).await?.json()?;
    Ok(answer["status"]["allowed"] == true)
}

pub(crate) fn describe(grant: Grant) -> String {
    let (resource, subresource) = grant.resource.split_at(grant.resource.find('/').unwrap_or(grant.resource.len()));
    let group = if grant.group.is_empty() { String::new() } else { format!(".{}", grant.group) };
    let name = grant.name.map(|name| format!(" named {name}")).unwrap_or_default();
    let place = grant.namespace.map(|namespace| format!(" in {namespace}")).unwrap_or_default();
    format!("{} {resource}{group}{subresource}{name}{place}", grant.verb)
}
