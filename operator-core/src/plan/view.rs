//! One version of an object, with what is derived from it computed at most once.

use super::error::PlanError;
use crate::{
    config::{
        handler::{HandlerConfig, Watched},
        kind::KindConfig,
    },
    error::catch_panic,
    object::{
        bookkeeping::{essence_beside_spec, remove_bookkeeping, status_without_bookkeeping},
        conditions,
        digest::digest,
        json::{self, Difference},
        kind::{Decoder, Typed},
        metadata::{has_finalizer, is_paused, is_terminating},
        secrets::Secrets,
    },
};
use parking_lot::Mutex;
use serde_json::Value;
use std::{
    any::TypeId,
    sync::{Arc, OnceLock},
};

/// The value at a handler's path.
#[derive(Clone, Debug, Default)]
pub(crate) struct Input {
    /// Empty for an absent value. For the essence, `<spec>.<all else>`.
    pub(crate) digest: String,
    pub(crate) value: Option<Value>,
}

type Memo<K, V> = Mutex<Vec<(K, Result<V, PlanError>)>>;

pub(crate) struct View {
    pub(crate) kind_config: Arc<KindConfig>,
    pub(crate) object: Arc<Value>,
    /// `None` where it does not vouch for the spec.
    pub(crate) generation: Option<i64>,
    clean: OnceLock<Value>,
    /// By type, and whether the bookkeeping was left out.
    typed: Memo<(TypeId, bool), Typed>,
    inputs: Memo<(TypeId, String), Arc<Input>>,
    /// By whether it is of the metadata alone, and whether it has a value.
    essences: [[OnceLock<Arc<Input>>; 2]; 2],
    /// The digest of the spec.
    spec: OnceLock<String>,
    whole: OnceLock<String>,
}

impl View {
    /// `is_stored` is false if the spec has edits that the generation does not count yet.
    pub(crate) fn new(kind_config: &Arc<KindConfig>, object: Arc<Value>, is_stored: bool) -> Arc<Self> {
        Arc::new(Self::blank(kind_config, object, is_stored))
    }

    fn blank(kind_config: &Arc<KindConfig>, object: Arc<Value>, is_stored: bool) -> Self {
        Self {
            generation: object["metadata"]["generation"]
                .as_i64()
                .filter(|_| is_stored && kind_config.trusts_generation()),
            kind_config: kind_config.clone(),
            object,
            clean: OnceLock::new(),
            typed: Mutex::default(),
            inputs: Mutex::default(),
            essences: Default::default(),
            spec: OnceLock::new(),
            whole: OnceLock::new(),
        }
    }

    /// The view of `object`, which differs from this one's in nothing but the status and the bookkeeping.
    pub(crate) fn with_same_essence(&self, object: Arc<Value>, is_stored: bool) -> Arc<Self> {
        let of_spec = self
            .inputs
            .lock()
            .iter()
            .filter(|((_, path), input)| path.starts_with("spec.") && input.is_ok())
            .cloned()
            .collect();
        Arc::new(Self {
            essences: self.essences.clone(),
            spec: self.spec.clone(),
            inputs: Mutex::new(of_spec),
            ..Self::blank(&self.kind_config, object, is_stored)
        })
    }

    /// This view with a handler's own `changes`. One that builds on a value which the view lacks is left out: it
    /// carries someone else's change, and the handler has yet to run for that.
    pub(crate) fn with_own(&self, changes: &[Difference]) -> Arc<Self> {
        let mut object = (*self.object).clone();
        for Difference { path, old, new } in changes {
            let known = json::get(&object, path);
            // The clean form has the defaults that our first write adds.
            if known == old.as_ref() || json::get(self.clean(), path) == old.as_ref() {
                json::set(&mut object, path, new.clone());
            } else if *path == conditions::PATH {
                let merged = conditions::merge(known, old.as_ref(), new.as_ref());
                json::set(&mut object, path, Some(merged));
            }
        }
        Self::new(&self.kind_config, Arc::new(object), false)
    }

    pub(crate) fn uid(&self) -> &str {
        json::text(&self.object["metadata"]["uid"])
    }

    pub(crate) fn is_terminating(&self) -> bool {
        is_terminating(&self.object)
    }

    pub(crate) fn is_paused(&self) -> bool {
        is_paused(&self.object, &self.kind_config.names)
    }

    /// By our finalizer, or by that of the Kopf operator that we take over from.
    pub(crate) fn is_held(&self) -> bool {
        self.has_own_finalizer()
            || self.kind_config.kopf.as_ref().is_some_and(|kopf| has_finalizer(&self.object, &kopf.finalizer))
    }

    pub(crate) fn has_own_finalizer(&self) -> bool {
        has_finalizer(&self.object, &self.kind_config.names.finalizer)
    }

    /// `text` without this object's Secret data, and of a bounded size.
    pub(crate) fn redact_and_shorten(&self, text: String) -> String {
        Secrets::of(self.kind_config.kind.is_secret().then_some(&*self.object)).redact_and_shorten(text)
    }

    fn clean(&self) -> &Value {
        self.clean.get_or_init(|| self.without_bookkeeping((*self.object).clone()))
    }

    /// `copy` has at least the object's metadata and status.
    fn without_bookkeeping(&self, mut copy: Value) -> Value {
        remove_bookkeeping(&mut copy, self.kind_config.owned.as_ref(), |name| self.kind_config.is_our_finalizer(name));
        copy
    }

