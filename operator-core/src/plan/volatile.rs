//! What one process remembers of an object beyond its document.

use jiff::Timestamp;

#[derive(Clone, Debug, Default)]
pub(crate) struct VolatileState {
    pub(crate) was_there_at_start: bool,
    /// Set by `explain`, which cannot know what another process remembers.
    pub(crate) is_explaining: bool,
    /// By handler, and only where there is something to note: most objects need none.
    memory: Vec<(usize, HandlerMemory)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct HandlerMemory {
    /// When the unfinished run was last attempted in this process.
    pub(crate) attempted: Option<Timestamp>,
    pub(crate) resumed: bool,
    /// The digest of the object as a level-triggered handler last saw it.
    pub(crate) level: Option<String>,
    /// Its last run used the idempotency key, and so cost a write.
    pub(crate) is_counted: bool,
    pub(crate) again_at: Option<Timestamp>,
    /// Something that the handler read has changed.
    pub(crate) woken: bool,
}

impl VolatileState {
    pub(crate) fn new(was_there_at_start: bool) -> Self {
        Self { was_there_at_start, ..Self::default() }
    }

    /// Makes the level-triggered handlers due, as at a start. The resume handlers stay done.
    pub(crate) fn forget_runs(&mut self) {
        self.memory
            .iter_mut()
            .for_each(|(_, memory)| *memory = HandlerMemory { resumed: memory.resumed, ..Default::default() });
    }

    pub(crate) fn get(&self, handler: usize) -> HandlerMemory {
        self.memory.iter().find(|(known, _)| *known == handler).map(|(_, memory)| memory.clone()).unwrap_or_default()
    }

    pub(crate) fn update<T>(&mut self, handler: usize, change: impl FnOnce(&mut HandlerMemory) -> T) -> T {
        let at = self.memory.iter().position(|(known, _)| *known == handler);
        let mut memory = at.map(|at| self.memory.swap_remove(at).1).unwrap_or_default();
        let changed = change(&mut memory);
        if memory != HandlerMemory::default() {
            self.memory.reserve_exact(1);
            self.memory.push((handler, memory));
        } else if self.memory.is_empty() {
            self.memory = Vec::new();
        }
        changed
    }
}
