//! Work that is owed, in steps small enough for a write to do one now and then.
//!
//! Writes do what the limit and the index depend on, so those hold with no
//! maintenance at all. Maintenance takes the same steps, until none is left.

use super::change::KEY_BATCH;
use super::sizing::MIN_LOAD;
use super::victim::Lack;
use super::{Engine, Writer};
use crate::index::Key;
use crate::os::lock::Lock;

/// Commands between two looks at the chores.
const CHORE_PERIOD: i8 = 16;
/// Buckets split, merged or swept in one step.
pub(super) const BUCKETS_PER_STEP: usize = 16;
const EVICTIONS_PER_STEP: usize = 24;

/// The floor that LRU stamps are being raised to, and the scan position reached.
pub(super) type Ageing = Lock<Option<(u64, u64)>>;

impl Writer<'_> {
    /// Bytes through jemalloc that bring the next look forward.
    pub(super) const CHORE_BYTES: usize = 8 << 10;

    #[inline(never)]
    pub(super) fn do_chores(&mut self, keys: &[Key<'_>]) {
        self.state.until_chores = CHORE_PERIOD - 1;
        self.engine.budget.leave_room_for_this_thread();
        // A large write may have evicted thousands of keys, and the index shrinks in step.
        let steps = 1 + self.state.key_credit.balance() / (BUCKETS_PER_STEP * MIN_LOAD);
        self.state.key_credit.trim(&self.engine.budget.keys, 2 * KEY_BATCH);
        (0..steps).all(|_| self.resize_index());
        self.sweep_flushed();
        self.expire_for_blocks();
        self.age_stamps();
        self.trim_to_limits(keys);
        self.pay_for_turnover();
        self.set_evicting(self.state.full_above.is_some());
    }

    /// Keeps the LRU clock from wrapping. True while a sweep is under way.
    pub(super) fn age_stamps(&mut self) -> bool {
        let Engine { index, tracker, ageing, .. } = self.engine;
        let Some(wanted) = tracker.wanted_floor() else { return false };
        let Some(mut ageing) = ageing.try_lock() else { return false };
        let (floor, position) = ageing.get_or_insert((wanted, 0));
        for _ in 0..BUCKETS_PER_STEP {
            let (chain, span) = index.lock_at(*position);
            chain.for_each(|entry| tracker.raise_stamp(entry, *floor));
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
    pub(super) fn trim_to_limits(&mut self, keys: &[Key<'_>]) -> bool {
        let Engine { budget, heap, .. } = self.engine;
        self.state.allocator.return_surplus_credit(heap);
        self.return_exact_key_credit();
        let mut excess_bytes = heap.allocated().saturating_sub(budget.block_cap());
        if excess_bytes == 0 && budget.keys.taken() <= budget.max_keys() {
            return false;
        }
        excess_bytes -= self.state.allocator.give_back(heap, excess_bytes);
        let mut has_freed = false;
        for _ in 0..EVICTIONS_PER_STEP {
            let lack = match excess_bytes > 0 && self.can_free_bytes() {
                true => Lack::Bytes,
                false if budget.keys.taken() > budget.max_keys() => Lack::Keys,
                false => break,
            };
            let Some(freed) = self.free_one(keys, lack) else { break };
            (excess_bytes, has_freed) = (excess_bytes.saturating_sub(freed), true);
            self.return_exact_key_credit();
        }
        self.reclaim();
        self.state.allocator.give_back(heap, heap.allocated().saturating_sub(budget.block_cap()));
        has_freed
    }

    /// Empties the cache as it closes. In small steps, because destroying a
    /// full arena would hold a lock that the whole process needs.
    pub(super) fn empty_for_good(mut self) {
        let engine @ Engine { index, .. } = self.engine;
        for bucket in 0..index.bucket_count() {
            index.prefetch_entries(bucket + 2);
            if let Some(mut chain) = index.lock_bucket(bucket) {
                while let Some(unlinked) = chain.seek(|_| true).is_some().then(|| chain.remove()).flatten() {
                    self.retire(unlinked);
                }
            }
            self.reclaim_if_due();
        }
        drop(self);
        engine.empty_lanes();
    }
}
