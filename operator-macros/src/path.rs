//! Paths like `spec.size` and `metadata.labels["app"]`, turned into field accesses that the compiler checks.

use crate::values;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::{Error, Expr, LitStr, Member, Result, Type, ext::IdentExt, spanned::Spanned};

pub(crate) enum Path {
    Typed(Vec<Segment>),
    /// By JSON names, for `DynamicObject`.
    Named(LitStr),
}

pub(crate) enum Segment {
    Field(Member),
    Key(LitStr),
}

impl Path {
    pub(crate) fn parse(expression: &Expr) -> Result<Self> {
        match values::string(expression) {
            Ok(text) => Ok(Self::Named(text.clone())),
            Err(_) => segments(expression).map(Self::Typed),
        }
    }

    /// As it is stored in the state document.
    pub(crate) fn text(&self) -> String {
        let segments = match self {
            Self::Named(text) => return text.value(),
            Self::Typed(segments) => segments,
        };
        let text = |segment: &Segment| match segment {
            Segment::Field(Member::Named(name)) => format!(".{}", name.unraw()),
            Segment::Field(Member::Unnamed(index)) => format!(".{}", index.index),
            Segment::Key(key) => format!("[\"{}\"]", key.value()),
        };
        segments.iter().map(text).collect::<String>()[1..].to_owned()
    }

    /// The builder's `Path`.
    pub(crate) fn reader(&self, kind: &Type) -> TokenStream {
        let (text, path) = (self.text(), quote!(::operator_core::builder::Path::<#kind, _>));
        match self {
            Self::Named(text) => quote_spanned!(text.span()=> #path::named(#text)),
            Self::Typed(segments) => {
                let read = read(segments);
                quote!(#path::new(#text, #read))
            }
        }
    }

    /// The same into the kind for which the `ChildKind` in `child` stands.
    pub(crate) fn reader_of_child(&self, child: &TokenStream) -> TokenStream {
        match self {
            Self::Named(text) => quote!(#child.named(#text)),
            Self::Typed(segments) => {
                let (text, read) = (self.text(), read(segments));
                quote!(#child.path(#text, #read))
            }
        }
    }
}

/// A closure from an object to the value at the path.
fn read(segments: &[Segment]) -> TokenStream {
    let hops = segments.iter().map(|segment| match segment {
        Segment::Field(field) => quote!(.field(|__value| &__value.#field).open()),
        Segment::Key(key) => quote_spanned!(key.span()=> .key(#key).open()),
    });
    quote!(|__object| __sdk::Hop(::core::option::Option::Some(__object)) #(#hops)* .0)
}

/// For `result = status.field`: the path of the status, and a closure that puts a value into a status.
pub(crate) fn writer(expression: &Expr, kind: &Type) -> Result<TokenStream> {
    let mut segments = segments(expression)?;
    let fields = segments.split_off(1);
    let status = Path::Typed(segments);
    if status.text() != "status" {
        return Err(Error::new_spanned(expression, "a result goes into the status, as in `result = status.field`"));
    }
    let root = quote!(__status);
    let mut place = root.clone();
    for (at, segment) in fields.iter().enumerate() {
        let Segment::Field(field) = segment else {
            return Err(Error::new_spanned(expression, "a result goes to a field, not to a map's key"));
        };
        place = if at + 1 == fields.len() {
            quote!(&mut #place.#field)
        } else {
            quote!(__sdk::HopMut(&mut #place.#field).open().0)
        };
    }
    let (status, span) = (status.reader(kind), fields.last().map_or(expression.span(), |last| last.span()));
    let value = quote_spanned!(span=> __value);
    Ok(quote_spanned!(span=> #status, |#root, #value| __sdk::Fills::fill(#value, #place)))
}

impl ToTokens for Segment {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        match self {
            Self::Field(field) => field.to_tokens(tokens),
            Self::Key(key) => key.to_tokens(tokens),
        }
    }
}

fn segments(expression: &Expr) -> Result<Vec<Segment>> {
    let extended = |base: &Expr, last: Segment| Ok(segments(base)?.into_iter().chain([last]).collect());
    match expression {
        Expr::Group(group) => segments(&group.expr),
        Expr::Field(access) => extended(&access.base, Segment::Field(access.member.clone())),
        Expr::Index(access) => extended(&access.expr, Segment::Key(values::string(&access.index)?.clone())),
        Expr::Path(path) if path.path.get_ident().is_some() => {
            Ok(vec![Segment::Field(Member::Named(path.path.require_ident()?.clone()))])
        }
        _ => Err(Error::new_spanned(expression, "expected a path like `spec.size` or `metadata.labels[\"app\"]`")),
    }
}
