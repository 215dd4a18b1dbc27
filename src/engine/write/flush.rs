//! FLUSHALL: one store makes every key absent, and the entries are swept up afterwards.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::{Cause, Change, Count, Origin, Writer};
use crate::base::error::{Error, Result};
use crate::base::os::cpu::Padded;
use crate::engine::Engine;
use crate::engine::evict::EPOCHS;
use crate::engine::room::BUCKETS_PER_STEP;

/// The entries in the index that flushes have made absent.
#[derive(Default)]
pub(crate) struct Flushed {
    entries: Padded<AtomicUsize>,
    /// Flushes since there last were none.
    flushes: AtomicU32,
    cursor: AtomicUsize,
}

impl Flushed {
    pub(crate) fn entries(&self) -> usize {
        self.entries.load(Relaxed)
    }

    /// False while one more flush would bring the epoch of a flushed entry round again.
    fn may_flush(&self) -> bool {
        self.entries() == 0 || self.flushes.load(Relaxed) < EPOCHS - 1
    }

    fn note_flush(&self, keys: usize) {
        let earlier = if self.entries.fetch_add(keys, Relaxed) == 0 { 0 } else { self.flushes.load(Relaxed) };
        self.flushes.store(earlier + 1, Relaxed);
    }

    pub(super) fn note_removal(&self) {
        self.entries.fetch_sub(1, Relaxed);
    }
}

impl Engine {
    /// Makes every key absent at one stroke. The entries are then removed like dead ones.
    pub(crate) fn flush(&self, origin: Origin<'_>) -> Result<()> {
        self.check_process()?;
        self.admit(0)?;
        let flush = || {
            self.check_role(origin)?;
            Ok::<_, Error>(self.flushed.may_flush().then(|| {
                let keys = self.budget.keys.taken();
                self.tracker.flush();
                self.compression.as_ref().inspect(|compression| compression.forget());
                self.restart_squeeze();
                self.loads.supersede_prefix(b"");
                self.flushed.note_flush(keys);
                self.budget.keys.give_back(keys);
                self.budget.unstrand(0);
                for lane in self.lanes.all() {
                    lane.reset(Count::Keys);
                    lane.reset(Count::Expires);
                }
                self.journal.get().inspect(|journal| journal.record(Change::Flushed, &self.time));
            }))
        };
        while self.with_writers_stopped(flush)?.is_none() {
            self.step(Writer::sweep_flushed)?;
        }
        self.get_started();
        self.settle_for(origin)
    }
}

impl Writer<'_> {
    /// Removes some flushed entries if there are any, and returns the bytes that they had.
    #[inline]
    pub(in crate::engine) fn free_flushed(&mut self) -> Option<usize> {
        while self.engine.flushed.entries() > 0 {
            if let bytes @ 1.. = self.sweep_next_buckets() {
                return Some(bytes);
            }
        }
        None
    }

    /// True if flushed entries remain.
    pub(in crate::engine) fn sweep_flushed(&mut self) -> bool {
        let remains = self.engine.flushed.entries() > 0;
        remains.then(|| self.sweep_next_buckets()).is_some()
    }

    /// Downwards, because the index shrinks from the top meanwhile.
    #[cold]
    fn sweep_next_buckets(&mut self) -> usize {
        let Engine { index, tracker, flushed, .. } = self.engine;
        let end_of = |cursor: usize| if cursor == 0 { index.bucket_count() } else { cursor.min(index.bucket_count()) };
        let mut buckets = 0..0;
        let _ = flushed.cursor.fetch_update(Relaxed, Relaxed, |cursor| {
            buckets = end_of(cursor).saturating_sub(BUCKETS_PER_STEP)..end_of(cursor);
            Some(buckets.start)
        });
        buckets.clone().for_each(|bucket| index.prefetch_entries(bucket));
        let mut bytes = 0;
        for mut chain in buckets.filter_map(|bucket| index.lock_bucket(bucket)) {
            while chain.seek(|entry| tracker.is_flushed(*entry)).is_some() {
                bytes += self.remove(&mut chain, Cause::Flushed).unwrap_or(0);
            }
        }
        self.reclaim_if_due();
        bytes
    }
}
