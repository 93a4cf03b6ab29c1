//! A procedural macro cannot see this crate's features, so the webhook attributes ask here.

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
