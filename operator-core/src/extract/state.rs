//! `State<T>` and `Memo<T>`: the user's own values, per operator and per object.

use super::{Extract, Invocation, undeclared};
use crate::{
    config::{needs::Needs, values::Values},
    error::{Error, Result},
};
use parking_lot::Mutex;
use std::{ops::Deref, sync::Arc};

/// The operator's value of type `T`, from [`Operator::state`](crate::Operator::state) or a start-up handler.
#[derive(Debug)]
pub struct State<T>(pub(crate) Arc<T>);

impl<T: Send + Sync + 'static> State<T> {
    /// Wraps a value: to return it from a start-up handler, or to call a handler in a unit test.
    pub fn new(value: T) -> Self {
        Self(Arc::new(value))
    }

    pub(crate) fn find(states: &Values) -> Result<Self> {
        let missing =
            || Error::permanent(format_args!("needs a State<{}>, which is not provided", std::any::type_name::<T>()));
        states.get().map(Self).ok_or_else(missing)
    }
}

impl<T> Clone for State<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Send + Sync + 'static> Extract<K> for State<T> {
    fn declare(needs: &mut Needs) {
        needs.state::<T>();
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        Self::find(&invocation.attempt.context().cluster.states)
    }
}

/// A value of type `T` for this object, shared by its handlers. It starts as the default, and lives in memory until
/// the object goes or the operator stops.
#[derive(Debug, Default)]
pub struct Memo<T>(Arc<Mutex<T>>);

impl<T> Memo<T> {
    /// Reads or changes the value. Calling this again from inside `access` deadlocks.
    pub fn with<R>(&self, access: impl FnOnce(&mut T) -> R) -> R {
        access(&mut self.0.lock())
    }
}

impl<T> Clone for Memo<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

#[diagnostic::do_not_recommend]
impl<K, T: Default + Send + 'static> Extract<K> for Memo<T> {
    fn declare(needs: &mut Needs) {
        needs.memo = true;
    }

    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let mut memos = invocation.attempt.shared.memos.as_ref().ok_or_else(|| undeclared("Memo"))?.lock();
        let memo = memos.get().unwrap_or_default();
        memos.insert(Arc::clone(&memo));
        Ok(Self(memo))
    }
}
