//! Finding a hole for a write that has quota: by sweeping on, by adding a segment, or by moving entries.

use std::sync::atomic::Ordering::Relaxed;

use super::evict::Lack;
use super::plan::Growth;
use crate::base::os::cpu;
use crate::engine::entry::{Draft, Head};
use crate::engine::heap::{Block, Cursor, Occupant, Occupied, Passed, Shortage, Thrift};
use crate::engine::index::Key;
use crate::engine::write::Count;
use crate::engine::{Cause, Engine, Writer};

/// Rounds of the sweep to try before moving entries. A move costs as much as a round or two.
const ROUNDS_FOR_A_HOLE: usize = 6;
const EVICTIONS_PER_ROUND: usize = 4;
/// Stretches to try to clear for one write.
const WINDOWS: usize = 8;
/// Blocks to look through for a stretch that can be cleared.
const BLOCKS_PER_SEARCH: usize = 2048;
/// Allocations to look through for a segment.
pub(super) const ALLOCATIONS_PER_SEARCH: usize = 4096;
/// Entries whose buckets are loaded together.
const MOVE_BATCH: usize = 24;

/// The entries that a cursor has passed, and that have yet to make way.
#[derive(Default)]
pub(super) struct Occupants {
    entries: [Occupant; MOVE_BATCH],
    done: usize,
    len: usize,
}

impl Occupants {
    pub(super) fn is_full(&self) -> bool {
        self.len == MOVE_BATCH
    }

    pub(super) fn push(&mut self, occupant: Occupant) {
        self.entries[self.len] = occupant;
        self.len += 1;
    }

    pub(super) fn first(&self) -> Option<Occupant> {
        self.entries[self.done..self.len].first().copied()
    }

    pub(super) fn remove_first(&mut self) {
        self.done += 1;
        if self.done == self.len {
            self.clear();
        }
    }

    fn clear(&mut self) {
        (self.done, self.len) = (0, 0);
    }
}

