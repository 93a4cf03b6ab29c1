//! `#[crd]`: registers the kind that `#[derive(CustomResource)]` generates.

use crate::{options::Grammar, values};
use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::{DeriveInput, Error, Ident, Meta, Result, Token, punctuated::Punctuated, spanned::Spanned};

/// The options of `#[kube]` that concern the Rust type or the schema, and not the rest of the CRD.
const NOT_FOR_SHELL: &[&str] =
    &["root", "struct", "status", "schema", "derive", "attr", "validation", "cel", "no_spec", "doc"];

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> Result<TokenStream> {
    Grammar { attribute: "#[crd]", takes_path: false, flags: &[], options: &[] }.parse(options)?;
    let misplaced =
        || Error::new(Span::call_site(), "#[crd] goes above `#[derive(CustomResource)]` and its `#[kube(…)]`");
    let mut spec: DeriveInput = syn::parse2(item).map_err(|_| misplaced())?;
    let mut settings = Vec::new();
    for attribute in spec.attrs.iter().filter(|attribute| attribute.path().is_ident("kube")) {
        settings.extend(attribute.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)?);
    }
    // kube's derive names serde_json, which the user's manifest need not list.
    if !settings.iter().any(|meta| meta.path().is_ident("crates")) {
        let crates: Meta = syn::parse_quote!(crates(serde_json = "::operator_core::__private::serde_json"));
        spec.attrs.push(syn::parse_quote!(#[kube(#crates)]));
        settings.push(crates);
    }
    let setting = |name: &str| {
        settings
            .iter()
            .find(|meta| meta.path().is_ident(name))
            .and_then(|meta| Some(&meta.require_name_value().ok()?.value))
    };
    let kind: Ident = values::string(setting("root").or(setting("kind")).ok_or_else(misplaced)?)?.parse()?;
    let with_status = match setting("status") {
        None => TokenStream::new(),
        Some(status) => {
            let status: TokenStream =
                values::string(status).map_or_else(|_| Ok(quote!(#status)), |text| text.parse())?;
            quote_spanned!(status.span()=> .with_status::<#status>())
        }
    };
    let kept = settings.iter().filter(|meta| !NOT_FOR_SHELL.iter().any(|name| meta.path().is_ident(name)));
    Ok(quote! {
        #spec

        #[allow(dead_code, clippy::all)]
        const _: () = {
            use ::operator_core::__private::{self as __sdk, Ordinary as _};

            // kube's `crd()` panics on some schemas, so all but the schema comes from a twin that has none.
            #[derive(__sdk::kube::CustomResource, Clone, Debug, ::serde::Serialize, ::serde::Deserialize)]
            #[kube(#(#kept,)* root = "__Shell", status = "__Empty", schema = "disabled")]
            struct __Empty {}

            fn crd() -> __sdk::Crd {
                let schema = __sdk::Probe::<#kind>::default().schema();
                __sdk::Crd::new::<#kind>(<__Shell as __sdk::kube::CustomResourceExt>::crd, schema) #with_status
            }

            #[__sdk::linkme::distributed_slice(__sdk::OPERATOR_CORE_CRDS)]
            #[linkme(crate = ::operator_core::__private::linkme)]
            static CRD: __sdk::RegisteredCrd = __sdk::RegisteredCrd(crd, ::core::module_path!());
        };
    })
}
