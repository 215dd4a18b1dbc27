//! Walking the keyspace while it changes.

use super::Engine;
use crate::base::error::Result;
use crate::base::os::cpu::{self, CACHE_LINE};
use crate::engine::entry::Entry;

/// Buckets that are loaded ahead of a walk, which visits them in no useful order.
const LOOKAHEAD: u64 = 4;
/// How many classes ahead of the walk their buckets, and then their entries, start to load.
const BUCKETS_AHEAD: usize = 8;
const ENTRIES_AHEAD: usize = 2;
impl Engine {
    /// Shows `visit` the live entries of one bucket, under its lock, and removes the dead ones.
    /// Returns the position of the next bucket, or 0 after the last. No key is met twice in a walk from 0.
    pub(crate) fn scan_bucket(&self, position: u64, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<u64> {
        let engine = self;
        let mut writer = engine.writer()?;
        let (mut chain, span) = engine.index.lock_at(position);
        let ahead = |buckets: u64| {
            let position = span.next.wrapping_add(span.next.wrapping_sub(position).wrapping_mul(buckets));
            engine.index.bucket_of(position.reverse_bits())
        };
        engine.index.prefetch_bucket(ahead(LOOKAHEAD));
        engine.index.prefetch_entries(ahead(1));
        let mut fate = None;
        // A replica only hides the dead ones.
        let is_replica = engine.role.is_replica();
        while !is_replica
            && chain.seek(|entry| engine.cause_to_remove(entry).map(|cause| fate = Some(cause)).is_some()).is_some()
        {
            fate.and_then(|cause| writer.remove(&mut chain, cause));
        }
        let mut result = Ok(span.next);
        chain.for_each(|entry| {
            let is_hidden = (is_replica || entry.has_marks()) && engine.fate(entry).is_some();
            if result.is_ok() && !is_hidden && span.contains(|| engine.index.key(entry.key()).hash) {
                result = visit(entry).map(|()| span.next);
            }
        });
        drop(chain);
        writer.reclaim_if_due();
        writer.release();
        result
    }
}

/// Meets each key at most once, however the index is resized meanwhile.
///
/// Keys fall into classes by the low bits of their hash: as many bits as the index used when the
/// walk began. A class is one stretch of SCAN's positions, but the classes are taken in the order of
/// their buckets. That reads the index from start to end, and a cache with the same seed can load
/// the snapshot: in SCAN's order, its first keys would all fall into one bucket.
pub(crate) struct Walk<'e> {
    engine: &'e Engine,
    bits: u32,
    class: usize,
    /// Within the class.
    position: u64,
}

impl<'e> Walk<'e> {
    pub(crate) fn new(engine: &'e Engine) -> Self {
        Self { engine, bits: engine.index.bucket_count().ilog2(), class: 0, position: 0 }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.class >> self.bits > 0
    }

    /// Shows `visit` the entries of one bucket, under its lock. Those past their TTL are among them;
    /// flushed ones, idle ones and "not found" marks are not.
    #[inline]
    pub(crate) fn visit_next_bucket(&mut self, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        let engine = self.engine;
        self.visit_all_of_next_bucket(|entry| if engine.is_hidden_by_marks(entry) { Ok(()) } else { visit(entry) })
    }

    /// The same, leaving out only the flushed ones.
    #[inline]
    pub(super) fn visit_all_of_next_bucket(&mut self, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        let index = &self.engine.index;
        let last = self.position | u64::MAX >> self.bits;
        let (chain, span) = index.lock_at(self.position);
        let bucket_last = span.next.wrapping_sub(1);
        let mut result = Ok(());
        chain.for_each(|entry| {
            let hash = || index.key(entry.key()).hash;
            // After merges, a bucket holds keys of other classes too.
            if result.is_ok()
                && !self.engine.tracker.is_flushed(*entry)
                && span.contains(hash)
                && (bucket_last <= last || hash().reverse_bits() <= last)
            {
                result = visit(entry);
            }
        });
        drop(chain);
        if bucket_last < last {
            self.position = span.next;
        } else {
            self.class += 1;
            self.position = (self.class as u64).reverse_bits();
            self.prefetch();
        }
        result
    }

    fn prefetch(&self) {
        let index = &self.engine.index;
        for bucket in [self.class, self.class + (1 << self.bits)] {
            index.prefetch_bucket(bucket + BUCKETS_AHEAD);
            index.peek_addresses(bucket + ENTRIES_AHEAD, |entry| {
                (0..3).for_each(|line| cpu::prefetch(entry + line * CACHE_LINE));
            });
        }
    }
}
