//! The description of an index.

use super::{
    AnyHandler, Handler, Item, ObjectHandler,
    trigger::{Trigger, downcast},
};
use crate::{
    cache::table::Table,
    extract::{
        global::{ExtractGlobal, Global},
        index::{Indexer, TableOf},
    },
    model::{
        error::{Error, Result, guarded},
        kind::Kind,
        needs::Needs,
        object::Object,
        spec::On,
        values::Values,
    },
};
use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

/// Files an object, given with its version, or takes it out. One that fails is taken out too.
type Update = dyn Fn(&Global, &Object, Option<u64>, Option<&dyn Any>) -> Result<()> + Send + Sync;

#[derive(Clone)]
pub(crate) struct IndexHandler {
    /// Has its kind and its filters. Its function is never called.
    pub(crate) described: ObjectHandler,
    pub(crate) table: TypeId,
    pub(crate) add_table: fn(&mut Values),
    pub(crate) update: Arc<Update>,
}

impl AnyHandler {
    /// As `#[index]`: keeps what `function` returns for each object that passes `filters`, a [`Trigger::index`].
    #[track_caller]
    pub fn index<I: Indexer, K: Kind<DynamicType = ()>, A: ExtractGlobal>(
        id: &str,
        filters: Trigger<K>,
        function: impl Fn(&K, A) -> Result<Vec<(I::Key, I::Value)>> + Send + Sync + 'static,
    ) -> Self {
        let mut needs = Needs::default();
        A::declare(&mut needs);
        let filters = filters.special("index", |on| matches!(on, On::Index).then_some(()));
        let described =
            Handler::<K>::from_parts(id, needs, false, Arc::new(|_| Box::pin(async { Ok(()) }))).on(filters).erased;
        let update = move |global: &Global, object: &Object, version, typed: Option<&dyn Any>| {
            let table = global.states.get::<TableOf<I>>().ok_or_else(|| Error::permanent("its table is missing"))?;
            let entries = typed
                .map_or(Ok(Vec::new()), |typed| guarded(|| function(downcast(typed)?, A::extract_global(global)?)));
            let (entries, result) = entries.map_or_else(|error| (Vec::new(), Err(error)), |entries| (entries, Ok(())));
            table.0.put(object, version, entries);
            result
        };
        let add_table = |states: &mut Values| states.insert(Arc::new(TableOf::<I>(Table::new())));
        Self(Item::Index(IndexHandler {
            described,
            table: TypeId::of::<TableOf<I>>(),
            add_table,
            update: Arc::new(update),
        }))
    }
}

#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "an index cannot return `{Self}`",
    label = "expected `(key, value)`, an `Option` or `Vec` of that, a map, or a `Result` of one"
)]
pub trait Entries {
    type Key;
    type Value;

    fn entries(self) -> Result<Vec<(Self::Key, Self::Value)>>;
}

macro_rules! entries {
    ($([$($more:ident)?] $returned:ty, $entries:expr;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<K, V, $($more)?> Entries for $returned {
            type Key = K;
            type Value = V;

            fn entries(self) -> Result<Vec<(K, V)>> {
                Ok($entries(self))
            }
        }
    )*};
}

entries! {
    [] (K, V), |entry| vec![entry];
    [] Option<(K, V)>, Vec::from_iter;
    [] Vec<(K, V)>, std::convert::identity;
    [] BTreeMap<K, V>, Vec::from_iter;
    [S] HashMap<K, V, S>, Vec::from_iter;
}

#[diagnostic::do_not_recommend]
impl<T: Entries, E: Into<Error>> Entries for Result<T, E> {
    type Key = T::Key;
    type Value = T::Value;

    fn entries(self) -> Result<Vec<(T::Key, T::Value)>> {
        self.map_err(Into::into)?.entries()
    }
}
