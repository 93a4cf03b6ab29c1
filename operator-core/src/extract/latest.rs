//! `Latest<K>`: the newest version of the handled object, for handlers that run long.

use super::{Extract, Invocation};
use crate::{
    cache::{subscribers::Topic, subscriptions::ChangeWaiter},
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::kind::{Decoder, Kind},
    plan::view::View,
};
use std::{marker::PhantomData, sync::Arc};

/// The newest version of the object, with the handler's own staged writes. A daemon's `&K` is only the first.
pub struct Latest<K> {
    attempt: Arc<Attempt>,
    waiter: ChangeWaiter,
    /// The digest of the essence when `changed` last returned.
    seen: String,
    kind: PhantomData<fn() -> K>,
}

impl<K: Kind> Latest<K> {
    /// The object now. It costs no request.
    pub fn get(&self) -> Result<Arc<K>> {
        let typed = self.view().typed(&Decoder::of::<K>()).map_err(Error::retry)?;
        typed.downcast().map_err(|_| Error::permanent("the object has another type"))
    }

    /// Waits until the spec, labels or annotations differ from when this last returned, and returns the object.
    pub async fn changed(&mut self) -> Result<Arc<K>> {
        loop {
            let essence = self.view().essence(self.attempt.handler());
            if essence.digest != self.seen {
                self.seen.clone_from(&essence.digest);
                return self.get();
            }
            // A write under way hides the change until its reply has come.
            self.attempt.writer.until_written().await;
            if self.view().essence(self.attempt.handler()).digest == self.seen {
                self.waiter.changed().await;
            }
        }
    }

    fn view(&self) -> Arc<View> {
        // A document that cannot be read is the reconcile's to report.
        let _ = self.attempt.writer.catch_up();
        self.attempt.writer.view()
    }
}

#[diagnostic::do_not_recommend]
impl<K: Kind> Extract<K> for Latest<K> {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let (attempt, waiter) = (invocation.attempt.clone(), ChangeWaiter::new());
        waiter.subscriptions.subscribe(&attempt.context().store, Topic::Object(attempt.object.key.clone()));
        Ok(Self { seen: attempt.view.essence(attempt.handler()).digest.clone(), attempt, waiter, kind: PhantomData })
    }
}
