//! Where the macros leave their handlers at link time.

use super::AnyHandler;

/// Implemented by the type that a handler attribute defines under its function's name.
#[diagnostic::on_unimplemented(
    message = "this function is not a handler",
    label = "expected a function with an attribute like #[on_create]"
)]
#[doc(hidden)]
pub trait Declared {
    const ID: &'static str;

    fn handler() -> AnyHandler;
}

#[doc(hidden)]
pub struct Registered {
    pub module: &'static str,
    pub handler: fn() -> AnyHandler,
}

#[doc(hidden)]
#[linkme::distributed_slice]
pub static OPERATOR_CORE_HANDLERS: [Registered];

/// Whether `module` is `root` or lies inside it.
pub(crate) fn is_within(module: &str, root: &str) -> bool {
    module.strip_prefix(root).is_some_and(|rest| rest.is_empty() || rest.starts_with("::"))
}

/// Lists annotated functions, for [`Operator::only`](crate::Operator::only).
#[macro_export]
macro_rules! handlers {
    ($($handler:path),* $(,)?) => {
        [$(<$handler as $crate::__private::Declared>::handler()),*]
    };
}

/// A procedural macro cannot see this crate's features, so the webhook attributes ask here.
#[cfg(feature = "webhooks")]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_webhooks {
    ($attribute:literal, $($items:tt)*) => {
        $($items)*
    };
}

#[cfg(not(feature = "webhooks"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __with_webhooks {
    ($attribute:literal, $($items:tt)*) => {
        ::core::compile_error!(::core::concat!($attribute, " needs the cargo feature `webhooks` of operator-core"));
    };
}
