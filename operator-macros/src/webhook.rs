//! `#[validate]`, `#[mutate]` and `#[convert]`: a function, and the builder call that describes it.

use crate::{
    rbac,
    signature::{Signature, extractors},
    trigger::Trigger,
    values,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Ident, Result, Type, spanned::Spanned};

pub(crate) fn describe(signature: &Signature<'_>, trigger: &Trigger) -> Result<TokenStream> {
    let attribute = trigger.attribute.name;
    let kind = kind(attribute, signature)?;
    let (id, closure) = (quote!(Self::ID), closure(attribute, signature, kind)?);
    let calls = trigger.options.calls(|name, value| match &*name.to_string() {
        "operations" => operations(attribute, value).map(Some),
        "subresource" => Ok(Some(values::string(value)?.to_token_stream())),
        "timeout" => values::duration(value).map(Some),
        _ => Ok(values::filter(name, value, kind)),
    })?;
    let rights = rbac::calls(&trigger.options)?;
    // The call's place becomes the webhook's source line.
    let at_name = signature.name.span();
    let builder = Ident::new(if attribute == "convert" { "Conversion" } else { "Webhook" }, at_name);
    let constructor = Ident::new(trigger.attribute.constructor, at_name);
    Ok(quote_spanned!(at_name=> ::operator_core::builder::#builder::#constructor(#id, #closure) #calls #rights))
}

/// The `K` of the first parameter: `&mut K` for a mutator, and otherwise `&K`.
fn kind<'a>(attribute: &str, signature: &Signature<'a>) -> Result<&'a Type> {
    let is_mutator = attribute == "mutate";
    let example = if is_mutator { "db: &mut Database" } else { "db: &Database" };
    let expected = format!("the first parameter of a #[{attribute}] is its object, like `{example}`");
    match signature.parameters.first() {
        Some(Type::Reference(reference)) if reference.mutability.is_some() == is_mutator => Ok(&reference.elem),
        Some(other) => Err(Error::new_spanned(other, expected)),
        None => Err(Error::new(signature.name.span(), expected)),
    }
}

/// The function, in the form that the builder takes.
fn closure(attribute: &str, signature: &Signature<'_>, kind: &Type) -> Result<TokenStream> {
    let requests: Vec<_> = signature.taking("Admission").collect();
    if let Some(request) = requests.first().filter(|_| attribute == "convert") {
        return Err(Error::new_spanned(
            request,
            "a conversion is no admission; only #[validate] and #[mutate] take this",
        ));
    }
    let is_request = |type_: &Type| requests.iter().any(|request| std::ptr::eq(*request, type_));
    let others: Vec<_> = signature.parameters[1..].iter().copied().filter(|type_| !is_request(type_)).collect();
    let (pattern, names) = extractors(&others);
    let (mut names, request) = (names.iter(), quote!(__request));
    let arguments = signature.parameters[1..].iter().map(|type_| {
        if is_request(type_) {
            quote_spanned!(type_.span()=> ::core::clone::Clone::clone(&#request))
        } else {
            names.next().into_token_stream()
        }
    });
    let (name, wait) = (signature.name, signature.is_async.then(|| quote!(.await)));
    let object = if attribute == "mutate" { quote!(&mut __object) } else { quote!(&__object) };
    let result = signature.result(&quote!(#name(#object, #(#arguments),*) #wait));
    let verdict = quote_spanned!(signature.output=> __sdk::verdict(#result));
    let body = match attribute {
        "convert" => result,
        "mutate" => quote!({ let __verdict = #verdict; __verdict.map(|()| __object) }),
        _ => verdict,
    };
    let work = if signature.is_async { quote!(async move { #body }) } else { quote!(__sdk::unblock(move || #body)) };
    let request = (attribute != "convert").then(|| quote!(__request: ::operator_core::Admission<#kind>,));
    Ok(quote!(|mut __object: #kind, #request #pattern| #work))
}

/// From a literal like "create,update".
fn operations(attribute: &str, value: &Expr) -> Result<TokenStream> {
    let variant = |name: &str| match &*name.trim().to_ascii_lowercase() {
        "create" => Ok(quote!(Create)),
        "update" => Ok(quote!(Update)),
        "delete" if attribute != "mutate" => Ok(quote!(Delete)),
        "delete" => Err(Error::new_spanned(value, "a deletion has no object to mutate; use #[validate]")),
        _ => Err(Error::new_spanned(value, format!("{name:?} is not an operation; they are create, update, delete"))),
    };
    let variants = values::string(value)?.value().split(',').map(variant).collect::<Result<Vec<_>>>()?;
    Ok(quote!([#(::operator_core::Operation::#variants),*]))
}
