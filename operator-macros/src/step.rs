//! `#[subhandler]`: wraps a function's body in `Context::step`.

use crate::{attribute::FAILURE, options::Grammar, values};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, FnArg, ItemFn, Result, ReturnType, Type, spanned::Spanned};

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let known = [&["id", "key"], FAILURE].concat();
    let options =
        Grammar { attribute: "#[subhandler]", takes_path: false, flags: &[], options: &known }.parse(options)?;
    let mut function: ItemFn =
        syn::parse2(item).map_err(|_| Error::new(Span::call_site(), "#[subhandler] goes on a function"))?;
    let signature = &mut function.sig;
    if signature.asyncness.is_none() {
        return Err(Error::new(
            signature.fn_token.span,
            "a step is an `async fn`, because it waits for its result to be stored",
        ));
    }
    let ReturnType::Type(_, output) = signature.output.clone() else {
        return Err(Error::new(
            signature.ident.span(),
            "a step returns `Result<T>`, because storing it can fail; add `-> Result<()>`",
        ));
    };
    let name = values::id(options.get("id"), &signature.ident)?;
    let at_name = signature.ident.span();
    let context = match signature.inputs.first_mut() {
        Some(FnArg::Typed(first)) if matches!(*first.ty, Type::Reference(_) | Type::Group(_)) => first,
        first => {
            return Err(Error::new(
                first.map_or(at_name, |first| first.span()),
                "a step's first parameter is `cx: &Context`",
            ));
        }
    };
    let outer = quote_spanned!(context.ty.span()=> __outer);
    let pattern = std::mem::replace(&mut *context.pat, syn::parse_quote!(#outer));

    let mut calls = options.calls(|option, value| match &*option.to_string() {
        "key" => Ok(Some(quote_spanned!(value.span()=> ::core::format_args!("{}", #value)))),
        "errors" => Ok(None),
        _ => values::failure(option, value),
    })?;
    if let Some(value) = options.get("errors") {
        calls.extend(match values::errors(value)? {
            "Permanent" => quote!(.permanent_errors()),
            "Ignore" => quote_spanned!(value.span()=> .ignore_errors()),
            _ => TokenStream::new(),
        });
    }
    let body = &function.block.stmts;
    let probe = quote_spanned!(output.span()=> ::operator_core::__private::step_value::<#output>());
    let check =
        quote_spanned!(output.span()=> ::operator_core::__private::no_resource((#probe.bare(), #probe.wrapped())));
    let step = quote_spanned!(output.span()=> ::operator_core::Context::step);
    function.block = syn::parse_quote!({
        {
            #[allow(unused_imports)]
            use ::operator_core::__private::Ordinary as _;
            #check;
        }
        let __step = ::operator_core::builder::Step::new(#name) #calls;
        #step(#outer, __step, move |__inner| async move {
            #[allow(unused_variables)]
            let #pattern = &__inner;
            #(#body)*
        })
        .await
    });
    Ok(function.into_token_stream())
}
