//! The sweep over the index that finds victims.
//!
//! Entries lie in hash order, so consecutive ones are as good as a random
//! sample, and better in one way: none is overlooked for long. The hand scores
//! a bucket at a time into a queue. Each eviction draws its samples from the
//! queue into a [`Pool`], and takes the best that the pool has.

use std::hint::select_unpredictable;
use std::sync::atomic::Ordering::Relaxed;

use super::adaptive::Learner;
use super::pool::{Candidate, Pool, SCORE_LIMIT};
use super::route::Route;
use super::{Pulse, Tracker};
use crate::Policy;
use crate::clock::{Deadline, Timebase};
use crate::entry::{self, Entry};
use crate::expire::Timers;
use crate::index::{Chain, Index};

/// The score of an entry that was looked at, and is not to be evicted.
pub(super) const SPARED: u64 = SCORE_LIMIT;

/// A bucket with more entries, which only colliding keys make, overwrites its first ones.
const QUEUE: usize = 64;

/// The adaptive policy draws entries in threes, and only the best of each goes on. With smaller groups
/// the hand would empty the buckets behind it, and leave those ahead overflowing.
const GROUP: usize = 3;
const MAX_GROUPS: usize = 8;
const ADAPTIVE_POOL: usize = 8;
/// It scores this many entries ahead, so that a victim's key has arrived when it is to be hashed.
const LOOKAHEAD: usize = 6;

/// What a hand moves over.
#[derive(Clone, Copy)]
pub(crate) struct Terrain<'a> {
    pub(crate) index: &'a Index,
    pub(crate) timers: &'a Timers,
    pub(crate) tracker: &'a Tracker,
    pub(crate) time: &'a Timebase,
}

/// Scored entries that have not counted as samples yet.
struct Queue {
    ring: [Candidate; QUEUE],
    head: usize,
    tail: usize,
}

impl Default for Queue {
    fn default() -> Self {
        Self { ring: [Candidate::default(); _], head: 0, tail: 0 }
    }
}

impl Queue {
    #[inline(always)]
    fn len(&self) -> usize {
        self.tail - self.head
    }

    /// Adds the entries of `chain` that `score` gives a score.
    #[inline(always)]
    fn extend(&mut self, chain: &Chain<'_>, mut score: impl FnMut(Entry<'_>) -> Option<u64>) {
        let mut tail = self.tail;
        chain.for_each_by_slot(
            #[inline(always)]
            |slot, entry| {
                if let Some(score) = score(entry) {
                    self.ring[tail % QUEUE] = Candidate::new(score, chain.bucket(), slot, entry);
                    tail += 1;
                }
            },
        );
        (self.head, self.tail) = (self.head.max(tail.saturating_sub(QUEUE)), tail);
    }

    /// Takes out `N` candidates, and returns the best.
    #[inline(always)]
    fn best_of<const N: usize>(&mut self) -> Candidate {
        let group = (0..N).map(|place| &self.ring[(self.head + place) % QUEUE]);
        let best = group.reduce(|best, next| select_unpredictable(next.score < best.score, next, best));
        let best = best.copied().unwrap_or_default();
        self.head += N;
        best
    }
}

#[derive(Default)]
pub(crate) struct Hand {
    policy: Policy,
    samples: u8,
    /// The size of the pool. With 0 it lasts for one eviction.
    pool_setting: u8,
    route: Route,
    queue: Queue,
    pool: Pool,
}

impl Hand {
    /// Takes up the tracker's settings. If they have changed, it forgets its candidates.
    pub(crate) fn tune(&mut self, tracker: &Tracker) {
        let settings = (tracker.policy(), tracker.samples(), tracker.pool_size());
        if settings != (self.policy, self.samples, self.pool_setting) {
            (self.policy, self.samples, self.pool_setting) = settings;
            self.queue.head = self.queue.tail;
            self.pool.reset(if self.is_adaptive() { ADAPTIVE_POOL } else { self.pool_setting.into() });
        }
    }

