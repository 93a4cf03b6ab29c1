//! Makes one child exist as a handler wants it, by carrying out the verdicts of `decide`.

use super::{
    decide::{Verdict, Wanted, decide},
    ownership::{MadeBy, Origin},
    repair,
    set::{ChildSet, MAX_TRIES},
};
use crate::{
    client::error::ApiError,
    error::{Error, Result},
    invoke::attempt::Attempt,
    object::{
        bookkeeping::Bookkeeping,
        cached::{Key, Object},
        json,
        kind::KindRef,
    },
    writer::attempts::Target,
};
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};

pub(crate) async fn apply(set: &ChildSet, key: &Key, child: Value, made_by: MadeBy) -> Result<Arc<Object>> {
    let (attempt, parent) = (&set.attempt, set.parent());
    let (handler, handlers, options) = (attempt.handler(), &attempt.context().config.handlers, set.options);
    let body = &parent.body(&set.store.kind, key, child, Origin { made_by, handler: &handler.id }, options.protect);
    let wanted = Wanted { key, body, made_by, options, handler, handlers };
    if options.protect || !parent.can_own(key) {
        add_parent_finalizer(attempt, &set.store.kind).await?;
    }
    let mut live = set.store.get(key);
    for _ in 0..MAX_TRIES {
        let value = live.as_ref().map(|live| live.value()).transpose()?;
        let verdict = decide(&parent, &wanted, value.as_ref());
        let preconditions = match (verdict, live.clone().zip(value)) {
            (Verdict::Refuse(refusal), _) => return Err(set.refusal(key, &refusal)),
            (Verdict::Keep, Some((object, _))) => return Ok(object),
            (Verdict::Adopt, Some((_, value))) => {
                live = match set.adopt(key, &value).await? {
                    None => set.fetch(key).await?,
                    adopted => adopted,
                };
                continue;
            }
            (Verdict::AwaitDeletion, Some((object, _))) => {
                // It may have gone before the subscription began.
                set.subscribe(key);
                live = set.store.get(key);
                if live.as_ref().is_some_and(|live| live.uid == object.uid) {
                    return Err(set.wait_for(key, "to go before it is made again"));
                }
                continue;
            }
            // The verdict holds for this version alone.
            (_, Some((object, value))) => {
                json!({"resourceVersion": value["metadata"]["resourceVersion"], "uid": object.uid})
            }
            (_, None) => {
                if attempt.run.is_repeat {
                    set.check_parent_is_alive().await?;
                }
                // No object has this version, so the apply can create one, but never lands on someone else's.
                json!({"resourceVersion": "1"})
            }
        };
        let mut guarded = body.clone();
        json::fill(&mut guarded["metadata"], &preconditions);
        live = match (set.objects().apply(key, &guarded).await, live) {
            (Ok(written), before) => {
                attempt.writer.note_target(Target::Child(describe_write(set, before.as_deref(), &written.object)));
                return Ok(set.cache_own_write(written.object));
            }
            (Err(error), _) if error.is(409) => set.fetch(key).await?,
            (Err(error), Some(object)) if error.is(422) => repair::repair(set, &object, body, &error).await?,
            (Err(error), _) => return Err(set.failure(key, &error)),
        };
    }
    Err(set.failure(key, &ApiError::Contended))
}

/// The child, with the first field that the write changed.
fn describe_write(set: &ChildSet, before: Option<&Object>, after: &Object) -> String {
    let values = before.and_then(|before| before.value().ok().zip(after.value().ok()));
    let changes = values.map(|(old, new)| json::differences(&old, &new)).unwrap_or_default();
    let field = changes.iter().find(|change| Bookkeeping::at(&change.path, |_| false).is_none());
    field.map(|field| format!("{} of ", field.path.join("."))).unwrap_or_default() + &set.describe(&after.key)
}

/// Puts our finalizer on the parent, before a child exists that only we can remove.
async fn add_parent_finalizer(attempt: &Attempt, kind: &KindRef) -> Result<()> {
    if !attempt.writer.track_children(kind) {
        attempt.shared.new_children.iter().for_each(|flag| flag.raise());
        attempt.flush().await?;
    }
    // A parent that was deleted meanwhile takes no new finalizer, so it could go and leave the child behind.
    let view = attempt.writer.view();
    if view.is_terminating() && !view.is_held() && !attempt.view.is_terminating() {
        return Err(Error::wait(Duration::from_secs(1), "the parent is being deleted"));
    }
    Ok(())
}
