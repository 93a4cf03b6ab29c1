//! One attribute on a handler, and the `Trigger` that it expands to.

use crate::{
    attribute::{Attribute, Takes},
    options::{Grammar, Options},
    path::Path,
    signature::Signature,
    values,
};
use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, Expr, Ident, MetaList, Result, Type, spanned::Spanned};

pub(crate) struct Trigger {
    pub(crate) name: Ident,
    pub(crate) attribute: &'static Attribute,
    pub(crate) path: Option<Path>,
    pub(crate) options: Options,
}

impl Trigger {
    pub(crate) fn parse(list: MetaList) -> Result<Self> {
        let name = list.path.require_ident()?.clone();
        let attribute = Attribute::named(&name)?;
        let (shown, known) = (format!("#[{name}]"), attribute.options());
        let grammar = Grammar {
            attribute: &shown,
            takes_path: attribute.path != Takes::Never,
            flags: attribute.flags,
            options: &known,
        };
        let options = grammar.parse(list.tokens)?;
        let path = options.path.as_ref().map(Path::parse).transpose()?;
        if path.is_none() && attribute.path == Takes::Always {
            return Err(Error::new(name.span(), format!("{shown} needs a path, as in `#[{name}(spec.size)]`")));
        }
        if name == "timer" {
            check_timing(&name, &options)?;
        }
        Ok(Self { name, attribute, path, options })
    }

    pub(crate) fn expand(&self, signature: &Signature<'_>, kind: &Type) -> Result<TokenStream> {
        let mut path = self.path.as_ref().map(|path| path.reader(kind));
        if let (Some(path), Some(Path::Typed(_))) = (&mut path, &self.path) {
            path.extend(signature.taking("Change").map(|change| quote_spanned!(change.span()=> .__fits::<#change>())));
        }
        let mut calls: TokenStream = self.options.flags.iter().map(|flag| quote!(.#flag())).collect();
        for (name, value) in &self.options.values {
            let argument = match &*name.to_string() {
                "from" | "to" => {
                    let condition = values::condition(value, matches!(self.path, Some(Path::Named(_))));
                    let path = path.as_mut().ok_or_else(|| {
                        Error::new(
                            name.span(),
                            format!("`{name}` needs a path, as in `#[on_update(spec.size, {name} = 1)]`"),
                        )
                    })?;
                    path.extend(quote!(.#name(#condition)));
                    continue;
                }
                "after" => {
                    let others = if let Expr::Array(list) = value { list.elems.iter().collect() } else { vec![value] };
                    calls.extend(
                        others.into_iter().map(id_of).collect::<Result<Vec<_>>>()?.iter().map(|id| quote!(.after(#id))),
                    );
                    continue;
                }
                "timeout" if !signature.is_async => {
                    return Err(Error::new(name.span(), "`timeout` cannot cancel a plain fn; make the handler async"));
                }
                "backoff" | "timeout" | "deadline" | "interval" | "idle" | "initial_delay" => {
                    values::period(value, kind)?
                }
                "grace" => values::duration(value)?,
                "cron" | "time_zone" => values::schedule_text(name == "cron", value, kind)?,
                "labels" | "annotations" => values::selector(value, name == "labels"),
                "when" => quote::ToTokens::into_token_stream(values::predicate(value, kind)),
                "retries" => values::attempts(value)?,
                "on_failure" => quote!(#value),
                "errors" => values::errors_variant(value)?,
                // The rest belong to the handler as a whole.
                _ => continue,
            };
            calls.extend(quote!(.#name(#argument)));
        }
        let with_path = if path.is_some() && self.attribute.path == Takes::Maybe { "_of" } else { "" };
        let constructor = format_ident!("{}{with_path}", self.attribute.constructor);
        Ok(quote!(::operator_core::Trigger::<#kind>::#constructor(#path) #calls))
    }
}

/// A handler attribute defines a type of its function's name. If the import brings none, the outer one stands in.
fn id_of(function: &Expr) -> Result<TokenStream> {
    let Expr::Path(path) = function else {
        return Err(Error::new_spanned(function, "expected the name of a handler's function"));
    };
    Ok(quote_spanned! {path.span()=> {
        struct __Function {}
        {
            use #path as __Function;
            <__Function as __sdk::Declared>::ID
        }
    }})
}

fn check_timing(timer: &Ident, options: &Options) -> Result<()> {
    let given = |name: &str| {
        options.flags.iter().chain(options.values.iter().map(|(name, _)| name)).find(|given| *given == name)
    };
    let (interval, cron) = (given("interval"), given("cron"));
    let problems = [
        (cron.filter(|_| interval.is_some()), "a timer takes `interval` or `cron`, not both"),
        (
            Some(timer).filter(|_| interval.or(cron).or(given("idle")).is_none()),
            "a timer needs `interval`, `cron` or `idle`",
        ),
        (given("sharp").filter(|_| interval.is_none()), "`sharp` needs `interval`"),
        (given("time_zone").filter(|_| cron.is_none()), "`time_zone` needs `cron`"),
    ];
    problems.into_iter().find_map(|(place, problem)| Some(Error::new(place?.span(), problem))).map_or(Ok(()), Err)
}
