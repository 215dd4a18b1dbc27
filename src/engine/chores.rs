//! Work that is owed, in steps small enough for a write to do one now and then.
//!
//! Writes do what the limit and the index depend on, so those hold with no
//! maintenance at all. Maintenance takes the same steps, until none is left.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::change::KEY_BATCH;
use super::{Cause, Engine, Writer};
use crate::clock::Deadline;
use crate::evict::EPOCHS;
use crate::index::Key;
use crate::os::cpu::{CACHE_LINE, Padded};
use crate::os::lock::Lock;

/// Commands between two looks at the chores.
const CHORE_PERIOD: i8 = 16;
/// Buckets split, merged or swept in one step.
const BUCKETS_PER_STEP: usize = 16;
const EVICTIONS_PER_STEP: usize = 24;

/// The index grows above this many entries a bucket, and shrinks below the other.
const MAX_LOAD: usize = 9;
const MIN_LOAD: usize = 6;
/// While the cache has room, this load makes a lookup in an overflow line seven times rarer.
const ROOMY_LOAD: usize = 6;
/// What an entry takes outside its block, at the most: index, policy and metadata.
const SIDE_BYTES: usize = 16;
/// A small index is kept this sparse instead, so that hardly any bucket overflows.
const LIGHT_LOAD: usize = 4;
const MAX_LIGHT_BUCKETS: usize = 4096;

#[derive(Default)]
pub(crate) struct Chores {
    /// Entries in the index that a flush has made absent.
    flushed: Padded<AtomicUsize>,
    /// Flushes since there last were none.
    flushes: AtomicU32,
    flush_cursor: AtomicUsize,
    /// Keys that loads are about to add.
    expected: AtomicUsize,
    /// The population that the policy's side state is sized for.
    fitted_keys: AtomicUsize,
    /// The floor that LRU stamps are being raised to, and the scan position reached.
    ageing: Lock<Option<(u64, u64)>>,
}

impl Chores {
    pub(crate) fn flushed(&self) -> usize {
        self.flushed.load(Relaxed)
    }

    /// False while one more flush would bring the epoch of a flushed entry round again.
    pub(super) fn may_flush(&self) -> bool {
        self.flushed() == 0 || self.flushes.load(Relaxed) < EPOCHS - 1
    }

    pub(super) fn note_flush(&self, keys: usize) {
        let earlier = if self.flushed.fetch_add(keys, Relaxed) == 0 { 0 } else { self.flushes.load(Relaxed) };
        self.flushes.store(earlier + 1, Relaxed);
    }

    pub(super) fn note_flushed_removed(&self) {
        self.flushed.fetch_sub(1, Relaxed);
    }

    pub(super) fn ask_for_refit(&self) {
        self.fitted_keys.store(usize::MAX, Relaxed);
    }
}

impl Engine {
    /// Entries in the index, give or take the writers' credit.
    fn population(&self) -> usize {
        (self.budget.keys.taken() + self.chores.flushed()).max(self.chores.expected.load(Relaxed))
    }

    /// Runs `load` with the index sized for `keys` beforehand: splitting empty buckets rehashes nothing.
    pub(crate) fn expecting_keys<T>(&self, keys: usize, load: impl FnOnce() -> T) -> T {
        let keys = keys.min(self.budget.max_keys());
        self.chores.expected.fetch_add(keys, Relaxed);
        while self.step(Writer::resize_index) == Ok(true) {}
        let result = load();
        self.chores.expected.fetch_sub(keys, Relaxed);
        result
    }

    /// The fewest buckets that suit so many entries.
    fn buckets_for(&self, entries: usize) -> usize {
        let light = (self.budget.limit() / 64 / CACHE_LINE).min(MAX_LIGHT_BUCKETS);
        // Buckets that the cache will need anyway once it is full cost nothing until then.
        let roomy = (entries / ROOMY_LOAD).min(self.keys_when_full() / MAX_LOAD);
        (entries / MAX_LOAD).max(roomy).max((entries / LIGHT_LOAD).min(light)).max(1)
    }

    /// A low estimate of how many entries like the present ones would fit.
    fn keys_when_full(&self) -> usize {
        let present = self.budget.keys.taken() + self.chores.flushed();
        let Some(block) = self.heap.allocated().checked_div(present) else { return 0 };
        (self.budget.limit() / 8 * 7 / (block + SIDE_BYTES)).min(self.budget.max_keys())
    }

