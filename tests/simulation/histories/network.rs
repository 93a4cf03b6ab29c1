//! What goes wrong between the operator and the server.

use super::{
    journal::Entry,
    script::{Action, NAME, span},
    world::World,
};
use crate::{
    cluster::Endpoint,
    server::{Call, Delivery, Reply, object_reply, pause},
};
use serde_json::Value;
use std::{future::pending, io, sync::Arc, time::Duration};

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Normal,
    Slow,
    Failed,
    ReplyLost,
    Hangs,
    ReplyHangs,
    /// Someone else gets in just ahead of it.
    Overtaken,
}

impl World {
    pub(super) async fn carry(self: Arc<Self>, call: Call) -> io::Result<Reply> {
        if self.state.lock().is_crashing {
            return pending().await;
        }
        let fate = match &call {
            // Failing here only stops the start-up, or spares it a warning.
            Call::Version | Call::AccessReview => Fate::Normal,
            Call::Event(event) => {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                self.note(Entry::Warned { uid: text(&event["involvedObject"]["uid"]), reason: text(&event["reason"]) });
                Fate::Normal
            }
            Call::Discovery | Call::Crd => self.fate(self.script.network_trouble / 4),
            _ => self.fate(self.script.network_trouble),
        };
        let reply = match call {
            Call::Patch { endpoint, patch, .. } => self.write(endpoint, patch, fate).await,
            _ => match self.set_out(fate).await {
                Some(refusal) => refusal,
                None => self.server.answer(&call, {
                    let world = self.clone();
                    move || world.delivery()
                }),
            },
        };
        match fate {
            Fate::Slow => self.linger().await,
            Fate::ReplyLost => {
                self.note(Entry::Fault("lost replies"));
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            Fate::ReplyHangs => self.hang().await,
            _ => {}
        }
        Ok(reply)
    }

    fn fate(&self, trouble: u8) -> Fate {
        match self.goes_wrong(trouble).then(|| self.roll(|rng| rng.u8(..20))) {
            None => Fate::Normal,
            Some(0..8) => Fate::Slow,
            Some(8..11) => Fate::Failed,
            Some(11..15) => Fate::ReplyLost,
            Some(15) => Fate::Hangs,
            Some(16) => Fate::ReplyHangs,
            Some(_) => Fate::Overtaken,
        }
    }

    /// The way to the server. Returns the reply if the request does not get there.
    async fn set_out(&self, fate: Fate) -> Option<Reply> {
        match fate {
            Fate::Slow => self.linger().await,
            Fate::Failed => {
                self.note(Entry::Fault("failed requests"));
                return Some(object_reply(NAME, Err(500)));
            }
            Fate::Hangs => self.hang().await,
            Fate::Overtaken => self.act(self.roll(Action::random)),
            _ => {}
        }
        None
    }

    async fn write(&self, endpoint: Endpoint, patch: Value, fate: Fate) -> Reply {
        let write = self.note(Entry::Sent { endpoint, patch: patch.clone() });
        let boundary = {
            let mut state = self.state.lock();
            state.writes += 1;
            2 * (state.writes - 1)
        };
        self.crash_at(boundary).await;
        if let Some(refusal) = self.set_out(fate).await {
            self.crash_at(boundary + 1).await;
            return refusal;
        }
        let before = self.server.get(NAME);
        let outcome = self.server.with(|cluster| cluster.patch(NAME, endpoint, &patch));
        match (before, &outcome) {
            (Some(before), Ok(after)) => drop(self.note(Entry::Landed { write, before, after: after.clone() })),
            (_, Err(409)) => drop(self.note(Entry::Fault("conflicts"))),
            (_, Err(404)) => {}
            _ => drop(self.note(Entry::Fault("invalid writes"))),
        }
        self.crash_at(boundary + 1).await;
        object_reply(NAME, outcome)
    }

    async fn crash_at(&self, boundary: usize) {
        if self.goes_wrong(self.script.crashes) || self.seed.boundary == Some(boundary) {
            self.state.lock().is_crashing = true;
            self.crashed.notify_waiters();
            pending().await
        }
    }

    async fn linger(&self) {
        pause(Duration::from_millis(self.roll(span))).await;
    }

    async fn hang(&self) {
        self.note(Entry::Fault("timeouts"));
        pending().await
    }

    fn delivery(&self) -> Delivery {
        if !self.goes_wrong(self.script.network_trouble) {
            return Delivery::After(Duration::ZERO);
        }
        let (fault, delivery) = match self.roll(|rng| rng.u8(..10)) {
            0 => ("silent watches", Delivery::Never),
            1..4 => ("lost events", Delivery::Lost),
            _ => ("late events", Delivery::After(Duration::from_millis(self.roll(span)))),
        };
        self.note(Entry::Fault(fault));
        delivery
    }
}
