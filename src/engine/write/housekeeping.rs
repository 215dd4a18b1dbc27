//! Work that is owed, in steps small enough for a write to do one now and then.
//!
//! Writes do what the limit and the index depend on, so those hold with no
//! maintenance at all. Maintenance takes the same steps, until none is left.

use std::sync::atomic::Ordering::Relaxed;

use super::{KEY_BATCH, Writer};
use crate::base::os::lock::Lock;
use crate::engine::Engine;
use crate::engine::index::Key;
use crate::engine::room::{BUCKETS_PER_STEP, Lack, MIN_LOAD, Occasion};

/// A command counts as this many bytes beyond its own, and the housekeeping is due after [`ROUND_BYTES`]:
/// after 16 small commands, or fewer large ones.
const COMMAND_BYTES: isize = 2 << 10;
const ROUND_BYTES: isize = 16 * COMMAND_BYTES;
/// Rounds of housekeeping between two surveys of the heap.
const ROUNDS_PER_SURVEY: u32 = 256;
const EVICTIONS_PER_STEP: usize = 24;
const EXPANSIONS_PER_STEP: usize = 4;

/// The floor that LRU stamps are being raised to, and the scan position reached.
pub(crate) type Ageing = Lock<Option<(u64, u64)>>;

impl Writer<'_> {
    #[inline(always)]
    pub(super) fn owe_housekeeping_for(&mut self, bytes: usize) {
        self.state.until_housekeeping -= COMMAND_BYTES + bytes as isize;
    }

    /// Returns whether the heap is to be looked after once the lane is free, and if so whether to survey it.
    #[inline(never)]
    pub(super) fn do_housekeeping(&mut self, keys: &[Key<'_>]) -> Option<bool> {
        let engine @ Engine { budget, heap, .. } = self.engine;
        let owed = 1 + (std::mem::replace(&mut self.state.until_housekeeping, ROUND_BYTES) / -ROUND_BYTES) as u32;
        budget.leave_room_for_this_thread();
        self.state.longest_to_move = self.state.longest_to_move * 15 / 16;
        // A large write may have evicted thousands of keys, and the index shrinks in step.
        let steps = 1 + self.state.key_credit.balance() / (BUCKETS_PER_STEP * MIN_LOAD);
        self.state.key_credit.trim(&budget.keys, 2 * KEY_BATCH);
        (0..steps).all(|_| self.resize_index());
        self.sweep_flushed();
        self.expire_for_blocks();
        self.age_stamps();
        self.trim_to_limits(keys);
        if engine.compression.is_some() && !engine.expirer.has_thread.load(Relaxed) {
            (0..EXPANSIONS_PER_STEP).all(|_| self.expand_hot_entry());
        }
        self.set_evicting(self.state.full_above.is_some());
        // A lane that has gone idle must not keep its segments from the hand, or its holes from other writers.
        if engine.lanes_checked_at.load(Relaxed) != heap.laps() {
            engine.lanes_checked_at.store(heap.laps(), Relaxed);
            engine.idle_writers().for_each(|mut other| other.drain_if_idle());
        }
        let until_survey = self.state.until_survey.checked_sub(owed);
        self.state.until_survey = until_survey.unwrap_or(ROUNDS_PER_SURVEY);
        (until_survey.is_none() || engine.is_heap_untidy(Occasion::Busy)).then_some(until_survey.is_none())
    }

    /// Keeps the LRU clock from wrapping. True while a sweep is under way.
    pub(in crate::engine) fn age_stamps(&mut self) -> bool {
        let Engine { index, tracker, ageing, .. } = self.engine;
        let Some(wanted) = tracker.wanted_floor() else { return false };
        let Some(mut ageing) = ageing.try_lock() else { return false };
        let (floor, position) = ageing.get_or_insert((wanted, 0));
        for _ in 0..BUCKETS_PER_STEP {
            let (chain, span) = index.lock_at(*position);
            chain.for_each(|entry| tracker.raise_stamp(*entry, *floor));
            *position = span.next;
            if span.next == 0 {
                tracker.set_floor(*floor);
                *ageing = None;
                break;
            }
        }
        true
    }

    /// Evicts towards limits that have been lowered, or that the index has grown into. True if it did.
    pub(in crate::engine) fn trim_to_limits(&mut self, keys: &[Key<'_>]) -> bool {
        let Engine { budget, heap, .. } = self.engine;
        let quota = budget.quota(heap);
        self.give_up_credit_beyond_allowance();
        self.return_exact_key_credit();
        let mut excess_bytes = heap.allocated().saturating_sub(quota);
        if excess_bytes == 0 && budget.keys.taken() <= budget.max_keys() {
            return false;
        }
        excess_bytes -= self.state.allocator.give_back(heap, excess_bytes);
        // When callers hold that much, the search for a victim would be long and in vain.
        let (can_free_bytes, mut has_freed) = (self.held_bytes() <= quota, false);
        for _ in 0..EVICTIONS_PER_STEP {
            let lack = match excess_bytes > 0 && can_free_bytes {
                true => Lack::Bytes,
                false if budget.keys.taken() > budget.max_keys() => Lack::Keys,
                false => break,
            };
            let Some(freed) = self.free_one(keys, lack) else { break };
            (excess_bytes, has_freed) = (excess_bytes.saturating_sub(freed), true);
            self.return_exact_key_credit();
        }
        self.reclaim();
        self.state.allocator.give_back(heap, heap.allocated().saturating_sub(quota));
        has_freed
    }

    /// Empties the index as the cache closes, and tells nobody.
    pub(in crate::engine) fn remove_everything(&mut self) {
        let index = &self.engine.index;
        for bucket in 0..index.bucket_count() {
            index.prefetch_entries(bucket + 2);
            if let Some(mut chain) = index.lock_bucket(bucket) {
                while let Some(unlinked) = chain.seek(|_| true).is_some().then(|| chain.remove()).flatten() {
                    self.retire(unlinked);
                }
            }
            self.reclaim_if_due();
        }
    }
}
