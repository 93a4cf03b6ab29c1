//! A store's objects as a user's type, for the handlers that share them.

use crate::object::cached::Object;
use parking_lot::Mutex;
use std::{
    any::{Any, TypeId},
    collections::HashMap,
    sync::Arc,
};

/// In the order of the keys.
type Listing<T> = Vec<(Arc<Object>, Arc<T>)>;

/// The last listing of each type.
#[derive(Default)]
pub(crate) struct Decoded(Mutex<HashMap<TypeId, Arc<dyn Any + Send + Sync>>>);

impl Decoded {
    /// `objects` are in the order of their keys. `decode` is called for those that the last listing lacked.
    pub(crate) fn share<T: Send + Sync + 'static>(
        &self,
        objects: Vec<Arc<Object>>,
        decode: impl Fn(&Object) -> Option<T>,
    ) -> Vec<Arc<T>> {
        let last = self.0.lock().get(&TypeId::of::<T>()).cloned();
        let last: Arc<Listing<T>> = last.and_then(|last| last.downcast().ok()).unwrap_or_default();
        let shared = |listing: &Listing<T>| listing.iter().map(|(_, typed)| typed.clone()).collect();
        if last.iter().map(|(object, _)| Arc::as_ptr(object)).eq(objects.iter().map(Arc::as_ptr)) {
            return shared(&last);
        }
        let typed = |object: Arc<Object>| {
            let known = last.binary_search_by(|(known, _)| known.key.cmp(&object.key)).ok().map(|at| &last[at]);
            let known = known.filter(|(known, _)| Arc::ptr_eq(known, &object)).map(|(_, typed)| typed.clone());
            known.or_else(|| decode(&object).map(Arc::new)).map(|typed| (object, typed))
        };
        let listing: Arc<Listing<T>> = Arc::new(objects.into_iter().filter_map(typed).collect());
        self.0.lock().insert(TypeId::of::<T>(), listing.clone());
        shared(&listing)
    }
}
