//! The 256 slots that objects fall into, so that replicas can share them.

use super::{
    cached::{Key, ParentId},
    kind::KindRef,
    metadata::parent_label,
};
use std::collections::BTreeSet;

pub(crate) type Slot = u8;
pub(crate) type Slots = BTreeSet<Slot>;

pub(crate) const SLOT_COUNT: usize = 256;

/// By name and not by UID, so that a new object meets the cleanup of its predecessor.
pub(crate) fn slot_of(kind: &KindRef, key: &Key) -> Slot {
    ParentId::of(&parent_label(kind, key)).slot()
}

/// Like `0-63,100`.
pub(crate) fn to_ranges(slots: &Slots) -> String {
    let slots = Vec::from_iter(slots.iter().copied());
    let range = |run: &[Slot]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    Vec::from_iter(slots.chunk_by(|one, next| next - one == 1).map(range)).join(",")
}

pub(crate) fn from_ranges(text: &str) -> Option<Slots> {
    let mut slots = Slots::new();
    for range in text.split_terminator(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        slots.extend(first.parse::<Slot>().ok()?..=last.parse().ok()?);
    }
    Some(slots)
}

#[cfg(test)]
mod tests {
    use super::*;
    use k8s_openapi::api::core::v1::ConfigMap;

    #[test]
    fn ranges_read_as_they_are_written() {
        for text in ["", "7", "0-255", "0-1,3,250-255"] {
            assert_eq!(to_ranges(&from_ranges(text).unwrap()), text);
        }
        assert!(["256", "a", "1-", ",1"].iter().all(|text| from_ranges(text).is_none()));
    }

    /// Two releases of an operator must agree on it during an upgrade.
    #[test]
    fn the_slot_of_an_object_never_changes() {
        assert_eq!(slot_of(&KindRef::of::<ConfigMap>(), &Key::new(Some("a"), "b")), 126);
    }
}
