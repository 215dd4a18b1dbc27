//! Walking the keyspace while it changes.

use super::Engine;
use crate::engine::entry::Entry;
use crate::error::Result;

/// Buckets that are loaded ahead of a walk, which visits them in no useful order.
const LOOKAHEAD: u64 = 4;

impl Engine {
    /// Shows `visit` the live entries of one bucket, under its lock, and removes the dead ones.
    /// Returns the position of the next bucket, or 0 after the last. No key is met twice in a walk from 0.
    pub(crate) fn walk(&self, position: u64, mut visit: impl FnMut(Entry<'_>) -> Result<()>) -> Result<u64> {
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
        while !is_replica && chain.seek(|entry| engine.fate(entry).map(|cause| fate = Some(cause)).is_some()).is_some()
        {
            fate.and_then(|cause| writer.remove(&mut chain, cause));
        }
        let mut result = Ok(span.next);
        chain.for_each(|entry| {
            let is_hidden = is_replica && engine.fate(entry).is_some();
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
