//! The live entries, as a snapshot, while writers carry on.
//!
//! A bucket is locked only while its small entries are copied to a buffer. One that does not fit is
//! pinned instead, and written once the lock is free, so no writer ever waits for the output.

use std::io::{self, Write};

use super::format::rdb::{Encoder, Purpose};
use crate::engine::{Buffer, Count, Engine};
use crate::engine::entry::Entry;
use crate::error::{Error, Result};
use crate::fallible::Arc;
use crate::engine::index::Pin;
use crate::os::cpu::{self, CACHE_LINE};

/// How many classes ahead of the walk their buckets, and then their entries, start to load.
const BUCKETS_AHEAD: usize = 8;
const ENTRIES_AHEAD: usize = 2;

/// Writes a snapshot to `out`. `failed` explains a failure of the output.
pub(crate) fn write_snapshot(
    engine: &Arc<Engine>,
    purpose: Purpose,
    out: impl Write,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    // A replica's log or feed keeps keys that are past their deadline: its primary's PERSIST may be on its way.
    let shows_dead = purpose != Purpose::Snapshot && engine.role.is_replica();
    let (buffer, offset) = (Buffer::for_transit(Some(engine), 0)?, engine.time.unix_offset());
    let counts = (engine.len() as u64, engine.lanes.sum(Count::Expires));
    let mut encoder = Encoder::start(out, purpose, buffer, counts.0, counts.1).map_err(&failed)?;
    let (mut walk, mut held) = (Walk::new(engine), Held { engine, entries: Vec::new() });
    while !walk.is_done() {
        walk.visit_next_bucket(|entry| {
            if engine.tracker.is_flushed(*entry) || (engine.time.has_passed(entry.deadline()) && !shows_dead) {
                return Ok(());
            }
            let deadline = entry.deadline().to_unix(offset);
            if encoder.takes_at_once(entry.key(), entry.value()) {
                encoder.entry(entry.key(), entry.value(), deadline).map_err(&failed)
            } else {
                held.hold(entry, deadline)
            }
        })?;
        for (pin, deadline) in &held.entries {
            encoder.entry(pin.entry().key(), pin.entry().value(), *deadline).map_err(&failed)?;
        }
        held.release();
    }
    encoder.finish().map_err(failed)
}

/// Entries that have to outlive their bucket's lock, with the deadlines that they had under it.
struct Held<'e> {
    engine: &'e Engine,
    entries: Vec<(Pin, Option<i64>)>,
}

impl Held<'_> {
    #[cold]
    fn hold(&mut self, entry: Entry<'_>, deadline: Option<i64>) -> Result<()> {
        self.entries.try_reserve(1).map_err(|_| Error::AllocationFailed("a snapshot's list of entries"))?;
        self.entries.push((self.engine.pin(entry)?, deadline));
        Ok(())
    }

    fn release(&mut self) {
        self.entries.drain(..).for_each(|(pin, _)| self.engine.unpin(pin));
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.release();
    }
}

/// Meets each key at most once, however the index is resized meanwhile.
///
/// Keys fall into classes by the low bits of their hash: as many bits as the index used when the
/// walk began. A class is one stretch of SCAN's positions, but the classes are taken in the order of
/// their buckets. That reads the index from start to end, and a cache with the same seed can load
/// the snapshot: in SCAN's order, its first keys would all fall into one bucket.
struct Walk<'e> {
    engine: &'e Engine,
    bits: u32,
    class: usize,
    /// Within the class.
    position: u64,
}

impl<'e> Walk<'e> {
    fn new(engine: &'e Engine) -> Self {
        Self { engine, bits: engine.index.bucket_count().ilog2(), class: 0, position: 0 }
    }

    fn is_done(&self) -> bool {
        self.class >> self.bits > 0
    }

    #[inline]
    fn visit_next_bucket(&mut self, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<()> {
        let index = &self.engine.index;
        let last = self.position | u64::MAX >> self.bits;
        let (chain, span) = index.lock_at(self.position);
        let bucket_last = span.next.wrapping_sub(1);
        let mut result = Ok(());
        chain.for_each(|entry| {
            let hash = || index.key(entry.key()).hash;
            // After merges, a bucket holds keys of other classes too.
            if result.is_ok() && span.contains(hash) && (bucket_last <= last || hash().reverse_bits() <= last) {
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
