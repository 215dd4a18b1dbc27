//! The primary's latest records, in a ring that its feeds share.
//!
//! Writers never wait for a feed: they overwrite the oldest bytes, and a feed that still needed
//! those finds out when it next looks. An *offset* counts the bytes ever appended.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use crate::base::config::Config;
use crate::base::error::Result;
use crate::base::fallible::Arc;
use crate::base::os::lock::unpoisoned;
use crate::engine::{Buffer, Engine, JournalStats};

/// The sizes that the backlog takes by itself.
const SMALLEST: usize = 64 << 10;
const LARGEST: usize = 64 << 20;

#[derive(Default)]
pub(crate) struct Backlog {
    /// Whether there is a ring, for writers to check without the lock.
    is_in_use: AtomicBool,
    /// How many feeds have yet to finish their snapshots.
    copying: AtomicU32,
    state: Mutex<State>,
    arrival: Condvar,
}

#[derive(Default)]
struct State {
    /// There is one only while there are feeds.
    ring: Option<Buffer>,
    /// Where in the ring the next byte goes.
    next: usize,
    /// The offsets that the ring holds.
    start: u64,
    end: u64,
    feeds: u64,
    has_sleeper: bool,
    overruns: u64,
}

fn size_for(config: &Config) -> usize {
    let limit = if config.maxmemory == 0 { usize::MAX } else { config.maxmemory };
    match config.backlog_size {
        0 => (limit / 16).clamp(SMALLEST, LARGEST),
        size => size.clamp(SMALLEST, (limit / 4).max(SMALLEST)),
    }
}

impl Backlog {
    #[inline]
    pub(super) fn is_in_use(&self) -> bool {
        self.is_in_use.load(Relaxed)
    }

    pub(super) fn is_sending_a_snapshot(&self) -> bool {
        self.copying.load(Acquire) > 0
    }

    #[inline]
    pub(super) fn append(&self, pieces: &[&[u8]]) {
        let state = &mut *unpoisoned(self.state.lock());
        let Some(ring) = &mut state.ring else { return };
        ring.prefetch_after(state.next);
        for piece in pieces {
            let kept = &piece[piece.len().saturating_sub(ring.len())..];
            let (first, wrapped) = kept.split_at(kept.len().min(ring.len() - state.next));
            ring[state.next..][..first.len()].copy_from_slice(first);
            state.next += first.len();
            if state.next == ring.len() {
                ring[..wrapped.len()].copy_from_slice(wrapped);
                state.next = wrapped.len();
            }
            state.end += piece.len() as u64;
        }
        state.start = state.start.max(state.end.saturating_sub(ring.len() as u64));
        if std::mem::take(&mut state.has_sleeper) {
            self.arrival.notify_all();
        }
    }

    /// A smaller ring takes effect at once, because the limit depends on it; a larger one when the next feed begins.
    pub(super) fn adopt(&self, config: &Config) {
        let (state, size) = (&mut *unpoisoned(self.state.lock()), size_for(config));
        if let Some(ring) = state.ring.as_mut().filter(|ring| ring.len() > size.next_multiple_of(SMALLEST)) {
            ring.truncate(size);
            (state.next, state.start) = (0, state.end);
        }
    }

    pub(super) fn add_to(&self, stats: &mut JournalStats) {
        let state = unpoisoned(self.state.lock());
        stats.connected_replicas = state.feeds;
        stats.primary_offset = state.end;
        stats.backlog_size = state.ring.as_ref().map_or(0, |ring| ring.len() as u64);
        stats.backlog_overruns = state.overruns;
    }

    /// Begins to keep records for one more feed. Every change that this does not see is in the index by now.
    pub(crate) fn subscribe(&self, engine: &Arc<Engine>) -> Result<Cursor<'_>> {
        let size = size_for(&engine.config());
        self.copying.fetch_add(1, Relaxed);
        let mut cursor = Cursor { backlog: self, offset: 0, is_copying: true };
        let mut state = unpoisoned(self.state.lock());
        state.feeds += 1;
        if state.ring.as_ref().is_none_or(|ring| ring.len() < size) {
            // Making room evicts, and evictions are appended.
            drop(state);
            let ring = Buffer::with_capacity(Some(engine), size)?;
            state = unpoisoned(self.state.lock());
            state.replace_ring(ring.filled());
        }
        self.is_in_use.store(true, Relaxed);
        drop(state);
        // Every write after this one sees both flags.
        engine.with_writers_stopped(|| ());
        cursor.offset = cursor.end();
        Ok(cursor)
    }
}

impl State {
    /// Moves to a larger ring, and keeps the contents for the feeds that are under way.
    fn replace_ring(&mut self, mut larger: Buffer) {
        if self.ring.as_ref().is_none_or(|ring| ring.len() < larger.len()) {
            let len = (self.end - self.start) as usize;
            self.copy(self.start, &mut larger[..len]);
            (self.ring, self.next) = (Some(larger), len);
        }
    }

    fn copy(&self, offset: u64, out: &mut [u8]) {
        let Some(ring) = &self.ring else { return };
        let from = (self.next + ring.len() - (self.end - offset) as usize) % ring.len();
        let (first, wrapped) = out.split_at_mut(out.len().min(ring.len() - from));
        first.copy_from_slice(&ring[from..][..first.len()]);
        wrapped.copy_from_slice(&ring[..wrapped.len()]);
    }
}

/// One feed's place in the backlog.
pub(crate) struct Cursor<'b> {
    backlog: &'b Backlog,
    pub(crate) offset: u64,
    is_copying: bool,
}

impl Cursor<'_> {
    pub(crate) fn note_snapshot_sent(&mut self) {
        self.backlog.copying.fetch_sub(std::mem::take(&mut self.is_copying).into(), Release);
    }

    /// The offset after the latest record.
    pub(crate) fn end(&self) -> u64 {
        unpoisoned(self.backlog.state.lock()).end
    }

    /// Copies the next bytes to `out`, and returns how many; `None` if they have been overwritten.
    pub(crate) fn peek(&self, out: &mut [u8]) -> Option<usize> {
        let state = unpoisoned(self.backlog.state.lock());
        let len = (state.end - self.offset).min(out.len() as u64) as usize;
        (self.offset >= state.start).then(|| state.copy(self.offset, &mut out[..len])).map(|()| len)
    }

    /// Waits for a record, for at most `timeout`. It costs the writer of that record a system call.
    pub(crate) fn sleep(&self, timeout: Duration) {
        let mut state = unpoisoned(self.backlog.state.lock());
        if state.end == self.offset {
            state.has_sleeper = true;
            drop(unpoisoned(self.backlog.arrival.wait_timeout(state, timeout)));
        }
    }

    pub(crate) fn count_overrun(&self) {
        unpoisoned(self.backlog.state.lock()).overruns += 1;
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        self.note_snapshot_sent();
        let mut state = unpoisoned(self.backlog.state.lock());
        state.feeds -= 1;
        if state.feeds == 0 {
            self.backlog.is_in_use.store(false, Relaxed);
            (state.next, state.start) = (0, state.end);
            let ring = state.ring.take();
            drop(state);
            drop(ring);
        }
    }
}