    pub(crate) fn typed(&self, decoder: &Decoder) -> Result<Typed, PlanError> {
        self.decode(decoder, false)
    }

    fn decode(&self, decoder: &Decoder, clean: bool) -> Result<Typed, PlanError> {
        remembered(
            &self.typed,
            |key| *key == (decoder.type_id, clean),
            || {
                let decoded = catch_panic(|| {
                    let shown = self
                        .kind_config
                        .owned
                        .as_ref()
                        .filter(|_| !clean)
                        .and_then(|owned| owned.without_unwritten(&self.object));
                    let object = if clean { self.clean() } else { shown.as_ref().unwrap_or(&self.object) };
                    Ok((decoder.decode)(object).or_else(|error| match &self.kind_config.owned {
                        // A new build may require a status field that the next write has yet to add.
                        Some(owned) if object["status"].is_object() => {
                            let mut object = object.clone();
                            json::fill(&mut object["status"], &owned.required_status);
                            (decoder.decode)(&object)
                        }
                        _ => Err(error),
                    }))
                });

                let decoded = decoded.map_err(|panic| PlanError::Undecodable(format!("decoding {panic}")));
                (
                    (decoder.type_id, clean),
                    decoded.and_then(|decoded| {
                        decoded.map_err(|error| PlanError::Undecodable(error.describe(self.kind_config.is_sensitive())))
                    }),
                )
            },
        )
    }

    pub(crate) fn input(&self, handler: &HandlerConfig, watched: &Watched) -> Result<Arc<Input>, PlanError> {
        let Some(read) = &watched.read else { return Ok(self.essence(handler)) };
        remembered(
            &self.inputs,
            |(type_id, path)| *type_id == handler.decoder.type_id && *path == watched.path,
            || {
                // A hand-written kind can give its metadata and its status any name.
                let has_bookkeeping = !watched.starts_with("spec") && !watched.starts_with("data");
                let input = self.decode(&handler.decoder, has_bookkeeping).and_then(|typed| {
                    let value = catch_panic(|| read(&*typed)).map_err(|error| PlanError::Path {
                        path: watched.path.clone(),
                        message: self.redact_and_shorten(error.to_string()),
                    })?;
                    let value = value.filter(|value| !value.is_null());
                    Ok(Arc::new(Input {
                        digest: value.as_ref().map(|value| digest(self.uid(), value)).unwrap_or_default(),
                        value,
                    }))
                });
                ((handler.decoder.type_id, watched.path.clone()), input)
            },
        )
    }

    /// It has a value only for a handler that takes a `Diff`.
    pub(crate) fn essence(&self, handler: &HandlerConfig) -> Arc<Input> {
        let compute = || {
            let mut rest = essence_beside_spec(&self.object, handler.metadata_only);
            let its_spec = json::get(&self.object, &["spec"]).filter(|_| !handler.metadata_only);
            let of_spec = if its_spec.is_some() { self.spec_digest() } else { &digest(self.uid(), &Value::Null) };
            let digest = [of_spec, &digest(self.uid(), &rest)].join(".");
            let value = handler.needs.diff.then(|| {
                json::set(&mut rest, &["spec"], its_spec.cloned());
                rest
            });
            Arc::new(Input { digest, value })
        };
        self.essences[usize::from(handler.metadata_only)][usize::from(handler.needs.diff)].get_or_init(compute).clone()
    }

    fn spec_digest(&self) -> &str {
        self.spec.get_or_init(|| digest(self.uid(), &self.object["spec"]))
    }

    /// The digest of all that a level-triggered handler reacts to.
    pub(crate) fn whole(&self) -> &str {
        self.whole.get_or_init(|| {
            let others = json::members(&self.object).filter(|(key, _)| *key != "spec");
            let mut clean = self.without_bookkeeping(others.map(|(key, value)| (key, value.clone())).collect());
            // It only follows the spec, or on a Deployment our own annotation.
            json::set(&mut clean, &["metadata", "generation"], None);
            if !self.kind_config.kind.is("apps", "Deployment") {
                return digest(self.spec_digest(), &clean);
            }
            let observed = clean["status"]["observedGeneration"].to_string();
            json::set(&mut clean, &["status", "observedGeneration"], None);
            format!("{}.{observed}", digest(self.spec_digest(), &clean))
        })
    }

    /// Whether the object is as it was when its [`whole`](Self::whole) was `earlier`. A handler whose runs are counted
    /// raises a Deployment's generation with each, so the echo of that in the status is no news to it.
    pub(crate) fn is_as(&self, earlier: &str, is_counted: bool) -> bool {
        earlier == self.whole() || is_counted && earlier.split('.').next() == self.whole().split('.').next()
    }

    pub(crate) fn status_digest(&self) -> String {
        digest(self.uid(), &status_without_bookkeeping(&self.object["status"], self.kind_config.owned.as_ref()))
    }
}

fn remembered<K, V: Clone>(
    memo: &Memo<K, V>,
    is_wanted: impl Fn(&K) -> bool,
    compute: impl FnOnce() -> (K, Result<V, PlanError>),
) -> Result<V, PlanError> {
    if let Some((_, known)) = memo.lock().iter().find(|(key, _)| is_wanted(key)) {
        return known.clone();
    }
    let (key, computed) = compute();
    memo.lock().push((key, computed.clone()));
    computed
}
