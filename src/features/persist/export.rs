//! The live entries, as a snapshot, while writers carry on.
//!
//! A bucket is locked only while its small entries are copied to a buffer. One that does not fit, or is
//! compressed, is pinned instead, and written once the lock is free, so no writer ever waits for the output.

use std::io::{self, Write};

use super::format::rdb::{Encoder, Purpose};
use crate::base::error::{Error, Result};
use crate::base::fallible::Arc;
use crate::engine::Entry;
use crate::engine::Pin;
use crate::engine::Walk;
use crate::engine::{Buffer, Count, Engine};

/// Writes a snapshot to `out`. `failed` explains a failure of the output.
pub(crate) fn write_snapshot(
    engine: &Arc<Engine>,
    purpose: Purpose,
    out: impl Write,
    failed: impl Fn(io::Error) -> Error,
) -> Result<()> {
    // A replica's log or feed keeps keys that are past their deadline: its primary's PERSIST may be on its way.
    let shows_dead = purpose != Purpose::Snapshot && engine.is_replica();
    let (buffer, offset) = (Buffer::for_transit(Some(engine), 0)?, engine.time().unix_offset());
    let counts = (engine.len() as u64, engine.count(Count::Expires));
    let mut encoder = Encoder::start(out, purpose, buffer, counts.0, counts.1).map_err(&failed)?;
    let (mut walk, mut held) = (Walk::new(engine), Deferred { engine, entries: Vec::new() });
    while !walk.is_done() {
        walk.visit_next_bucket(|entry| {
            if engine.time().has_passed(entry.deadline()) && !shows_dead {
                return Ok(());
            }
            let deadline = entry.deadline().to_unix(offset);
            match entry.plain_value().filter(|value| encoder.takes_at_once(entry.key(), value)) {
                Some(value) => encoder.entry(entry.key(), value, deadline).map_err(&failed),
                None => held.hold(entry, deadline),
            }
        })?;
        for (pin, deadline) in &held.entries {
            let copy = pin.entry().frame().map(|_| engine.original(pin.entry())).transpose()?;
            encoder.entry(pin.entry().key(), copy.as_deref().unwrap_or(pin.value()), *deadline).map_err(&failed)?;
        }
        held.release();
    }
    encoder.finish().map_err(failed)
}

/// The most that a snapshot of the present keys would take.
pub(super) fn snapshot_len(engine: &Engine) -> u64 {
    /// An entry's framing in a snapshot is at most this much longer than its header in memory.
    const EXTRA_FRAMING: u64 = 4;
    /// More than a snapshot's header, properties and checksum.
    const EMPTY_SNAPSHOT: u64 = 128;
    engine.entry_bytes() + EXTRA_FRAMING * engine.len() as u64 + EMPTY_SNAPSHOT
}

/// Entries that have to outlive their bucket's lock, with the deadlines that they had under it.
struct Deferred<'e> {
    engine: &'e Engine,
    entries: Vec<(Pin, Option<i64>)>,
}

impl Deferred<'_> {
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

impl Drop for Deferred<'_> {
    fn drop(&mut self) {
        self.release();
    }
}
