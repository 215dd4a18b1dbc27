//! How many buckets the index should have, and the steps that get it there.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::clock::Deadline;
use crate::base::os::cpu::CACHE_LINE;
use crate::engine::write::KEY_BATCH;
use crate::engine::{Engine, Writer};

/// Buckets split, merged or swept in one step.
pub(in crate::engine) const BUCKETS_PER_STEP: usize = 16;
/// The index grows above this many entries a bucket, and shrinks below the other.
pub(in crate::engine) const MAX_LOAD: usize = 9;
pub(in crate::engine) const MIN_LOAD: usize = 6;
/// While the cache has room, this load makes a lookup in an overflow line seven times rarer.
const ROOMY_LOAD: usize = 6;
/// A small index is kept this sparse instead, so that hardly any bucket overflows.
const LIGHT_LOAD: usize = 4;
const MAX_LIGHT_BUCKETS: usize = 4096;
/// What an entry takes outside its block, at the most: index, policy and metadata.
const SIDE_BYTES: usize = 16;

#[derive(Default)]
pub(in crate::engine) struct Sizing {
    /// Keys that loads are about to add.
    expected: AtomicUsize,
    /// The population that the policy's side state is sized for.
    fitted_keys: AtomicUsize,
}

impl Sizing {
    pub(in crate::engine) fn ask_for_refit(&self) {
        self.fitted_keys.store(usize::MAX, Relaxed);
    }
}

impl Engine {
    /// Entries in the index, give or take the writers' credit.
    fn population(&self) -> usize {
        (self.budget.keys.taken() + self.flushed.entries()).max(self.sizing.expected.load(Relaxed))
    }

    /// Runs `load` with the index sized for `keys` beforehand: splitting empty buckets rehashes nothing.
    pub(crate) fn expecting_keys<T>(&self, keys: usize, load: impl FnOnce() -> T) -> T {
        let keys = keys.min(self.budget.max_keys());
        self.sizing.expected.fetch_add(keys, Relaxed);
        while self.step(Writer::resize_index) == Ok(true) {}
        let result = load();
        self.sizing.expected.fetch_sub(keys, Relaxed);
        result
    }

    /// The fewest buckets that suit so many entries.
    fn buckets_for(&self, entries: usize) -> usize {
        // What comes later in the file may need all the room there is.
        if self.budget.is_loading() {
            return (entries / MAX_LOAD).max(1);
        }
        let light = (self.budget.limit() / 64 / CACHE_LINE).min(MAX_LIGHT_BUCKETS);
        // Buckets that the cache will need anyway once it is full cost nothing until then.
        let roomy = (entries / ROOMY_LOAD).min(self.keys_when_full() / MAX_LOAD);
        (entries / MAX_LOAD).max(roomy).max((entries / LIGHT_LOAD).min(light)).max(1)
    }

    /// A low estimate of how many entries like the present ones would fit.
    fn keys_when_full(&self) -> usize {
        let present = self.budget.keys.taken() + self.flushed.entries();
        let Some(block) = self.heap.allocated().checked_div(present) else { return 0 };
        (self.budget.limit() / 8 * 7 / (block + SIDE_BYTES)).min(self.budget.max_keys())
    }
}

impl Writer<'_> {
    /// True if it changed the index's size.
    pub(in crate::engine) fn resize_index(&mut self) -> bool {
        let engine @ Engine { index, timers, sizing, .. } = self.engine;
        let (entries, buckets) = (engine.population(), index.bucket_count());
        let splits = engine.buckets_for(entries).saturating_sub(buckets).min(BUCKETS_PER_STEP);
        // The writers' credit comes and goes, and a tiny index should not follow it.
        let most = if splits > 0 { buckets } else { engine.buckets_for(entries + KEY_BATCH) * MAX_LOAD / MIN_LOAD };
        let merges = buckets.saturating_sub(most).min(BUCKETS_PER_STEP);
        let fitted = sizing.fitted_keys.load(Relaxed);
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
        let is_fitted = !engine.budget.is_loading() && engine.tracker.fit(entries);
        sizing.fitted_keys.store(if is_fitted { entries } else { usize::MAX }, Relaxed);
        index.bucket_count() != buckets
    }
}
