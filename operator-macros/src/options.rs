//! The list inside an attribute: a path first, then `flag`, `name = value` and `name(list)`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{
    Error, Expr, Ident, Result, Token,
    ext::IdentExt,
    parse::{ParseStream, Parser},
    token::Paren,
};

/// The options that may stand more than once.
const REPEATABLE: &[&str] = &["after", "leave", "was", "rbac"];

pub(crate) struct Options {
    pub(crate) path: Option<Expr>,
    pub(crate) flags: Vec<Ident>,
    pub(crate) values: Vec<(Ident, Expr)>,
    pub(crate) lists: Vec<(Ident, TokenStream)>,
}

/// What an attribute accepts.
pub(crate) struct Grammar<'a> {
    pub(crate) attribute: &'a str,
    pub(crate) takes_path: bool,
    pub(crate) flags: &'a [&'a str],
    pub(crate) options: &'a [&'a str],
}

impl Options {
    pub(crate) fn get(&self, name: &str) -> Option<&Expr> {
        self.values.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    /// Where the option stands, with a value or without.
    pub(crate) fn given(&self, name: &str) -> Option<&Ident> {
        self.flags.iter().chain(self.values.iter().map(|(name, _)| name)).find(|given| *given == name)
    }

    /// The values of an option that may be repeated, and may take a list.
    pub(crate) fn all(&self, name: &str) -> Vec<&Expr> {
        let values = self.values.iter().filter(|(known, _)| known == name);
        values
            .flat_map(
                |(_, value)| if let Expr::Array(list) = value { list.elems.iter().collect() } else { vec![value] },
            )
            .collect()
    }

    /// Each flag is a method of the builder.
    pub(crate) fn flag_calls(&self) -> TokenStream {
        self.flags.iter().map(|flag| if flag == "ready" { quote!(.#flag(true)) } else { quote!(.#flag()) }).collect()
    }

    /// The builder calls for the flags, and for each option that `argument` has an argument for.
    pub(crate) fn calls(&self, argument: impl Fn(&Ident, &Expr) -> Result<Option<TokenStream>>) -> Result<TokenStream> {
        let mut calls = self.flag_calls();
        for (name, value) in &self.values {
            calls.extend(argument(name, value)?.map(|argument| quote!(.#name(#argument))));
        }
        Ok(calls)
    }
}

impl Grammar<'_> {
    pub(crate) fn parse(&self, tokens: TokenStream) -> Result<Options> {
        (|input: ParseStream<'_>| self.parse_list(input)).parse2(tokens)
    }

    fn parse_list(&self, input: ParseStream<'_>) -> Result<Options> {
        let mut options = Options { path: None, flags: Vec::new(), values: Vec::new(), lists: Vec::new() };
        let is_option = input.peek(Ident::peek_any) && (input.peek2(Token![=]) || input.peek2(Paren));
        if self.takes_path && !input.is_empty() && !is_option {
            options.path = Some(input.parse()?);
            comma(input)?;
        }
        let mut seen = Vec::new();
        while !input.is_empty() {
            let name =
                Ident::parse_any(input).map_err(|error| Error::new(error.span(), "expected an option's name"))?;
            let text = name.to_string();
            if seen.contains(&text) && !REPEATABLE.contains(&&*text) {
                return Err(Error::new(name.span(), format!("`{text}` is given twice")));
            }
            if self.flags.contains(&&*text) && !(self.options.contains(&&*text) && input.peek(Token![=])) {
                if !input.is_empty() && !input.peek(Token![,]) {
                    return Err(Error::new(name.span(), format!("`{text}` takes no value")));
                }
                options.flags.push(name);
            } else if !self.options.contains(&&*text) {
                return Err(self.unknown(&name));
            } else if text == "rbac" && input.peek(Paren) {
                let list;
                syn::parenthesized!(list in input);
                options.lists.push((name, list.parse()?));
            } else if text != "rbac" && input.parse::<Option<Token![=]>>()?.is_some() {
                options.values.push((name, input.parse()?));
            } else {
                let form = if text == "rbac" {
                    "rbac(kind = ConfigMap, verbs = \"get,list\")".into()
                } else {
                    format!("{text} = …")
                };
                return Err(Error::new(name.span(), format!("expected `{form}`")));
            }
            seen.push(text);
            comma(input)?;
        }
        Ok(options)
    }

    fn unknown(&self, name: &Ident) -> Error {
        let known = || self.flags.iter().chain(self.options.iter().filter(|option| !self.flags.contains(option)));
        let scored = known().map(|known| (strsim::jaro_winkler(known, &name.to_string()), known));
        let hint = match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((score, nearest)) if score > 0.8 => format!("did you mean `{nearest}`?"),
            Some(_) => format!("it takes {}", known().copied().collect::<Vec<_>>().join(", ")),
            None => "it takes none".into(),
        };
        Error::new(name.span(), format!("{} has no option `{name}`; {hint}", self.attribute))
    }
}

fn comma(input: ParseStream<'_>) -> Result<()> {
    if input.is_empty() { Ok(()) } else { input.parse::<Token![,]>().map(drop) }
}
