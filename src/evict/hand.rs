//! The sweep over the index that finds candidates.
//!
//! Entries lie in hash order, so consecutive ones are as good as a random
//! sample, and better in one way: none is overlooked for long. Each writer has
//! a hand, and takes runs of buckets from one shared cursor, so that together
//! they make a single sweep and eviction stays global.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::adaptive::Learner;
use super::pool::{Candidate, Pool, SCORE_LIMIT};
use super::{Policy, Pulse, Tracker};
use crate::clock::{Deadline, Timebase};
use crate::entry::Entry;
use crate::expire::Timers;
use crate::index::Index;

/// Buckets taken from the shared cursor at a time.
const RUN: usize = 32;
/// A bucket's line, overflow line and entries start loading this many buckets before it is scored.
const LINE_LEAD: usize = 8;
const OVERFLOW_LEAD: usize = 6;
const ENTRY_LEAD: usize = 3;
/// Of a bucket with more entries, which only colliding keys make, the rest wait for another sweep.
const SCORED: usize = 48;

/// The score of an entry that was looked at, and is not to be evicted.
pub(super) const SPARED: u64 = SCORE_LIMIT;
const NO_BUCKET: u32 = u32::MAX;

/// Entries to sample for each eviction, and candidates to keep.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Sampling {
    pub(super) fewest: usize,
    pub(super) most: usize,
    pub(super) pool: usize,
}

/// What a hand moves over.
#[derive(Clone, Copy)]
pub(crate) struct Terrain<'a> {
    pub(crate) index: &'a Index,
    pub(crate) timers: &'a Timers,
    pub(crate) tracker: &'a Tracker,
    pub(crate) time: &'a Timebase,
}

#[derive(Default)]
pub(crate) struct Hand {
    policy: Policy,
    sampling: Sampling,
    run: Range<usize>,
    /// The next buckets, as a ring that starts at `turn`.
    upcoming: [u32; LINE_LEAD],
    turn: usize,
    /// The last bucket's entries, of which those from `offered` on have not counted as samples yet.
    scored: Vec<Candidate>,
    offered: usize,
    pool: Pool,
    /// Buckets visited since the last victim, and how often the cursor has come round meanwhile.
    fruitless: usize,
    laps: usize,
    /// Whether the last victim took few samples, so that many of the entries ahead will be victims.
    is_hasty: bool,
}

impl Hand {
    /// Allocates the hand's scratch space, and says how many bytes that took.
    pub(crate) fn prepare(&mut self) -> Option<usize> {
        self.upcoming = [NO_BUCKET; _];
        self.scored.try_reserve_exact(SCORED).ok().map(|()| SCORED * size_of::<Candidate>())
    }

    /// Starts the search for one victim.
    #[inline]
    pub(crate) fn begin(&mut self, policy: Policy, tracker: &Tracker) {
        (self.fruitless, self.laps) = (0, 0);
        let sampling = tracker.sampling(policy);
        if (self.policy, self.sampling) != (policy, sampling) || sampling.pool == 0 {
            self.pool.reset(sampling.pool);
        }
        if self.policy != policy {
            self.offered = self.scored.len();
        }
        (self.policy, self.sampling) = (policy, sampling);
    }

