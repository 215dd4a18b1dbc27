//! The private state that a writer borrows for the length of a call.
//!
//! A thread prefers the lane of its own number, so in the usual case a lane is
//! as good as thread-local. But there are only a few for each processor, so a
//! thousand threads cost no more memory than eight, and maintenance can take
//! back what an idle thread left behind.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::change::Notice;
use super::{Budget, Engine};
use crate::error::{Error, Result};
use crate::evict::{Hand, Learner, Pulse};
use crate::fallible::Arc;
use crate::heap::{Account, Allocator, Charge, Credit, Ledger};
use crate::index::Retired;
use crate::os::lock::{Guard, Lock, retry};
use crate::os::{system, thread};

/// Below this share of the limit a lane's state would crowd out entries.
const LIMIT_PER_LANE: usize = 256 << 10;

/// What lanes count. The first four go up and down, and only their sums over all lanes mean anything.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Keys,
    Expires,
    /// Headers, keys and values in the index, flushed ones included.
    EntryBytes,
    /// The same in jemalloc's sizes.
    BlockBytes,
    Writes,
    Deletes,
    RejectedWrites,
    Hits,
    Misses,
    Expired,
    ExpiredActively,
    Evicted,
    Moved,
    MovedBytes,
}

const COUNTS: usize = Count::MovedBytes as usize + 1;

#[derive(Default)]
#[repr(align(128))]
pub(super) struct Lane {
    pub(super) state: Lock<LaneState>,
    /// Written only under `state`'s lock, and read without it.
    counts: [AtomicU64; COUNTS],
}

impl Lane {
    #[inline]
    pub(super) fn add(&self, count: Count, amount: isize) {
        let counter = &self.counts[count as usize];
        counter.store(counter.load(Relaxed).wrapping_add_signed(amount as i64), Relaxed);
    }

    pub(super) fn reset(&self, count: Count) {
        self.counts[count as usize].store(0, Relaxed);
    }
}

#[derive(Default)]
pub(super) struct LaneState {
    pub(super) is_prepared: bool,
    /// Whether the changes being made are parts of one that is recorded whole.
    pub(super) is_renaming: bool,
    /// Commands until the next look at the chores.
    pub(super) until_chores: i8,
    /// If this lane's writes have lately had to evict for their bytes: above how many the cache is still full.
    pub(super) full_above: Option<NonZero<usize>>,
    pub(super) allocator: Allocator,
    pub(super) key_credit: Credit,
    pub(super) retired: Retired,
    /// Bytes among the retired that callers' guards held at the last look.
    pub(super) guarded_bytes: usize,
    /// Removals that the listener has yet to hear of.
    pub(super) notices: Vec<Notice>,
    /// Removals that `notices` could not grow for.
    pub(super) lost_notices: usize,
    pub(super) pulse: Pulse,
    pub(super) learner: Learner,
    pub(super) hand: Hand,
    /// Where this lane's searches for dead keys go on from.
    pub(super) timer_cursor: usize,
    /// The last pass of compaction that this lane has given up its spare blocks for.
    pub(super) last_pass: u64,
}

impl LaneState {
    /// Takes up the settings. What the lane keeps for later is sized to the limit.
    pub(super) fn fit(&mut self, Engine { budget, tracker, .. }: &Engine) {
        self.hand.tune(tracker);
        self.allocator.hoard = (budget.limit() / 1024).clamp(2 << 10, 64 << 10);
        self.retired.set_max_bytes(self.allocator.hoard / 4);
    }
}

pub(crate) struct Lanes {
    lanes: Vec<Lane>,
    /// One less than the number in use, which is a power of two.
    mask: AtomicUsize,
    charge: Charge,
}

impl Lanes {
    /// Also charges `engine_bytes`, the fixed cost of the rest of the cache.
    pub(super) fn new(ledger: &Arc<Ledger>, engine_bytes: usize) -> Result<Self> {
        let count = (2 * system::processors()).next_power_of_two().clamp(8, 128);
        let mut lanes = Vec::new();
        lanes.try_reserve_exact(count).map_err(|_| Error::AllocationFailed("the writers' state"))?;
        lanes.resize_with(count, Lane::default);
        let charge = Charge::new(ledger, Account::Buffers);
        charge.add(engine_bytes + size_of_val(&*lanes));
        Ok(Self { lanes, mask: AtomicUsize::new(0), charge })
    }

    pub(super) fn fit(&self, budget: &Budget) {
        let wanted = (budget.limit() / LIMIT_PER_LANE).clamp(2, self.lanes.len());
        self.mask.store((1 << wanted.ilog2()) - 1, Relaxed);
    }

    pub(super) fn all(&self) -> &[Lane] {
        &self.lanes
    }

    pub(super) fn try_take(&self) -> Option<(&Lane, Guard<'_, LaneState>)> {
        let (own, mask) = (thread::number().unwrap_or(0), self.mask.load(Relaxed));
        (0..mask + 1).find_map(|step| {
            let lane = &self.lanes[(own + step) & mask];
            Some((lane, lane.state.try_lock()?))
        })
    }

    #[inline(always)]
    pub(super) fn take(&self) -> (&Lane, Guard<'_, LaneState>) {
        let own = &self.lanes[thread::number().unwrap_or(0) & self.mask.load(Relaxed)];
        own.state.try_lock().map_or_else(|| self.wait_for_any(), |state| (own, state))
    }

    #[cold]
    fn wait_for_any(&self) -> (&Lane, Guard<'_, LaneState>) {
        retry(|| self.try_take())
    }

    /// Allocates a lane's buffers, at its first use.
    #[cold]
    pub(super) fn prepare(&self, state: &mut LaneState) -> bool {
        let mut prepare = || Some(state.retired.prepare()? + state.learner.prepare()?);
        state.is_prepared = prepare().map(|bytes| self.charge.add(bytes)).is_some();
        state.is_prepared
    }

    /// Lanes are read one after another, so a sum that can fall may be slightly off; never below zero.
    pub(crate) fn sum(&self, count: Count) -> u64 {
        let sum =
            self.lanes.iter().fold(0_u64, |sum, lane| sum.wrapping_add(lane.counts[count as usize].load(Relaxed)));
        sum.cast_signed().max(0).cast_unsigned()
    }

    /// Bytes of removed entries that callers' guards keep.
    pub(crate) fn guarded_bytes(&self) -> usize {
        self.lanes.iter().filter_map(|lane| Some(lane.state.try_lock()?.guarded_bytes)).sum()
    }
}
