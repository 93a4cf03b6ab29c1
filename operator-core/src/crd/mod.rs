//! CustomResourceDefinitions from Rust types, with room for the operator's own fields.

#[cfg(feature = "cli")]
pub(crate) mod compare;
#[cfg(feature = "cli")]
pub(crate) mod docs;
mod schema;
mod seed;
#[cfg(any(feature = "cli", feature = "testing"))]
pub(crate) mod yaml;

use crate::{
    config::handler::HandlerConfig,
    error::{OperatorError, fatal},
    object::{
        bookkeeping::OwnedStatus,
        conditions::{self, Condition, Health},
        defaults::Defaults,
        digest::to_value,
        json,
        kind::{Kind, KindRef},
    },
    text::listing,
    time,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use std::any::TypeId;

/// One version of a kind that an operator owns.
#[derive(Clone)]
pub struct Crd {
    pub(crate) kind: KindRef,
    type_id: TypeId,
    /// Everything but the schema, which kube cannot make for every type.
    shell: fn() -> CustomResourceDefinition,
    schema: fn() -> schemars::Schema,
    default_status: Value,
    decodes_status: fn(&Value) -> bool,
    /// Handlers store their state in its status.
    pub(crate) is_handled: bool,
}

#[doc(hidden)]
pub struct RegisteredCrd(pub fn() -> Crd, pub &'static str);

#[doc(hidden)]
#[linkme::distributed_slice]
pub static OPERATOR_CORE_CRDS: [RegisteredCrd];

#[doc(hidden)]
impl Crd {
    pub fn new<K: Kind<DynamicType = ()>>(
        shell: fn() -> CustomResourceDefinition,
        schema: fn() -> schemars::Schema,
    ) -> Self {
        Self {
            kind: KindRef::of::<K>(),
            type_id: TypeId::of::<K>(),
            shell,
            schema,
            default_status: json!({}),
            decodes_status: |_| true,
            is_handled: false,
        }
    }

    pub fn with_status<S: Default + Serialize + DeserializeOwned>(mut self) -> Self {
        self.default_status = json::without_nulls(to_value(&S::default()).unwrap_or_default());
        self.decodes_status = |status| S::deserialize(status).is_ok();
        self
    }

    pub(crate) fn owned(&self) -> Result<OwnedStatus, OperatorError> {
        let decodes_with = |field: &str, value: Option<Value>| {
            let mut status = self.default_status.clone();
            json::set(&mut status, &[field], value);
            (self.decodes_status)(&status)
        };
        if !self.default_status.is_object()
            || !decodes_with("observedGeneration", Some(1.into()))
            || !decodes_with("operator.state", Some("{}".into()))
        {
            return Err(fatal!(
                "the status of {} must be a struct that lets the operator add fields. Remove `deny_unknown_fields`, and \
                 make an `observedGeneration` an integer",
                self.kind.name()
            ));
        }
        let required = json::members(&self.default_status).filter(|(field, _)| !decodes_with(field, None));
        let ready = Condition {
            type_: "Ready",
            status: "True",
            reason: Health::Succeeded.reason(),
            message: "",
            generation: Some(1),
        };
        let mut unwritten_status = self.default_status.clone();
        // Generations start at 1, so 0 serves where the type is unsigned.
        unwritten_status["observedGeneration"] =
            if decodes_with("observedGeneration", Some((-1).into())) { -1 } else { 0 }.into();
        let schema = schema::structural(&(self.schema)()).unwrap_or_default();
        let status = &schema["properties"]["status"];
        let fields = json::members(&status["properties"]).map(|(name, _)| name.clone()).collect();
        let is_open = status["properties"].is_null()
            || !status["additionalProperties"].is_null()
            || status["x-kubernetes-preserve-unknown-fields"] == true;
        Ok(OwnedStatus {
            type_id: self.type_id,
            fields,
            is_open,
            unwritten_status,
            is_handled: self.is_handled,
            default_status: self.default_status.clone(),
            required_status: required.map(|(field, value)| (field.clone(), value.clone())).collect(),
            takes_ready: decodes_with("conditions", Some(conditions::with(&Value::Null, &ready, time::now()))),
        })
    }

    /// What to tell the author, if the server would refuse the status that the operator starts an object with.
    pub(crate) fn status_warning(&self) -> Option<String> {
        let schema = schema::structural(&(self.schema)()).ok()?;
        let refused = seed::refused(&schema["properties"]["status"], &self.default_status, "status");
        (!refused.is_empty()).then(|| {
            format!(
                "the default status of {} breaks its own schema at {}, so no progress can be stored until a handler \
                 sets that. Make the field an `Option`, or give it a valid default",
                self.kind.name(),
                listing(refused)
            )
        })
    }

    /// True with `#[kube(schema = "disabled")]`.
    pub(crate) fn lacks_schema(&self) -> bool {
        (self.schema)().as_bool().is_some()
    }

    /// A type that has no schema has none. That is reported where its CRD is made.
    pub(crate) fn defaults(&self) -> Defaults {
        schema::structural(&(self.schema)()).map(|schema| Defaults::of(&schema)).unwrap_or_default()
    }

    /// This version's entry in the CRD. `handlers` are those of the kind.
    fn version(&self, operator: &str, handlers: &[&HandlerConfig]) -> Result<Value, OperatorError> {
        let name = self.kind.name();
        let structural = |schema: fn() -> schemars::Schema, whose: &str| {
            schema::structural(&schema()).map_err(|problem| fatal!("{whose} cannot be described in a CRD: {problem}"))
        };
        let mut root = structural(self.schema, name)?;
        if self.lacks_schema() {
            let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
            root = json!({"properties": {"status": open}, "x-kubernetes-preserve-unknown-fields": true});
        }
        // Unless it was given `doc`, kube describes the kind as what it has derived.
        if json::text(&root["description"]).starts_with("Auto-generated derived type") {
            let of_spec = root["properties"]["spec"].get("description").cloned();
            json::set(&mut root, &["description"], of_spec);
        }
        let owned = self.owned()?;
        let mut status =
            json::get(&root, &["properties", "status"]).cloned().unwrap_or(json!({"type": "object", "nullable": true}));
        let mut fields = status["properties"].as_object().cloned().unwrap_or_default();
        fields.entry("observedGeneration").or_insert(json!({"type": "integer", "format": "int64", "description": "The generation that the operator last looked at."}));
        if owned.takes_ready {
            let list = fields
                .entry("conditions")
                .or_insert(json!({"type": "array", "items": {"type": "object", "required": ["type", "status"]}}));
            let text = json!({"type": "string"});
            let members = json!({
                "type": text, "status": text, "reason": text, "message": text,
                "lastTransitionTime": {"type": "string", "format": "date-time"},
                "observedGeneration": {"type": "integer", "format": "int64"},
            });
            let mut known = list["items"]["properties"].clone();
            json::fill(&mut known, &members);
            json::set(list, &["items", "properties"], Some(known));
            key_by_type(list);
        }
        fields.insert(
            operator.to_owned(),
            json!({"type": "string", "description": "The progress of the operator's handlers. Do not edit."}),
        );
        for (handler, schema) in handlers.iter().filter_map(|handler| Some((handler, handler.result_schema?))) {
            if fields
                .insert(handler.id.clone(), structural(schema, &format!("the result of {}", handler.id))?)
                .is_some()
            {
                return Err(fatal!(
                    "the result of {id} ({}) would go to status.{id}, which {name} already has. To store it there, add \
                     `result = status.{id}`; otherwise rename the handler",
                    handler.source,
                    id = handler.id
                ));
            }
        }
        status["properties"] = fields.into();
        // A default that the server refuses would keep the whole CRD out.
        if self.is_handled && seed::is_sure_to_pass(&status, &owned.unwritten_status) {
            status["default"] = owned.unwritten_status;
        }
        json::set(&mut root, &["properties", "status"], Some(status));
        json::set(&mut root, &["type"], Some("object".into()));

        let mut version = self.shell()["spec"]["versions"][0].clone();
        json::set(&mut version, &["schema", "openAPIV3Schema"], Some(root));
        json::set(&mut version, &["subresources", "status"], Some(json!({})));
        if json::items(&version["additionalPrinterColumns"]).is_empty() {
            version["additionalPrinterColumns"] = json!([
                {"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"},
                {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
            ]);
        }
        Ok(version)
    }

    fn shell(&self) -> Value {
        json::without_nulls(to_value(&(self.shell)()).unwrap_or_default())
    }
}

/// Lets each writer apply its own conditions, if the server would take `type` as their key.
fn key_by_type(list: &mut Value) {
    let (item, key) = (&list["items"], &list["items"]["properties"]["type"]);
    let is_key = json::items(&item["required"]).contains(&"type".into()) && key["type"] == "string";
    if is_key && item["nullable"] != true && key["nullable"] != true && list["x-kubernetes-list-type"].is_null() {
        list["x-kubernetes-list-type"] = "map".into();
        list["x-kubernetes-list-map-keys"] = json!(["type"]);
    }
}

/// A status that cannot hold the operator's fields is left out. That is reported where its CRD is made.
pub(crate) fn owned_statuses(crds: &[Crd]) -> Vec<(KindRef, OwnedStatus)> {
    crds.iter().filter_map(|crd| Some((crd.kind.clone(), crd.owned().ok()?))).collect()
}

/// One CRD for each kind among `crds`, by name, with all its versions.
pub(crate) fn definitions(
    crds: &[Crd],
    operator: &str,
    handlers: &[&HandlerConfig],
) -> Result<Vec<Value>, OperatorError> {
    let mut crds: Vec<_> = crds.iter().collect();
    crds.sort_by_key(|crd| (crd.kind.id(), crd.kind.resource.version.clone()));
    let define = |versions: &[&Crd]| {
        let id = versions[0].kind.id();
        let handlers: Vec<_> = handlers
            .iter()
            .copied()
            .filter(|handler| handler.kind.as_ref().is_some_and(|kind| kind.id() == id))
            .collect();
        let entries = versions.iter().map(|crd| crd.version(operator, &handlers)).collect::<Result<Vec<_>, _>>()?;
        let names = || listing(entries.iter().map(|entry| json::text(&entry["name"])));
        if entries.windows(2).any(|pair| pair[0]["name"] == pair[1]["name"]) {
            return Err(fatal!("two #[crd] types define the same version of {id} ({}). Keep one", names()));
        }
        let stored: Vec<_> = versions.iter().zip(&entries).filter(|(_, entry)| entry["storage"] == true).collect();
        let [(stored, _)] = stored[..] else {
            return Err(fatal!(
                "{id} has the versions {}, and exactly one is stored. Put `#[kube(storage = false)]` on the others",
                names()
            ));
        };
        let mut definition = stored.shell();
        definition["spec"]["versions"] = entries.into();
        Ok(definition)
    };
    crds.chunk_by(|a, b| a.kind.id() == b.kind.id()).map(define).collect()
}
