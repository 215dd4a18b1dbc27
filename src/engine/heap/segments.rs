//! The heap's allocations from jemalloc, and the hand that goes round them.
//!
//! An allocation is either a *segment*, packed with small blocks, or one *large* block. All are in
//! one list, in no particular order, and each ends with its place in that list:
//!
//! ```text
//! +-------+------+-------+-------+--   --+---------+
//! | entry | hole | entry | entry |  ...  | trailer |
//! +-------+------+-------+-------+--   --+---------+
//! ```
//!
//! A byte for each 4 KiB of addresses says whether a block there is large, or near a [`Cursor`].

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::arena::Lease;
use super::cursor::{Cursor, Occupied};
use super::{Account, Block, Form, Ledger, Shortage, Table};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::base::os::atomic::Ordering::{Acquire, Release, SeqCst};
use crate::base::os::atomic::{AtomicU8, fence};
use crate::base::os::cpu::Padded;
use crate::base::os::huge::{self, HUGE_PAGE};
use crate::base::os::lock::Lock;
use crate::base::os::region::Region;

/// The addresses that one byte of the map stands for. Allocations are whole pages, so they share none.
const CELL: usize = 4 << 10;
/// The strictest `value-alignment`, so that a segment's blocks can all be multiples of any.
const TRAILER: usize = 64;
/// An item of the list is `offset in cells | size in cells`, with this many bits for the size.
const SIZE_BITS: u32 = 24;
/// Cursors that can wait in the middle of a segment for another writer to take them on.
const MAX_PARKED: usize = 32;

/// What the map says of an address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Site(u8);

impl Site {
    pub(super) const OPEN: Self = Self(0);
    /// In a segment that has a cursor.
    const CLAIMED: Self = Self(1);
    /// A cursor may be reading the entries that start here.
    const FENCED: Self = Self(2);
    pub(super) const LARGE: Self = Self(3);

    /// Whether a removed entry's block may be written to again.
    #[inline(always)]
    pub(super) fn allows_reuse(self) -> bool {
        self.0 <= Self::CLAIMED.0
    }
}

/// What the hand has come to.
pub(super) enum Stop<T> {
    Segment(Cursor),
    /// What was made of a large entry.
    Large(T),
    /// A segment that another cursor is in, or a large block that is not an entry yet.
    Taken,
}

#[derive(Default)]
struct State {
    len: usize,
    /// Steps that the hand has taken.
    hand: u64,
    /// Where the last search for a segment to empty, or for a large entry, ended.
    rover: usize,
    parked: [Option<Cursor>; MAX_PARKED],
    parked_count: usize,
}

/// The bytes that jemalloc has set aside, and the counts, that anyone may read.
#[derive(Default)]
pub(super) struct Totals {
    pub(super) segment_bytes: AtomicUsize,
    pub(super) segments: AtomicUsize,
    pub(super) large_bytes: AtomicUsize,
    pub(super) large_blocks: AtomicUsize,
}

/// # Invariants
///
/// - The first `state.len` items of `list` are the live allocations of `arena`, and each one's trailer has its place.
/// - A segment is tiled by blocks up to its trailer. Its first cell is `OPEN` unless a [`Cursor`] exists for it,
///   and then the cells that the cursor has fenced are `FENCED`. The first cell of a large block is `LARGE`.
/// - The list and the trailers change only under `state`'s lock. So does the map, except where a cursor moves its fence.
pub(super) struct Segments {
    pub(super) arena: Lease,
    base: NonNull<u8>,
    map: Region<AtomicU8>,
    list: Table<AtomicU64>,
    pub(super) totals: Padded<Totals>,
    state: Padded<Lock<State>>,
    /// Cursors in existence.
    pub(super) claims: AtomicUsize,
    /// How often the hand has come round.
    pub(super) laps: AtomicU64,
}

// SAFETY: `base` is used for arithmetic, and for trailers under the lock.
unsafe impl Send for Segments {}
// SAFETY: as above.
unsafe impl Sync for Segments {}

impl Segments {
    pub(super) fn new(arena: Lease, ledger: &Arc<Ledger>) -> Result<Self> {
        let (base, bytes) = (arena.space().base(), arena.space().bytes());
        Ok(Self {
            base,
            map: Region::reserve(bytes / CELL).map_err(|_| Error::AddressSpace { bytes })?,
            list: Table::reserve(bytes / CELL / 2, ledger, Account::Metadata)?,
            arena,
            totals: Padded::default(),
            state: Padded::default(),
            claims: AtomicUsize::new(0),
            laps: AtomicU64::new(0),
        })
    }

    #[inline(always)]
    fn cell_of(&self, address: usize) -> usize {
        (address - self.base.addr().get()) / CELL
    }

