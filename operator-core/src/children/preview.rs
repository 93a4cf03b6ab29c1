//! What a run of a `#[child]` would do, for `plan`. The verdicts are those of a real run, and dry runs give the diffs.

use super::{
    body::{Body, Terms},
    decide::{PruneVerdict, Verdict, Wanted, decide, decide_on_leftover},
    managed_fields,
    ownership::{MadeBy, Origin},
    repair::{self, Repair},
    set::{ChildSet, Live},
};
use crate::{
    client::objects::Endpoint,
    error::Result,
    invoke::proposal::{ChildAction, Proposal},
    object::{
        bookkeeping::remove_bookkeeping,
        cached::Key,
        changes::{FieldChange, changes},
        json,
    },
    plan::takeover,
};
use serde_json::{Value, json};

fn propose(set: &ChildSet, action: ChildAction, key: &Key, changes: Vec<FieldChange>) {
    let (what, is_sensitive) = (set.kind().name().into(), set.attempt.context().cluster.is_sensitive(set.kind()));
    let proposal = Proposal { action, what, key: key.clone(), changes, is_sensitive };
    if let Some(proposals) = &set.attempt.shared.proposals {
        proposals.lock().push(proposal);
    }
}

/// In place of linking a `once` child.
pub(super) fn link(set: &ChildSet, key: &Key) {
    propose(set, ChildAction::Adopt, key, Vec::new());
}

pub(super) fn prune(set: &ChildSet, live: &Live) {
    if decide_on_leftover(&set.parent(), set.attempt.handler(), set.kind(), &live.value, &set.options)
        == PruneVerdict::Delete
    {
        propose(set, ChildAction::Prune, &live.object.key, Vec::new());
    }
}

pub(super) async fn apply(set: &ChildSet, key: &Key, child: Value, returned: usize) -> Result<()> {
    let (parent, handler) = (set.parent(), set.attempt.handler());
    let terms =
        Terms { origin: Origin { made_by: MadeBy::Child, handler: &handler.id }, options: &set.options, returned };
    let body = Body::new(&parent, set.kind(), key, child, &terms)?;
    let handlers = &set.attempt.context().config.handlers;
    let wanted = Wanted {
        key,
        body: &body.applied,
        made_by: MadeBy::Child,
        options: &set.options,
        handler,
        handlers,
        accepted: None,
    };
    let live = match set
        .cached(key)?
        .filter(|live| matches!(decide(&parent, &wanted, &live.value), Verdict::Keep | Verdict::Apply))
    {
        None => set.fetch(key).await?,
        cached => cached,
    };
    let Some(live) = live else { return create(set, key, &body).await };
    // The operator would have labelled it before it calls any handler.
    let is_kopfs =
        takeover::is_pending(&set.attempt.context().config, parent.object) && parent.may_be_kopfs(&live.value);
    let action = match decide(&parent, &wanted, &live.value) {
        Verdict::Keep => return Ok(()),
        Verdict::AwaitDeletion => {
            propose(set, ChildAction::Create, key, Vec::new());
            return Ok(());
        }
        Verdict::Refuse(refusal) if !is_kopfs => return Err(set.refusal(key, &refusal)),
        Verdict::Refuse(_) | Verdict::Link => ChildAction::Adopt,
        Verdict::TakeOver | Verdict::Apply => ChildAction::Change,
    };
    if set.options.once {
        link(set, key);
        return Ok(());
    }
    let (action, changes) = update(set, &live, &body, action).await?;
    // An apply that only renews our marks, or that a webhook undoes, changes nothing that people would look for.
    if action != ChildAction::Change || !changes.is_empty() {
        propose(set, action, key, changes);
    }
    Ok(())
}

async fn create(set: &ChildSet, key: &Key, body: &Body) -> Result<()> {
    if set.waits_for_restore() {
        return Err(set.wait_for_restore(key));
    }
    match set.objects().apply(key, &body.onto(None, &set.parent())).await {
        // Its namespace may be another child.
        Err(error) if !error.is(404) => return Err(set.failure(key, &error)),
        _ => propose(set, ChildAction::Create, key, Vec::new()),
    }
    Ok(())
}

async fn update(
    set: &ChildSet,
    live: &Live,
    body: &Body,
    action: ChildAction,
) -> Result<(ChildAction, Vec<FieldChange>)> {
    let (key, mut whole) = (&live.object.key, body.onto(Some(&live.value), &set.parent()));
    if action == ChildAction::Adopt {
        // The link would have removed a reference to an earlier parent, which cannot stand beside ours.
        json::set(whole.to_mut(), &["metadata", "ownerReferences"], None);
    }
    let refusal = match set.objects().apply(key, &whole).await {
        Ok(written) => {
            let applied = without_makers_fields(set, live, written.object.value_as_applied()?).await?;
            return Ok((action, changes(&content(set, &live.value), &content(set, &applied))));
        }
        Err(error) if error.is(422) => error,
        Err(error) => return Err(set.failure(key, &error)),
    };
    let Some(live) = set.fetch(key).await? else { return Ok((ChildAction::Create, Vec::new())) };
    let action = match repair::remove_conflicts(set, &live, body).await.map_err(|error| set.failure(key, &error))? {
        Repair::Impossible => {
            repair::check_recreation(set, key, body, set.failure(key, &refusal)).await?;
            ChildAction::Recreate
        }
        Repair::Done | Repair::Outdated => action,
    };
    // Without the server's word, a value that the body lacks may well be a default.
    let mut changes = changes(&content(set, &live.value), &content(set, &whole));
    changes.retain(|change| !change.new.is_null());
    Ok((action, changes))
}

/// `applied` as it would be had we first taken the fields of the child's maker, which no dry run can do.
async fn without_makers_fields(set: &ChildSet, live: &Live, mut applied: Value) -> Result<Value> {
    let (parent, key) = (set.parent(), &live.object.key);
    let is_ours = managed_fields::applied(&live.value, &parent.names.operator).is_some();
    let Some(Value::Array(mut entries)) =
        (!is_ours).then(|| managed_fields::taking_over(&live.value, parent.names, parent.meta("uid"))).flatten()
    else {
        return Ok(applied);
    };
    let taken = entries.pop().unwrap_or_default();
    let kept = managed_fields::union(entries.iter().chain(managed_fields::entries(&applied)));
    let mut pruned = applied.clone();
    managed_fields::remove(&mut pruned, &taken["fieldsV1"], &kept);
    pruned["metadata"]["managedFields"] = live.value["metadata"]["managedFields"].clone();
    pruned["metadata"]["resourceVersion"] = live.value["metadata"]["resourceVersion"].clone();
    // The server puts the defaults back. If it refuses, the operator would leave the maker's fields too.
    let patch = Some(json::merge_patch(&live.value, &pruned)).filter(Value::is_object).unwrap_or(json!({}));
    if let Ok(written) = set.objects().merge(key, Endpoint::Main, &patch, true).await {
        applied = written.object.value()?;
    }
    Ok(applied)
}

/// Without the status, the server's fields and our marks.
fn content(set: &ChildSet, child: &Value) -> Value {
    let mut child = child.clone();
    remove_bookkeeping(&mut child, None, |name| *name == set.parent().names.protection);
    for path in [&["status"][..], &["metadata", "generation"], &["metadata", "ownerReferences"]] {
        json::set(&mut child, path, None);
    }
    json::fill(&mut child["metadata"], &json!({"labels": {}, "annotations": {}}));
    child
}
