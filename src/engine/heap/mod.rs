//! Where entries live, and the count of every page that the cache makes resident.
//!
//! Entries are packed end to end into *segments* of up to 1 MiB, which come from a jemalloc arena of
//! the cache's own. An entry that would waste too much at a segment's end is *large*, and gets
//! an allocation to itself. Memory is counted at three grains:
//!
//! - **Blocks**, on every write: a [`Quota`], which each [`Allocator`] draws on in batches.
//! - **The arena**, now and then: jemalloc's statistics, as a [`Usage`]. They say what the arena costs
//!   beyond its allocations, and so how much is left for those.
//! - **Pages**, as the last guard: the [`Ledger`], which the arena's extent hooks charge before
//!   jemalloc may touch a page, and which can refuse.
//!
//! This module only keeps blocks and hands them out. What goes or moves, and when, is the engine's to decide.

mod allocator;
mod arena;
mod block;
mod ctl;
mod cursor;
#[cfg(all(test, not(feature = "loom")))]
mod fork_test;
mod holes;
mod hollow;
mod hooks;
mod ledger;
#[cfg(all(test, feature = "loom"))]
pub(crate) mod modelled;
mod pool;
mod quota;
mod segments;
mod space;
mod sweep;
mod table;
#[cfg(all(test, feature = "loom"))]
mod tests;
mod usage;

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

pub(crate) use allocator::{Allocator, Allowance, Caps, Shortage};
use arena::Lease;
pub(crate) use arena::reserved_addresses;
pub(crate) use block::{Block, Form, GRAIN, size_for};
pub(crate) use ctl::bytes_for_threads;
pub use ctl::jemalloc_report;
pub(crate) use cursor::{Cursor, Occupied, Passed};
pub(crate) use holes::Thrift;
use hollow::Hollow;
pub(crate) use ledger::{Account, Charge, Ledger};
use pool::Pool;
pub(crate) use quota::{Credit, Quota};
use segments::{Segments, Site};
pub(crate) use space::Space;
pub(crate) use sweep::Occupant;
pub(crate) use table::Table;
pub(crate) use usage::{Freshness, Usage};

use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::cpu::Padded;
use crate::base::os::fork::Process;
use crate::base::os::lock::Lock;
use crate::base::os::system;

/// Bytes of addresses for each byte of the maps that describe them: jemalloc's takes a word for each 4 KiB, and ours a byte.
const ADDRESSES_PER_MAP_BYTE: usize = 4096 / 9;
/// An arena's metadata before it has any allocation, at the most. The statistics replace this figure.
const FRESH_METADATA: usize = 128 << 10;

/// The grain in which memory becomes resident: jemalloc's page, which may be larger than the kernel's.
pub(crate) fn page_size() -> usize {
    ctl::page_size().max(system::page_size())
}

/// About the resident bytes of a block of `size` that has an allocation to itself.
pub(crate) fn footprint_of_large(size: usize) -> usize {
    ctl::rounded(size.next_multiple_of(page_size())) + if ctl::pads_large_allocations() { page_size() } else { 0 }
}

pub(crate) struct Heap {
    segments: Segments,
    ledger: Arc<Ledger>,
    /// Bytes in blocks, and credit handed out for more.
    quota: Padded<Quota>,
    pool: Padded<Pool>,
    hollows: Lock<VecDeque<Hollow>>,
    hollow_waste: AtomicUsize,
    metadata: Charge,
    /// The arena's metadata, as jemalloc's statistics last gave it.
    arena_metadata: AtomicUsize,
    process: Process,
}

/// The heap's allocations, and what is in them, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occupancy {
    pub(crate) segments: usize,
    pub(crate) large: usize,
    /// The part of `segments` that holds no entry, and that no writer has credit for.
    pub(crate) holes: usize,
    /// The part of `holes` where nothing can be written: in hollow segments, and in jemalloc's padding.
    pub(crate) unusable: usize,
}

impl Heap {
    pub(crate) fn new(addresses: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        // jemalloc does not start on larger pages than it was built for.
        if ctl::page_size() < system::page_size() {
            return Err(Error::AllocationFailed("an arena: for this kernel, build with JEMALLOC_SYS_WITH_LG_PAGE=16"));
        }
        if !ctl::retains_addresses() {
            return Err(Error::AllocationFailed("an arena: take `retain:false` out of jemalloc's options"));
        }
        Ok(Self {
            segments: Segments::new(Lease::take(addresses, ledger)?, ledger)?,
            ledger: ledger.clone(),
            quota: Padded::default(),
            pool: Padded::default(),
            hollows: Lock::default(),
            hollow_waste: AtomicUsize::new(0),
            metadata: Charge::new(ledger, Account::Metadata),
            arena_metadata: AtomicUsize::new(FRESH_METADATA),
            process: Process::current(),
        })
    }

