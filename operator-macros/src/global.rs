//! `#[on_startup]`, `#[on_cleanup]` and `#[probe]`: functions that have no object.

use crate::{handler::rights, signature::Signature, trigger::Trigger, values};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, Ident, Result, Type};

pub(crate) fn describe(id: &str, signature: &Signature<'_>, triggers: &[Trigger]) -> Result<TokenStream> {
    let (trigger, name) = (&triggers[0], signature.name);
    if let Some(object) = signature.parameters.first().filter(|first| matches!(first, Type::Reference(_))) {
        return Err(Error::new_spanned(
            object,
            format!("#[{}] is for the operator as a whole, and takes no object", trigger.name),
        ));
    }
    let (pattern, arguments) = extractors(&signature.parameters);
    let call = quote_spanned!(name.span()=> #name(#(#arguments),*));
    let body = if signature.is_async {
        let (work, result) =
            (quote_spanned!(name.span()=> __sdk::sendable(#call)), signature.result(&quote!(__work.await)));
        quote!(async move { let __work = #work; #result })
    } else {
        let result = signature.result(&call);
        quote!(__sdk::unblock(move || #result))
    };
    let mut calls = TokenStream::new();
    for (option, value) in &trigger.options.values {
        let argument = match &*option.to_string() {
            "retries" => values::attempts(value)?,
            "backoff" | "timeout" | "deadline" => values::duration(value)?,
            "errors" => values::errors_variant(value)?,
            _ => continue,
        };
        calls.extend(quote!(.#option(#argument)));
    }
    for (option, list) in &trigger.options.lists {
        calls.extend(rights(option, list.clone())?);
    }
    let constructor = Ident::new(trigger.attribute.constructor, name.span());
    let handler = quote_spanned!(name.span()=> ::operator_core::GlobalHandler::#constructor(#id, |#pattern| #body));
    Ok(quote!(::core::convert::From::from(#handler #calls)))
}

/// A typed pattern of nested pairs, which holds any number of extractors, and the names that it binds.
pub(crate) fn extractors(types: &[&Type]) -> (TokenStream, Vec<Ident>) {
    let names: Vec<_> = (0..types.len()).map(|at| format_ident!("__argument{at}")).collect();
    let pattern = names.iter().rfold(quote!(()), |rest, name| quote!((#name, #rest)));
    let tuple = types.iter().rfold(quote!(()), |rest, type_| quote!((#type_, #rest)));
    (quote!(#pattern: #tuple), names)
}
