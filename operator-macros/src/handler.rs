//! A function with handler attributes: gathering them, checking that they fit, and registering the result.

use crate::{
    attribute::Subject, global, index, options::Grammar, path, signature::Signature, trigger::Trigger, values,
};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, Ident, ItemFn, MetaList, Result, Type, ext::IdentExt, spanned::Spanned};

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
    let is_index = triggers.as_ref().is_ok_and(|triggers| triggers[0].attribute.subject == Subject::Index);
    let indexer = is_index.then(|| index::indexer(&function));
    let described = triggers.and_then(|triggers| describe(&Signature::of(&function)?, &triggers));
    // The type is defined in any case, so that an `after` elsewhere adds no error.
    let (id, body) = described.unwrap_or_else(|error| (String::new(), error.into_compile_error()));
    let registered = registration(&function, &id, &body);
    Ok(quote!(#function #indexer #registered))
}

/// The type of the function's name, and its entry in the registry. `body` builds the handler.
pub(crate) fn registration(function: &ItemFn, id: &str, body: &TokenStream) -> TokenStream {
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
                #body
            }
        }

        const _: () = {
            use ::operator_core::__private as __sdk;

            #[__sdk::linkme::distributed_slice(__sdk::OPERATOR_CORE_HANDLERS)]
            #[linkme(crate = ::operator_core::__private::linkme)]
            static HANDLER: __sdk::Registered = __sdk::Registered {
                module: ::core::module_path!(),
                handler: <#name as __sdk::Declared>::handler,
            };
        };
    }
}

