//! One writer's way into the heap.
//!
//! It stands in for jemalloc's thread cache, with the difference that what it
//! keeps is bounded in bytes, charged to the limit, and can be taken away. The
//! blocks of the entries that a writer replaces or evicts feed its next writes,
//! so a cache in a steady state seldom calls jemalloc at all.

use std::sync::atomic::Ordering::Relaxed;

use super::arena::Arena;
use super::block::Stack;
use super::{Block, Credit, Heap};
use crate::fallible::Arc;

/// Why a block of so many bytes cannot be had.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shortage {
    /// The blocks' quota is used up: something has to go.
    Quota(usize),
    /// There is quota, but the ledger refused the pages: they are dirty, or in half-empty slabs.
    Pages(usize),
    /// The system refused, or no run of addresses is long enough.
    System(usize),
}

#[derive(Default)]
pub(crate) struct Allocator {
    spare: Stack,
    credit: Credit,
    arena: Option<Arc<Arena>>,
    /// Bytes taken from jemalloc and given to it, which pace compaction and statistics.
    fresh_bytes: usize,
    freed_bytes: usize,
    /// The most to keep in spare blocks, and in credit.
    pub(crate) hoard: usize,
}

impl Allocator {
    /// `cap` bounds the quota; it is asked for only when there is no spare block or credit.
    #[inline(always)]
    pub(crate) fn allocate(&mut self, heap: &Heap, len: usize, cap: impl FnOnce() -> usize) -> Result<Block, Shortage> {
        match self.spare.pop(len) {
            Some(block) => Ok(block),
            None => self.allocate_fresh(heap, len, cap),
        }
    }

    #[inline(never)]
    fn allocate_fresh(&mut self, heap: &Heap, len: usize, cap: impl FnOnce() -> usize) -> Result<Block, Shortage> {
        let size = Block::size_for(len);
        let is_paid = self.credit.balance() >= size
            || self.credit.top_up(&heap.quota, size, self.hoard / 2, cap())
            || (self.stock() >= size && self.scrape_together(heap, len));
        if !is_paid {
            return Err(Shortage::Quota(len));
        }
        let block = self.arena(heap).allocate(len)?;
        self.credit.spend(size);
        self.fresh_bytes += size;
        Ok(block)
    }

    /// A better place for the block at `address`, if there is one. The quota may
    /// be overdrawn for it, since the old block is about to be freed.
    pub(crate) fn allocate_to_move(&mut self, heap: &Heap, len: usize, address: usize) -> Option<Block> {
        let arena = self.arena(heap);
        let is_migrating = !arena.owns(address);
        let mut block = arena.allocate(len).ok()?;
        if !is_migrating && block.address() > address {
            // jemalloc finishes its current slab before it turns to the lowest, so ask once more.
            let second = arena.allocate(len);
            arena.free(block);
            block = second.ok()?;
            if block.address() > address {
                arena.free(block);
                return None;
            }
        }
        self.credit.top_up(&heap.quota, block.size(), 0, usize::MAX);
        self.credit.spend(block.size());
        Some(block)
    }

    fn arena(&mut self, heap: &Heap) -> &Arena {
        self.arena.take_if(|arena| arena.generation() != heap.generation.load(Relaxed));
        self.arena.get_or_insert_with(|| heap.current())
    }

    /// Keeps `block` for a later write, or frees it.
    #[inline(always)]
    pub(crate) fn recycle(&mut self, heap: &Heap, block: Block) {
        let is_doomed = heap.evacuating.load(Relaxed) && heap.space.is_doomed(block.address());
        match if is_doomed { Err(block) } else { self.spare.push(block) } {
            Err(block) => self.free(heap, block),
            Ok(()) if self.spare.bytes() > self.hoard => self.halve_spare(heap),
            Ok(()) => {}
        }
    }

    #[inline(never)]
    fn halve_spare(&mut self, heap: &Heap) {
        self.free_spare_until(heap, |allocator| allocator.spare.bytes() <= allocator.hoard / 2);
    }

    #[inline(never)]
    fn free(&mut self, heap: &Heap, block: Block) {
        let (size, arena) = (block.size(), self.arena(heap));
        if arena.owns(block.address()) {
            arena.free(block)
        } else {
            heap.owner_of(&block).free(block)
        }
        self.credit.earn(size);
        self.freed_bytes += size;
    }

    fn free_spare_until(&mut self, heap: &Heap, is_enough: impl Fn(&Self) -> bool) {
        while !is_enough(self)
            && let Some(block) = self.spare.pop_largest()
        {
            self.free(heap, block);
        }
    }

    /// Whether a block of `len` can be had without more quota, after trading spare blocks for credit.
    pub(crate) fn scrape_together(&mut self, heap: &Heap, len: usize) -> bool {
        let size = Block::size_for(len);
        self.spare.has(len) || {
            self.free_spare_until(heap, |allocator| allocator.credit.balance() >= size);
            self.credit.balance() >= size
        }
    }

    /// Bytes in spare blocks and credit.
    #[inline]
    pub(crate) fn stock(&self) -> usize {
        self.spare.bytes() + self.credit.balance()
    }

    pub(crate) fn spare_bytes(&self) -> usize {
        self.spare.bytes()
    }

    pub(crate) fn credit(&self) -> usize {
        self.credit.balance()
    }

    #[inline]
    pub(crate) fn turnover(&self) -> usize {
        self.fresh_bytes + self.freed_bytes
    }

    /// The bytes taken from jemalloc and given to it since the last call.
    pub(crate) fn take_turnover(&mut self) -> (usize, usize) {
        (std::mem::take(&mut self.fresh_bytes), std::mem::take(&mut self.freed_bytes))
    }

    /// Returns up to `bytes` to the quota, from credit and spare blocks, and says how many.
    pub(crate) fn give_back(&mut self, heap: &Heap, bytes: usize) -> usize {
        self.free_spare_until(heap, |allocator| allocator.credit() >= bytes);
        let given = bytes.min(self.credit());
        self.credit.trim(&heap.quota, self.credit() - given);
        given
    }

    pub(crate) fn return_surplus_credit(&mut self, heap: &Heap) {
        self.credit.trim(&heap.quota, self.hoard);
    }

    /// Takes the credit out, where nobody who drains this allocator can get at it.
    pub(crate) fn withdraw(&mut self) -> Credit {
        std::mem::take(&mut self.credit)
    }

    pub(crate) fn deposit(&mut self, credit: Credit) {
        self.credit.earn(credit.balance());
    }

    /// Gives back every spare block, and its hold on the arena.
    pub(crate) fn free_spare(&mut self, heap: &Heap) {
        self.free_spare_until(heap, |_| false);
        self.arena = None;
    }
}