impl Writer<'_> {
    /// Gets a hole of `size` into stock. False if that takes more than one lane should do.
    pub(super) fn find_hole(&mut self, size: usize, keys: &[Key<'_>]) -> bool {
        self.find_hole_sparing(size, Some(keys))
    }

    /// The same without evicting, for an entry that takes another's place. It may use the reserve, as a move does.
    pub(in crate::engine) fn find_hole_by_moving(&mut self, size: usize) -> Result<(), Shortage> {
        if self.find_hole_sparing(size, None) {
            return Ok(());
        }
        self.add_reserve(size).map(|hole| self.state.allocator.add_hole(hole))
    }

    /// `spared` is the keys that are not to be evicted, or `None` for all.
    fn find_hole_sparing(&mut self, size: usize, spared: Option<&[Key<'_>]>) -> bool {
        let Engine { heap, budget, .. } = self.engine;
        if self.collect_holes(size, Thrift::Thrifty) || self.take_pooled(size) {
            return true;
        }
        self.state.longest_to_move = self.state.longest_to_move.max(size);
        let figures = budget.figures(heap);
        let segment = figures.next_segment(size);
        let growth = figures.growth(heap.footprint_of_segment(segment), budget.promised.load(Relaxed));
        if growth == Growth::AtOnce && self.add_segment(segment).is_ok() {
            return true;
        }
        // Entries that wait for the listener leave no hole yet.
        let is_room_wanted = spared.is_some() && figures.is_nearly_full() && self.engine.listener.get().is_none();
        let (may_evict, keys) = (is_room_wanted && self.may_evict_in_passing(), spared.unwrap_or_default());
        ((growth == Growth::AfterSweeping || self.state.allocator.is_low_on_holes())
            && self.sweep_for_hole(size, Thrift::Thrifty, may_evict, keys))
            || (growth == Growth::AfterSweeping && self.add_segment(segment).is_ok())
            || self.clear_window(size, may_evict, keys)
            || self.sweep_for_hole(size, Thrift::TakesAny, may_evict, keys)
    }

    /// Lists what has been freed and swept so far, and says whether there is a hole of `size`.
    pub(super) fn collect_holes(&mut self, size: usize, thrift: Thrift) -> bool {
        self.reclaim();
        self.state.allocator.find_hole(size, thrift)
    }

    pub(super) fn take_pooled(&mut self, size: usize) -> bool {
        let hole = self.engine.heap.take_pooled(size);
        hole.map(|hole| self.state.allocator.add_hole(hole)).is_some()
            && self.state.allocator.find_hole(size, Thrift::TakesAny)
    }

    pub(super) fn add_segment(&mut self, bytes: usize) -> Result<(), Shortage> {
        let Engine { heap, budget, .. } = self.engine;
        let room_for_two = budget.figures(heap).growth(2 * bytes, budget.promised.load(Relaxed)) != Growth::Refused;
        self.state.allocator.add_hole(heap.add_segment(bytes, room_for_two)?);
        self.engine.note_peaks();
        Ok(())
    }

    /// Sweeps a little further. With `may_evict` that also earns the credit that the next writes will need.
    pub(super) fn sweep_for_hole(&mut self, size: usize, thrift: Thrift, may_evict: bool, keys: &[Key<'_>]) -> bool {
        for round in 1..=ROUNDS_FOR_A_HOLE {
            let has_moved = if may_evict {
                // Those of earlier rounds, whose buckets have had time to load.
                let waiting = self.state.allocator.waiting().min(EVICTIONS_PER_ROUND);
                let has_moved = waiting == EVICTIONS_PER_ROUND || self.sweep_for_victims(Lack::Bytes);
                for _ in 0..waiting {
                    self.state.allocator.next_occupant().map(|victim| self.evict_occupant(victim, keys, Lack::Bytes));
                }
                has_moved || waiting > 0
            } else {
                self.state.allocator.spare_victims();
                self.state.allocator.sweep(&self.engine.heap, |_, _| None)
            };
            if (round % 2 == 0 || !has_moved) && self.collect_holes(size, thrift) {
                return true;
            }
        }
        false
    }

    /// Makes a hole of `size` out of a stretch of shorter blocks.
    fn clear_window(&mut self, size: usize, may_evict: bool, keys: &[Key<'_>]) -> bool {
        let heap = &self.engine.heap;
        (0..WINDOWS).any(|_| {
            let cursor = self.state.clearing.take().or_else(|| heap.claim(ALLOCATIONS_PER_SEARCH));
            let Some(mut cursor) = cursor else { return false };
            cursor.set_mark();
            self.clear_ahead(&mut cursor, self.state.allocator.roomy(size), may_evict, keys);
            self.reclaim();
            self.state.allocator.join_behind(heap, &mut cursor);
            if cursor.is_at_end() {
                heap.release(cursor)
            } else {
                self.state.clearing = Some(cursor)
            }
            self.state.allocator.find_hole(size, Thrift::TakesAny)
        })
    }

    fn clear_ahead(&mut self, cursor: &mut Cursor, size: usize, may_evict: bool, keys: &[Key<'_>]) {
        let (mut occupants, mut cleared, mut obstacles) = (Occupants::default(), 0, 0);
        while cleared < size && obstacles < BLOCKS_PER_SEARCH / MOVE_BATCH {
            let Some(passed) = cursor.pass(&self.engine.heap) else { return };
            let gained = match passed {
                Passed::Loose(size) => Some(size),
                Passed::Listed => None,
                Passed::Entry(block) => {
                    let occupant = self.occupant(block, may_evict);
                    // Moving an entry nearly as long as the hole would only need another such hole.
                    (occupant.is_victim || block.size() < size / 2)
                        .then(|| occupants.push(occupant))
                        .map(|()| block.size())
                }
            };
            match gained {
                Some(bytes) => cleared += bytes,
                None => (cleared, obstacles, ()) = (0, obstacles + 1, occupants.clear()),
            }
            while (cleared >= size || occupants.is_full() || occupants.done > 0)
                && let Some(occupant) = occupants.first()
            {
                if let Err(size) = self.make_way(occupant, keys, &mut None) {
                    let has_hole =
                        self.take_pooled(size) || self.sweep_for_hole(size, Thrift::TakesAny, may_evict, keys);
                    if !has_hole || self.make_way(occupant, keys, &mut None).is_err() {
                        return;
                    }
                }
                occupants.remove_first();
            }
        }
    }

    /// Notes an entry that is in the way, and starts loading what moving it will touch.
    #[inline]
    pub(super) fn occupant(&mut self, block: Occupied<'_>, may_evict: bool) -> Occupant {
        let (Engine { index, tracker, .. }, entry) = (self.engine, Head::from(block));
        let is_victim = may_evict && tracker.inspector(&mut self.state.learner, true).is_victim(entry, block.size());
        let hash = index.key(entry.key()).hash;
        index.prefetch_bucket_to_lock(index.bucket_of(hash));
        // The next blocks are about to be copied too.
        (1..8).for_each(|line| cpu::prefetch(entry.address() + block.size() + line * cpu::CACHE_LINE));
        Occupant { address: entry.address(), hash, is_victim }
    }

    /// Evicts the entry if it is a victim, and otherwise moves it, unless a caller holds it.
    /// Fails with its size if neither the stock nor `reserve` has a hole for it.
    #[inline]
    pub(super) fn make_way(
        &mut self,
        occupant: Occupant,
        keys: &[Key<'_>],
        reserve: &mut Option<Block>,
    ) -> Result<(), usize> {
        let (Engine { index, heap, tracker, pins, .. }, Occupant { address, hash, is_victim }) =
            (self.engine, occupant);
        let mut chain = index.lock(hash);
        if chain.seek_address(hash, address).is_some_and(|entry| tracker.is_flushed(*entry)) {
            self.remove(&mut chain, Cause::Flushed);
        } else if is_victim {
            self.evict_if(true, &mut chain, hash, keys, Lack::Bytes);
        }
        // An expired entry moves like any other: in a replay or a replica, a later record may revive it.
        let Some(entry) = chain.entry().filter(|_| !pins.is_pinned(address)) else { return Ok(()) };
        let size = entry.size();
        let block = self.state.allocator.allocate_to_move(heap, size, reserve).ok_or(size)?;
        let copy = Draft::copy_of(heap, block, entry);
        if let Ok(original) = chain.replace(copy) {
            self.retire_for(original, &chain);
            self.count(Count::Moved);
            self.lane.add(Count::MovedBytes, size as isize);
        }
        Ok(())
    }
}
