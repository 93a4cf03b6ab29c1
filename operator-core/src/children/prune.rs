//! Deletes the children that a `#[child]` no longer returns.

use super::{
    decide::{PruneVerdict, decide_on_leftover},
    ownership::Ownership,
    preview,
    set::{ChildSet, Live},
};
use crate::{error::Result, object::metadata::Cascade};

pub(super) async fn prune(set: &ChildSet, live: &Live) -> Result<()> {
    if set.is_preview() {
        preview::prune(set, live);
        return Ok(());
    }
    let Live { object: child, value, .. } = live;
    let parent = set.parent();
    match decide_on_leftover(&parent, set.attempt.handler(), set.kind(), value, &set.options) {
        PruneVerdict::Leave => {}
        // If it has changed meanwhile, that wakes the handler.
        PruneVerdict::MarkKept => drop(set.link(live, true, None).await?),
        PruneVerdict::KeepData => {
            let message =
                format!("{} is no longer returned, but is kept because it holds data", set.describe(&child.key));
            set.attempt.warn("ChildKept", &child.uid, &message);
        }
        PruneVerdict::Delete if !set.may_change().await? => {}
        PruneVerdict::Delete => {
            if parent.ownership(&child.key, value) != Ownership::Ours {
                set.check_parent_is_alive().await?;
            }
            set.delete(child, Cascade::Delete).await?;
            set.report("ChildPruned", &child.key, "is deleted, as it is no longer returned");
        }
    }
    Ok(())
}
