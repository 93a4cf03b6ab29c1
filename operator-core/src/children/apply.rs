//! Makes one child exist as a handler wants it, by carrying out the verdicts of `decide`.

use super::{
    alterations::{self, Alterations},
    body::{Body, Guarded, Terms},
    decide::{Refusal, Verdict, Wanted, decide},
    managed_fields,
    ownership::{MadeBy, Origin, Ownership},
    preview,
    repair::{self, Repair},
    set::{ChildSet, Live, MAX_TRIES},
    takeover,
};
use crate::{
    cache::status::Alteration,
    client::error::ApiError,
    context::warnings::WarnOnce,
    error::{Error, Result},
    object::{
        bookkeeping::Bookkeeping,
        cached::{Key, Object},
        data_digest, json,
    },
    time,
    writer::attempts::Target,
};
use serde_json::{Value, json};
use std::{num::NonZeroU64, sync::Arc, time::Duration};

/// When an altered child is first applied again, and when a namespace that was terminating is next tried.
const RECHECK: Duration = Duration::from_secs(10);

/// `returned` counts the children that the handler wants with this one. `None` if the namespace is being deleted.
///
/// A child that turns out to need nothing more is marked as settled for `hash`.
pub(crate) async fn apply(
    set: &ChildSet,
    key: &Key,
    child: Value,
    made_by: MadeBy,
    returned: usize,
    hash: Option<NonZeroU64>,
) -> Result<Option<Arc<Object>>> {
    if set.is_preview() && made_by == MadeBy::Child {
        return Box::pin(preview::apply(set, key, child, returned)).await.map(|()| None);
    }
    let terms =
        Terms { origin: Origin { made_by, handler: &set.attempt.handler().id }, options: &set.options, returned };
    let body = Body::new(&set.parent(), set.kind(), key, child, &terms)?;
    set.add_parent_finalizer(key).await?;
    Applying { set, key, body, made_by, hash, is_linked: false, fields: MakersFields::Untouched, is_repaired: false }
        .run()
        .await
}

struct Applying<'a> {
    set: &'a ChildSet,
    key: &'a Key,
    body: Body,
    made_by: MadeBy,
    hash: Option<NonZeroU64>,
    /// Each of these is done once, as a webhook may undo it.
    is_linked: bool,
    fields: MakersFields,
    is_repaired: bool,
}

enum MakersFields {
    Untouched,
    /// With the `managedFields` from before.
    Taken(Value),
    Left,
}

enum Step {
    Done(Option<Arc<Object>>),
    /// Decide again, on the object that the server has.
    Fetch,
    /// The same on what the cache has, which has our own deletion.
    Reread,
}

