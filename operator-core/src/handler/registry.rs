//! Where the macros leave their handlers at link time.

use super::any::AnyHandler;
use std::any::TypeId;

/// Implemented by the type that a handler attribute defines under its function's name.
#[diagnostic::on_unimplemented(
    message = "there is no handler of this name",
    label = "expected a function that is in scope here, and has an attribute like #[on_create]"
)]
#[doc(hidden)]
pub trait Declared: 'static {
    const ID: &'static str;

    fn handler() -> AnyHandler;
}

#[doc(hidden)]
pub fn declared<F: Declared>() -> AnyHandler {
    AnyHandler { function: Some(TypeId::of::<F>()), ..F::handler() }
}

#[doc(hidden)]
pub struct Registered {
    pub module: &'static str,
    pub handler: fn() -> AnyHandler,
    /// That of its package.
    pub version: Option<&'static str>,
    pub is_in_binary: bool,
}

#[doc(hidden)]
#[linkme::distributed_slice]
pub static OPERATOR_CORE_HANDLERS: [Registered];

/// Lists annotated functions, for [`Operator::only`](crate::Operator::only).
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use operator_core::prelude::*;
/// #[on_create]
/// async fn greet(_: &ConfigMap) {}
///
/// let operator = Operator::new("greeter.example.com").only(handlers![greet]);
/// ```
#[macro_export]
macro_rules! handlers {
    ($($handler:path),* $(,)?) => {
        [$($crate::__private::declared::<$handler>()),*]
    };
}