    pub(crate) fn space(&self) -> &'static Space {
        self.segments.arena.space()
    }

    #[inline]
    pub(crate) fn ledger(&self) -> &Arc<Ledger> {
        &self.ledger
    }

    /// Bytes in blocks, give or take the allocators' credit.
    #[inline]
    pub(crate) fn allocated(&self) -> usize {
        self.quota.taken()
    }

    /// Resident bytes of segments and large blocks.
    #[inline]
    pub(crate) fn active(&self) -> usize {
        self.segments.totals.segment_bytes.load(Relaxed) + self.segments.totals.large_bytes.load(Relaxed)
    }

    /// Resident bytes that have been given back to jemalloc, and not yet to the kernel.
    pub(crate) fn dirty(&self) -> usize {
        self.ledger.balance(Account::Pages).saturating_sub(self.active())
    }

    #[inline]
    pub(crate) fn occupancy(&self) -> Occupancy {
        let totals = &self.segments.totals;
        let (segments, large) = (totals.segment_bytes.load(Relaxed), totals.large_bytes.load(Relaxed));
        let holes = (segments + large).saturating_sub(self.allocated()).min(segments);
        let padding = totals.segments.load(Relaxed) * self.segments.arena.padding();
        Occupancy { segments, large, holes, unusable: self.hollow_waste.load(Relaxed) + padding }
    }

    /// How many segments there are, and how many large blocks.
    pub(crate) fn allocations(&self) -> (usize, usize) {
        (self.segments.totals.segments.load(Relaxed), self.segments.totals.large_blocks.load(Relaxed))
    }

    /// How often the hand has been round the heap.
    pub(crate) fn laps(&self) -> u64 {
        self.segments.laps.load(Relaxed)
    }

    /// The resident bytes of the block of `size` at `address`.
    #[inline(always)]
    pub(crate) fn footprint(&self, address: usize, size: usize) -> usize {
        // Large blocks start at a page.
        if address.is_multiple_of(4096) && self.segments.site_of(address) == Site::LARGE {
            std::hint::cold_path();
            return self.segments.footprint_of_large(size);
        }
        size
    }

    /// The resident bytes of a segment of `bytes`.
    pub(crate) fn footprint_of_segment(&self, bytes: usize) -> usize {
        self.segments.arena.footprint(self.segments.request_for_segment(bytes))
    }

    /// Frees a block from outside any allocator.
    pub(crate) fn free(&self, block: Block) {
        // A caller that forks while it fills a value drops the draft in the child too, whose locks may be stuck.
        if !self.process.has_forked() {
            self.quota.give_back(self.let_go(block));
        }
    }

    /// Frees a block without listing it, and returns the quota that it had.
    #[inline(always)]
    fn let_go(&self, block: Block) -> usize {
        if self.segments.site_of(block.address()) == Site::LARGE {
            std::hint::cold_path();
            return self.segments.remove_large(block);
        }
        let size = block.size();
        block.loosen();
        size
    }

    /// Adds a segment of about `bytes`, a power of two, and returns its one hole.
    /// If there is `room_for_two` it may add another and set that one's hole aside, so that they can share a huge page.
    pub(crate) fn add_segment(&self, bytes: usize, room_for_two: bool) -> Result<Block, Shortage> {
        let set_aside = |hole| self.set_aside(hole);
        self.segments.add_segment(bytes, room_for_two.then_some(&set_aside))
    }

    /// Leaves a hole for any writer to use.
    pub(crate) fn set_aside(&self, hole: Block) {
        self.pool.put(hole);
    }

    /// A hole of at least `size` that some writer has set aside.
    pub(crate) fn take_pooled(&self, size: usize) -> Option<Block> {
        self.pool.take(size)
    }

    /// Claims some segment, if one is among the next so many `allocations`.
    pub(crate) fn claim(&self, allocations: usize) -> Option<Cursor> {
        self.segments.claim_any(allocations)
    }

    /// Shows `look` a large entry. Each call goes on to another.
    pub(crate) fn next_large<T>(&self, look: impl Fn(Occupied<'_>) -> T) -> Option<T> {
        self.segments.next_large(look)
    }

    pub(crate) fn release(&self, cursor: Cursor) {
        self.segments.release(cursor);
    }

    /// Leaves loose the segment's holes that have been set aside.
    pub(crate) fn vacate(&self, cursor: &Cursor) {
        self.pool.loosen_if(|hole| cursor.addresses().contains(&hole.address()));
    }

    /// Gives the cursor's segment back to jemalloc, if nothing but loose holes is left in it.
    pub(crate) fn remove_if_empty(&self, cursor: Cursor) -> Result<(), Cursor> {
        self.segments.remove_if_empty(cursor)
    }

    /// Reads jemalloc's statistics.
    pub(crate) fn usage(&self, freshness: Freshness) -> Usage {
        let usage = Usage::read(&self.segments.arena, freshness);
        self.arena_metadata.store(usage.metadata, Relaxed);
        usage
    }

    /// Reads jemalloc's statistics, unless the process has spent its share of time on them.
    pub(crate) fn survey(&self) -> bool {
        self.segments.trim();
        let usage = usage::refresh_in_turn().then(|| Usage::as_refreshed(&self.segments.arena));
        usage.map(|usage| self.arena_metadata.store(usage.metadata, Relaxed)).is_some()
    }

    /// Charges for the arena's metadata and the address maps, which never shrink. What exceeds `most` is
    /// left from a higher limit or an earlier cache, and stays with the process.
    pub(crate) fn charge_metadata(&self, most: usize) {
        let maps = self.space().used_bytes() / ADDRESSES_PER_MAP_BYTE;
        self.metadata.set((self.arena_metadata.load(Relaxed) + maps).min(FRESH_METADATA + most));
    }

    /// By how much the arena's metadata has turned out less than a new cache has to suppose.
    /// Entries may not have that, or a full cache would not fit its limit when it is opened again.
    #[inline]
    pub(crate) fn spare_metadata(&self) -> usize {
        FRESH_METADATA.saturating_sub(self.arena_metadata.load(Relaxed))
    }

    /// Gives every dirty page back to the kernel.
    pub(crate) fn purge(&self) {
        self.segments.arena.purge();
    }

    /// Checks that blocks tile every segment, and shows each entry with its resident bytes.
    ///
    /// # Safety
    ///
    /// No allocator or cursor of this heap is used meanwhile.
    #[allow(unsafe_code)]
    pub(crate) unsafe fn validate(&self, see: impl FnMut(Occupied<'_>, usize)) -> Result<(), &'static str> {
        // SAFETY: passed on to the caller.
        unsafe { self.segments.validate(see) }
    }
}
