//! The attribute macros of `operator-core`, which re-exports them. They parse, check and describe; the logic is there.

#![warn(missing_docs)]

mod attribute;
mod crd;
mod global;
mod handler;
mod index;
mod options;
mod path;
mod signature;
mod step;
mod trigger;
mod values;
mod webhook;

use proc_macro::TokenStream;

/// Emits the user's item beside an error, so that its callers add no errors of their own.
fn expand(
    item: TokenStream,
    expansion: impl FnOnce(proc_macro2::TokenStream) -> syn::Result<proc_macro2::TokenStream>,
) -> TokenStream {
    let item = proc_macro2::TokenStream::from(item);
    expansion(item.clone()).unwrap_or_else(|error| error.into_compile_error().into_iter().chain(item).collect()).into()
}

macro_rules! handler_attributes {
    ($($(#[$doc:meta])* $name:ident)*) => {$(
        $(#[$doc])*
        #[proc_macro_attribute]
        pub fn $name(options: TokenStream, item: TokenStream) -> TokenStream {
            expand(item, |item| handler::defer(stringify!($name), options.into(), item))
        }
    )*};
}

handler_attributes! {
    /// Runs the function until it succeeds once for an object, from when the object first matches its filters.
    on_create
    /// Runs the function when the spec, labels or annotations differ from what it last completed.
    ///
    /// With a path, like `#[on_update(spec.size)]` or `#[on_update(status)]`, it follows that path alone.
    on_update
    /// Runs the function when the value at a path, like `#[on_field(spec.size)]`, appears, changes or goes.
    on_field
    /// Runs the function before an object goes, which a finalizer holds up.
    ///
    /// `optional` does without the finalizer. `unmatched` also runs it when the object leaves its filters.
    on_delete
    /// Runs the function once per process for each object that was there at the start.
    ///
    /// `deleted` includes those that are being deleted.
    on_resume
    /// Runs the function at the start, and whenever the object, a child or something that it read changes.
    on_reconcile
    /// Runs the function for every watch event, with no state and no retry.
    on_event
    /// Keeps what the function returns in the cluster, as the object's children: applied, repaired and pruned.
    ///
    /// Its own options are `adopt`, `protect`, `recreate` and `delete_data`.
    child
    /// Runs the function again and again for each object: by `interval`, `cron` or `idle`.
    ///
    /// It also takes `sharp`, `time_zone`, `initial_delay`, `grace` and `finalizer`.
    timer
    /// Keeps the function running for each object, and starts it again after a failure.
    ///
    /// It also takes `initial_delay`, `grace` and `finalizer`.
    daemon
    /// Keeps the `(key, value)` pairs that the function returns for each object, for `Index<function>` to read.
    index
    /// Runs the function once before any other. It has no object, and may return `State`s.
    on_startup
    /// Runs the function once when the operator stops. It has no object.
    on_cleanup
    /// Runs the function for `/healthz` and `/readyz`, which show its value and fail when it does.
    probe
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn __handler(attribute: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| handler::expand(attribute.into(), item))
}

/// Makes an async function, whose first parameter is `&Context`, a step: its result is stored before the call
/// returns, and replayed when the handler is retried.
///
/// In a loop, `key = item` tells the calls apart. It also takes `id` and the failure options.
#[proc_macro_attribute]
pub fn subhandler(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| step::expand(options.into(), item))
}

/// Says that this operator owns the CRD of the `#[derive(CustomResource)]` below it.
///
/// The `crd` command prints it, progress is kept in its status, and its objects get a `Ready` condition.
#[proc_macro_attribute]
pub fn crd(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| crd::expand(options.into(), item))
}

/// Asks the function, whose first parameter is `&K`, before an object is stored. An `Err` denies the request.
///
/// It takes `id`, the filters, `operations`, `subresource`, `ignore_failures`, `side_effects`, `timeout` and `rbac`,
/// and needs the cargo feature `webhooks`.
#[proc_macro_attribute]
pub fn validate(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| webhook::expand("validate", options.into(), item))
}

/// Lets the function, whose first parameter is `&mut K`, change an object before it is validated and stored.
///
/// It takes the options of `#[validate]`, and needs the cargo feature `webhooks`.
#[proc_macro_attribute]
pub fn mutate(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| webhook::expand("mutate", options.into(), item))
}

/// Converts a `#[crd]` kind from the version that the function takes to the one that it returns.
///
/// It takes `id` and `rbac`, and needs the cargo feature `webhooks`.
#[proc_macro_attribute]
pub fn convert(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| webhook::expand("convert", options.into(), item))
}