    /// The number of live keys.
    pub(crate) fn len(&self) -> usize {
        (self.lanes.sum(super::Count::Keys) as usize).min(self.budget.keys.taken())
    }
}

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
        self.age_stamps();
        self.trim_to_limits(keys);
        self.pay_for_turnover();
        self.set_evicting(self.state.full_above.is_some());
    }

    /// True if it changed the index's size.
    pub(super) fn resize_index(&mut self) -> bool {
        let engine @ Engine { index, timers, chores, .. } = self.engine;
        let (entries, buckets) = (engine.population(), index.bucket_count());
        let splits = engine.buckets_for(entries).saturating_sub(buckets).min(BUCKETS_PER_STEP);
        // The writers' credit comes and goes, and a tiny index should not follow it.
        let most = if splits > 0 { buckets } else { engine.buckets_for(entries + KEY_BATCH) * MAX_LOAD / MIN_LOAD };
        let merges = buckets.saturating_sub(most).min(BUCKETS_PER_STEP);
        let fitted = chores.fitted_keys.load(Relaxed);
        if splits == 0 && merges == 0 && entries.abs_diff(fitted) <= entries / 64 + 4 * KEY_BATCH {
            return false;
        }
        let is_overloaded = entries > buckets * (MAX_LOAD + 1) + 64 * KEY_BATCH;
        // Whoever is resizing may be descheduled. Writing on regardless would only fill overflow lines.
        let resizer = if is_overloaded { Some(index.wait_for_resizer()) } else { index.resizer() };
        let Some(mut resizer) = resizer else { return false };
        let (buckets, now) = (index.bucket_count(), engine.time.rough());
        if splits > 0 && timers.grow(buckets + splits) {
            resizer.prefetch_splits(splits);
            (0..splits).all(|_| resizer.split(|from, to| timers.inherit(from, to, now)));
        } else if merges > 0 {
            resizer.prefetch_merges(merges);
            let hand_over = |from, to| {
                timers.inherit(from, to, now);
                timers.reset(from, Deadline::NEVER, now);
            };
            (0..merges).all(|_| resizer.merge(hand_over));
            resizer.release_pages();
            timers.shrink(index.bucket_count());
        }
        let is_fitted = engine.tracker.fit(entries);
        chores.fitted_keys.store(if is_fitted { entries } else { usize::MAX }, Relaxed);
        index.bucket_count() != buckets
    }

    /// Removes some flushed entries if there are any, and returns the bytes that they had.
    #[inline]
    pub(super) fn free_flushed(&mut self) -> Option<usize> {
        while self.engine.chores.flushed() > 0 {
            if let bytes @ 1.. = self.sweep_next_buckets() {
                return Some(bytes);
            }
        }
        None
    }

    /// True if flushed entries remain.
    pub(super) fn sweep_flushed(&mut self) -> bool {
        let remains = self.engine.chores.flushed() > 0;
        remains.then(|| self.sweep_next_buckets()).is_some()
    }

    /// Downwards, because the index shrinks from the top meanwhile.
    #[cold]
    fn sweep_next_buckets(&mut self) -> usize {
        let Engine { index, tracker, chores, .. } = self.engine;
        let end_of = |cursor: usize| if cursor == 0 { index.bucket_count() } else { cursor.min(index.bucket_count()) };
        let mut buckets = 0..0;
        let _ = chores.flush_cursor.fetch_update(Relaxed, Relaxed, |cursor| {
            buckets = end_of(cursor).saturating_sub(BUCKETS_PER_STEP)..end_of(cursor);
            Some(buckets.start)
        });
        buckets.clone().for_each(|bucket| index.prefetch_entries(bucket));
        let mut bytes = 0;
        for mut chain in buckets.filter_map(|bucket| index.lock_bucket(bucket)) {
            while chain.seek(|entry| tracker.is_flushed(entry)).is_some() {
                bytes += self.remove(&mut chain, Cause::Flushed).unwrap_or(0);
            }
        }
        self.reclaim_if_due();
        bytes
    }

    /// Keeps the LRU clock from wrapping. True while a sweep is under way.
    pub(super) fn age_stamps(&mut self) -> bool {
        let Engine { index, tracker, chores, .. } = self.engine;
        let Some(wanted) = tracker.wanted_floor() else { return false };
        let Some(mut ageing) = chores.ageing.try_lock() else { return false };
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
            let is_for_bytes = excess_bytes > 0 && self.can_free_bytes();
            let is_needed = is_for_bytes || budget.keys.taken() > budget.max_keys();
            let Some(freed) = is_needed.then(|| self.free_one(keys, is_for_bytes)).flatten() else { break };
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
