//! The option `rbac(…)`.

use crate::{
    options::{Grammar, Options},
    values,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Ident, Result, Type, spanned::Spanned};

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

/// A builder call for each `rbac(…)` among `options`.
pub(crate) fn calls(options: &Options) -> Result<TokenStream> {
    options.lists.iter().map(|(name, list)| rights(name, list.clone()).map(|rights| quote!(.rbac(#rights)))).collect()
}

fn rights(name: &Ident, list: TokenStream) -> Result<TokenStream> {
    let grammar = Grammar {
        attribute: "`rbac`",
        takes_path: false,
        flags: &["cluster_wide"],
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
    let (rbac, verbs) = (quote!(::operator_core::builder::Rbac), quote!(&[#(#verbs),*]));
    let rights = match (options.get("kind"), options.get("resource")) {
        (Some(kind), None) => {
            let kind: Type = syn::parse2(kind.to_token_stream())?;
            quote_spanned!(kind.span()=> #rbac::on::<#kind>(#verbs))
        }
        (None, Some(resource)) => quote!(#rbac::named(#resource, #verbs)),
        _ => return Err(incomplete()),
    };
    let (subresource, flags) = (options.get("subresource").into_iter(), options.flag_calls());
    Ok(quote!(#rights #(.subresource(#subresource))* #flags))
}
