//! Entries that have left the index, waiting in batches until no reader has them.

#![allow(unsafe_code)]

use super::{Pins, Readers};
use crate::base::os::atomic::Ordering::SeqCst;
use crate::base::os::atomic::fence;
use crate::base::os::region::Zeroable;
use crate::engine::entry::Unlinked;
use crate::engine::heap::Block;

/// Looking through the hazard slots costs a cache miss for each reading thread; this many entries share it.
const BATCH: usize = 64;

#[derive(Default)]
pub(crate) struct Retired {
    entries: Vec<Unlinked>,
    /// Bytes of those that have come since the last look.
    new_bytes: usize,
    /// Check the hazard slots after retiring this many entries or bytes.
    max_entries: usize,
    max_bytes: usize,
}

impl Retired {
    /// Allocates room for a batch, and says how many bytes that took.
    pub(crate) fn prepare(&mut self) -> Option<usize> {
        self.entries.try_reserve(2 * BATCH).ok().map(|()| self.entries.capacity() * size_of::<Unlinked>())
    }

    pub(crate) fn set_max_bytes(&mut self, bytes: usize) {
        (self.max_entries, self.max_bytes) = (self.max_entries.max(BATCH), bytes);
    }

    /// `size` is the entry's. If readers hold a whole batch and the host's allocator fails too, it leaks, still charged.
    #[inline(always)]
    pub(crate) fn push(&mut self, unlinked: Unlinked, size: usize) {
        if self.entries.len() < self.entries.capacity() || self.entries.try_reserve(1).is_ok() {
            self.new_bytes += size;
            self.entries.push(unlinked);
        }
    }

    #[inline]
    pub(crate) fn new_bytes(&self) -> usize {
        self.new_bytes
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.entries.len() >= self.max_entries || self.new_bytes > self.max_bytes
    }

    /// Passes on the block of each entry that no reader has.
    /// Returns the bytes that stay because of callers' guards.
    pub(crate) fn reclaim<T: Zeroable>(
        &mut self,
        readers: &Readers<T>,
        pins: &Pins,
        mut reuse: impl FnMut(Block),
    ) -> usize {
        if self.entries.is_empty() {
            return 0;
        }
        fence(SeqCst);
        let (mut kept, mut guarded_bytes) = (0, 0);
        readers.for_each_hazard(|address, is_guard| {
            if let Some(found) = self.entries[kept..].iter().position(|unlinked| unlinked.entry().address() == address)
            {
                self.entries.swap(kept, kept + found);
                guarded_bytes += if is_guard { self.entries[kept].entry().size() } else { 0 };
                kept += 1;
            }
        });
        (self.max_entries, self.new_bytes) = (kept + BATCH, 0);
        for unlinked in self.entries.drain(kept..) {
            // SAFETY: unlinked before the fence, and named by no slot after it.
            if let Some(block) = unsafe { pins.adopt(unlinked) } {
                reuse(block);
            }
        }
        guarded_bytes
    }
}
