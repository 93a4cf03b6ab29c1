//! kube's own `Client` and `Api` as extractors.

use super::{Extract, Invocation};
use crate::{error::Result, writer::attempts::Target};
use kube::{
    Api, Client, Resource,
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use std::sync::Arc;

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Client {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        // The handler may keep the client for longer than its attempt.
        let (writer, handler) = (Arc::downgrade(&invocation.attempt.writer), invocation.attempt.job.handler);
        let note = move |is_write: bool, path: &str| {
            let Some(writer) = writer.upgrade() else { return };
            if is_write {
                writer.note_target(Target::Request(path.into()));
            }
            let (context, observers) = (writer.context(), &writer.context().cluster.observers);
            observers
                .iter()
                .for_each(|observer| observer.requested(&context.config.handlers[handler].id, is_write, path));
        };
        Ok(invocation.attempt.context().cluster.connection.client_with(note))
    }
}

/// Makes an `Api<T>` in the way that `T`'s scope allows.
pub trait Scoped<T> {
    fn api(client: Client, namespace: Option<&str>) -> Api<T>;
}

impl<T: Resource<DynamicType = (), Scope = Self>> Scoped<T> for NamespaceResourceScope {
    fn api(client: Client, namespace: Option<&str>) -> Api<T> {
        match namespace {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        }
    }
}

impl<T: Resource<DynamicType = ()>> Scoped<T> for ClusterResourceScope {
    fn api(client: Client, _: Option<&str>) -> Api<T> {
        Api::all(client)
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Resource<Scope: Scoped<T>> + 'static> Extract<K> for Api<T> {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Ok(T::Scope::api(Client::extract(invocation)?, invocation.attempt.object.key.namespace()))
    }
}
