//! `Latest<K>`: the newest version of the handled object, for handlers that run long.

use super::{Extract, Invocation};
use crate::{
    cache::{reads::Bell, subscribers::Topic},
    model::{
        error::{Error, Result},
        kind::{Decoder, Kind},
    },
    plan::view::View,
    run::attempt::Attempt,
};
use std::{marker::PhantomData, sync::Arc};

/// The newest version of the object, with the handler's own staged writes. A daemon's `&K` is only the first.
pub struct Latest<K> {
    attempt: Arc<Attempt>,
    bell: Bell,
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
            let essence = self.view().essence(self.attempt.spec());
            if essence.digest != self.seen {
                self.seen.clone_from(&essence.digest);
                return self.get();
            }
            // A write under way hides the change until its reply has come.
            self.attempt.session.until_written().await;
            if self.view().essence(self.attempt.spec()).digest == self.seen {
                self.bell.rung().await;
            }
        }
    }

    fn view(&self) -> Arc<View> {
        // A document that cannot be read is the pass's to report.
        let _ = self.attempt.session.catch_up();
        self.attempt.session.ledger.lock().view()
    }
}

#[diagnostic::do_not_recommend]
impl<K: Kind> Extract<K> for Latest<K> {
    fn extract(invocation: &Invocation<K>) -> Result<Self> {
        let (attempt, bell) = (invocation.attempt.clone(), Bell::new());
        bell.reads.subscribe(&attempt.served().store, Topic::Object(attempt.object.key.clone()));
        Ok(Self { seen: attempt.view.essence(attempt.spec()).digest.clone(), attempt, bell, kind: PhantomData })
    }
}
