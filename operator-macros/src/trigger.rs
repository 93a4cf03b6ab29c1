//! One attribute on a handler, and the `Trigger` that it expands to.

use crate::{
    attribute::{Attribute, Takes},
    child,
    options::{Grammar, Options},
    path::Path,
    signature::Signature,
    values,
};
use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote, quote_spanned};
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

    /// A `Trigger`.
    pub(crate) fn expand(&self, signature: &Signature<'_>, kind: &Type) -> Result<TokenStream> {
        signature.check_timeout(&self.options)?;
        let mut calls = self.options.calls(|name, value| match &*name.to_string() {
            "interval" => values::interval(value, kind).map(Some),
            "backoff" | "timeout" | "deadline" | "idle" | "initial_delay" => values::period(value, kind).map(Some),
            "grace" | "catch_up" | "resync" => values::duration(value).map(Some),
            "existing" => values::choice(value, "Existing", "run skip").map(Some),
            "restored" => values::choice(value, "Restored", "run skip park").map(Some),
            "cron" if matches!(value, Expr::Closure(_)) => Ok(None),
            "cron" | "time_zone" => values::schedule_text(name == "cron", value, kind).map(Some),
            _ => Ok(values::failure(name, value)?.or(values::filter(name, value, kind))),
        })?;
        if let Some(closure @ Expr::Closure(_)) = self.options.get("cron") {
            let schedule = values::optional_schedule(closure, kind);
            calls.extend(quote!(.optional_cron(#schedule)));
        }
        let ids = self.options.all("after").into_iter().map(id_of).collect::<Result<Vec<_>>>()?;
        calls.extend(quote!(#(.after(#ids))*));
        calls.extend(child::calls(&self.options)?);
        let path = self.path_with_conditions(signature, kind)?;
        let with_path = if path.is_some() && self.attribute.path == Takes::Maybe { "_of" } else { "" };
        let constructor = format_ident!("{}{with_path}", self.attribute.constructor);
        Ok(quote!(::operator_core::builder::Trigger::<#kind>::#constructor(#path) #calls))
    }

    fn path_with_conditions(&self, signature: &Signature<'_>, kind: &Type) -> Result<Option<TokenStream>> {
        let mut conditions = self.options.values.iter().filter(|(name, _)| name == "from" || name == "to");
        let Some(path) = &self.path else {
            let Some((name, _)) = conditions.next() else { return Ok(None) };
            let message = format!("`{name}` needs a path, as in `#[on_update(spec.size, {name} = 1)]`");
            return Err(Error::new(name.span(), message));
        };
        let (mut expanded, is_named) = (path.reader(kind), matches!(path, Path::Named(_)));
        for change in signature.taking("Change").filter(|_| !is_named) {
            expanded = quote_spanned!(change.span()=> __sdk::Typed(#expanded).fits::<#change>());
        }
        for (name, value) in conditions {
            let condition = values::condition(value, is_named);
            expanded.extend(quote!(.#name(#condition)));
        }
        Ok(Some(expanded))
    }
}

/// An option of the handler as a whole, which any one of its attributes may carry.
pub(crate) fn shared<'a>(triggers: &'a [Trigger], name: &str) -> Result<Option<&'a Expr>> {
    let mut given = triggers.iter().filter_map(|trigger| trigger.options.get(name));
    let first = given.next();
    let text = |value: &Expr| value.to_token_stream().to_string();
    match given.find(|other| first.map(text) != Some(text(other))) {
        Some(other) => Err(Error::new_spanned(other, format!("one function is one handler, with one `{name}`"))),
        None => Ok(first),
    }
}

/// A handler attribute defines a type of its function's name. If the import brings none, the outer one stands in.
fn id_of(function: &Expr) -> Result<TokenStream> {
    let Expr::Path(path) = function else {
        return Err(Error::new_spanned(function, "expected the name of a handler's function"));
    };
    // With this the import cannot fail, which rustc would blame on a missing crate.
    let stand_in = path.path.get_ident().map(|name| quote!(fn #name() {}));
    Ok(quote_spanned! {path.span()=> {
        struct __Function {}
        {
            #stand_in
            use #path as __Function;
            <__Function as __sdk::Declared>::ID
        }
    }})
}

fn check_timing(timer: &Ident, options: &Options) -> Result<()> {
    let given = |name: &str| options.given(name);
    let (interval, cron) = (given("interval"), given("cron"));
    let problems = [
        (cron.filter(|_| interval.is_some()), "a timer takes `interval` or `cron`, not both"),
        (
            Some(timer).filter(|_| interval.or(cron).or(given("idle")).is_none()),
            "a timer needs `interval`, `cron` or `idle`",
        ),
        (given("sharp").filter(|_| interval.is_none()), "`sharp` needs `interval`"),
        (given("time_zone").filter(|_| cron.is_none()), "`time_zone` needs `cron`"),
        (given("catch_up").filter(|_| cron.is_none()), "`catch_up` needs `cron`"),
    ];
    problems.into_iter().find_map(|(place, problem)| Some(Error::new(place?.span(), problem))).map_or(Ok(()), Err)
}
