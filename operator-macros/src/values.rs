//! The values of options. Literals are checked here, or by a constant that the compiler evaluates.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Expr, ExprLit, Lit, LitStr, Pat, Result, Type, spanned::Spanned};

pub(crate) fn string(value: &Expr) -> Result<&LitStr> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Ok(text),
        // As it arrives from a `macro_rules`.
        Expr::Group(group) => string(&group.expr),
        _ => Err(Error::new_spanned(value, "expected a string literal")),
    }
}

/// The value as a bare word, if it is one.
pub(crate) fn word(value: &Expr) -> Option<String> {
    if let Expr::Path(path) = value { path.path.get_ident().map(ToString::to_string) } else { None }
}

pub(crate) fn id(value: &Expr) -> Result<String> {
    let id = string(value)?.value();
    let is_valid =
        (1..=63).contains(&id.len()) && id.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '-' | '.'));
    if is_valid {
        Ok(id)
    } else {
        Err(Error::new_spanned(value, "an id is up to 63 letters, digits, '_', '-' and '.'"))
    }
}

pub(crate) fn attempts(value: &Expr) -> Result<TokenStream> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) if count.base10_parse::<u32>()? == 0 => {
            Err(Error::new_spanned(value, "`retries` counts all attempts, so it is at least 1"))
        }
        _ => Ok(quote!(#value)),
    }
}

/// A `Duration`, from a literal like "30s" or from any other expression.
pub(crate) fn duration(value: &Expr) -> Result<TokenStream> {
    let bad = || Error::new_spanned(value, "bad duration: write it like \"500ms\", \"30s\" or \"1h 30m\"");
    let text = match string(value) {
        Ok(text) => text.value(),
        Err(_) if matches!(value, Expr::Lit(_)) => return Err(bad()),
        Err(_) => return Ok(quote!(#value)),
    };
    let signed =
        text.trim().parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().and_then(|signed| std::time::Duration::try_from(signed).ok()).ok_or_else(bad)?;
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::std::time::Duration::new(#seconds, #nanos)))
}

/// A duration, or a closure over an object of `kind` that gives one.
pub(crate) fn period(value: &Expr, kind: &Type) -> Result<TokenStream> {
    if !matches!(value, Expr::Closure(_)) {
        return duration(value);
    }
    Ok(quote_spanned! {value.span()=>
        ::operator_core::Period::<#kind>::from_object(|__object| {
            __sdk::AsDuration::as_duration(&__sdk::over(__object, #value))
        })
    })
}

pub(crate) fn selector(value: &Expr, is_labels: bool) -> TokenStream {
    quote_spanned! {value.span()=> {
        const _: () = if let Some(problem) = ::operator_core::__private::selector_problem(#value, #is_labels) {
            ::core::panic!("{}", problem)
        };
        #value
    }}
}

/// A function, or a closure whose first parameter gets the type `&kind` if it names none.
pub(crate) fn predicate(value: &Expr, kind: &Type) -> Expr {
    let mut value = value.clone();
    if let Expr::Closure(closure) = &mut value
        && let Some(first) = closure.inputs.first_mut().filter(|first| !matches!(first, Pat::Type(_)))
    {
        *first = Pat::Type(syn::parse_quote!(#first: &#kind));
    }
    value
}

pub(crate) fn errors(value: &Expr) -> Result<&'static str> {
    let known = [("retry", "Retry"), ("permanent", "Permanent"), ("ignore", "Ignore")];
    let found = known.into_iter().find(|(name, _)| word(value).as_deref() == Some(name));
    found
        .map(|(_, variant)| variant)
        .ok_or_else(|| Error::new_spanned(value, "expected `retry`, `permanent` or `ignore`"))
}

pub(crate) fn errors_variant(value: &Expr) -> Result<TokenStream> {
    let variant = quote::format_ident!("{}", errors(value)?);
    Ok(quote!(::operator_core::Errors::#variant))
}

/// The value of `from` or `to`. On a path by name the type is JSON, which any literal converts into.
pub(crate) fn condition(value: &Expr, is_named: bool) -> TokenStream {
    match (word(value).as_deref(), value) {
        (Some("absent" | "None"), _) => quote!(::operator_core::Is::absent()),
        (Some("present"), _) => quote!(::operator_core::Is::present()),
        (_, Expr::Closure(_)) => quote_spanned!(value.span()=> ::operator_core::Is::passing(#value)),
        _ if is_named || string(value).is_ok() => {
            quote_spanned!(value.span()=> ::operator_core::Is::equal(::core::convert::From::from(#value)))
        }
        _ => quote_spanned!(value.span()=> ::operator_core::Is::equal(#value)),
    }
}

/// A cron schedule or a time zone, or a closure over an object of `kind` that gives one.
pub(crate) fn schedule_text(is_cron: bool, value: &Expr, kind: &Type) -> Result<TokenStream> {
    use croner::parser::{CronParser, Seconds, Year};
    if matches!(value, Expr::Closure(_)) {
        return Ok(quote_spanned! {value.span()=>
            ::operator_core::Text::<#kind>::from_object(|__object| {
                ::core::convert::AsRef::<str>::as_ref(&__sdk::over(__object, #value)).to_owned()
            })
        });
    }
    // A time zone is checked at start-up, as the machine that builds may know other ones.
    if let Some(text) = string(value).ok().filter(|_| is_cron) {
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        parser
            .parse(&text.value())
            .map_err(|_| Error::new(text.span(), "bad cron schedule: write five fields, like \"30 2 * * 1-5\""))?;
    }
    Ok(quote!(#value))
}
