//! The attributes' rustdoc, so that `cargo test` compiles its examples. Their own crate cannot, as they need the core.

macro_rules! pages {
    ($($name:ident)*) => {$(
        #[doc = include_str!(concat!("../../operator-macros/src/docs/", stringify!($name), ".md"))]
        mod $name {}
    )*};
}

pages! {
    child convert crd daemon external index mutate on_cleanup on_create on_delete on_event on_field on_reconcile on_resume
    on_startup on_update probe subhandler timer validate
}
