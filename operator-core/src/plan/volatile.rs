//! What one process remembers of an object beyond its document.

use jiff::Timestamp;
use std::sync::Arc;

#[derive(Clone, Debug, Default)]
pub(crate) struct VolatileState {
    pub(crate) was_there_at_start: bool,
    /// Set by `explain`, which cannot know what another process remembers.
    pub(crate) is_explaining: bool,
    /// By handler, and only where there is something to note: most objects need none.
    memory: Vec<(usize, Packed)>,
}

/// A [`HandlerMemory`] as it is kept between reconciles.
#[derive(Clone, Debug)]
enum Packed {
    /// At rest there is nothing but the level, which the object's handlers share.
    Level(Arc<str>),
    Whole(Box<HandlerMemory>),
}

impl Packed {
    fn unpack(self) -> HandlerMemory {
        match self {
            Self::Level(level) => HandlerMemory { level: Some(level.as_ref().into()), ..Default::default() },
            Self::Whole(memory) => *memory,
        }
    }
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
        for (handler, packed) in std::mem::take(&mut self.memory) {
            self.keep(handler, HandlerMemory { resumed: packed.unpack().resumed, ..Default::default() });
        }
    }

    pub(crate) fn get(&self, handler: usize) -> HandlerMemory {
        let found = self.memory.iter().find(|(known, _)| *known == handler);
        found.map(|(_, packed)| packed.clone().unpack()).unwrap_or_default()
    }

    pub(crate) fn update<T>(&mut self, handler: usize, change: impl FnOnce(&mut HandlerMemory) -> T) -> T {
        let at = self.memory.iter().position(|(known, _)| *known == handler);
        let mut memory = at.map(|at| self.memory.swap_remove(at).1.unpack()).unwrap_or_default();
        let changed = change(&mut memory);
        self.keep(handler, memory);
        changed
    }

    /// Nothing is kept for `handler` yet.
    fn keep(&mut self, handler: usize, mut memory: HandlerMemory) {
        let packed = match memory.level.take() {
            level if memory != HandlerMemory::default() => Packed::Whole(Box::new(HandlerMemory { level, ..memory })),
            Some(level) => {
                let shared =
                    self.memory.iter().find(|(_, other)| matches!(other, Packed::Level(other) if **other == level));
                shared.map_or_else(|| Packed::Level(level.into()), |(_, other)| other.clone())
            }
            None if self.memory.is_empty() => return self.memory.shrink_to_fit(),
            None => return,
        };
        self.memory.reserve_exact(1);
        self.memory.push((handler, packed));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_handler_gets_its_own_memory_back_and_equal_levels_are_kept_once() {
        let level = |text: &str| HandlerMemory { level: Some(text.into()), ..Default::default() };
        let memories = [level("a"), level("b"), HandlerMemory { resumed: true, ..level("a") }, level("a")];
        let mut state = VolatileState::default();
        for (handler, memory) in memories.iter().enumerate() {
            state.update(handler, |kept| *kept = memory.clone());
        }
        assert_eq!([0, 1, 2, 3].map(|handler| state.get(handler)), memories);
        assert!(matches!(&state.memory[0].1, Packed::Level(level) if Arc::strong_count(level) == 2));

        state.forget_runs();
        assert_eq!(state.get(2), HandlerMemory { resumed: true, ..Default::default() });
        assert_eq!(state.memory.len(), 1);
    }
}
