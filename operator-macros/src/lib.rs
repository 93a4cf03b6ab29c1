//! The attribute macros of `operator-core`, which re-exports them. They parse, check and describe; the logic is there.

#![warn(missing_docs)]
// The examples need the core, so the tests package compiles them. `cargo test --doc` would try them here too.
#![cfg(not(doctest))]

mod attribute;
mod child;
mod crd;
mod global;
mod handler;
mod index;
mod object;
mod options;
mod path;
mod rbac;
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
    ($($name:ident: $($shared:literal)*;)*) => {$(
        #[doc = concat!(
            include_str!(concat!("docs/", stringify!($name), ".md")),
            $(include_str!(concat!("docs/options/", $shared, ".md"))),*
        )]
        #[proc_macro_attribute]
        pub fn $name(options: TokenStream, item: TokenStream) -> TokenStream {
            expand(item, |item| handler::defer(stringify!($name), options.into(), item))
        }
    )*};
}

// Each page ends in its table of options, which goes on with the rows that several attributes share.
handler_attributes! {
    on_create: "existing" "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_update: "path" "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_field: "path" "existing" "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_delete: "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_resume: "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_reconcile: "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    on_event: "result" "filters" "id" "object" "rbac";
    child: "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    external: "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    timer: "background" "result" "after" "concurrency" "filters" "limits" "hook" "id" "object" "rbac";
    daemon: "background" "result" "after" "filters" "limits" "hook" "id" "object" "rbac";
    index: "filters" "id";
    on_startup: "limits" "id" "rbac";
    on_cleanup: "limits" "id" "rbac";
    probe: "id" "rbac";
    validate: "admission" "filters" "id" "rbac";
    mutate: "admission" "filters" "id" "rbac";
    convert: "id" "rbac";
}

#[doc(hidden)]
#[proc_macro_attribute]
pub fn __handler(attribute: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| handler::expand(attribute.into(), item))
}

#[doc = concat!(
    include_str!("docs/subhandler.md"),
    include_str!("docs/options/limits.md"),
    include_str!("docs/options/id.md")
)]
#[proc_macro_attribute]
pub fn subhandler(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| step::expand(options.into(), item))
}

#[doc = include_str!("docs/crd.md")]
#[proc_macro_attribute]
pub fn crd(options: TokenStream, item: TokenStream) -> TokenStream {
    expand(item, |item| crd::expand(options.into(), item))
}
