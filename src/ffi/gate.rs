//! Lets the host's callbacks run until a cache closes.
//!
//! A thread of the library's may outlast the handle by a moment, and by then the host has freed
//! the context that its callbacks take.

use std::cell::Cell;
use std::sync::RwLock;
use std::{iter, ptr};

use crate::base::os::cpu::Padded;
use crate::base::os::lock::unpoisoned;
use crate::base::os::thread::Striped;

#[derive(Default)]
pub(super) struct Gate {
    is_shut: Striped<Padded<RwLock<bool>>>,
}

/// A callback that is running. They nest, since one may call this cache or another.
struct Passage {
    gate: *const Gate,
    outer: *const Passage,
}

thread_local! {
    /// Null, or a passage further up this thread's stack, as each `outer` is in turn.
    static INNERMOST: Cell<*const Passage> = const { Cell::new(ptr::null()) };
}

impl Drop for Passage {
    fn drop(&mut self) {
        INNERMOST.set(self.outer);
    }
}

impl Gate {
    /// Runs `call`, unless the gate is shut.
    pub(super) fn pass<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        // Never waits: callbacks nest, and whoever wants the lock is about to shut the gate.
        let _open = self.is_shut.own().try_read().ok().filter(|is_shut| !**is_shut)?;
        let passage = Passage { gate: self, outer: INNERMOST.get() };
        INNERMOST.set(&passage);
        Some(call())
    }

    /// Whether the caller is within [`pass`](Self::pass), so that shutting would wait for ever.
    pub(super) fn is_passed_by_this_thread(&self) -> bool {
        // SAFETY: a passage takes itself off the list before its frame ends, and we run within that frame.
        let view = |passage: *const Passage| unsafe { passage.as_ref() };
        iter::successors(view(INNERMOST.get()), |passage| view(passage.outer))
            .any(|passage| ptr::eq(passage.gate, self))
    }

    /// Waits for the callbacks that are running.
    pub(super) fn shut(&self) {
        self.is_shut.all().iter().for_each(|is_shut| *unpoisoned(is_shut.write()) = true);
    }
}
