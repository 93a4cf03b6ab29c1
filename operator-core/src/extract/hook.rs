//! `on_failure` hooks, and the `Failure` that they are told of.

use super::{Extract, Invocation, for_each_tuple};
use crate::{
    config::needs::Needs,
    error::{Error, Result},
    object::kind::Kind,
};
use futures::future::BoxFuture;

/// For an `on_failure` hook: how the handler or step failed.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Failure {
    /// The last error.
    pub message: String,
    /// How many attempts failed.
    pub attempts: u32,
}

impl Failure {
    /// A failure to pass to a hook in a unit test.
    pub fn new(message: impl Into<String>, attempts: u32) -> Self {
        Self { message: message.into(), attempts }
    }
}

#[diagnostic::do_not_recommend]
impl<K> Extract<K> for Failure {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let failure = invocation
            .failure
            .as_ref()
            .ok_or_else(|| Error::permanent("only an on_failure hook can take `Failure`"))?;
        Ok(Self { message: failure.message.clone(), attempts: failure.failures })
    }
}

/// An `async fn` that takes `&K` and up to eight extractors `A`, and returns `()` or a `Result<()>`.
#[diagnostic::on_unimplemented(
    message = "this is not a hook for a handler of `{K}`",
    label = "expected an async fn that takes `&{K}` and then extractors, and returns `()` or `Result<()>`"
)]
pub trait Hook<K, A>: Copy + Send + Sync + 'static {
    #[doc(hidden)]
    fn declare(needs: &mut Needs);
    #[doc(hidden)]
    fn run(self, invocation: Invocation<K>) -> BoxFuture<'static, Result<()>>;
}

#[diagnostic::do_not_recommend]
impl<K: Kind, A: Extract<K>, F> Hook<K, A> for F
where
    F: for<'a> Borrowing<'a, K, A> + Copy + Send + Sync + 'static,
{
    fn declare(needs: &mut Needs) {
        A::declare(needs);
    }

    fn run(self, invocation: Invocation<K>) -> BoxFuture<'static, Result<()>> {
        Box::pin(async move { self.call(invocation.object(), A::extract(&invocation)?).await })
    }
}

/// Names the future of an `async fn` for one lifetime of its borrow, which a plain `Fn` bound cannot.
pub trait Borrowing<'a, K, A> {
    fn call(self, object: &'a K, extractors: A) -> BoxFuture<'a, Result<()>>;
}

/// What a hook may return.
pub trait Done {
    fn done(self) -> Result<()>;
}

impl Done for () {
    fn done(self) -> Result<()> {
        Ok(())
    }
}

impl<E: Into<Error>> Done for Result<(), E> {
    fn done(self) -> Result<()> {
        self.map_err(Into::into)
    }
}

macro_rules! borrowing {
    ($($extractor:ident $value:ident),*) => {
        impl<'a, K: 'a, Function, Work, $($extractor),*> Borrowing<'a, K, ($($extractor,)*)> for Function
        where
            Function: FnOnce(&'a K, $($extractor),*) -> Work,
            Work: Future<Output: Done> + Send + 'a,
        {
            fn call(self, object: &'a K, ($($value,)*): ($($extractor,)*)) -> BoxFuture<'a, Result<()>> {
                let work = self(object, $($value),*);
                Box::pin(async move { work.await.done() })
            }
        }
    };
}

for_each_tuple!(borrowing);
