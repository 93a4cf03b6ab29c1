//! The objects that have had one name, and the order in which a worker deals with them.

use super::{
    departure::{self, Departed, Departure},
    handlers::Worker,
    memory::ObjectMemory,
    on_event,
    reconcile::reconcile,
};
use crate::{config::handler::WatchEvent, object::cached::Object, plan::input::Presence};
use jiff::Timestamp;
use std::{mem::take, sync::Arc};

/// A notification that is not merged with later ones.
pub(super) enum Queued {
    /// For the `#[on_event]` handlers.
    Event(Arc<Object>, WatchEvent),
    Removed {
        last: Arc<Object>,
        is_orphaning: bool,
    },
    /// The server has lost versions of the object with this UID, or the whole object.
    WentBack(Arc<str>),
}

#[derive(Default)]
pub(super) struct Memories {
    pub(super) current: Option<ObjectMemory>,
    departed: Vec<Departed>,
}

impl Memories {
    pub(super) fn all(&self) -> impl Iterator<Item = &ObjectMemory> {
        self.current.iter().chain(self.departed.iter().map(|departed| &departed.memory))
    }

    /// Reuses the memory of an object that left the cache and is back, so that its cleanup runs only once.
    fn resume_if_departed(&mut self, object: &Object) {
        if let Some(at) = self.departed.iter().position(|departed| departed.is_back_as(object)) {
            let departed = self.departed.remove(at);
            self.resume(departed.memory);
        }
    }

    fn resume(&mut self, memory: ObjectMemory) {
        self.current = Some(ObjectMemory { wake_at: Some(Timestamp::MIN), ..memory });
    }

    pub(super) async fn process_departed(&mut self, worker: &Worker<'_>, is_stale: bool) {
        for departed in take(&mut self.departed) {
            let is_due = is_stale || departed.memory.is_due();
            match if is_due { departed.process(worker).await } else { Departure::Pending(departed) } {
                Departure::Pending(departed) => self.departed.push(departed),
                Departure::Returned(memory) => self.resume(memory),
                Departure::Done => {}
            }
        }
    }

    pub(super) async fn process_queued(&mut self, worker: &Worker<'_>, queued: Queued) {
        let cluster = &worker.context().cluster;
        match queued {
            Queued::Event(object, event) => {
                let memory = self.current.get_or_insert_with(|| ObjectMemory::new(object.uid.clone(), false));
                // A late event about an earlier object of this name comes after its deletion was reported.
                if memory.uid == object.uid && cluster.is_in_scope(&object.key) {
                    on_event::deliver(worker, memory, &object, event).await;
                }
            }
            Queued::WentBack(uid) => {
                self.current.iter_mut().filter(|memory| memory.uid == uid).for_each(ObjectMemory::note_going_back);
            }
            Queued::Removed { last, is_orphaning } => {
                self.resume_if_departed(&last);
                let known = self.current.take_if(|memory| memory.uid == last.uid);
                worker.context().rollouts.iter().for_each(|rollout| rollout.update(&last.key, None));
                if known.as_ref().is_some_and(|memory| memory.was_in_scope) || cluster.is_in_scope(&last.key) {
                    let memory = known.unwrap_or_else(|| ObjectMemory::new(last.uid.clone(), false));
                    self.departed.push(Departed::new(memory, last, is_orphaning));
                    self.process_departed(worker, false).await;
                }
            }
        }
    }

    /// Returns the last version that a reconcile has dealt with.
    pub(super) async fn process_current(
        &mut self,
        worker: &Worker<'_>,
        object: Option<Arc<Object>>,
        is_stale: bool,
    ) -> Option<Arc<Object>> {
        self.current.take_if(|memory| object.as_ref().is_none_or(|object| object.uid != memory.uid));
        let object = object?;
        self.resume_if_departed(&object);
        let memory = self.current.get_or_insert_with(|| ObjectMemory::new(object.uid.clone(), false));
        if !is_stale && !memory.is_due() {
            return None;
        }
        if worker.context().cluster.is_in_scope(&object.key) {
            memory.was_in_scope = true;
            on_event::deliver_missed(worker, memory, &object, WatchEvent::Listed).await;
            return reconcile(worker, memory, &object, Presence::Here).await;
        }
        if memory.was_in_scope {
            worker.context().rollouts.iter().for_each(|rollout| rollout.update(&object.key, None));
            departure::leave_namespace(worker, memory, &object).await;
        }
        None
    }
}
