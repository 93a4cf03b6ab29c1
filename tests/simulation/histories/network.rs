//! What goes wrong between the operator and the server.

use super::{
    family::{Family, NAME, span},
    journal::Entry,
    world::World,
};
use crate::{
    cluster::{Cascade, FAILED_TEST, Key, Write, uid},
    server::{Call, Delivery, Reply, object_reply},
};
use http_body_util::BodyExt;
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

impl<F: Family> World<F> {
    pub(super) async fn carry(self: Arc<Self>, call: Call) -> io::Result<Reply> {
        if self.state.lock().is_crashing {
            return pending().await;
        }
        if self.now() < self.state.lock().outage && !matches!(call, Call::Version) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let restores = || self.server.with(|cluster| cluster.restores);
        let earlier_restores = restores();
        let fate = match &call {
            // Failing here only stops the start-up, or spares it a warning.
            Call::Version | Call::AccessReview => Fate::Normal,
            Call::Event(event) => {
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                self.note(Entry::Warned { uid: text(&event["involvedObject"]["uid"]), reason: text(&event["reason"]) });
                Fate::Normal
            }
            Call::Discovery | Call::Crd => self.fate(self.script.trouble().network / 4),
            _ => self.fate(self.script.trouble().network),
        };
        let reply = match &call {
            Call::Write(key, write) => self.write(key, write, fate).await,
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
        // No connection outlasts a restore.
        if restores() != earlier_restores {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        if !matches!(call, Call::List(_) | Call::Watch { .. }) {
            return Ok(reply);
        }
        // As the operator reads it, and not as the server sends it: a crash may come in between.
        Ok(reply.map(|body| {
            body.map_frame(move |frame| {
                frame.data_ref().inspect(|data| self.note_orphaning(str::from_utf8(data).unwrap()));
                frame
            })
            .boxed_unsync()
        }))
    }

    /// `text` is a list, or a line of a watch.
    fn note_orphaning(&self, text: &str) {
        // Spares all other replies the parsing.
        if !text.contains("\"orphan\"") {
            return;
        }
        let read: Value = serde_json::from_str(text).unwrap();
        for object in read["items"].as_array().into_iter().flatten().chain(read.get("object")) {
            if Cascade::shown_by(object) == Some(Cascade::Orphan) {
                self.note(Entry::ShownOrphaning { uid: uid(object).into() });
            }
        }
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
            Fate::Overtaken => F::act(self, self.roll(|rng| self.script.random_action(rng))),
            _ => {}
        }
        None
    }

    async fn write(&self, key: &Key, write: &Write, fate: Fate) -> Reply {
        let sent = self.note(Entry::Sent { key: key.clone(), write: write.clone() });
        let boundary = self.next_boundary();
        self.crash_at(boundary).await;
        if let Some(refusal) = self.set_out(fate).await {
            self.crash_at(boundary + 1).await;
            return refusal;
        }
        F::before_write(self, key, write);
        let before = self.server.get(key).unwrap_or_default();
        let outcome = self.server.with(|cluster| cluster.write(key, write));
        match &outcome {
            Ok(after) => drop(self.note(Entry::Landed { write: sent, before, after: after.clone() })),
            Err(409 | FAILED_TEST) => drop(self.note(Entry::Fault("conflicts"))),
            Err(404) => {}
            Err(_) => drop(self.note(Entry::Fault("invalid writes"))),
        }
        self.crash_at(boundary + 1).await;
        object_reply(&key.name, outcome)
    }

    /// The boundary before a write or an outside call. The next number is the one after it.
    pub(super) fn next_boundary(&self) -> usize {
        let mut state = self.state.lock();
        state.writes += 1;
        2 * (state.writes - 1)
    }

    pub(super) async fn crash_at(&self, boundary: usize) {
        if self.goes_wrong(self.script.trouble().crashes) || self.seed.boundary == Some(boundary) {
            self.crash();
            pending().await
        }
    }

    async fn hang(&self) {
        self.note(Entry::Fault("timeouts"));
        pending().await
    }

    fn delivery(&self) -> Delivery {
        if !self.goes_wrong(self.script.trouble().network) {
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
