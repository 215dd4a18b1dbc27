//! The order in which a hand visits buckets, known far enough ahead to load them.
//!
//! Each writer has a hand, and takes runs of buckets from one shared cursor, so
//! that together they make a single sweep and eviction stays global.
//!
//! ```text
//! visited now    ENTRY_LEAD    OVERFLOW_LEAD    LINE_LEAD
//!      |-------------|--------------|---------------|--> what starts loading
//!                 entries     overflow line     head line
//! ```

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::Terrain;

/// Buckets taken from the shared cursor at a time.
const RUN: usize = 32;
const LINE_LEAD: usize = 8;
const OVERFLOW_LEAD: usize = 5;
const ENTRY_LEAD: usize = 2;
const NO_BUCKET: u32 = u32::MAX;

pub(super) struct Route {
    run: Range<usize>,
    /// The next buckets, as a ring that starts at `turn`.
    upcoming: [u32; LINE_LEAD],
    turn: usize,
    /// The turn of the last victim, and how often the cursor has come round since.
    fruitful_turn: usize,
    laps: usize,
}

impl Default for Route {
    fn default() -> Self {
        Self { run: 0..0, upcoming: [NO_BUCKET; _], turn: 0, fruitful_turn: 0, laps: 0 }
    }
}

impl Route {
    /// Starts counting sweeps anew.
    #[inline(always)]
    pub(super) fn set_out(&mut self) {
        (self.fruitful_turn, self.laps) = (self.turn, 0);
    }

    #[inline(always)]
    pub(super) fn has_made_sweeps(&self, sweeps: usize) -> bool {
        // A lap over few buckets can be over before the first of them has been visited.
        self.laps > sweeps && self.turn - self.fruitful_turn > sweeps * 4 * LINE_LEAD
    }

    /// The bucket to visit now, which may not exist. `None` if only keys with a TTL will do, and there is none.
    #[inline(always)]
    pub(super) fn step(&mut self, terrain: Terrain<'_>, needs_ttl: bool) -> Option<usize> {
        let last = match self.run.find(|&bucket| !needs_ttl || terrain.timers.is_armed(bucket)) {
            Some(bucket) => bucket,
            None => self.start_run(terrain, needs_ttl)?,
        };
        let bucket = std::mem::replace(&mut self.upcoming[self.turn % LINE_LEAD], last as u32);
        terrain.index.prefetch_bucket(last);
        terrain.index.prefetch_overflow(self.upcoming[(self.turn + OVERFLOW_LEAD) % LINE_LEAD] as usize);
        terrain.index.prefetch_entries(self.upcoming[(self.turn + ENTRY_LEAD) % LINE_LEAD] as usize);
        self.turn += 1;
        Some(bucket as usize)
    }

    #[cold]
    fn start_run(&mut self, Terrain { index, timers, tracker, time }: Terrain<'_>, needs_ttl: bool) -> Option<usize> {
        let last_end = self.run.end;
        let claim = |cursor: usize| {
            let count = index.bucket_count();
            let start = if cursor < count { cursor } else { 0 };
            let start = if needs_ttl { timers.next_armed(start, time.rough())? } else { start };
            self.run = start..(start + RUN).min(count.max(start + 1));
            Some(self.run.end)
        };
        tracker.cursor.fetch_update(Relaxed, Relaxed, claim).ok()?;
        self.laps += usize::from(self.run.start < last_end);
        self.run.next()
    }
}