    /// Acquiring, so that a cursor which has left the segment has finished reading it.
    #[inline(always)]
    pub(super) fn site_of(&self, address: usize) -> Site {
        Site(self.map[self.cell_of(address)].load(Acquire))
    }

    fn set_site(&self, start: NonNull<u8>, bytes: usize, site: Site) {
        self.map[self.cell_of(start.addr().get())..][..bytes / CELL]
            .iter()
            .for_each(|cell| cell.store(site.0, Release));
    }

    /// The bytes to ask jemalloc for, for a large block of `size`.
    fn request_for(&self, size: usize) -> usize {
        self.arena.rounded(size + size_of::<usize>())
    }

    /// The resident bytes of a large block of `size`.
    pub(super) fn footprint_of_large(&self, size: usize) -> usize {
        self.arena.footprint(self.request_for(size))
    }

    /// The bytes to ask jemalloc for, for a segment of `bytes`. They leave room for its padding, if it allows.
    pub(super) fn request_for_segment(&self, bytes: usize) -> usize {
        self.arena.rounded(bytes - (self.arena.footprint(bytes) - bytes))
    }

    /// Adds a segment of about `bytes`, a power of two, and returns its one hole.
    /// With `twin`, and if two can share a huge page, it adds another and passes that one's hole there.
    pub(super) fn add_segment(&self, bytes: usize, twin: Option<&dyn Fn(Block)>) -> Result<Block, Shortage> {
        let request = self.request_for_segment(bytes);
        // Aligned, so that every other segment starts a huge page. That is wasted on small ones.
        let alignment = if 2 * bytes == HUGE_PAGE { bytes } else { 0 };
        let start = self.arena.allocate(request, alignment)?;
        let can_share = self.arena.footprint(request) == alignment && start.addr().get().is_multiple_of(HUGE_PAGE);
        if let Some(twin) = twin.filter(|_| can_share)
            && let Ok(second) = self.arena.allocate(request, alignment)
        {
            if second.addr().get() == start.addr().get() + bytes {
                // SAFETY: the two allocations make up the page, and nothing is in them yet.
                unsafe { huge::fault_in(start) };
            }
            // SAFETY: fresh from jemalloc.
            unsafe { self.list_segment(second, request) }.map(twin).ok();
        }
        // SAFETY: fresh from jemalloc.
        unsafe { self.list_segment(start, request) }
    }

    /// # Safety
    ///
    /// As for [`list`](Self::list).
    unsafe fn list_segment(&self, start: NonNull<u8>, bytes: usize) -> Result<Block, Shortage> {
        // SAFETY: passed on to the caller.
        let hole = unsafe { self.list(start, bytes, bytes - TRAILER, Site::OPEN) }?;
        self.totals.segment_bytes.fetch_add(self.arena.footprint(bytes), Relaxed);
        self.totals.segments.fetch_add(1, Relaxed);
        Ok(hole)
    }

    pub(super) fn add_large(&self, size: usize) -> Result<Block, Shortage> {
        let bytes = self.request_for(size);
        // SAFETY: fresh from jemalloc.
        let block = unsafe { self.list(self.arena.allocate(bytes, 0)?, bytes, size, Site::LARGE) }?;
        self.totals.large_bytes.fetch_add(self.arena.footprint(bytes), Relaxed);
        self.totals.large_blocks.fetch_add(1, Relaxed);
        Ok(block)
    }

    /// Puts an allocation in the list, and returns its first `size` bytes as a hole. If it cannot, it frees it.
    ///
    /// # Safety
    ///
    /// The caller owns the allocation, which is the arena's and has `bytes`.
    unsafe fn list(&self, start: NonNull<u8>, bytes: usize, size: usize, site: Site) -> Result<Block, Shortage> {
        let first = self.cell_of(start.addr().get());
        // SAFETY: the caller's. The trailer is written here too, so that its page faults outside the lock.
        let block = unsafe {
            trailer_of(start, bytes).write(0);
            Block::listed(start, size)
        };
        let is_mapped = self.map.open(first + bytes / CELL);
        let mut state = self.state.lock();
        if !is_mapped || !self.list.grow(state.len + 1) {
            drop(state);
            // SAFETY: nobody else has seen it.
            unsafe { self.arena.free(start) };
            return Err(if is_mapped { Shortage::of_table() } else { Shortage::System(bytes) });
        }
        self.set_site(start, CELL, site);
        self.put(state.len, (first as u64) << SIZE_BITS | (bytes / CELL) as u64);
        state.len += 1;
        Ok(block)
    }

    /// Under the lock.
    fn put(&self, place: usize, item: u64) {
        self.list[place].store(item, Relaxed);
        let (start, bytes) = self.allocation_at(place);
        // SAFETY: the item is a live allocation, and the lock guards its trailer.
        unsafe { trailer_of(start, bytes).write(place) };
    }

