//! The options of `#[child]` that are about the returned kind.

use crate::{options::Options, path::Path, signature::Signature, values};
use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, ExprLit, Lit, Result, spanned::Spanned};

/// The local that holds the `ChildKind`.
fn local() -> TokenStream {
    quote!(__child)
}

/// The statement that the other expansions here rely on. `calling` is the local that holds the `Calling`.
pub(crate) fn declare<'a>(
    signature: &Signature<'_>,
    mut options: impl Iterator<Item = &'a Options>,
    calling: &TokenStream,
) -> Option<TokenStream> {
    // A wrong return type would be reported twice, so this is left out where it can be.
    let is_needed =
        options.any(|options| ["ready", "adopt", "leave", "returns"].iter().any(|name| options.get(name).is_some()));
    let child = local();
    is_needed.then(|| quote_spanned!(signature.output=> let #child = #calling.child_kind();))
}

/// The calls on the `Trigger`.
pub(crate) fn calls(options: &Options) -> Result<TokenStream> {
    let (child, mut calls) = (local(), TokenStream::new());
    if let Some(rewriting) =
        options.given("once").and(options.given("recreate").or(options.given("leave")).or(options.given("rollout")))
    {
        return Err(Error::new(
            rewriting.span(),
            format!("a `once` child is never written again, so it takes no `{rewriting}`"),
        ));
    }
    if let Some(rollout) = options.given("rollout").filter(|_| options.given("ready").is_none()) {
        return Err(Error::new(rollout.span(), "`rollout` goes on as children get ready, so it needs `ready`"));
    }
    for (name, value) in &options.values {
        calls.extend(match (&*name.to_string(), value) {
            ("ready", Expr::Lit(ExprLit { lit: Lit::Bool(is_awaited), .. })) => quote!(.ready(#is_awaited)),
            ("ready" | "adopt", Expr::Lit(_)) => {
                return Err(Error::new_spanned(
                    value,
                    format!("expected `{name}` alone, or with a predicate over the child"),
                ));
            }
            ("ready", _) => quote_spanned!(value.span()=> .ready_when(#child.test(#value))),
            ("adopt", _) => quote_spanned!(value.span()=> .adopt_when(#child.test(#value))),
            ("recreate", _) if values::word(value).as_deref() == Some("orphan") => quote!(.recreate_orphan()),
            ("recreate", _) => {
                return Err(Error::new_spanned(value, "expected `recreate` alone, or `recreate = orphan`"));
            }
            ("rollout", _) => rollout(value)?,
            _ => continue,
        });
    }
    for path in options.all("leave") {
        let path = Path::parse(path)?.reader_of_child(&child);
        calls.extend(quote!(.leave(#path)));
    }
    Ok(calls)
}

fn rollout(budget: &Expr) -> Result<TokenStream> {
    let Ok(text) = values::string(budget) else {
        return values::count("rollout", budget).map(|parents| quote!(.rollout(#parents)));
    };
    match text.value().strip_suffix('%').and_then(|percent| percent.parse::<usize>().ok()) {
        Some(percent @ 1..=100) => Ok(quote!(.rollout_percent(#percent))),
        _ => Err(Error::new(text.span(), "expected a number of parents like 2, or a share from \"1%\" to \"100%\"")),
    }
}

/// The call on the `Handler` that names the kind of its `DynamicObject`s.
pub(crate) fn returns(signature: &Signature<'_>, given: Option<&Expr>) -> Result<Option<TokenStream>> {
    let Some(kind) = given else {
        let is_dynamic = |token: &TokenTree| matches!(token, TokenTree::Ident(name) if name == "DynamicObject");
        return match signature.returned.into_token_stream().into_iter().find(is_dynamic) {
            Some(dynamic) => Err(Error::new(
                dynamic.span(),
                "`DynamicObject` needs to be told its kind, as in `returns = \"jobs.v1.batch\"`",
            )),
            None => Ok(None),
        };
    };
    let (child, checked) = (local(), values::checked(kind, quote!(returns_problem(#kind))));
    Ok(Some(quote_spanned!(kind.span()=> .returns(#child.returns(#checked)))))
}
