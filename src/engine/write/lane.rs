//! The private state that a writer borrows for the length of a call.
//!
//! A thread prefers the lane of its own number, so in the usual case a lane is
//! as good as thread-local. But there are only a few for each processor, so a
//! thousand threads cost no more memory than eight, and what an idle thread
//! left behind can be taken back. One further lane belongs to whoever has the turn.

use std::num::NonZero;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::sync::{Mutex, MutexGuard, OnceLock};

use super::listener::Notices;
use super::sizes::{BySize, SizeCounts};
use crate::base::error::{Error, Result};
use crate::base::fallible::{Arc, try_box};
use crate::base::os::fair_lock::FairLock;
use crate::base::os::lock::{Backoff, Guard, Lock, retry, unpoisoned};
use crate::base::os::{system, thread};
use crate::engine::compress::Patience;
use crate::engine::evict::{Hand, Learner, Pulse};
use crate::engine::heap::{Account, Allocator, Charge, Credit, Cursor, Ledger};
use crate::engine::index::Retired;
use crate::engine::{Budget, Engine};

/// Below this share of the limit a lane's state would crowd out entries.
const LIMIT_PER_LANE: usize = 512 << 10;
/// With fewer segments than this for each lane, their cursors would be in each other's way.
const SEGMENTS_PER_LANE: usize = 4;
/// Times to look for a free lane before sleeping in the queue for one.
const LOOKS_BEFORE_QUEUEING: usize = 4;

/// What lanes count. The first two go up and down, and only their sums over all lanes mean anything.
#[derive(Clone, Copy)]
pub(crate) enum Count {
    Keys,
    Expires,
    Writes,
    Deletes,
    Restored,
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

#[repr(align(128))]
pub(in crate::engine) struct Lane {
    pub(super) state: Lock<LaneState>,
    /// These two are written only under `state`'s lock, and read without it.
    counts: [AtomicU64; COUNTS],
    pub(super) sizes: SizeCounts,
}

impl Lane {
    #[inline]
    pub(in crate::engine) fn add(&self, count: Count, amount: isize) {
        let counter = &self.counts[count as usize];
        counter.store(counter.load(Relaxed).wrapping_add_signed(amount as i64), Relaxed);
    }

    #[inline]
    pub(in crate::engine) fn get(&self, count: Count) -> u64 {
        self.counts[count as usize].load(Relaxed)
    }

    pub(super) fn reset(&self, count: Count) {
        self.counts[count as usize].store(0, Relaxed);
    }

    /// A number that changes whenever the lane stores, removes or moves an entry.
    pub(in crate::engine) fn activity(&self) -> u64 {
        let counts = [Count::Writes, Count::Deletes, Count::Restored, Count::Expired, Count::Evicted, Count::Moved];
        counts.into_iter().map(|count| self.get(count)).sum()
    }
}

pub(in crate::engine) struct LaneState {
    pub(in crate::engine) is_for_turns: bool,
    /// Whether the change being made comes from a snapshot or the cache's own log.
    pub(super) is_restoring: bool,
    /// Falls with each command, and with its bytes. Below zero, the housekeeping is due.
    pub(super) until_housekeeping: isize,
    /// The same for a survey of the heap, in rounds of housekeeping.
    pub(super) until_survey: u32,
    /// If this lane's writes have lately had to evict for their bytes: above how many the cache is still full.
    pub(in crate::engine) full_above: Option<NonZero<usize>>,
    pub(in crate::engine) allocator: Allocator,
    /// The sweep moves survivors up to this size out of its way. It rises when no hole fits, and then fades.
    pub(in crate::engine) longest_to_move: usize,
    /// Where this lane's writes make long holes, by moving entries.
    pub(in crate::engine) clearing: Option<Cursor>,
    pub(in crate::engine) key_credit: Credit,
    pub(in crate::engine) retired: Retired,
    /// Bytes among the retired that callers' guards held at the last look.
    pub(in crate::engine) guarded_bytes: usize,
    pub(in crate::engine) notices: Notices,
    pub(in crate::engine) pulse: Pulse,
    pub(in crate::engine) learner: Learner,
    pub(in crate::engine) hand: Hand,
    pub(in crate::engine) patience: Patience,
    /// Where this lane's searches for dead keys go on from.
    pub(in crate::engine) timer_cursor: usize,
    /// The lane's [`activity`](Lane::activity) when it was last checked for being idle.
    pub(super) last_activity: u64,
}

impl LaneState {
    /// Also says how many bytes its buffers take.
    fn new(is_for_turns: bool) -> Option<(Self, usize)> {
        let (mut retired, mut learner) = (Retired::default(), Learner::default());
        let bytes = retired.prepare()? + learner.prepare()? + Allocator::BYTES;
        let state = Self {
            is_for_turns,
            is_restoring: false,
            until_housekeeping: 0,
            until_survey: 0,
            full_above: None,
            allocator: Allocator::new()?,
            longest_to_move: 0,
            clearing: None,
            key_credit: Credit::default(),
            retired,
            guarded_bytes: 0,
            notices: Notices::default(),
            pulse: Pulse::default(),
            learner,
            hand: Hand::default(),
            patience: Patience::default(),
            timer_cursor: 0,
            last_activity: 0,
        };
        Some((state, bytes))
    }