    fn allocation_at(&self, place: usize) -> (NonNull<u8>, usize) {
        let item = self.list[place].load(Relaxed) as usize;
        // SAFETY: the offset is of an allocation within the space that starts at `base`.
        (unsafe { self.base.add((item >> SIZE_BITS) * CELL) }, item % (1 << SIZE_BITS) * CELL)
    }

    /// # Safety
    ///
    /// The caller owns all of this allocation.
    unsafe fn remove(&self, start: NonNull<u8>, bytes: usize, marked_bytes: usize) {
        let mut state = self.state.lock();
        state.len -= 1;
        // SAFETY: the allocation is live, and the lock guards its trailer.
        self.put(unsafe { trailer_of(start, bytes).read() }, self.list[state.len].load(Relaxed));
        self.set_site(start, marked_bytes, Site::OPEN);
        drop(state);
        // SAFETY: the caller's, and the hand can no longer come to it.
        unsafe { self.arena.free(start) };
    }

    /// Returns the block's footprint.
    pub(super) fn remove_large(&self, block: Block) -> usize {
        assert!(self.site_of(block.address()) == Site::LARGE);
        let footprint = self.footprint_of_large(block.size());
        // SAFETY: a large block is all of its allocation, whose size follows from its own.
        unsafe { self.remove(block.start(), self.request_for(block.size()), CELL) };
        self.totals.large_bytes.fetch_sub(footprint, Relaxed);
        self.totals.large_blocks.fetch_sub(1, Relaxed);
        footprint
    }

    /// Gives the cursor's segment back to jemalloc, if nothing but loose holes is left in it.
    pub(super) fn remove_if_empty(&self, mut cursor: Cursor) -> Result<(), Cursor> {
        if !cursor.is_all_loose() {
            return Err(cursor);
        }
        let bytes = cursor.capacity() + TRAILER;
        // SAFETY: loose holes are the cursor's.
        unsafe { self.remove(cursor.segment(), bytes, bytes) };
        self.claims.fetch_sub(1, Relaxed);
        self.totals.segment_bytes.fetch_sub(self.arena.footprint(bytes), Relaxed);
        self.totals.segments.fetch_sub(1, Relaxed);
        Ok(())
    }

    /// Under the lock.
    fn claim(&self, start: NonNull<u8>, bytes: usize) -> Option<Cursor> {
        (self.site_of(start.addr().get()) == Site::OPEN).then(|| {
            self.set_site(start, CELL, Site::CLAIMED);
            self.claims.fetch_add(1, Relaxed);
            // SAFETY: an open site at the start of an allocation is a segment, and we have just claimed it.
            unsafe { Cursor::new(start, bytes - TRAILER) }
        })
    }

    /// Keeps the blocks that start in these addresses, which are in the caller's segment, from being reused.
    pub(super) fn fence(&self, addresses: Range<usize>) {
        let cells = self.cell_of(addresses.start)..self.cell_of(addresses.end - 1) + 1;
        self.map[cells].iter().for_each(|cell| cell.store(Site::FENCED.0, Relaxed));
        // A writer marks a removed entry as a hole, fences, and reads the map before it reuses the block.
        // So either it sees these cells, or the cursor sees the hole.
        fence(SeqCst);
    }

    /// Undoes [`fence`](Self::fence) for the cells that end within these addresses.
    pub(super) fn unfence(&self, addresses: Range<usize>) {
        let cells = self.cell_of(addresses.start)..self.cell_of(addresses.end);
        self.map[cells].iter().for_each(|cell| cell.store(Site::CLAIMED.0, Release));
    }

    /// Ends a claim.
    pub(super) fn release(&self, cursor: Cursor) {
        let _state = self.state.lock();
        self.set_site(cursor.segment(), cursor.capacity() + TRAILER, Site::OPEN);
        self.claims.fetch_sub(1, Relaxed);
    }

    /// Leaves a cursor for the hand to give out again. Were it released, the rest of its segment would miss a lap.
    pub(super) fn park(&self, cursor: Cursor) {
        let mut state = self.state.lock();
        let State { parked, parked_count, .. } = &mut *state;
        if let Some(place) = parked.get_mut(*parked_count).filter(|_| !cursor.is_at_end()) {
            (*place, *parked_count) = (Some(cursor), *parked_count + 1);
        } else {
            drop(state);
            self.release(cursor);
        }
    }

