//! The clock behind LRU and LRM; the field is its low 24 bits.
//!
//! Redis's clock ticks once a second, but an in-process cache can turn over
//! within one. This one ticks with the cache's own traffic, and each second too.
//!
//! It would wrap within minutes, so old stamps are raised by a sweep from time
//! to time. If no sweep comes, the clock stops: old keys never look new.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Pulse;
use super::word::FIELD;
use crate::base::error::{Error, Result};
use crate::base::os::lock::Lock;

/// Ticks in as many operations as there are keys: how finely ages can be told apart.
const TICKS_PER_TURNOVER: usize = 256;
/// A sweep is wanted when stamps may be this old, and leaves none older than half of it.
const SWEEP_AGE: u64 = 1 << 23;
/// Threads stamp with a clock that may be slightly ahead of the one that another reads.
const LEEWAY: u64 = 1 << 16;
const MILESTONES: usize = 128;

pub(super) struct LruClock {
    tick: AtomicU64,
    /// No stamp is older than this.
    floor: AtomicU64,
    /// The tick at the last change of scheme: the stamp of entries that have none.
    origin: AtomicU64,
    operations_per_tick: AtomicU64,
    next_second: AtomicU64,
    /// The first tick of some past seconds, thinner with age. Gives idle times in seconds.
    milestones: Lock<Vec<(u64, u64)>>,
}

impl LruClock {
    pub(super) fn new() -> Result<Self> {
        let mut milestones = Vec::new();
        milestones.try_reserve_exact(MILESTONES).map_err(|_| Error::AllocationFailed("the LRU clock"))?;
        let [tick, floor, origin, operations_per_tick, next_second] = Default::default();
        Ok(Self { tick, floor, origin, operations_per_tick, next_second, milestones: Lock::new(milestones) })
    }

    pub(super) fn fit(&self, keys: usize) {
        let operations = (keys / TICKS_PER_TURNOVER) as u64;
        if self.operations_per_tick.load(Relaxed) != operations {
            self.operations_per_tick.store(operations, Relaxed);
        }
    }

    pub(super) fn restart(&self, now_ms: u64) {
        self.start_second(now_ms / 1000);
        self.origin.store(self.tick.load(Relaxed), Relaxed);
        self.advance();
    }

    /// Counts one operation, and returns its stamp.
    #[inline]
    pub(super) fn stamp(&self, pulse: &Pulse, now_ms: u64) -> u32 {
        if now_ms / 1000 >= self.next_second.load(Relaxed) {
            self.start_second(now_ms / 1000);
        } else if pulse.count_to(self.operations_per_tick.load(Relaxed)) {
            self.advance();
        }
        self.tick.load(Relaxed) as u32 & FIELD
    }

    fn advance(&self) {
        if self.tick.load(Relaxed).saturating_sub(self.floor.load(Relaxed)) < u64::from(FIELD) - 2 * LEEWAY {
            self.tick.fetch_add(1, Relaxed);
        }
    }

    #[cold]
    fn start_second(&self, second: u64) {
        let Some(mut milestones) = self.milestones.try_lock() else { return };
        if self.next_second.fetch_max(second + 1, Relaxed) > second {
            return;
        }
        self.advance();
        if milestones.len() == MILESTONES {
            let error_without =
                |at: usize| (milestones[at + 1].1 - milestones[at - 1].1) * 1024 / (second - milestones[at].1);
            let least_missed = (1..MILESTONES - 1).min_by_key(|&at| error_without(at)).unwrap_or(1);
            milestones.remove(least_missed);
        }
        milestones.push((self.tick.load(Relaxed), second));
    }

    /// The whole tick that a stamp stands for.
    #[inline]
    pub(super) fn tick_of(&self, stamp: Option<u32>) -> u64 {
        let Some(stamp) = stamp else { return self.origin.load(Relaxed) };
        let ahead = self.tick.load(Relaxed) + LEEWAY;
        ahead.saturating_sub(u64::from((ahead as u32).wrapping_sub(stamp) & FIELD))
    }

    pub(super) fn idle_seconds(&self, stamp: Option<u32>, now_ms: u64) -> u64 {
        let (tick, milestones) = (self.tick_of(stamp), self.milestones.lock());
        let milestone = milestones.iter().rfind(|&&(first, _)| first <= tick).or(milestones.first());
        milestone.map_or(0, |&(_, second)| (now_ms / 1000).saturating_sub(second))
    }

    /// The tick to raise older stamps to, when it is time for a sweep.
    #[inline]
    pub(super) fn wanted_floor(&self) -> Option<u64> {
        let tick = self.tick.load(Relaxed);
        (tick.saturating_sub(self.floor.load(Relaxed)) > SWEEP_AGE).then(|| tick - SWEEP_AGE / 2)
    }

    pub(super) fn set_floor(&self, floor: u64) {
        self.floor.store(floor, Relaxed);
    }
}
