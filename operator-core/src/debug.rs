//! `Debug` for the public types that hold functions, or objects that may be Secrets. It shows only what names them.

#[cfg(feature = "webhooks")]
use crate::webhook::builder::{Conversion, Webhook};
use crate::{
    extract::{
        Invocation,
        cache::{Cache, Owner},
        change::DiffEntry,
        children::Children,
        context::Context,
        edit::Edit,
        events::Events,
        global::Global,
        index::{Index, Indexer},
        latest::Latest,
        lookup::Lookup,
        status::Status,
        step::Step,
        wake::Wake,
    },
    handler::{
        any::AnyHandler,
        external::ExternalHandler,
        global::GlobalHandler,
        index::IndexHandler,
        object::Handler,
        path::{Is, Path},
        per_object::PerObject,
        trigger::Trigger,
    },
    operator::Operator,
};
use std::fmt;

macro_rules! opaque {
    ($($name:ident $(<$($parameter:ident $(: $bound:ident)?),*>)? { $($label:ident: $($field:ident).+),* })*) => {$(
        impl $(<$($parameter $(: $bound)?),*>)? fmt::Debug for $name $(<$($parameter),*>)? {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($name))$(.field(stringify!($label), &self.$($field).+))*.finish_non_exhaustive()
            }
        }
    )*};
}

opaque! {
    AnyHandler {}
    Cache<T> {}
    Children<T> {}
    Context { cause: attempt.job.cause, attempt: number }
    DiffEntry { path: path }
    Edit<K> {}
    Events {}
    ExternalHandler<K, I> {}
    Global {}
    GlobalHandler { id: id }
    Handler<K> { id: erased.config.id }
    Index<I: Indexer> {}
    IndexHandler<K> { id: index.described.config.id }
    Invocation<K> { object: attempt.object.key }
    Is<T> {}
    Latest<K> {}
    Lookup<T> {}
    Operator { name: name }
    Owner<T> {}
    Path<K, T> { path: watched.path }
    PerObject<K, T> {}
    Status<K> {}
    Step<T> {}
    Trigger<K> {}
    Wake<K> {}
}

#[cfg(feature = "webhooks")]
opaque! {
    Conversion {}
    Webhook<K> {}
}