impl Applying<'_> {
    async fn run(mut self) -> Result<Option<Arc<Object>>> {
        let (set, key) = (self.set, self.key);
        let mut live = self.cached().await?;
        for _ in 0..MAX_TRIES {
            live = match self.step(live.as_ref()).await? {
                Step::Done(child) => return Ok(child),
                Step::Fetch => set.fetch(key).await?,
                Step::Reread => self.cached().await?,
            };
        }
        Err(set.failure(key, &ApiError::Contended))
    }

    /// Asks the server if the cache has only a digest of the child's data, and that is not the digest of what is wanted.
    async fn cached(&self) -> Result<Option<Live>> {
        let Some(mut live) = self.set.cached(self.key)? else { return Ok(None) };
        if live.object.lacks_data && !data_digest::restore(&mut live.value, &self.body.applied) {
            return self.set.fetch(self.key).await;
        }
        Ok(Some(live))
    }

    async fn step(&mut self, live: Option<&Live>) -> Result<Step> {
        let (set, key) = (self.set, self.key);
        let Some(live) = live else { return self.create().await };
        let alteration = set
            .store
            .alteration(&live.object)
            .filter(|known| self.until_recheck(known).is_none_or(|left| !left.is_zero()));
        let wanted = Wanted {
            key,
            body: &self.body.applied,
            made_by: self.made_by,
            options: &set.options,
            handler: set.attempt.handler(),
            handlers: &set.attempt.context().config.handlers,
            accepted: alteration.as_ref().map(|known| &*known.digest),
        };
        match decide(&set.parent(), &wanted, &live.value) {
            Verdict::Refuse(Refusal::Unowned) | Verdict::TakeOver if !live.is_whole => Ok(Step::Fetch),
            Verdict::Refuse(refusal) => Err(set.refusal(key, &refusal)),
            Verdict::Keep => {
                self.mark(&live.object);
                alteration
                    .and_then(|known| self.until_recheck(&known))
                    .into_iter()
                    .for_each(|left| set.attempt.run_again_after(left));
                Ok(Step::Done(Some(live.object.clone())))
            }
            Verdict::AwaitDeletion => {
                // It may have gone before the subscription began.
                set.subscribe(key);
                match set.store.get(key).filter(|cached| cached.uid == live.object.uid) {
                    Some(_) => Err(set.wait_for(key, "to go before it is made again")),
                    None => Ok(Step::Reread),
                }
            }
            Verdict::Link if !self.is_linked => {
                self.is_linked = set
                    .link(
                        live,
                        self.made_by != MadeBy::Create,
                        self.body.applied["metadata"]["annotations"][&set.parent().names.once].as_str(),
                    )
                    .await?
                    .is_some();
                Ok(Step::Fetch)
            }
            Verdict::Link if self.made_by == MadeBy::Create || set.options.once => {
                self.finish(live.object.clone(), &live.value)
            }
            Verdict::Link | Verdict::TakeOver | Verdict::Apply
                if self.body.is_new_to(&live.value, set.parent().names) && !set.may_change().await? =>
            {
                Ok(Step::Done(Some(live.object.clone())))
            }
            Verdict::TakeOver if matches!(self.fields, MakersFields::Untouched) => {
                match takeover::take_fields(set, live).await {
                    Ok(Some(before)) => self.fields = MakersFields::Taken(before),
                    Ok(None) => return self.update(live).await,
                    Err(error) => self.unless_outdated(&error)?,
                }
                Ok(Step::Fetch)
            }
            Verdict::Link | Verdict::TakeOver | Verdict::Apply => self.update(live).await,
        }
    }

    fn unless_outdated(&self, error: &ApiError) -> Result<()> {
        if error.is(409) || error.is(404) { Ok(()) } else { Err(self.set.failure(self.key, error)) }
    }

    async fn create(&mut self) -> Result<Step> {
        let (set, key) = (self.set, self.key);
        if set.waits_for_restore() {
            let wait = set.wait_for_restore(key);
            return if set.fetch(key).await?.is_some() { Ok(Step::Fetch) } else { Err(wait) };
        }
        if set.attempt.run.is_repeat {
            set.check_parent_is_alive().await?;
        }
        // No object has this version, so the apply can create one, but never lands on someone else's.
        let body = Guarded { body: self.body.onto(None, &set.parent()), guards: json!({"resourceVersion": "1"}) };
        match set.objects().apply(key, &body).await {
            Ok(written) => self.take_reply(None, written.object),
            Err(error) if error.is(409) => Ok(Step::Fetch),
            Err(error) if error.has_cause("NamespaceTerminating") && self.made_by == MadeBy::Child => {
                tracing::debug!("{} is left out, as its namespace is being deleted", set.describe(key));
                set.attempt.run_again_after(RECHECK);
                Ok(Step::Done(None))
            }
            Err(error) => Err(set.failure(key, &error)),
        }
    }

    async fn update(&mut self, live: &Live) -> Result<Step> {
        let (set, key) = (self.set, self.key);
        // The verdict holds for this version alone.
        let guards = json!({"resourceVersion": live.value["metadata"]["resourceVersion"], "uid": live.object.uid});
        let body = Guarded { body: self.body.onto(Some(&live.value), &set.parent()), guards };
        match set.objects().apply(key, &body).await {
            Ok(written) => self.take_reply(Some(&live.value), written.object),
            Err(error) if error.is(409) => Ok(Step::Fetch),
            Err(error) if error.is(422) => self.recover(&live.object, &error).await,
            Err(error) => Err(set.failure(key, &error)),
        }
    }

    /// After the server has refused to update `child`.
    async fn recover(&mut self, child: &Object, refusal: &ApiError) -> Result<Step> {
        let (set, key) = (self.set, self.key);
        // A wrong UID is a 422 too.
        let live = set.fetch(key).await?.filter(|live| live.object.uid == child.uid);
        let Some(live) = live.filter(|live| set.parent().ownership(key, &live.value) != Ownership::Foreign) else {
            return Ok(Step::Fetch);
        };
        if self.is_repaired {
            return Err(set.failure(key, refusal));
        }
        let repair = repair::remove_conflicts(set, &live, &self.body).await;
        let before_takeover = match &self.fields {
            MakersFields::Taken(before) => Some(before.clone()),
            // An earlier attempt may have been cut short after it took them.
            MakersFields::Untouched => managed_fields::giving_back(&live.value, set.parent().names),
            MakersFields::Left => None,
        };
        match (repair.or_else(|error| self.unless_outdated(&error).map(|()| Repair::Outdated))?, before_takeover) {
            (Repair::Outdated, _) => {}
            (Repair::Done, _) => self.is_repaired = true,
            (Repair::Impossible, Some(before)) => match takeover::give_back(set, &live, before, refusal).await {
                Ok(()) => self.fields = MakersFields::Left,
                Err(error) => self.unless_outdated(&error)?,
            },
            (Repair::Impossible, None) => {
                repair::recreate(set, &live, &self.body, set.failure(key, refusal)).await?;
                return Ok(Step::Reread);
            }
        }
        Ok(Step::Fetch)
    }

    fn take_reply(&self, before: Option<&Value>, child: Arc<Object>) -> Result<Step> {
        let (set, sent) = (self.set, &self.body.applied);
        // A new child seldom differs from what was sent by more than defaults, and then it need not be parsed.
        let is_as_sent = before.is_none() && set.parent().is_controller_of(sent) && child.includes(sent);
        let parsed = (!is_as_sent).then(|| child.value()).transpose()?;
        let value = parsed.as_ref().unwrap_or(sent);
        let changes = before.map(|before| json::differences(before, value)).unwrap_or_default();
        let field = changes.iter().find(|change| Bookkeeping::at(&change.path, |_| false).is_none());
        let field = field.map(|field| format!("{} of ", field.path.join("."))).unwrap_or_default();
        set.attempt.writer.note_target(Target::Child(field + &set.describe(self.key)));
        let child = set.cache_own_write(child);
        if self.made_by != MadeBy::Create && !set.options.once {
            self.note_alterations(&child, parsed.as_ref().and_then(|stored| alterations::find(sent, stored)));
        }
        self.finish(child, value)
    }

    /// Accepts what our own apply has led to, as another would only do the same. A webhook may stop, so that is tried
    /// from time to time.
    fn note_alterations(&self, child: &Object, found: Option<Alterations>) {
        let (set, now) = (self.set, time::now());
        let Some(found) = found else { return set.store.set_alteration(child, None) };
        let backoff = &set.attempt.context().cluster.settings.backoff;
        let last = set.store.alteration(child).and_then(|known| known.recheck);
        let delay = last.map_or(RECHECK, |(delay, _)| delay.saturating_mul(2).min(backoff.longest).max(RECHECK));
        let recheck = found.rewritten.as_ref().map(|_| (delay, time::later(now, backoff.scaled(delay))));
        set.store.set_alteration(child, Some(Alteration { digest: found.digest, recheck }));
        let Some(field) = found.rewritten else { return };
        set.attempt.run_again_after(delay);
        if set.attempt.context().warnings.is_first(WarnOnce::Altered, &format!("{} {field}", set.kind().name())) {
            let message = format!(
                "{} was stored with another {field} than was returned, probably by a mutating webhook. It is applied \
                 again from time to time",
                set.describe(self.key)
            );
            set.attempt.warn("ChildAltered", &field, &message);
        }
    }

    /// As a delay for `run_again_after`, which scales it.
    fn until_recheck(&self, known: &Alteration) -> Option<Duration> {
        let backoff = &self.set.attempt.context().cluster.settings.backoff;
        known.recheck.map(|(_, at)| backoff.unscaled(time::between(time::now(), at)))
    }

    /// `child` is as our last write has left it.
    fn finish(&self, child: Arc<Object>, value: &Value) -> Result<Step> {
        let set = self.set;
        if set.parent().ownership(self.key, value) != Ownership::Ours {
            let message = format!(
                "{} was stored without the operator's labels or owner reference, so changes of it go unseen. Have the \
                 mutating webhook that drops them leave them alone",
                set.describe(self.key)
            );
            // The retries stand in for the watch.
            if self.made_by == MadeBy::Child {
                return Err(Error::retry(message));
            }
            set.attempt.warn("ChildAltered", "metadata", &message);
        }
        self.mark(&child);
        Ok(Step::Done(Some(child)))
    }

    /// Whether an altered child is applied again depends on the time, so that is decided in each run.
    fn mark(&self, child: &Object) {
        let is_due_later = self.set.store.alteration(child).is_some_and(|known| known.recheck.is_some());
        let hash = self.hash.filter(|_| !is_due_later && !child.terminating);
        child.checked.set_settled(hash);
        // The store may have a copy without the data.
        let is_copy = |cached: &Arc<Object>| cached.lacks_data && cached.is_same_version(child);
        if let Some(copy) = self.set.store.get(self.key).filter(is_copy) {
            copy.checked.set_settled(hash);
        }
    }
}