    /// Moves the hand on. `look` is shown a large entry, which the lock keeps from being freed.
    ///
    /// The hand takes the places of the list in bit-reversed order. Segments that were filled one
    /// after the other hold alike entries, and that order makes any few steps a fair sample of all.
    pub(super) fn advance<T>(&self, look: impl FnOnce(Occupied<'_>) -> T) -> Stop<T> {
        let mut state = self.state.lock();
        if let Some(cursor) = state.unpark() {
            return Stop::Segment(cursor);
        }
        if state.len == 0 {
            return Stop::Taken;
        }
        let places = state.len.next_power_of_two() as u64;
        let place = loop {
            state.hand += 1;
            if state.hand.is_multiple_of(places) {
                self.laps.fetch_add(1, Relaxed);
            }
            let place = state.hand.reverse_bits().unbounded_shr(u64::BITS - places.ilog2()) as usize;
            if place < state.len {
                break place;
            }
        };
        let (start, bytes) = self.allocation_at(place);
        if self.site_of(start.addr().get()) != Site::LARGE {
            return self.claim(start, bytes).map_or(Stop::Taken, Stop::Segment);
        }
        // SAFETY: a large block is never reused, and the lock keeps it from being freed.
        unsafe { Occupied::at(start, Form::at(start)) }.map(look).map_or(Stop::Taken, Stop::Large)
    }

    /// Claims some segment from its start, without moving the hand. It looks at `places` allocations at the most.
    pub(super) fn claim_any(&self, places: usize) -> Option<Cursor> {
        let mut state = self.state.lock();
        let found = (0..places.min(state.len)).find_map(|_| {
            let (start, bytes) = self.allocation_at(state.rove());
            self.claim(start, bytes)
        });
        found.or_else(|| state.unpark().map(Cursor::rewound))
    }

    pub(super) fn next_large<T>(&self, look: impl Fn(Occupied<'_>) -> T) -> Option<T> {
        let mut state = self.state.lock();
        (0..state.len).find_map(|_| {
            let start = self.allocation_at(state.rove()).0;
            let is_large = self.site_of(start.addr().get()) == Site::LARGE;
            // SAFETY: as in `advance`.
            is_large.then(|| unsafe { Occupied::at(start, Form::at(start)) })?.map(&look)
        })
    }

    /// Gives back the pages of the list that it has shrunk out of.
    pub(super) fn trim(&self) {
        let state = self.state.lock();
        self.list.shrink(2 * state.len);
    }

    /// Checks the invariants, and shows each entry with its footprint.
    ///
    /// # Safety
    ///
    /// No allocator or cursor of this heap is used meanwhile.
    pub(super) unsafe fn validate(&self, mut see: impl FnMut(Occupied<'_>, usize)) -> Result<(), &'static str> {
        let (state, mut claims) = (self.state.lock(), 0);
        for place in 0..state.len {
            let (start, bytes) = self.allocation_at(place);
            let (site, mut offset) = (self.site_of(start.addr().get()), 0);
            // SAFETY: the allocation is live, and the lock guards its trailer.
            if unsafe { trailer_of(start, bytes).read() } != place {
                return Err("an allocation has the wrong trailer");
            }
            claims += usize::from(site != Site::OPEN && site != Site::LARGE);
            while offset < if site == Site::LARGE { 1 } else { bytes - TRAILER } {
                // SAFETY: a block starts here unless the last one's form was wrong, and the place is within
                // the allocation even then. Nothing is reused meanwhile.
                let (form, entry) = unsafe {
                    let form = Form::at(start.add(offset));
                    (form, Occupied::at(start.add(offset), form))
                };
                offset += form.size();
                if form.size() == 0 || offset > bytes - if site == Site::LARGE { size_of::<usize>() } else { TRAILER } {
                    return Err("a block is empty, or leaves its allocation");
                }
                let footprint = if site == Site::LARGE { self.footprint_of_large(form.size()) } else { form.size() };
                if let Some(entry) = entry {
                    see(entry, footprint)
                }
            }
        }
        if claims == self.claims.load(Relaxed) { Ok(()) } else { Err("the count of cursors is not the map's") }
    }
}

impl State {
    /// Moves the rover to another place of the list, which is not empty.
    fn rove(&mut self) -> usize {
        self.rover = self.rover.checked_sub(1).unwrap_or(usize::MAX).min(self.len - 1);
        self.rover
    }

    fn unpark(&mut self) -> Option<Cursor> {
        self.parked_count = self.parked_count.checked_sub(1)?;
        self.parked[self.parked_count].take()
    }
}

/// # Safety
///
/// `start..start + bytes` is an allocation.
unsafe fn trailer_of(start: NonNull<u8>, bytes: usize) -> NonNull<usize> {
    // SAFETY: within the allocation.
    unsafe { start.add(bytes - size_of::<usize>()).cast() }
}

impl Drop for Segments {
    /// Whatever refers to a block also keeps its heap, so nothing is in use any longer.
    fn drop(&mut self) {
        let len = self.state.lock().len;
        // SAFETY: each allocation is in the list once.
        (0..len).for_each(|place| unsafe { self.arena.free(self.allocation_at(place).0) });
    }
}
