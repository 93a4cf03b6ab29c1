//! Extractors: the parameters of a handler after the object, each chosen by its type.

pub(crate) mod cache;
pub(crate) mod change;
pub(crate) mod children;
mod client;
pub(crate) mod context;
pub(crate) mod edit;
pub(crate) mod events;
pub(crate) mod global;
pub(crate) mod hook;
pub(crate) mod index;
pub(crate) mod latest;
pub(crate) mod lookup;
mod reader;
pub(crate) mod state;
pub(crate) mod status;
pub(crate) mod step;
pub(crate) mod stop;
pub(crate) mod wake;

use crate::{
    config::needs::Needs,
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::kind::{Decoder, Kind},
    state::document::Progress,
};
use std::sync::Arc;

/// A type that a handler of `K` can take as a parameter.
///
/// ```
/// use operator_core::{Extract, Invocation, Kind, Needs, prelude::*};
///
/// struct Region(String);
///
/// /// The object's name, qualified by the operator's region.
/// struct GlobalName(String);
///
/// impl<K: Kind> Extract<K> for GlobalName {
///     fn declare(needs: &mut Needs) {
///         <State<Region> as Extract<K>>::declare(needs);
///     }
///
///     fn extract(invocation: &Invocation<K>) -> Result<Self> {
///         let region = State::<Region>::extract(invocation)?;
///         Ok(Self(format!("{}.{}", invocation.object().name_any(), region.0)))
///     }
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an extractor for a handler of `{K}`",
    label = "a handler cannot take this",
    note = "`Status`, `Edit` and `Latest` take the handler's kind, as in `Status<{K}>`",
    note = "pass your own values as `State<T>`, or implement `Extract`"
)]
pub trait Extract<K>: Sized + Send + 'static {
    /// Says, once at start-up, what the extractor needs. One that uses others must pass this on to them.
    fn declare(needs: &mut Needs) {
        let _ = needs;
    }

    /// Makes the value for one attempt. An error is the handler's failure.
    fn extract(invocation: &Invocation<K>) -> Result<Self>;
}

/// One call of a handler, from which extractors are made.
pub struct Invocation<K> {
    pub(crate) attempt: Arc<Attempt>,
    pub(crate) object: Arc<K>,
    /// For an `on_failure` hook.
    pub(crate) failure: Option<Progress>,
}

impl<K: Kind> Invocation<K> {
    pub(crate) fn new(attempt: Arc<Attempt>) -> Result<Self> {
        let typed = attempt.typed.clone().downcast().or_else(|_| {
            // A step's hook may take another type for the kind than the step's handler.
            let typed = attempt.view.typed(&Decoder::of::<K>()).map_err(Error::permanent)?;
            typed.downcast().map_err(|_| Error::permanent("the object has another type"))
        });
        let failure = attempt.job.is_hook.then(|| attempt.run.progress.clone());
        Ok(Self { object: typed?, attempt, failure })
    }

    /// The object that is handled.
    pub fn object(&self) -> &K {
        &self.object
    }
}

/// Calls `$implement!` with the types and the values of each tuple of up to eight extractors.
macro_rules! for_each_tuple {
    ($implement:ident) => {
        $implement!();
        $implement!(A a);
        $implement!(A a, B b);
        $implement!(A a, B b, C c);
        $implement!(A a, B b, C c, D d);
        $implement!(A a, B b, C c, D d, E e);
        $implement!(A a, B b, C c, D d, E e, F f);
        $implement!(A a, B b, C c, D d, E e, F f, G g);
        $implement!(A a, B b, C c, D d, E e, F f, G g, H h);
    };
}
pub(crate) use for_each_tuple;

/// The builder's closures and hooks take their extractors as one tuple.
macro_rules! extract_tuple {
    ($($part:ident $_value:ident),*) => {
        #[diagnostic::do_not_recommend]
        impl<K, $($part: Extract<K>),*> Extract<K> for ($($part,)*) {
            fn declare(_needs: &mut Needs) {
                $($part::declare(_needs);)*
            }

            fn extract(_invocation: &Invocation<K>) -> Result<Self> {
                Ok(($($part::extract(_invocation)?,)*))
            }
        }
    };
}

for_each_tuple!(extract_tuple);

fn undeclared(extractor: &str) -> Error {
    Error::permanent(format_args!("`{extractor}` was not declared. An extractor that uses it must call its `declare`"))
}
