//! `#[on_startup]`, `#[on_cleanup]` and `#[probe]`: functions that have no object.

use crate::{
    rbac,
    signature::{Signature, extractors},
    trigger::Trigger,
    values,
};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Ident, Result, Type};

pub(crate) fn describe(signature: &Signature<'_>, trigger: &Trigger) -> Result<TokenStream> {
    let name = signature.name;
    signature.check_timeout(&trigger.options)?;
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
    let (calls, rights) = (trigger.options.calls(values::failure)?, rbac::calls(&trigger.options)?);
    let constructor = Ident::new(trigger.attribute.constructor, name.span());
    let builder = quote_spanned!(name.span()=> ::operator_core::builder::GlobalHandler::#constructor);
    let id = quote!(Self::ID);
    Ok(quote_spanned!(name.span()=> #builder(#id, |#pattern| #body) #calls #rights))
}
