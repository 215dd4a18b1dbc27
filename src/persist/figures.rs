//! The numbers that persistence needs from the cache.

use crate::engine::{Count, Engine};

/// An entry's framing in a snapshot is at most this much longer than its header in memory.
const EXTRA_FRAMING: u64 = 4;
/// More than a snapshot's header, properties and checksum.
const EMPTY_SNAPSHOT: u64 = 128;

pub(super) fn evicted_keys(engine: &Engine) -> u64 {
    engine.lanes.sum(Count::Evicted)
}

pub(super) fn expired_keys(engine: &Engine) -> u64 {
    engine.lanes.sum(Count::Expired)
}

/// The most that a snapshot of the present keys would take.
pub(super) fn snapshot_len(engine: &Engine) -> u64 {
    engine.lanes.sum(Count::EntryBytes) + EXTRA_FRAMING * engine.len() as u64 + EMPTY_SNAPSHOT
}
