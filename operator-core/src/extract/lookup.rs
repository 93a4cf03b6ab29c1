//! `Lookup<T>`: reads of named objects, without a cache of their kind.

use super::{
    Extract, Invocation,
    global::{ExtractGlobal, Global},
    reader::{Reader, typed, waiting_for},
    undeclared,
};
use crate::{
    config::needs::Needs,
    error::{Error, Result},
    object::{
        kind::{Kind, KindRef},
        names::{is_dns_label, is_path_segment},
    },
};
use std::marker::PhantomData;

/// Objects of kind `T` by name. Unlike a [`Cache`](crate::Cache), it keeps only those that handlers have read.
///
/// The first read of an object costs a request, and later ones none until it changes. Each read, a miss too,
/// subscribes like one of a `Cache`. In a validator or a mutator, each read is a request.
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Secret, Service};
/// use operator_core::{meta, prelude::*};
///
/// #[child]
/// async fn fingerprint(_service: &Service, secrets: Lookup<Secret>) -> Result<Option<ConfigMap>> {
///     let Some(secret) = secrets.get("certificate").await? else { return Ok(None) };
///     let data = [("digest".into(), meta::digest(&secret.data))];
///     Ok(Some(ConfigMap { data: Some(data.into()), ..Default::default() }))
/// }
/// ```
pub struct Lookup<T> {
    reader: Reader,
    kind: PhantomData<fn() -> T>,
}

impl<T> Clone for Lookup<T> {
    fn clone(&self) -> Self {
        Self { reader: self.reader.clone(), kind: PhantomData }
    }
}

impl<T: Kind<DynamicType = ()>> Lookup<T> {
    /// The object of this name, in the handled object's namespace if `T` is namespaced. Fails if it does not fit `T`.
    pub async fn get(&self, name: &str) -> Result<Option<T>> {
        self.get_in(self.reader.own_namespace(&KindRef::of::<T>())?, name).await
    }

    /// The object of this name in another namespace. Fails if the operator does not watch that.
    pub async fn get_in(&self, namespace: &str, name: &str) -> Result<Option<T>> {
        let (cluster, kind) = (&self.reader.cluster, &KindRef::of::<T>());
        // Names come from specs and go into a URL. No object can have such a one.
        if !is_path_segment(name) || kind.namespaced && !is_dns_label(namespace) {
            return Ok(None);
        }
        let key = self.reader.key(kind, namespace, name)?;
        let found = match self.reader.attempt.as_ref().and_then(|attempt| attempt.read_subscriptions()) {
            None => cluster.objects(kind).get(&key).await,
            Some(subscriptions) => {
                let named = cluster.stores.lookup(kind).ok_or_else(|| undeclared("Lookup"))?;
                subscriptions.require(&named.store, key.namespace())?;
                subscriptions.look_up(named, &key, &cluster.connection).await
            }
        };
        let found = found.map_err(|error| Error::retry(format_args!("cannot read {} {key}: {error}", kind.name())))?;
        found.map(|object| typed(cluster, kind, &object)).transpose()
    }

    /// Returns the object if it exists and passes `is_ready`. Otherwise this returns a wait: pass it on with `?`, and
    /// the handler runs again when the object appears or changes.
    pub async fn wait_until(&self, name: &str, is_ready: impl FnOnce(&T) -> bool) -> Result<T> {
        let kind = &KindRef::of::<T>();
        let key = self.reader.key(kind, self.reader.own_namespace(kind)?, name)?;
        let found = self.get(name).await?.ok_or_else(|| waiting_for(kind, &key, "to exist"))?;
        Some(found).filter(is_ready).ok_or_else(|| waiting_for(kind, &key, "to be ready"))
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Lookup<T> {
    fn declare(needs: &mut Needs) {
        needs.lookups.push(KindRef::of::<T>());
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(Self { reader: Reader::of_attempt(&invocation.attempt), kind: PhantomData })
    }
}

/// For validators and mutators.
#[diagnostic::do_not_recommend]
impl<T: Kind<DynamicType = ()>> ExtractGlobal for Lookup<T> {
    fn declare(needs: &mut Needs) {
        needs.lookups.push(KindRef::of::<T>());
    }

    fn extract_global(global: &Global) -> Result<Self> {
        Ok(Self { reader: Reader::of_webhook(global)?, kind: PhantomData })
    }
}
