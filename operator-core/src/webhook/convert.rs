//! The answer to one conversion request, and what survives a conversion.

use super::{description::Converter, fragment, state::WebhookState, versions::Versions};
use crate::{
    error::{Error, Result, catch_panic_async},
    object::{bookkeeping::state_fields, cached::Key, json, names::is_sdk_key},
    text::{MESSAGE_LIMIT, shorten},
};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Deserialize)]
pub(super) struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Value>,
}

impl Versions {
    pub(super) async fn review(&self, state: &WebhookState, request: Request) -> Value {
        let mut response = json!({"uid": request.uid, "result": {"status": "Success"}});
        let mut converted = Vec::new();
        for object in request.objects {
            let key = Key::new(object["metadata"]["namespace"].as_str(), json::text(&object["metadata"]["name"]));
            match self.convert(state, object, &request.desired).await {
                Ok(object) => converted.push(object),
                Err(error) => {
                    let message = format!("cannot convert {key} to {}: {error}", request.desired);
                    let message = shorten(&message, MESSAGE_LIMIT);
                    tracing::warn!(kind = self.id, "{message}");
                    response["result"] = json!({"status": "Failure", "message": message});
                    converted.clear();
                    break;
                }
            }
        }
        response["convertedObjects"] = converted.into();
        let mut review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"});
        review["response"] = response;
        review
    }

    async fn convert(&self, state: &WebhookState, mut object: Value, desired: &str) -> Result<Value> {
        if !fragment::may_be(&object) {
            return self.follow_route(state, object, desired).await;
        }
        let version = json::text(&object["apiVersion"]).rsplit('/').next();
        let entry = json::items(&self.entries).iter().find(|entry| entry["name"].as_str() == version);
        let mut whole = object.clone();
        let is_fragment =
            entry.is_some_and(|entry| fragment::complete(&mut whole, &entry["schema"]["openAPIV3Schema"]));
        match self.follow_route(state, whole, desired).await {
            // A converter may well refuse a value that we made up.
            Err(_) if is_fragment => {
                json::set(&mut object, &["apiVersion"], Some(desired.into()));
                Ok(object)
            }
            converted => converted,
        }
    }

    async fn follow_route(&self, state: &WebhookState, mut object: Value, desired: &str) -> Result<Value> {
        let route = self.route(json::text(&object["apiVersion"]), desired).ok_or_else(|| {
            Error::permanent("this build of the operator lacks one of the versions; deploy the one that made the CRD")
        })?;
        for converter in route {
            let unwritten =
                state.catalog.owned(&converter.origin.kind).and_then(|owned| owned.without_unwritten(&object));
            let is_unwritten = unwritten.is_some();
            object = unwritten.unwrap_or(object);
            let (origin, is_sensitive) = (&converter.origin, state.catalog.is_sensitive(&converter.to));
            let global = state.global(&origin.needs).await?;
            let converted =
                catch_panic_async(async { (converter.function)(&object, is_sensitive, &global)?.await }).await;
            let mut converted = converted.map_err(|error| error.prefixed(&origin.id))?;
            json::set(&mut converted, &["apiVersion"], Some(converter.to.resource.api_version.as_str().into()));
            json::set(&mut converted, &["kind"], Some(converter.to.name().into()));
            keep_metadata(&object, &mut converted);
            self.keep_status(&object["status"], &mut converted, converter, &state.catalog.names.operator);
            if let Some(owned) = state.catalog.owned(&converter.to).filter(|_| is_unwritten) {
                json::set(&mut converted, &["status"], Some(owned.unwritten_status.clone()));
            }
            object = converted;
        }
        Ok(object)
    }

    fn keep_status(&self, old: &Value, converted: &mut Value, converter: &Converter, operator: &str) {
        if !old.is_object() {
            return;
        }
        // A converter that only cares for the spec must not cost the object its status.
        if converted["status"].is_null() {
            json::set(converted, &["status"], Some(old.clone()));
            if (converter.result.decode)(converted).is_err() {
                json::set(converted, &["status"], None);
            }
        }
        let mut status = converted["status"].clone();
        let kept = self.results.iter().chain(state_fields(old)).map(String::as_str);
        let conditions = json::items(&old["conditions"]).iter().all(Value::is_object).then_some("conditions");
        for field in kept.chain([operator, "observedGeneration"]).chain(conditions) {
            if let Some(value) = json::get(old, &[field]) {
                json::set(&mut status, &[field], Some(value.clone()));
            }
        }
        if let Some(required) = self.required_status.get(&converter.to.resource.api_version) {
            json::fill(&mut status, required);
        }
        json::set(converted, &["status"], Some(status).filter(Value::is_object));
    }
}

/// A converter can set labels and annotations, and remove one by making it empty. Leaving one out changes nothing.
fn keep_metadata(old: &Value, converted: &mut Value) {
    let mut metadata = old["metadata"].clone();
    for map in ["labels", "annotations"] {
        for (key, value) in json::members(&converted["metadata"][map]).filter(|(key, _)| !is_sdk_key(key)) {
            if old["metadata"][map][key] != *value {
                json::set(&mut metadata, &[map, key], Some(value.clone()).filter(|value| value != ""));
            }
        }
    }
    json::set(converted, &["metadata"], Some(metadata));
}