    /// Takes up the settings. What the lane keeps for later is sized to the limit.
    pub(super) fn fit(&mut self, Engine { budget, tracker, .. }: &Engine) {
        self.hand.tune(tracker);
        self.allocator.allowance = budget.allowance();
        self.retired.set_max_bytes(self.allocator.allowance.credit / 4);
    }
}

/// A lane, held.
pub(super) type HeldLane<'a> = (&'a Lane, Guard<'a, LaneState>);

pub(crate) struct Lanes {
    /// The first is for turns, and is made before any other. Those are made at their first use.
    lanes: Vec<OnceLock<Box<Lane>>>,
    /// One less than the number that commands use, which is a power of two.
    mask: AtomicUsize,
    made: AtomicUsize,
    /// Held to make a lane, and to keep any from being made.
    making: Mutex<()>,
    /// Threads that have found every lane taken. Only the first of them looks for a free one.
    waiting: FairLock<()>,
    charge: Charge,
}

impl Lanes {
    /// Also charges `engine_bytes`, the fixed cost of the rest of the cache.
    pub(in crate::engine) fn new(ledger: &Arc<Ledger>, engine_bytes: usize) -> Result<Self> {
        let count = 1 + (2 * system::processors()).next_power_of_two().clamp(8, 128);
        let mut lanes = Vec::new();
        lanes.try_reserve_exact(count).map_err(|_| Error::AllocationFailed("the writers' state"))?;
        lanes.resize_with(count, OnceLock::new);
        let charge = Charge::new(ledger, Account::Buffers);
        charge.add(engine_bytes + size_of_val(&*lanes));
        let (mask, made, making, waiting) = Default::default();
        Ok(Self { lanes, mask, made, making, waiting, charge })
    }

    pub(in crate::engine) fn fit(&self, budget: &Budget) {
        let share = LIMIT_PER_LANE.max(SEGMENTS_PER_LANE * budget.segment());
        let wanted = (budget.limit() / share).clamp(2, self.lanes.len() - 1);
        self.mask.store((1 << wanted.ilog2()) - 1, Relaxed);
    }

    /// The lanes that have been made.
    pub(in crate::engine) fn all(&self) -> impl Iterator<Item = &Lane> + Clone {
        self.lanes.iter().filter_map(|lane| lane.get().map(|lane| &**lane))
    }

    pub(in crate::engine) fn in_use(&self) -> usize {
        self.made.load(Relaxed)
    }

    /// The lanes for commands from this number on, each with its number.
    pub(super) fn from(&self, first: usize) -> impl Iterator<Item = (usize, &Lane)> {
        self.lanes.iter().enumerate().skip(first.max(1)).filter_map(|(number, lane)| Some((number, &**lane.get()?)))
    }

    pub(super) fn keep_from_being_made(&self) -> MutexGuard<'_, ()> {
        unpoisoned(self.making.lock())
    }

    #[inline(always)]
    fn get_or_make(&self, number: usize, engine: &Engine) -> Option<&Lane> {
        self.lanes[number].get().map(|lane| &**lane).or_else(|| self.make(number, engine))
    }

    #[cold]
    fn make(&self, number: usize, engine: &Engine) -> Option<&Lane> {
        // Were it made when it is first needed, it would take its bytes from a cache that is full already.
        if number > 0 {
            self.get_or_make(0, engine)?;
        }
        let (mut state, bytes) = LaneState::new(number == 0)?;
        let _making = self.keep_from_being_made();
        state.fit(engine);
        let lane = try_box(Lane { state: Lock::new(state), counts: Default::default(), sizes: SizeCounts::default() });
        if self.lanes[number].set(lane.ok()?).is_ok() {
            self.made.fetch_add(1, Relaxed);
            self.charge.add(bytes + size_of::<Lane>());
        }
        self.lanes[number].get().map(|lane| &**lane)
    }

    fn own_number(&self, step: usize) -> usize {
        1 + ((thread::number().unwrap_or(0) + step) & self.mask.load(Relaxed))
    }

    /// A lane that exists and is free.
    pub(super) fn try_take(&self) -> Option<HeldLane<'_>> {
        (0..=self.mask.load(Relaxed)).find_map(|step| {
            let lane = &**self.lanes[self.own_number(step)].get()?;
            Some((lane, lane.state.try_lock()?))
        })
    }

    /// `None` if memory for a lane cannot be had.
    #[inline(always)]
    pub(super) fn take(&self, engine: &Engine) -> Option<HeldLane<'_>> {
        let own = self.get_or_make(self.own_number(0), engine)?;
        own.state.try_lock().map(|state| (own, state)).or_else(|| Some(self.wait_for_any(own)))
    }

    #[cold]
    fn wait_for_any<'a>(&'a self, own: &'a Lane) -> HeldLane<'a> {
        let (mut backoff, look) =
            (Backoff::default(), || own.state.try_lock().map(|state| (own, state)).or_else(|| self.try_take()));
        for _ in 0..LOOKS_BEFORE_QUEUEING {
            if let Some(held) = look() {
                return held;
            }
            backoff.wait();
        }
        // The holders have been descheduled. More threads polling would only keep the processors from them.
        let _first = self.waiting.wait_for_turn();
        retry(look)
    }

    /// For the holder of the turn.
    pub(super) fn take_for_turn(&self, engine: &Engine) -> Option<HeldLane<'_>> {
        self.get_or_make(0, engine).map(|lane| (lane, lane.state.lock()))
    }

    /// Lanes are read one after another, so a sum that can fall may be slightly off; never below zero.
    pub(crate) fn sum(&self, count: Count) -> u64 {
        let sum = self.all().fold(0_u64, |sum, lane| sum.wrapping_add(lane.get(count)));
        sum.cast_signed().max(0).cast_unsigned()
    }

    pub(crate) fn by_size(&self) -> BySize {
        BySize::sum(self.all().map(|lane| &lane.sizes))
    }

    /// Bytes of removed entries that callers' guards keep.
    pub(crate) fn guarded_bytes(&self) -> usize {
        self.all().filter_map(|lane| Some(lane.state.try_lock()?.guarded_bytes)).sum()
    }
}