    /// Offers the pool one eviction's worth of samples. False once two sweeps have found no victim.
    #[inline]
    pub(crate) fn sample(&mut self, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> bool {
        let Sampling { fewest, most, .. } = self.sampling;
        let (mut taken, mut lowest) = (0, SPARED);
        while taken < fewest || (taken < most && !learner.is_content_with(lowest)) {
            while self.offered == self.scored.len() {
                if self.has_made_sweeps(2) || !self.advance(terrain, learner, pulse) {
                    return taken > 0;
                }
            }
            let count = (if taken < fewest { fewest } else { most } - taken).min(self.scored.len() - self.offered);
            for candidate in &self.scored[self.offered..][..count] {
                lowest = lowest.min(candidate.score);
                self.pool.offer(candidate);
            }
            (self.offered, taken) = (self.offered + count, taken + count);
        }
        self.is_hasty = taken < most;
        true
    }

    #[inline]
    pub(crate) fn take_best(&mut self) -> Option<Candidate> {
        self.pool.take_best()
    }

    /// Whether `entry`, at the candidate's address, has not been used since it was scored.
    #[inline]
    pub(crate) fn still_stands(&self, candidate: &Candidate, entry: Entry<'_>) -> bool {
        let is_eligible = match self.policy {
            Policy::VolatileTtl => entry.deadline().0 == candidate.score,
            policy => !policy.is_volatile() || entry.deadline().is_set(),
        };
        // When readers keep every entry hot, one of them has to go all the same.
        is_eligible && (entry.access().load(Relaxed) == candidate.word || self.has_made_sweeps(1))
    }

    fn has_made_sweeps(&self, sweeps: usize) -> bool {
        // A lap over few buckets can be over before the first of them has been scored.
        self.laps > sweeps && self.fruitless > sweeps * 4 * LINE_LEAD
    }

    /// Scores the next bucket. False if there is none that the policy may evict from.
    fn advance(&mut self, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> bool {
        let Terrain { index, timers, tracker, time } = terrain;
        let Some(last) = self.next_bucket(terrain) else { return false };
        let bucket = std::mem::replace(&mut self.upcoming[self.turn % LINE_LEAD], last as u32);
        index.prefetch_bucket(last);
        index.prefetch_overflow(self.upcoming[(self.turn + OVERFLOW_LEAD) % LINE_LEAD] as usize);
        let soon = self.upcoming[(self.turn + ENTRY_LEAD) % LINE_LEAD] as usize;
        if self.is_hasty {
            index.prefetch_keys(soon)
        } else {
            index.prefetch_entries(soon)
        }
        self.turn += 1;
        self.fruitless += 1;

        let Some(chain) = index.lock_bucket(bucket as usize) else { return true };
        self.scored.clear();
        self.offered = 0;
        let is_desperate = self.has_made_sweeps(1);
        let mut note = |entry: Entry<'_>, score: u64| {
            if self.scored.len() < SCORED {
                let (score, word) = (score.min(SPARED - u64::from(is_desperate)), entry.access().load(Relaxed));
                self.scored.push(Candidate { score, address: entry.address(), bucket, word });
            }
        };
        if self.policy == Policy::AllKeysAdaptive {
            let mut inspector = tracker.inspector(learner);
            chain.for_each(|entry| note(entry, inspector.inspect(entry)));
            return true;
        }
        let (policy, now) = (self.policy, time.rough());
        let mut earliest = Deadline::NEVER;
        chain.for_each(|entry| {
            earliest = earliest.min(entry.deadline());
            if !policy.is_volatile() || entry.deadline().is_set() {
                note(entry, tracker.score(policy, entry, pulse, now));
            }
        });
        if policy.is_volatile() && !earliest.is_set() {
            timers.reset(bucket as usize, earliest, now);
        }
        true
    }

    #[inline]
    fn next_bucket(&mut self, Terrain { index, timers, tracker, time }: Terrain<'_>) -> Option<usize> {
        let is_volatile = self.policy.is_volatile();
        if let Some(bucket) = self.run.find(|&bucket| !is_volatile || timers.is_armed(bucket)) {
            return Some(bucket);
        }
        let last_end = self.run.end;
        let claim = |cursor: usize| {
            let count = index.bucket_count();
            let start = if cursor < count { cursor } else { 0 };
            let start = if is_volatile { timers.next_armed(start, time.rough())? } else { start };
            self.run = start..(start + RUN).min(count.max(start + 1));
            Some(self.run.end)
        };
        tracker.cursor.fetch_update(Relaxed, Relaxed, claim).ok()?;
        self.laps += usize::from(self.run.start < last_end);
        self.run.next()
    }
}
