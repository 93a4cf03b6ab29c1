//! `Wake<K>`: tells the operator that something has changed which no watch can see.

use super::{
    Extract, Invocation,
    global::{ExtractGlobal, Global},
};
use crate::{
    controller::wakers::Wakers,
    error::Result,
    object::{
        cached::Key,
        kind::{Kind, KindRef},
    },
};
use std::{marker::PhantomData, sync::Arc};

/// Runs the `#[on_reconcile]`, `#[child]` and `#[external]` functions of objects of kind `K`, and has their outside
/// resources read. Take it in a start-up handler, and hand it to your own listener or queue consumer.
///
/// Calls merge while an object waits for a worker. They return `false` if this replica does not serve the object, as on
/// a standby, and are then not remembered.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use operator_core::prelude::*;
/// # async fn next_notification() -> Option<(String, String)> { None }
///
/// #[on_startup]
/// async fn listen(wake: Wake<ConfigMap>) {
///     tokio::spawn(async move {
///         while let Some((namespace, name)) = next_notification().await {
///             wake.wake_in(&namespace, &name);
///         }
///     });
/// }
/// ```
pub struct Wake<K> {
    wakers: Arc<Wakers>,
    namespace: String,
    kind: PhantomData<fn() -> K>,
}

impl<K> Clone for Wake<K> {
    fn clone(&self) -> Self {
        Self { wakers: self.wakers.clone(), namespace: self.namespace.clone(), kind: PhantomData }
    }
}

impl<K: Kind<DynamicType = ()>> Wake<K> {
    /// Wakes a cluster-wide object, or one in the handled object's namespace, or else in the client's default one.
    pub fn wake(&self, name: &str) -> bool {
        self.wake_in(&self.namespace, name)
    }

    /// Wakes an object in this namespace.
    pub fn wake_in(&self, namespace: &str, name: &str) -> bool {
        let kind = KindRef::of::<K>();
        self.wakers.wake(&kind, Some(&Key::new(Some(namespace).filter(|_| kind.namespaced), name)))
    }

    /// Wakes every object of the kind, as after a gap in the notifications.
    pub fn wake_all(&self) -> bool {
        self.wakers.wake(&KindRef::of::<K>(), None)
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Kind<DynamicType = ()>> Extract<K> for Wake<T> {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let (cluster, key) = (&invocation.attempt.context().cluster, &invocation.attempt.object.key);
        let namespace = key.namespace().map_or_else(|| cluster.connection.default_namespace(), str::to_owned);
        Ok(Self { wakers: cluster.states.get().unwrap_or_default(), namespace, kind: PhantomData })
    }
}

#[diagnostic::do_not_recommend]
impl<T: Kind<DynamicType = ()>> ExtractGlobal for Wake<T> {
    fn extract_global(global: &Global) -> Result<Self> {
        let namespace = global.connection.default_namespace();
        Ok(Self { wakers: global.states.get().unwrap_or_default(), namespace, kind: PhantomData })
    }
}
