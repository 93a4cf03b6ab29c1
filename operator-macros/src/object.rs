//! The handlers of objects: their result, their kinds and their triggers, as calls of `Handler`.

use crate::{
    child, path, rbac,
    signature::{Signature, is_named},
    trigger::{Trigger, shared},
    values,
};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{Error, Ident, Result, Type, spanned::Spanned};

pub(crate) fn describe(signature: &Signature<'_>, triggers: &[Trigger]) -> Result<TokenStream> {
    check_extractors(signature, triggers)?;
    let id = quote!(Self::ID);
    let kind = signature.kind()?;
    let (calling, local) = (signature.calling(kind), quote_spanned!(signature.output=> __calling));
    // The call's place becomes the handler's source line, and its errors are about the returned type.
    let (at_name, at_output) = (signature.name.span(), signature.output);
    let handler = if triggers[0].name == "child" {
        quote_spanned!(at_output=> #local.converging(#id))
    } else if triggers[0].name == "external" {
        let import = shared(triggers, "import")?.map(|ids| quote_spanned!(ids.span()=> .import(#ids)));
        let writer = shared(triggers, "result")?.map(|result| path::writer(result, kind)).transpose()?;
        let result = writer.map(|writer| quote!(.result_in(#writer)));
        let external = quote_spanned!(at_output=> #local.external(#id));
        quote!(#external #import #result.into_handler())
    } else if let Some(result) = shared(triggers, "result")? {
        let writer = path::writer(result, kind)?;
        quote_spanned!(at_name=> #local.storing_in(#id, #writer))
    } else {
        quote_spanned! {at_output=> {
            let __schema = #local.probe().schema();
            #local.storing_by_id(#id, __schema)
        }}
    };
    let mut calls = resources(kind, triggers)?;
    let child_kind = child::declare(signature, triggers.iter().map(|trigger| &trigger.options), &local);
    if triggers[0].name == "child" {
        calls.extend(child::returns(signature, shared(triggers, "returns")?)?);
    }
    if let Some(limit) = shared(triggers, "concurrency")? {
        let limit = values::count("concurrency", limit)?;
        calls.extend(quote!(.concurrency(#limit)));
    }
    for trigger in triggers {
        let expanded = trigger.expand(signature, kind)?;
        calls.extend(quote!(.on(#expanded)));
        for (_, was) in trigger.options.values.iter().filter(|(name, _)| name == "was") {
            let was = values::id(Some(was), signature.name)?;
            calls.extend(quote!(.was(#was)));
        }
        calls.extend(rbac::calls(&trigger.options)?);
    }
    let no_inner_result = quote_spanned!(at_output=> __sdk::no_inner_result(#local.probe().nesting()));
    let located = quote_spanned!(at_name=> __sdk::located(#handler));
    Ok(quote! {
        let #local = #calling;
        #no_inner_result;
        #child_kind
        #located #calls
    })
}

/// The call that tells a `DynamicObject` handler its kinds.
fn resources(kind: &Type, triggers: &[Trigger]) -> Result<TokenStream> {
    let named = shared(triggers, "resource")?.map(|name| quote!(named(#name)));
    let mut narrowing = TokenStream::new();
    for option in ["group", "version", "category"] {
        let method = Ident::new(option, Span::call_site());
        narrowing.extend(shared(triggers, option)?.map(|value| quote!(.#method(#value))));
    }
    if named.is_none() && narrowing.is_empty() {
        let message = "`DynamicObject` needs to be told its kinds, as in `resource = \"jobs.batch\"`";
        return if is_named(kind, "DynamicObject") { Err(Error::new_spanned(kind, message)) } else { Ok(narrowing) };
    }
    let start = named.unwrap_or(quote!(all()));
    Ok(quote!(.resources(::operator_core::builder::Resources::#start #narrowing)))
}

fn check_extractors(signature: &Signature<'_>, triggers: &[Trigger]) -> Result<()> {
    let follows = |trigger: &&Trigger| trigger.name == "on_update" || trigger.name == "on_field";
    let mut paths: Vec<_> =
        triggers.iter().filter(follows).map(|trigger| trigger.path.as_ref().map(path::Path::text)).collect();
    paths.dedup();
    let require = |name: &str, fits: bool, message: &str| match signature.taking(name).next() {
        Some(parameter) if !fits => Err(Error::new_spanned(parameter, message)),
        _ => Ok(()),
    };
    require("Change", paths.len() < 2, "`Change` cannot follow two paths; take `Diff` instead")?;
    require("Change", matches!(paths[..], [Some(_)]), "`Change` needs a path, as in `#[on_field(spec.size)]`")?;
    let has_baseline = !paths.is_empty() || triggers.iter().any(|trigger| trigger.name == "on_create");
    require("Diff", has_baseline, "`Diff` needs #[on_create], #[on_update] or #[on_field]")?;
    require("Failure", false, "only an `on_failure` hook can take `Failure`")
}