    #[inline(always)]
    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }

    #[inline(always)]
    fn is_adaptive(&self) -> bool {
        self.policy == Policy::AllKeysAdaptive
    }

    /// Starts the search for one victim.
    #[inline(always)]
    pub(crate) fn begin(&mut self) {
        self.route.set_out();
        if !self.is_adaptive() && self.pool_setting == 0 {
            self.pool.reset(0);
        }
    }

    /// Draws one eviction's samples, and returns the best candidate. `None` once two sweeps have found no victim.
    #[inline(always)]
    pub(crate) fn choose(&mut self, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> Option<Candidate> {
        if !self.is_adaptive() {
            return self.choose_plainly(terrain, learner, pulse);
        }
        let bar = learner.bar.begin_search();
        let mut groups = 0;
        let best = loop {
            if !self.fill(GROUP + LOOKAHEAD, terrain, learner, pulse) {
                break self.best_of_the_rest()?;
            }
            let best = self.queue.best_of::<GROUP>();
            if best.score <= bar {
                break best;
            }
            self.pool.offer(&best);
            groups += 1;
            if let Some(best) = (groups >= MAX_GROUPS).then(|| self.pool.take_best()).flatten() {
                break best;
            }
        };
        learner.bar.end_search(best.score);
        Some(best)
    }

    /// Redis's way: every sample is offered to the pool.
    #[inline(never)]
    fn choose_plainly(&mut self, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> Option<Candidate> {
        for _ in 0..self.samples {
            if !self.fill(1, terrain, learner, pulse) {
                break;
            }
            self.pool.offer(&self.queue.best_of::<1>());
        }
        self.pool.take_best()
    }

    #[cold]
    fn best_of_the_rest(&mut self) -> Option<Candidate> {
        while self.queue.len() > 0 {
            self.pool.offer(&self.queue.best_of::<1>());
        }
        self.pool.take_best()
    }

    /// Every entry that the policy may evict, whatever its score, until two sweeps are over.
    pub(crate) fn next_in_turn(
        &mut self,
        terrain: Terrain<'_>,
        learner: &mut Learner,
        pulse: &Pulse,
    ) -> Option<Candidate> {
        self.fill(1, terrain, learner, pulse).then(|| self.queue.best_of::<1>())
    }

    /// The next best, when a candidate has turned out to be gone or in use.
    pub(crate) fn runner_up(&mut self) -> Option<Candidate> {
        self.pool.take_best()
    }

    /// Whether `entry`, at the candidate's address, has not been used since it was scored.
    #[inline(always)]
    pub(crate) fn still_stands(&self, candidate: &Candidate, entry: Entry<'_>) -> bool {
        let is_eligible = match self.policy {
            Policy::AllKeysAdaptive => true,
            Policy::VolatileTtl => entry.deadline().0 == candidate.score,
            policy => !policy.is_volatile() || entry.deadline().is_set(),
        };
        // When readers keep every entry hot, one of them has to go all the same.
        is_eligible && (entry.access().load(Relaxed) == candidate.word || self.route.has_made_sweeps(1))
    }

    /// Scores buckets until the queue has `len` entries. False if the search is over before that.
    #[inline(always)]
    fn fill(&mut self, len: usize, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> bool {
        while self.queue.len() < len {
            if self.route.has_made_sweeps(2) || !self.advance(terrain, learner, pulse) {
                return false;
            }
        }
        true
    }

    /// Scores the next bucket. False if there is none that the policy may evict from.
    #[inline(never)]
    fn advance(&mut self, terrain: Terrain<'_>, learner: &mut Learner, pulse: &Pulse) -> bool {
        let (Terrain { index, timers, tracker, time }, policy) = (terrain, self.policy);
        let Some(bucket) = self.route.step(terrain, policy.is_volatile()) else { return false };
        let Some(chain) = index.lock_bucket(bucket) else { return true };
        // After a whole sweep that spared every entry, none is spared.
        let cap = SPARED - u64::from(self.route.has_made_sweeps(1));
        if self.is_adaptive() {
            let (bar, mut inspector) = (learner.bar.usual(), tracker.inspector(learner));
            self.queue.extend(
                &chain,
                #[inline(always)]
                |entry| {
                    let score = inspector.inspect(entry).unwrap_or(cap);
                    entry::prefetch_key_if(score <= bar, entry.address());
                    Some(score)
                },
            );
            return true;
        }
        let (now, mut earliest) = (time.rough(), Deadline::NEVER);
        self.queue.extend(&chain, |entry| {
            earliest = earliest.min(entry.deadline());
            (!policy.is_volatile() || entry.deadline().is_set())
                .then(|| tracker.score(policy, entry, pulse, now).min(cap))
        });
        if policy.is_volatile() && !earliest.is_set() {
            timers.reset(bucket, earliest, now);
        }
        true
    }
}
