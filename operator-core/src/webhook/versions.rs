//! One kind's versions, and the way from each to another.

use super::description::{Converter, OperatorFacts};
use crate::{
    config::handler::HandlerConfig,
    crd::{self, Crd},
    error::{OperatorError, fatal},
    object::kind::KindRef,
};
use serde_json::Value;
use std::collections::{BTreeMap, VecDeque};

/// One kind's versions, and the converters between them.
pub(super) struct Versions {
    /// The name of the CRD.
    pub(super) id: String,
    pub(super) converters: Vec<Converter>,
    /// By `apiVersion`, the fields that its status must have.
    pub(super) required_status: BTreeMap<String, Value>,
    /// The entries of the CRD.
    pub(super) entries: Value,
    /// The handlers whose results are in the status under their ids.
    pub(super) results: Vec<String>,
}

impl Versions {
    pub(super) fn by_kind(
        mut converters: Vec<Converter>,
        operator: &OperatorFacts<'_>,
    ) -> Result<Vec<Self>, OperatorError> {
        converters.sort_by_key(|converter| converter.origin.kind.id());
        let kinds = converters.chunk_by(|a, b| a.origin.kind.id() == b.origin.kind.id());
        kinds.map(|converters| Self::new(converters, operator)).collect()
    }

    fn new(converters: &[Converter], operator: &OperatorFacts<'_>) -> Result<Self, OperatorError> {
        let id = converters[0].origin.kind.id();
        let crds: Vec<_> = operator.crds.iter().filter(|crd| crd.kind.id() == id).cloned().collect();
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
            } else if origin.needs.reads().next().is_some() || !origin.needs.indexes.is_empty() {
                return Err(
                    origin.error("watches wait for conversion, so it cannot take a `Cache`, a `Lookup` or an `Index`")
                );
            }
        }
        let required = |crd: &Crd| Ok((crd.kind.resource.api_version.clone(), crd.owned()?.required_status));
        let stores_result = |handler: &&&HandlerConfig| {
            handler.result_schema.is_some() && handler.kind.as_ref().is_some_and(|kind| kind.id() == id)
        };
        let definition = Value::from(crd::definitions(&crds, &operator.names.operator, &operator.handlers)?);
        let versions = Self {
            converters: converters.to_vec(),
            required_status: crds.iter().map(required).collect::<Result<_, OperatorError>>()?,
            entries: definition[0]["spec"]["versions"].clone(),
            results: operator.handlers.iter().filter(stores_result).map(|handler| handler.id.clone()).collect(),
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
    pub(super) fn route(&self, from: &str, to: &str) -> Option<Vec<&Converter>> {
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
}
