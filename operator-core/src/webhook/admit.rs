//! The answer to one admission request.

use super::{
    admission::{Facts, Operation},
    bookkeeping::is_bookkeeping,
    description::{Admitter, Role},
    state::WebhookState,
};
use crate::{
    config::values::Values,
    error::{Error, Result, catch_panic, catch_panic_async},
    object::{json, kind::Typed, names::is_dns_label, secrets::Secrets},
    time,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::authentication::v1::UserInfo;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use std::sync::Arc;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Request {
    pub(super) uid: String,
    operation: String,
    #[serde(default)]
    name: String,
    #[serde(default)]
    namespace: String,
    #[serde(default)]
    sub_resource: String,
    #[serde(default)]
    user_info: UserInfo,
    #[serde(default)]
    dry_run: bool,
    #[serde(default)]
    object: Value,
    #[serde(default)]
    old_object: Value,
    #[serde(default)]
    options: Value,
}

pub(super) fn review(response: Value) -> Value {
    json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})
}

pub(super) fn denial(uid: &str, message: &str) -> Value {
    // With 422 and the reason `Invalid`, kubectl would look for causes and hide the message.
    json!({"uid": uid, "allowed": false, "status": {"code": 403, "reason": "Forbidden", "message": message}})
}

pub(super) async fn admit(state: &WebhookState, admitter: &Admitter, request: &Request) -> Value {
    let mut response = json!({"uid": request.uid, "allowed": true});
    let operation = Operation::parse(&request.operation).filter(|operation| admitter.operations.contains(operation));
    let Some(operation) = operation.filter(|_| request.sub_resource == admitter.subresource) else { return response };
    let (user, is_dry_run) = (request.user_info.clone(), request.dry_run);
    let facts = Arc::new(Facts { operation, user, is_dry_run, warnings: Mutex::default() });

    // Just before the API server gives up, so that the user learns why.
    let verdict =
        tokio::time::timeout(admitter.timeout.mul_f32(0.9), record_failure(state, admitter, request, &facts)).await;
    let verdict = verdict.unwrap_or_else(|_| {
        let message = format!("{} gave no answer within {}", admitter.origin.id, time::show(admitter.timeout));
        if !admitter.ignores_failures {
            return Err(Error::retry(format_args!("{message}; try again")));
        }
        facts.warnings.lock().push(format!("{message}, and was skipped"));
        Ok(None)
    });

    let (origin, is_sensitive) = (&admitter.origin, state.catalog.is_sensitive(&admitter.origin.kind));
    let fit_to_show = |text: String| {
        let secrets = [&request.object, &request.old_object].into_iter().filter(|_| is_sensitive);
        Secrets::of(secrets).redact_and_shorten(text)
    };
    match verdict {
        Ok(None) => {}
        Ok(Some(patch)) => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD.encode(patch).into();
        }
        Err(error) => {
            let message = fit_to_show(error.to_string());
            let (kind, namespace, name) = (origin.kind.name(), &request.namespace, &request.name);
            tracing::info!(webhook = origin.id, kind, namespace, name, "denied: {message}");
            response = denial(&request.uid, &message);
        }
    }
    // A warning travels in a header, and the API server drops one with a control character.
    let on_one_line = |warning: String| fit_to_show(warning).replace(char::is_control, " ");
    response["warnings"] = std::mem::take(&mut *facts.warnings.lock()).into_iter().map(on_one_line).collect();
    response
}

/// `Ok` allows the request, with a JSON Patch if there is one.
async fn record_failure(
    state: &WebhookState,
    admitter: &Admitter,
    request: &Request,
    facts: &Arc<Facts>,
) -> Result<Option<String>> {
    let (catalog, kind, old) = (&state.catalog, &admitter.origin.kind, &request.old_object);
    let object = if facts.operation == Operation::Delete { old } else { &request.object };
    let owned = catalog.owned(kind);
    let default_status = owned.map_or(&Value::Null, |owned| &owned.default_status);
    if facts.operation == Operation::Update
        && (is_bookkeeping(old, object, &catalog.names, default_status) || is_cleanup(state, request).await)
    {
        return Ok(None);
    }
    // The old object counts for a validator, or removing a label would be a way around it.
    let has_old = admitter.role == Role::Validate && facts.operation == Operation::Update;
    let is_selected = |candidate: &&Value| {
        let (filter, metadata) = (&admitter.filter, &candidate["metadata"]);
        filter.labels.matches(&metadata["labels"]) && filter.annotations.matches(&metadata["annotations"])
    };
    let selected: Vec<_> = [object].into_iter().chain(has_old.then_some(old)).filter(is_selected).collect();
    if selected.is_empty() || kind.namespaced && !serves(state, &request.namespace).await {
        return Ok(None);
    }
    let decode = |value: &Value| {
        let shown = owned.and_then(|owned| owned.without_unwritten(value));
        catch_panic(|| Ok((admitter.decoder.decode)(shown.as_ref().unwrap_or(value))))
    };
    let typed = match decode(object)? {
        Ok(typed) => typed,
        Err(_) if facts.operation == Operation::Delete => return Ok(None),
        Err(mismatch) => return Err(Error::permanent(mismatch.describe(catalog.is_sensitive(kind)))),
    };
    let mut global = state.global(&admitter.origin.needs).await?;
    global.namespace = kind.namespaced.then(|| request.namespace.clone());
    if !passes(admitter, selected.into_iter().filter_map(|candidate| decode(candidate).ok()?.ok()), &global.states)? {
        return Ok(None);
    }
    let typed_old = if old.is_null() { None } else { decode(old)?.ok() };
    let edit =
        catch_panic_async(async { (admitter.function)(typed, typed_old, facts.clone(), &global)?.await }).await?;
    edit.map_or(Ok(None), |(before, after)| patch(object, &before, &after))
}

/// Whether it is a delete handler's write. Anyone can claim our field manager, so the user must be ours too.
async fn is_cleanup(state: &WebhookState, request: &Request) -> bool {
    !request.old_object["metadata"]["deletionTimestamp"].is_null()
        && request.options["fieldManager"] == state.catalog.names.operator
        && state.own_user().await.is_some_and(|own| Some(own) == request.user_info.username.as_ref())
}

fn passes(admitter: &Admitter, candidates: impl Iterator<Item = Typed>, states: &Values) -> Result<bool> {
    let Some(when) = &admitter.filter.when else { return Ok(true) };
    catch_panic(|| {
        for typed in candidates {
            if when(&*typed, states)? {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

async fn serves(state: &WebhookState, namespace: &str) -> bool {
    let scope = &state.catalog.scope;
    if scope.labels.is_empty() || !scope.admits_name(namespace) {
        return scope.admits_name(namespace);
    }
    // Not from a cache, which would let the first objects of a new namespace pass unseen. In doubt, the API server's
    // choice to ask us stands.
    let url = format!("/api/v1/namespaces/{namespace}");
    let found = async || state.connection.get::<Value>(&url).await.ok();
    is_dns_label(namespace) && found().await.is_none_or(|found| scope.labels.matches(&found["metadata"]["labels"]))
}

/// The patch that does to `raw` what a mutator did to its Rust value.
fn patch(raw: &Value, before: &Value, after: &Value) -> Result<Option<String>> {
    let mut edited = raw.clone();
    for edit in json::typed_edit(raw, before, after) {
        json::set(&mut edited, &edit.path, edit.new);
    }
    let patch = json_patch::diff(raw, &edited);
    Ok(if patch.0.is_empty() { None } else { Some(serde_json::to_string(&patch)?) })
}
