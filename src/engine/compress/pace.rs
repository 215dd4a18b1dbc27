//! Bounding the work. Compressing a value costs as much as twenty writes, so it has to be earned.
//!
//! The [`Pace`] keeps a flood of writes from stalling on it: they evict instead. A writer's [`Patience`] keeps it
//! from searching among values that do not compress.

use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::base::os::lock::Lock;
use crate::engine::{Count, Engine};

/// Bytes that time earns. They take about a quarter of a processor.
const BYTES_PER_MS: usize = 32 << 10;
/// Values that each hit earns: a cache that is being read is worth keeping dense.
const VALUES_PER_HIT: usize = 2;
/// The most that can be saved up, in multiples of the limit: enough to fill an empty cache at full speed.
const BURST: usize = 4;

#[derive(Default)]
pub(super) struct Pace {
    /// Bytes that may be compressed.
    balance: AtomicIsize,
    /// The time and the count of hits that have been paid for.
    paid_until: Lock<Option<(u64, u64)>>,
}

impl Pace {
    pub(super) fn spend(&self, bytes: usize) {
        self.balance.fetch_sub(bytes as isize, Relaxed);
    }

    /// Whether anything is left, after adding what has been earned. Values have about `mean_len` bytes.
    pub(super) fn allows(&self, engine: &Engine, mean_len: usize) -> bool {
        if self.balance.load(Relaxed) <= 0
            && let Some(mut paid_until) = self.paid_until.try_lock()
        {
            let (now, hits) = (engine.time.rough(), engine.count(Count::Hits));
            let earned = paid_until.replace((now, hits)).map_or(usize::MAX, |(then, earlier_hits)| {
                let by_time = now.saturating_sub(then) as usize * BYTES_PER_MS;
                by_time.saturating_add(
                    (hits.saturating_sub(earlier_hits) as usize).saturating_mul(VALUES_PER_HIT * mean_len),
                )
            });
            // What was done without asking, to spare a write from being refused, is not owed.
            self.balance.store(earned.min(BURST * engine.budget.limit()) as isize, Relaxed);
        }
        self.balance.load(Relaxed) > 0
    }
}

/// What one step of the hand has come to.
#[derive(Clone, Copy, Default)]
pub(super) struct Yield {
    pub(super) buckets: usize,
    /// Entries that were flagged, and may be cold at the next lap.
    pub(super) flagged: usize,
    pub(super) compressed: usize,
    pub(super) failed: usize,
    /// Bytes.
    pub(super) gained: usize,
}

/// Whether one writer's searches pay. Their cost is counted in buckets.
#[derive(Default)]
pub(crate) struct Patience {
    debt: usize,
    /// Rests since the debt was last paid off.
    rests: u32,
    /// The writer's count of writes at which it may search again.
    rests_until: u64,
}

impl Patience {
    /// What compressing an entry is worth, and so how rare cold ones may be: one in about a hundred.
    const WORTH: usize = 12;
    const WORTH_OF_FLAGGING: usize = 2;
    const COST_OF_FAILURE: usize = 8;
    const MOST_DEBT: usize = 96;
    const SHORTEST_REST: usize = 16;
    const LONGEST_REST: usize = 16 << 10;

    /// `writes` is the writer's count, here and below.
    #[inline]
    pub(super) fn is_resting(&self, writes: u64) -> bool {
        writes < self.rests_until
    }

    pub(super) fn pause(&mut self, writes: u64) {
        self.rests_until = writes + Self::SHORTEST_REST as u64;
    }

    /// Each rest in a row is twice as long, but ends before an eighth of the `keys` have been replaced.
    pub(super) fn note(&mut self, step: Yield, writes: u64, keys: usize) {
        let cost = step.buckets + Self::COST_OF_FAILURE * step.failed;
        let worth = Self::WORTH * step.compressed + Self::WORTH_OF_FLAGGING * step.flagged;
        self.debt = (self.debt + cost).saturating_sub(worth);
        if self.debt == 0 {
            self.rests = 0;
        } else if self.debt > Self::MOST_DEBT {
            let longest = (keys / 8).clamp(Self::SHORTEST_REST, Self::LONGEST_REST);
            self.rests_until = writes + (Self::SHORTEST_REST << self.rests.min(16)).min(longest) as u64;
            (self.debt, self.rests) = (Self::MOST_DEBT * 3 / 4, self.rests + 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rests_double_while_searches_fail_and_start_again_once_they_pay() {
        let (mut patience, barren) = (Patience::default(), Yield { buckets: 32, ..Yield::default() });
        let rest_after = |patience: &mut Patience, step| {
            patience.note(step, 0, 1000);
            std::mem::take(&mut patience.rests_until)
        };
        assert_eq!([barren; 8].map(|step| rest_after(&mut patience, step)), [0, 0, 0, 16, 32, 64, 125, 125]);
        assert_eq!(rest_after(&mut patience, Yield { buckets: 1, compressed: 7, ..barren }), 0);
        assert_eq!([barren; 4].map(|step| rest_after(&mut patience, step)), [0, 0, 0, 16]);
    }
}
