//! A function with handler attributes: gathering them, checking that they fit, and registering the result.

use crate::{
    attribute::Subject,
    global, index, object,
    signature::Signature,
    trigger::{Trigger, shared},
    values, webhook,
};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::{Error, Ident, ItemFn, MetaList, Result};

/// Moves an attribute behind all others, where the first to expand can tell its siblings by name. Under an import
/// alias it could not.
pub(crate) fn defer(name: &str, options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn =
        syn::parse2(item).map_err(|_| Error::new(Span::call_site(), format!("#[{name}] goes on a function")))?;
    let name = Ident::new(name, Span::call_site());
    function.attrs.push(syn::parse_quote!(#[::operator_core::__private::__handler(#name(#options))]));
    Ok(function.into_token_stream())
}

pub(crate) fn expand(first: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let mut function: ItemFn = syn::parse2(item)?;
    let is_sibling =
        |attribute: &mut syn::Attribute| attribute.path().segments.last().is_some_and(|last| last.ident == "__handler");
    let siblings: Vec<_> = function.attrs.extract_if(.., is_sibling).collect();
    let lists = std::iter::once(syn::parse2::<MetaList>(first)).chain(siblings.iter().map(syn::Attribute::parse_args));
    let triggers = lists.map(|list| Trigger::parse(list?)).collect::<Result<Vec<_>>>();
    let subject = triggers.as_ref().ok().map(|triggers| triggers[0].attribute.subject);
    let shown = triggers.as_ref().map(|triggers| format!("#[{}]", triggers[0].name)).unwrap_or_default();
    let described = triggers.and_then(|triggers| {
        let id = values::id(shared(&triggers, "id")?, &function.sig.ident)?;
        Ok((id, describe(&Signature::of(&function)?, &triggers)?))
    });
    // The type is defined in any case, so that an `after` elsewhere adds no error.
    let (id, body) = described.unwrap_or_else(|error| (quote!(""), error.into_compile_error()));
    let registered = registration(&function, &id, &body);
    Ok(match subject {
        Some(Subject::Webhook) => quote!(#function ::operator_core::__with_webhooks! { #shown, #registered }),
        Some(Subject::Index) => {
            let indexer = index::indexer(&function);
            quote!(#function #indexer #registered)
        }
        _ => quote!(#function #registered),
    })
}

/// The type of the function's name, and its entry in the registry. `body` builds the handler.
fn registration(function: &ItemFn, id: &TokenStream, body: &TokenStream) -> TokenStream {
    let (name, visibility) = (&function.sig.ident, &function.vis);
    quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #name {}

        #[allow(unused, clippy::all, clippy::pedantic, clippy::nursery)]
        #[diagnostic::do_not_recommend]
        impl ::operator_core::__private::Declared for #name {
            const ID: &'static str = #id;

            fn handler() -> ::operator_core::AnyHandler {
                use ::operator_core::__private::{self as __sdk, Infallible as _, Open as _, Ordinary as _};
                ::core::convert::From::from({ #body })
            }
        }

        const _: () = {
            use ::operator_core::__private as __sdk;

            #[__sdk::linkme::distributed_slice(__sdk::OPERATOR_CORE_HANDLERS)]
            #[linkme(crate = ::operator_core::__private::linkme)]
            static HANDLER: __sdk::Registered = __sdk::Registered {
                module: ::core::module_path!(),
                handler: __sdk::declared::<#name>,
                version: ::core::option_env!("CARGO_PKG_VERSION"),
                is_in_binary: ::core::option_env!("CARGO_BIN_NAME").is_some(),
            };
        };
    }
}

/// The expression that builds the handler.
fn describe(signature: &Signature<'_>, triggers: &[Trigger]) -> Result<TokenStream> {
    let stands_alone = |trigger: &Trigger| {
        trigger.name == "daemon" || trigger.name == "external" || trigger.attribute.subject != Subject::Object
    };
    let (first, is_child) = (&triggers[0], |trigger: &Trigger| trigger.name == "child");
    let second = triggers.get(1).filter(|_| triggers.iter().any(stands_alone));
    if let Some(other) = second.or(triggers.iter().find(|other| is_child(other) != is_child(first))) {
        let message = format!("#[{}] cannot share a function with #[{}]", first.name, other.name);
        return Err(Error::new(other.name.span(), message));
    }
    if first.attribute.subject != Subject::Object && first.name != "validate" && first.name != "mutate" {
        signature.check_reads_nothing(&first.name)?;
    }
    match first.attribute.subject {
        Subject::Object => object::describe(signature, triggers),
        Subject::Index => index::describe(signature, first),
        Subject::Operator => global::describe(signature, first),
        Subject::Webhook => webhook::describe(signature, first),
    }
}
