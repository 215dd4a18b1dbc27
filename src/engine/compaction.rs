//! Carrying out a pass of compaction that a survey has started.
//!
//! The steps are paced by the bytes that writers put through jemalloc, not by
//! a timer, so they keep up at any speed of writing.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::survey::Occasion;
use super::{Cause, Count, Engine, Writer};
use crate::entry::Draft;
use crate::index::Chain;
use crate::os::cpu;

/// Buckets looked through before the entries found in them are moved.
const WALK_STRIDE: usize = 256;
/// A write owes at most this many buckets, and one for each 16 of its own bytes.
const MAX_DEBT: usize = 4096;

impl<'e> Writer<'e> {
    /// Does the surveys and compaction that this lane's use of jemalloc has made due.
    pub(super) fn pay_for_turnover(&mut self) {
        let Engine { surveyor, budget, .. } = self.engine;
        if surveyor.walk.is_under_way() && self.state.last_pass != surveyor.passes.load(Relaxed) {
            // Spare blocks from before the plan may be in the slabs that are being emptied.
            self.state.last_pass = surveyor.passes.load(Relaxed);
            self.free_blocks_in_hand();
        }
        let (fresh, freed) = self.state.allocator.take_turnover();
        // On the way down to a lower limit, writes that only reuse blocks have to help too.
        let (bytes, turnover) = match budget.is_descending() {
            true => (fresh + freed + Self::CHORE_BYTES, fresh + freed + Self::CHORE_BYTES),
            false => (fresh, fresh + freed),
        };
        if turnover == 0 {
            return;
        }
        if surveyor.is_planning.load(Relaxed) || surveyor.walk.is_under_way() {
            (0..bytes.div_ceil(Self::CHORE_BYTES)).all(|_| self.plan_step());
            let owed = surveyor.walk.buckets_owed(bytes).min(MAX_DEBT + bytes / 16);
            (0..owed).step_by(WALK_STRIDE).all(|done| self.walk_step((owed - done).min(WALK_STRIDE)));
        }
        if surveyor.bytes_until_survey.fetch_sub(turnover as isize, Relaxed) <= turnover as isize {
            self.survey(Occasion::Turnover);
        }
    }

    /// One step of the pass that is under way. False if none is.
    pub(super) fn compact_step(&mut self) -> bool {
        self.plan_step() || self.walk_step(WALK_STRIDE)
    }

    /// Frees every slab that can be freed, now. Only a write that the ledger has refused waits for this.
    pub(super) fn compact_fully(&mut self) {
        while self.compact_step() {}
        self.free_blocks_in_all_hands();
        if self.survey(Occasion::Shortage) {
            while self.compact_step() {}
            self.free_blocks_in_all_hands();
        }
    }

    pub(super) fn free_blocks_in_all_hands(&mut self) {
        self.free_blocks_in_hand();
        self.engine.idle_writers().for_each(|mut idle| idle.free_blocks_in_hand());
    }

    /// False if no plan is being made.
    fn plan_step(&mut self) -> bool {
        let Engine { heap, index, surveyor, .. } = self.engine;
        if !surveyor.is_planning.load(Relaxed) {
            return false;
        }
        let mut state = surveyor.state.lock();
        if let Some((_, room)) = state.plan.take_if(|(plan, _)| plan.step(heap)) {
            surveyor.walk.start(index.bucket_count(), room);
            surveyor.is_planning.store(false, Relaxed);
            state.has_walked = true;
        }
        true
    }

    /// False if no walk is under way.
    fn walk_step(&mut self, buckets: usize) -> bool {
        let surveyor = &self.engine.surveyor;
        let Some(buckets) = surveyor.walk.claim(buckets) else { return false };
        if buckets.start == 0 {
            surveyor.bytes_until_survey.store(0, Relaxed);
        }
        self.evacuate(buckets);
        true
    }

    /// Moves the entries of `buckets` that are in doomed cells.
    fn evacuate(&mut self, buckets: Range<usize>) {
        let Engine { index, heap, surveyor, .. } = self.engine;
        let mut doomed = [0; WALK_STRIDE];
        let (mut found, mut moves) = (0, 0);
        let is_doomed = heap.space().doom_test();
        buckets.clone().for_each(|bucket| index.prefetch_overflow(bucket));
        for bucket in buckets {
            doomed[found] = bucket;
            found += usize::from(index.peek_any(bucket, &is_doomed));
        }
        for &bucket in &doomed[..found] {
            index.peek_addresses(bucket, |address| {
                if is_doomed(address) {
                    (0..3).for_each(|line| cpu::prefetch(address + line * cpu::CACHE_LINE));
                }
            });
        }
        for &bucket in &doomed[..found] {
            moves += index.lock_bucket(bucket).map_or(0, |mut chain| self.evacuate_chain(&mut chain));
            self.reclaim_if_due();
        }
        if moves > 0 {
            surveyor.walk.count_moves(moves);
        }
    }

    fn evacuate_chain(&mut self, chain: &mut Chain<'e>) -> usize {
        let engine @ Engine { heap, pins, .. } = self.engine;
        let (mut staying, mut moves) = (0, 0);
        loop {
            // Entries that stay, or land in a doomed cell again, keep their order, and are skipped by count.
            let mut skipped = 0..staying;
            let Some(entry) = chain.seek(|entry| heap.space().is_doomed(entry.address()) && skipped.next().is_none())
            else {
                return moves;
            };
            // An expired entry moves like any other: in a replay or a replica, a later record may revive it.
            if engine.tracker.is_flushed(entry) {
                self.remove(chain, Cause::Flushed);
                moves += 1;
                continue;
            }
            let (len, address) = (entry.len(), entry.address());
            let block = (!pins.is_pinned(address)).then(|| self.state.allocator.allocate_to_move(heap, len, address));
            let Some(block) = block.flatten() else {
                staying += 1;
                continue;
            };
            let mut is_staying = heap.space().is_doomed(block.address());
            let mut copy = Draft::new(heap, block, entry.key(), &[entry.value()], entry.value().len());
            copy.stamp(entry.deadline(), entry.access().load(Relaxed));
            if let Ok(original) = chain.replace(copy) {
                self.retire(original);
                self.count(Count::Moved);
                self.lane.add(Count::MovedBytes, len as isize);
                moves += 1;
            } else {
                is_staying = true;
            }
            staying += usize::from(is_staying);
        }
    }
}
