//! What annotated functions may return, brought into the one form that the builder takes.

use crate::error::{Error, Result, describe};
use std::collections::{BTreeMap, HashMap};

/// What a function returned.
pub struct Returned<T>(pub T);

// The bound is on the method, so that an unfit error type is a compile error and never passes for a value.
impl<V, E> Returned<Result<V, E>> {
    pub fn into_result<M>(self) -> Result<V>
    where
        E: IntoError<M>,
    {
        self.0.map_err(IntoError::into_error)
    }
}

pub trait Infallible<V> {
    fn into_result(self) -> Result<V>;
}

impl<V> Infallible<V> for Returned<V> {
    fn into_result(self) -> Result<V> {
        Ok(self.0)
    }
}

#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an error type",
    label = "implement `std::error::Error` for it"
)]
pub trait IntoError<M> {
    fn into_error(self) -> Error;
}

#[diagnostic::do_not_recommend]
impl<E: Into<Error>> IntoError<[(); 0]> for E {
    fn into_error(self) -> Error {
        self.into()
    }
}

#[diagnostic::do_not_recommend]
impl IntoError<[(); 1]> for Box<dyn std::error::Error> {
    fn into_error(self) -> Error {
        Error::retry(describe(&*self))
    }
}

#[diagnostic::on_unimplemented(
    message = "a validator or a mutator cannot return `{Self}`",
    label = "expected `()` or `Result<()>`; an `Err` denies the request"
)]
pub trait Verdict {}

#[diagnostic::do_not_recommend]
impl Verdict for () {}

/// Makes a wrong return type one clear error.
pub fn verdict<V: Verdict>(returned: Result<V>) -> Result<()> {
    returned.map(drop)
}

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