/// The handler's id, and the expression that builds it.
fn describe(signature: &Signature<'_>, triggers: &[Trigger]) -> Result<(String, TokenStream)> {
    let id = match shared(triggers, "id")? {
        Some(id) => values::id(id)?,
        None => signature.name.unraw().to_string(),
    };
    check_fit(signature, triggers)?;
    match triggers[0].attribute.subject {
        Subject::Operator => return Ok((id.clone(), global::describe(&id, signature, triggers)?)),
        Subject::Index => return Ok((id.clone(), index::describe(&id, signature, &triggers[0])?)),
        Subject::Object => {}
    }
    let kind = signature.kind()?;
    let (calling, local) = (signature.calling(kind), quote_spanned!(signature.output=> __calling));
    // The call's place becomes the handler's source line, and its errors are about the returned type.
    let (at_name, at_output) = (signature.name.span(), signature.output);
    let handler = if triggers[0].name == "child" {
        quote_spanned!(at_output=> #local.converging(#id))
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
    for trigger in triggers {
        let expanded = trigger.expand(signature, kind)?;
        calls.extend(quote!(.on(#expanded)));
        for (_, was) in trigger.options.values.iter().filter(|(name, _)| name == "was") {
            let was = values::string(was)?;
            calls.extend(quote!(.was(#was)));
        }
        calls.extend(
            trigger.options.lists.iter().map(|(name, list)| rights(name, list.clone())).collect::<Result<Vec<_>>>()?,
        );
    }
    let no_inner_result = quote_spanned!(at_output=> __sdk::no_inner_result(#local.probe().nesting()));
    let located = quote_spanned!(at_name=> __sdk::located(#handler));
    Ok((
        id,
        quote! {
            let #local = #calling;
            #no_inner_result;
            ::core::convert::From::from(#located #calls)
        },
    ))
}

/// An option of the handler as a whole, which any one of its attributes may carry.
fn shared<'a>(triggers: &'a [Trigger], name: &str) -> Result<Option<&'a Expr>> {
    let mut given = triggers.iter().filter_map(|trigger| trigger.options.get(name));
    let first = given.next();
    let text = |value: &Expr| value.to_token_stream().to_string();
    match given.find(|other| first.map(text) != Some(text(other))) {
        Some(other) => Err(Error::new_spanned(other, format!("one function is one handler, with one `{name}`"))),
        None => Ok(first),
    }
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
        let is_dynamic = matches!(kind, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "DynamicObject"));
        let message = "`DynamicObject` needs to be told its kinds, as in `resource = \"jobs.batch\"`";
        return if is_dynamic { Err(Error::new_spanned(kind, message)) } else { Ok(narrowing) };
    }
    let start = named.unwrap_or(quote!(all()));
    Ok(quote!(.resources(::operator_core::Resources::#start #narrowing)))
}

fn check_fit(signature: &Signature<'_>, triggers: &[Trigger]) -> Result<()> {
    let stands_alone = |trigger: &&Trigger| trigger.name == "daemon" || trigger.attribute.subject != Subject::Object;
    let second = triggers.get(1).filter(|_| triggers.iter().any(|trigger| stands_alone(&trigger)));
    let is_child = |trigger: &Trigger| trigger.name == "child";
    if let Some(other) = second.or(triggers.iter().find(|other| is_child(other) != is_child(&triggers[0]))) {
        let message = format!("#[{}] cannot share a function with #[{}]", triggers[0].name, other.name);
        return Err(Error::new(other.name.span(), message));
    }
    let follows = |trigger: &&Trigger| trigger.name == "on_update" || trigger.name == "on_field";
    let mut paths: Vec<_> =
        triggers.iter().filter(follows).map(|trigger| trigger.path.as_ref().map(path::Path::text)).collect();
    paths.dedup();
    let misfit = |name: &str, fits: bool, message: &str| match signature.taking(name).next() {
        Some(parameter) if !fits => Err(Error::new_spanned(parameter, message)),
        _ => Ok(()),
    };
    misfit("Change", paths.len() < 2, "`Change` cannot follow two paths; take `Diff` instead")?;
    misfit("Change", matches!(paths[..], [Some(_)]), "`Change` needs a path, as in `#[on_field(spec.size)]`")?;
    let has_baseline = !paths.is_empty() || triggers.iter().any(|trigger| trigger.name == "on_create");
    misfit("Diff", has_baseline, "`Diff` needs #[on_create], #[on_update] or #[on_field]")?;
    misfit("Failure", false, "only an `on_failure` hook can take `Failure`")
}

/// `rbac(kind = Pod, subresource = "log", verbs = "get")` or `rbac(resource = "pods/log", verbs = "get")`.
pub(crate) fn rights(name: &Ident, list: TokenStream) -> Result<TokenStream> {
    const VERBS: &[&str] = &[
        "get",
        "list",
        "watch",
        "create",
        "update",
        "patch",
        "delete",
        "deletecollection",
        "use",
        "bind",
        "escalate",
        "impersonate",
        "approve",
        "sign",
        "*",
    ];
    let grammar = Grammar {
        attribute: "`rbac`",
        takes_path: false,
        flags: &[],
        options: &["kind", "subresource", "resource", "verbs"],
    };
    let options = grammar.parse(list)?;
    let incomplete = || {
        Error::new(
            name.span(),
            "expected `rbac(kind = Pod, verbs = \"get,list\")` or `rbac(resource = \"pods/log\", verbs = \"get\")`",
        )
    };
    let listed = values::string(options.get("verbs").ok_or_else(incomplete)?)?;
    let verbs: Vec<_> = listed.value().split(',').map(|verb| verb.trim().to_owned()).collect();
    if let Some(unknown) = verbs.iter().find(|verb| !VERBS.contains(&verb.as_str())) {
        return Err(Error::new(listed.span(), format!("{unknown:?} is not a verb; they are {}", VERBS.join(", "))));
    }
    match (options.get("kind"), options.get("subresource"), options.get("resource")) {
        (Some(kind), subresource, None) => {
            let kind: Type = syn::parse2(kind.to_token_stream())?;
            let subresource = subresource.map_or(quote!(""), ToTokens::to_token_stream);
            Ok(quote_spanned!(kind.span()=> .rbac::<#kind>(#subresource, &[#(#verbs),*])))
        }
        (None, None, Some(resource)) => Ok(quote!(.rbac_named(#resource, &[#(#verbs),*]))),
        _ => Err(incomplete()),
    }
}
