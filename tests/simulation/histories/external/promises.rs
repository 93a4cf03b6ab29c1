//! Nothing leaks, and nothing is made twice.

use super::{script::Script, service::existing};
use crate::{
    cluster::{is_terminating, uid},
    histories::{
        Verdict,
        journal::{Entry, Journal},
    },
};
use std::collections::BTreeMap;

pub(super) fn check(journal: &Journal<Script>) -> Verdict {
    let (mut owners, mut keys) = (BTreeMap::new(), BTreeMap::new());
    for (position, (_, entry)) in journal.entries.iter().enumerate() {
        match entry {
            Entry::Outside(id, Some(resource)) => {
                let first = *owners.entry(&resource.owner).or_insert(*id);
                ensure!(first == *id, "#{position} makes a second {:?}, beside #{first}", resource.owner);
                let owner = *keys.entry(&resource.key).or_insert(&resource.owner);
                ensure!(*owner == resource.owner, "#{position} has the key of {owner:?}");
            }
            Entry::Outside(id, None) => owners.retain(|_, known| known != id),
            _ => {}
        }
    }
    let mut wanted = BTreeMap::new();
    if let Some(widget) = journal.last() {
        ensure!(!is_terminating(widget), "its deletion never ends");
        let size = widget["spec"]["size"].as_i64().filter(|_| widget["metadata"]["labels"]["on"].is_string());
        let parts = size.into_iter().flat_map(|size| (0..size).map(move |part| (part.to_string(), size)));
        let paint = widget["spec"]["colour"].as_i64().map(|colour| ("paint".to_owned(), colour));
        wanted.extend(parts.chain(paint).map(|(role, value)| ((uid(widget).to_owned(), role), value)));
    }
    let found: BTreeMap<_, _> =
        existing(&journal.entries).into_values().map(|resource| (resource.owner, resource.value.into())).collect();
    ensure!(found == wanted, "the service ends with {found:?} in place of {wanted:?}");
    ensure!(journal.comes_to_rest(), "it does not come to rest");
    Ok(())
}
