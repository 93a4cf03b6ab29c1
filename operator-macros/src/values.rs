//! The values of options. Literals are checked here, or by a constant that the compiler evaluates.

use croner::parser::{CronParser, Seconds, Year};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
use std::time::Duration;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Pat, Result, Type, ext::IdentExt, spanned::Spanned};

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

/// The id that is `given`, or else the function's name.
pub(crate) fn id(given: Option<&Expr>, function: &Ident) -> Result<TokenStream> {
    let own = LitStr::new(&function.unraw().to_string(), function.span());
    let id = given.map_or(Ok(&own), string)?;
    Ok(checked(id, quote!(id_problem(#id))))
}

/// `value`, once the compiler has found no `problem` with it. That is a call of one of the core's `const fn`s.
pub(crate) fn checked(value: &impl ToTokens, problem: TokenStream) -> TokenStream {
    quote_spanned! {value.span()=> {
        const _: () = if let ::core::option::Option::Some(problem) = ::operator_core::__private::#problem {
            ::core::panic!("{}", problem)
        };
        #value
    }}
}

/// The argument of a failure option whose durations are fixed. `None` for any other option.
pub(crate) fn failure(name: &Ident, value: &Expr) -> Result<Option<TokenStream>> {
    Ok(Some(match &*name.to_string() {
        "retries" => attempts(value)?,
        "backoff" | "timeout" | "deadline" => duration(value)?,
        "errors" => {
            let variant = format_ident!("{}", errors(value)?);
            quote!(::operator_core::builder::Errors::#variant)
        }
        "on_failure" => quote!(#value),
        _ => return Ok(None),
    }))
}

/// The argument of a filter. `None` for any other option.
pub(crate) fn filter(name: &Ident, value: &Expr, kind: &Type) -> Option<TokenStream> {
    let is_labels = name == "labels";
    match &*name.to_string() {
        "labels" | "annotations" => Some(checked(value, quote!(selector_problem(#value, #is_labels)))),
        "when" => Some(predicate(value, kind).into_token_stream()),
        _ => None,
    }
}

fn attempts(value: &Expr) -> Result<TokenStream> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) if count.base10_parse::<u32>()? == 0 => {
            Err(Error::new_spanned(value, "`retries` counts all attempts, so it is at least 1"))
        }
        _ => Ok(quote!(#value)),
    }
}

/// A `Duration`, from a literal like "30s" or from any other expression.
pub(crate) fn duration(value: &Expr) -> Result<TokenStream> {
    if matches!(value, Expr::Closure(_)) {
        return Err(Error::new_spanned(value, "this duration cannot depend on the object; write it like \"30s\""));
    }
    let Some(duration) = literal_duration(value)? else { return Ok(quote!(#value)) };
    let (seconds, nanos) = (duration.as_secs(), duration.subsec_nanos());
    Ok(quote!(::std::time::Duration::new(#seconds, #nanos)))
}

/// `None` for an expression that is no literal.
fn literal_duration(value: &Expr) -> Result<Option<Duration>> {
    let bad = || Error::new_spanned(value, "bad duration: write it like \"500ms\", \"30s\" or \"1h 30m\"");
    let text = match string(value) {
        Ok(text) => text.value(),
        Err(_) if matches!(value, Expr::Lit(_)) => return Err(bad()),
        Err(_) => return Ok(None),
    };
    let signed =
        text.trim().parse::<jiff::Span>().and_then(|span| span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()));
    signed.ok().and_then(|signed| signed.try_into().ok()).map(Some).ok_or_else(bad)
}

pub(crate) fn interval(value: &Expr, kind: &Type) -> Result<TokenStream> {
    if literal_duration(value)?.is_some_and(|interval| interval.is_zero()) {
        return Err(Error::new_spanned(value, "an interval cannot be zero; to run without a pause, write a #[daemon]"));
    }
    period(value, kind)
}

/// A duration, or a closure over an object of `kind` that gives one.
pub(crate) fn period(value: &Expr, kind: &Type) -> Result<TokenStream> {
    if !matches!(value, Expr::Closure(_)) {
        return duration(value);
    }
    Ok(quote_spanned! {value.span()=>
        ::operator_core::builder::PerObject::<#kind, _>::new(|__object| {
            __sdk::AsDuration::as_duration(&__sdk::over(__object, #value))
        })
    })
}

/// A function, or a closure whose first parameter gets the type `&kind` if it names none.
fn predicate(value: &Expr, kind: &Type) -> Expr {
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

/// The variant of the builder's enum that `value` names. `words` are the variants in lower case, with spaces between.
pub(crate) fn choice(value: &Expr, enum_: &str, words: &str) -> Result<TokenStream> {
    let Some(word) = word(value).filter(|word| words.split(' ').any(|known| known == word)) else {
        return Err(Error::new_spanned(value, format!("expected one of `{}`", words.replace(' ', "`, `"))));
    };
    let (enum_, variant) = (format_ident!("{enum_}"), format_ident!("{}{}", word[..1].to_uppercase(), &word[1..]));
    Ok(quote!(::operator_core::builder::#enum_::#variant))
}

/// A number of objects, which `option` does not allow to be zero.
pub(crate) fn count(option: &str, value: &Expr) -> Result<TokenStream> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Int(count), .. }) if count.base10_parse::<usize>()? == 0 => {
            Err(Error::new_spanned(value, format!("`{option}` is at least 1")))
        }
        _ => Ok(quote!(#value)),
    }
}

/// The value of `from` or `to`. On a path by name the type is JSON, which any literal converts into.
pub(crate) fn condition(value: &Expr, is_named: bool) -> TokenStream {
    match (word(value).as_deref(), value) {
        (Some("absent" | "None"), _) => quote!(::operator_core::builder::Is::absent()),
        (Some("present"), _) => quote!(::operator_core::builder::Is::present()),
        (_, Expr::Closure(_)) => quote_spanned!(value.span()=> ::operator_core::builder::Is::passing(#value)),
        _ if is_named || string(value).is_ok() => {
            quote_spanned!(value.span()=> ::operator_core::builder::Is::equal(::core::convert::From::from(#value)))
        }
        _ => quote_spanned!(value.span()=> ::operator_core::builder::Is::equal(#value)),
    }
}

/// A cron schedule or a time zone, or a closure over an object of `kind` that gives one.
pub(crate) fn schedule_text(is_cron: bool, value: &Expr, kind: &Type) -> Result<TokenStream> {
    if matches!(value, Expr::Closure(_)) {
        return Ok(quote_spanned! {value.span()=>
            ::operator_core::builder::PerObject::<#kind, _>::new(|__object| {
                ::operator_core::Result::Ok(::core::convert::AsRef::<str>::as_ref(&__sdk::over(__object, #value)).to_owned())
            })
        });
    }
    // A time zone is checked at start-up, as the machine that builds may know other ones.
    if let Some(text) = string(value).ok().filter(|_| is_cron) {
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
        // What a CronJob takes must pass. The start-up gives it its exact meaning.
        let schedule = text.value().replace("@midnight", "@daily").replace('?', "*");
        let cure = match &schedule {
            _ if schedule.contains("@every") => "use `interval` for a fixed pause",
            _ if schedule.contains("TZ=") => "give the zone as `time_zone`",
            _ => "write five fields, like \"30 2 * * 1-5\"",
        };
        parser.parse(&schedule).map_err(|_| Error::new(text.span(), format!("bad cron schedule: {cure}")))?;
    }
    Ok(quote!(#value))
}

/// A closure over an object of `kind` that gives a cron schedule, or an `Option` of one.
pub(crate) fn optional_schedule(closure: &Expr, kind: &Type) -> TokenStream {
    quote_spanned! {closure.span()=>
        ::operator_core::builder::PerObject::<#kind, _>::new(|__object| {
            ::operator_core::Result::Ok(__sdk::AsSchedule::as_schedule(&__sdk::over(__object, #closure)))
        })
    }
}
