//! Conversion between the versions of a kind: the way from one to another, and what survives it.

use super::{catalog::Setting, fragment, site::Site, spec::Converter};
use crate::{
    crd::{self, Crd},
    model::{
        document,
        error::{Error, OperatorError, Result, caught, fatal},
        json,
        kind::KindRef,
        names::is_sdk_key,
        object::Key,
        spec::Spec,
        text::{MESSAGE_LIMIT, shorten},
    },
};
use serde::Deserialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, VecDeque};

#[derive(Deserialize)]
pub(super) struct Request {
    uid: String,
    #[serde(rename = "desiredAPIVersion")]
    desired: String,
    objects: Vec<Value>,
}

/// One kind's versions, and the converters between them.
pub(super) struct Versions {
    /// The name of the CRD.
    pub(super) id: String,
    pub(super) converters: Vec<Converter>,
    /// By `apiVersion`, the fields that its status must have.
    required_status: BTreeMap<String, Value>,
    /// The entries of the CRD.
    entries: Value,
    /// The handlers whose results are in the status under their ids.
    results: Vec<String>,
}

impl Versions {
    pub(super) fn arrange(mut converters: Vec<Converter>, setting: &Setting<'_>) -> Result<Vec<Self>, OperatorError> {
        converters.sort_by_key(|converter| converter.origin.kind.id());
        let kinds = converters.chunk_by(|a, b| a.origin.kind.id() == b.origin.kind.id());
        kinds.map(|converters| Self::new(converters, setting)).collect()
    }

    fn new(converters: &[Converter], setting: &Setting<'_>) -> Result<Self, OperatorError> {
        let id = converters[0].origin.kind.id();
        let crds: Vec<_> = setting.crds.iter().filter(|crd| crd.kind.id() == id).cloned().collect();
        for (at, Converter { origin, to, .. }) in converters.iter().enumerate() {
            let is_foreign = |kind: &&KindRef| crds.iter().all(|crd| crd.kind.resource != kind.resource);
            let is_twin = |other: &&Converter| other.origin.kind == origin.kind && other.to == *to;
            if to.id() != id || *to == origin.kind {
                return Err(origin.error("it must take one version of a kind, and return another of the same kind"));
            } else if let Some(foreign) = [&origin.kind, to].into_iter().find(is_foreign) {
                let version = &foreign.resource.version;
                return Err(origin.error(format!("this operator does not own {version} of {id}. Put #[crd] on it")));
            } else if let Some(twin) = converters[..at].iter().find(is_twin) {
                let (other, source) = (&twin.origin.id, twin.origin.source);
                return Err(origin.error(format!("{other} ({source}) converts in the same direction. Keep one")));
            } else if !origin.needs.caches.is_empty() || !origin.needs.indexes.is_empty() {
                return Err(origin.error("watches wait for conversion, so it cannot read a cache or an index"));
            }
        }
        let required = |crd: &Crd| Ok((crd.kind.resource.api_version.clone(), crd.owned()?.required_status));
        let stores_result =
            |spec: &&&Spec| spec.result_schema.is_some() && spec.kind.as_ref().is_some_and(|kind| kind.id() == id);
        let definition = Value::from(crd::definitions(&crds, &setting.names.operator, &setting.handlers)?);
        let versions = Self {
            converters: converters.to_vec(),
            required_status: crds.iter().map(required).collect::<Result<_, OperatorError>>()?,
            entries: definition[0]["spec"]["versions"].clone(),
            results: setting.handlers.iter().filter(stores_result).map(|spec| spec.id.clone()).collect(),
            id,
        };
        let resources = || crds.iter().map(|crd| &crd.kind.resource);
        let mut pairs = resources().flat_map(|from| resources().map(move |to| (from, to)));
        match pairs.find(|(from, to)| versions.route(&from.api_version, &to.api_version).is_none()) {
            None => Ok(versions),
            Some((from, to)) => Err(fatal!(
                "nothing converts {} from {from} to {to}. Add `#[convert] fn …(old: &{from}::{kind}) -> {to}::{kind}`",
                versions.id,
                kind = from.kind,
                from = from.version,
                to = to.version,
            )),
        }
    }

    pub(super) fn path(&self) -> String {
        format!("/convert/{}", self.id)
    }

    /// The fewest converters that lead from one `apiVersion` to another.
    fn route(&self, from: &str, to: &str) -> Option<Vec<&Converter>> {
        let (mut reached, mut next) = (vec![from], VecDeque::from([(from, Vec::new())]));
        while let Some((at, way)) = next.pop_front() {
            if at == to {
                return Some(way);
            }
            for converter in self.converters.iter().filter(|converter| converter.origin.kind.resource.api_version == at)
            {
                let target = converter.to.resource.api_version.as_str();
                if !reached.contains(&target) {
                    reached.push(target);
                    next.push_back((target, [&way[..], &[converter]].concat()));
                }
            }
        }
        None
    }

    pub(super) async fn review(&self, site: &Site, request: Request) -> Value {
        let mut response = json!({"uid": request.uid, "result": {"status": "Success"}});
        let mut converted = Vec::new();
        for object in request.objects {
            let key = Key::new(object["metadata"]["namespace"].as_str(), json::text(&object["metadata"]["name"]));
            match self.convert(site, object, &request.desired).await {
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

    async fn convert(&self, site: &Site, mut object: Value, desired: &str) -> Result<Value> {
        if !fragment::may_be(&object) {
            return self.follow_route(site, object, desired).await;
        }
        let version = json::text(&object["apiVersion"]).rsplit('/').next();
        let entry = json::items(&self.entries).iter().find(|entry| entry["name"].as_str() == version);
        let mut whole = object.clone();
        let is_fragment =
            entry.is_some_and(|entry| fragment::complete(&mut whole, &entry["schema"]["openAPIV3Schema"]));
        match self.follow_route(site, whole, desired).await {
            // A converter may well refuse a value that we made up.
            Err(_) if is_fragment => {
                json::set(&mut object, &["apiVersion"], Some(desired.into()));
                Ok(object)
            }
            converted => converted,
        }
    }

    async fn follow_route(&self, site: &Site, mut object: Value, desired: &str) -> Result<Value> {
        let route = self.route(json::text(&object["apiVersion"]), desired).ok_or_else(|| {
            Error::permanent("this build of the operator lacks one of the versions; deploy the one that made the CRD")
        })?;
        for converter in route {
            let (origin, is_sensitive) = (&converter.origin, site.catalog.is_sensitive(&converter.to));
            let global = site.global(&origin.needs).await?;
            let converted = caught(async { (converter.function)(&object, is_sensitive, &global)?.await }).await;
            let mut converted = converted.map_err(|error| error.prefixed(&origin.id))?;
            json::set(&mut converted, &["apiVersion"], Some(converter.to.resource.api_version.as_str().into()));
            json::set(&mut converted, &["kind"], Some(converter.to.name().into()));
            keep_metadata(&object, &mut converted);
            self.keep_status(&object["status"], &mut converted, converter, &site.catalog.names.operator);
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
        let kept = self.results.iter().chain(document::keys_in(old)).map(String::as_str);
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
