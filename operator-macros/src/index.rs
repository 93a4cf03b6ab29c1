//! `#[index]`: a function whose name also becomes the type of its map.

use crate::{
    signature::{Signature, extractors},
    trigger::Trigger,
    values,
};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, ItemFn, Result, ReturnType, spanned::Spanned};

pub(crate) fn indexer(function: &ItemFn) -> TokenStream {
    let name = &function.sig.ident;
    let output = match &function.sig.output {
        ReturnType::Type(_, output) => quote!(#output),
        ReturnType::Default => quote_spanned!(name.span()=> ()),
    };
    quote_spanned! {output.span()=>
        impl ::operator_core::Indexer for #name {
            type Key = <#output as ::operator_core::__private::Entries>::Key;
            type Value = <#output as ::operator_core::__private::Entries>::Value;
        }
    }
}

pub(crate) fn describe(signature: &Signature<'_>, trigger: &Trigger) -> Result<TokenStream> {
    let (kind, name) = (signature.kind()?, signature.name);
    if signature.is_async {
        return Err(Error::new(
            name.span(),
            "an index is a quick, plain `fn`: it runs as each object enters the cache",
        ));
    }
    let filters = trigger.options.calls(|option, value| Ok(values::filter(option, value, kind)))?;
    let (id, (pattern, arguments)) = (quote!(Self::ID), extractors(&signature.parameters[1..]));
    Ok(quote_spanned! {name.span()=>
        ::operator_core::builder::IndexHandler::<#kind>::new::<#name, _>(#id, |__object, #pattern| {
            __sdk::Entries::entries(#name(__object, #(#arguments),*))
        }) #filters
    })
}
