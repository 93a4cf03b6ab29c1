//! A handler's signature, and the closure that calls it.

use crate::options::Options;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, FnArg, Ident, ItemFn, Result, ReturnType, Type, spanned::Spanned};

pub(crate) struct Signature<'a> {
    pub(crate) name: &'a Ident,
    pub(crate) is_async: bool,
    pub(crate) parameters: Vec<&'a Type>,
    /// Where errors about the returned value point.
    pub(crate) output: Span,
    pub(crate) returned: &'a ReturnType,
}

impl<'a> Signature<'a> {
    pub(crate) fn of(function: &'a ItemFn) -> Result<Self> {
        let signature = &function.sig;
        if signature.generics.type_params().next().is_some() || signature.generics.const_params().next().is_some() {
            return Err(Error::new_spanned(&signature.generics, "a handler cannot be generic"));
        }
        let parameter = |input: &'a FnArg| match input {
            FnArg::Typed(typed) => Ok(ungrouped(&typed.ty)),
            FnArg::Receiver(receiver) => {
                Err(Error::new_spanned(receiver, "a handler is a free function; pass your value as `State<T>`"))
            }
        };
        let output = match &signature.output {
            ReturnType::Type(_, output) => output.span(),
            ReturnType::Default => signature.ident.span(),
        };
        let parameters = signature.inputs.iter().map(parameter).collect::<Result<_>>()?;
        Ok(Self {
            name: &signature.ident,
            is_async: signature.asyncness.is_some(),
            parameters,
            output,
            returned: &signature.output,
        })
    }

    /// The `K` of the first parameter, `&K`.
    pub(crate) fn kind(&self) -> Result<&'a Type> {
        const EXPECTED: &str = "a handler's first parameter is its object, like `db: &Database`";
        match self.parameters.first() {
            Some(Type::Reference(reference)) if reference.mutability.is_none() => Ok(&reference.elem),
            Some(Type::Reference(reference)) => {
                Err(Error::new_spanned(reference, "the object is read-only; change it through `Status` or `Edit`"))
            }
            Some(other) => Err(Error::new_spanned(other, EXPECTED)),
            None => Err(Error::new(self.name.span(), EXPECTED)),
        }
    }

    /// The parameters whose type has this name. Start-up catches those behind an alias.
    pub(crate) fn taking(&self, name: &str) -> impl Iterator<Item = &'a Type> {
        self.parameters.iter().skip(1).copied().filter(move |type_| is_named(type_, name))
    }

    /// For a function that is neither a handler of objects nor a validator or a mutator.
    pub(crate) fn check_reads_nothing(&self, attribute: &Ident) -> Result<()> {
        let reader = |type_| Some((type_, ["Cache", "Lookup"].into_iter().find(|name| is_sdk_type(type_, name))?));
        match self.parameters.iter().copied().find_map(reader) {
            Some((type_, name)) => Err(Error::new_spanned(
                type_,
                format!("#[{attribute}] cannot take `{name}`; only handlers of objects, validators and mutators can"),
            )),
            None => Ok(()),
        }
    }

    /// A thread cannot be cancelled, so the next attempt would run beside it.
    pub(crate) fn check_timeout(&self, options: &Options) -> Result<()> {
        match options.values.iter().find(|(name, _)| name == "timeout" && !self.is_async) {
            Some((name, _)) => {
                Err(Error::new(name.span(), "`timeout` cannot cancel a plain fn; make the handler async"))
            }
            None => Ok(()),
        }
    }

    /// An expression of type `Calling<K, V>`.
    pub(crate) fn calling(&self, kind: &Type) -> TokenStream {
        let extractors: Vec<_> = (1..self.parameters.len()).map(|at| format_ident!("__extract{at}")).collect();
        // Locals keep our own span: with the user's, a function from `macro_rules` would not find them.
        let (needs, invocation) = (quote!(__needs), quote!(__invocation));
        let makers = self.parameters[1..]
            .iter()
            .map(|type_| quote_spanned!(type_.span()=> __sdk::parameter::<#kind, #type_>(&mut #needs)));
        let (name, is_blocking) = (self.name, !self.is_async);
        let call = quote_spanned!(name.span()=> #name(#invocation.object(), #(#extractors(&#invocation)?),*));
        let body = if is_blocking {
            let result = self.result(&call);
            quote!(__sdk::on_blocking_pool(__invocation, move |__invocation| #result))
        } else {
            let result = self.result(&quote!(__work.await));
            let work = quote_spanned!(name.span()=> __sdk::sendable(#call));
            quote!(async move { let __work = #work; #result })
        };
        quote! {{
            let mut __needs = ::operator_core::Needs::default();
            #(let #extractors = #makers;)*
            __sdk::Calling::<#kind, _>::new(__needs, #is_blocking, move |__invocation| #body)
        }}
    }

    /// What the function `returned`, as an `operator_core::Result`.
    pub(crate) fn result(&self, returned: &TokenStream) -> TokenStream {
        quote_spanned!(self.output=> __sdk::Returned(#returned).into_result())
    }
}

/// A typed pattern of nested pairs, which holds any number of extractors, and the names that it binds.
pub(crate) fn extractors(types: &[&Type]) -> (TokenStream, Vec<Ident>) {
    let names: Vec<_> = (0..types.len()).map(|at| format_ident!("__argument{at}")).collect();
    let pattern = names.iter().rfold(quote!(()), |rest, name| quote!((#name, #rest)));
    let tuple = types.iter().rfold(quote!(()), |rest, type_| {
        let checked = quote_spanned!(type_.span()=> <#type_ as ::operator_core::__private::GlobalParameter>::Checked);
        quote!((#checked, #rest))
    });
    (quote!(#pattern: #tuple), names)
}

pub(crate) fn is_named(type_: &Type, name: &str) -> bool {
    matches!(type_, Type::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == name))
}

/// Whether it is written as the SDK's type is, with one parameter. A user's own extractor may have the same name.
fn is_sdk_type(type_: &Type, name: &str) -> bool {
    let Type::Path(path) = type_ else { return false };
    let segments = &path.path.segments;
    is_named(type_, name)
        && segments.last().is_some_and(|last| !last.arguments.is_none())
        && (segments.len() == 1 || segments[0].ident == "operator_core")
}

/// Without the invisible brackets that `macro_rules` puts around a type.
fn ungrouped(type_: &Type) -> &Type {
    if let Type::Group(group) = type_ { ungrouped(&group.elem) } else { type_ }
}
