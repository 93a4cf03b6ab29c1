//! What one process remembers of an object beyond its document.

use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct Recall {
    pub(crate) was_there_at_start: bool,
    /// Set by `explain`, which cannot know what another process remembers.
    pub(crate) is_onlooker: bool,
    /// By handler, and only where there is something to note: most objects need none.
    notes: Vec<(usize, Notes)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Notes {
    /// When the unfinished run was last attempted in this process.
    pub(crate) attempted: Option<Timestamp>,
    pub(crate) resumed: bool,
    /// The digest of the object as a level-triggered handler last saw it.
    pub(crate) level: Option<String>,
    pub(crate) again_at: Option<Timestamp>,
    /// Something that the handler read has changed.
    pub(crate) woken: bool,
}

impl Recall {
    pub(crate) fn get(&self, handler: usize) -> Notes {
        self.notes.iter().find(|(known, _)| *known == handler).map(|(_, notes)| notes.clone()).unwrap_or_default()
    }

    pub(crate) fn update<T>(&mut self, handler: usize, change: impl FnOnce(&mut Notes) -> T) -> T {
        let at = self.notes.iter().position(|(known, _)| *known == handler);
        let mut notes = at.map(|at| self.notes.swap_remove(at).1).unwrap_or_default();
        let changed = change(&mut notes);
        if notes != Notes::default() {
            self.notes.reserve_exact(1);
            self.notes.push((handler, notes));
        } else if self.notes.is_empty() {
            self.notes = Vec::new();
        }
        changed
    }
}
