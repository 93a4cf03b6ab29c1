//! A restore of etcd from a snapshot.

use super::{Change, Cluster, Key, Kind};

impl Cluster {
    /// Goes back to `version`. `others` writes to other objects follow. With `bump`, as for etcdutl's option, the
    /// revision then goes on from beyond the last, and no watch can resume.
    pub(crate) fn restore(&mut self, version: usize, others: usize, bump: bool) {
        let last = self.version();
        for (at, change) in self.changes.split_off(version).into_iter().enumerate().rev() {
            self.undone.insert((change.key.clone(), version + at + 1));
            match change.before.is_null() {
                true => self.objects.remove(&change.key),
                false => self.objects.insert(change.key, change.before),
            };
        }
        let next = others + if bump { last + 1 } else { version };
        while self.version() < next {
            self.skip_version();
        }
        (self.compacted, self.restores) = (if bump { next } else { version }, self.restores + 1);
    }

    /// Among a real cluster's many writes, one object hardly ever gets the same version in two histories.
    pub(super) fn skip_undone_versions(&mut self, key: &Key) {
        while !self.undone.is_empty() && self.undone.contains(&(key.clone(), self.version() + 1)) {
            self.skip_version();
        }
    }

    /// A change that no watch reports.
    fn skip_version(&mut self) {
        let (key, (before, after)) = (Key::new(Kind::Namespace, "", "other"), Default::default());
        self.changes.push(Change { key, before, after, is_removal: false });
    }
}
