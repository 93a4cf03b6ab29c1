//! The extractors of functions that have no object: start-up and cleanup handlers, probes and indexes.

use super::{client::Scoped, for_each_tuple, state::State};
use crate::{
    client::connection::Connection,
    config::{needs::Needs, values::Values},
    context::cluster::Cluster,
    error::Result,
};
use kube::{Api, Client, Resource};
use std::sync::Arc;

/// The operator as a whole, from which such extractors are made.
#[derive(Clone)]
pub struct Global {
    pub(crate) states: Values,
    pub(crate) connection: Arc<Connection>,
    /// For a validator or a mutator that reads other objects, with the namespace of its request.
    pub(crate) cluster: Option<Arc<Cluster>>,
    pub(crate) namespace: Option<String>,
}

/// A type that a function without an object can take as a parameter. It is to them what
/// [`Extract`](crate::Extract) is to handlers.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extractor for a webhook, an index or a function without an object",
    label = "expected `State`, `Index`, `Wake`, `Client` or `Api`, or in a validator or a mutator also `Admission`, `Cache` or `Lookup`"
)]
pub trait ExtractGlobal: Sized + Send + 'static {
    /// Says, once at start-up, what the extractor needs.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Makes the value for one call.
    fn extract_global(global: &Global) -> Result<Self>;
}

#[diagnostic::do_not_recommend]
impl<T: Send + Sync + 'static> ExtractGlobal for State<T> {
    fn declare(needs: &mut Needs) {
        needs.state::<T>();
    }

    fn extract_global(global: &Global) -> Result<Self> {
        Self::find(&global.states)
    }
}

#[diagnostic::do_not_recommend]
impl ExtractGlobal for Client {
    fn extract_global(global: &Global) -> Result<Self> {
        Ok(global.connection.client())
    }
}

/// In the client's default namespace, which in a pod is the operator's own.
#[diagnostic::do_not_recommend]
impl<T: Resource<Scope: Scoped<T>> + 'static> ExtractGlobal for Api<T> {
    fn extract_global(global: &Global) -> Result<Self> {
        let client = global.connection.client();
        Ok(T::Scope::api(client.clone(), Some(client.default_namespace())))
    }
}

macro_rules! extract_tuple {
    ($($part:ident $_value:ident),*) => {
        #[diagnostic::do_not_recommend]
        impl<$($part: ExtractGlobal),*> ExtractGlobal for ($($part,)*) {
            fn declare(_needs: &mut Needs) {
                $($part::declare(_needs);)*
            }

            fn extract_global(_global: &Global) -> Result<Self> {
                Ok(($($part::extract_global(_global)?,)*))
            }
        }
    };
}

for_each_tuple!(extract_tuple);
