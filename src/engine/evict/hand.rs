//! The walk over the index that finds victims for Redis's policies, and for the adaptive one when keys are short.
//!
//! Entries lie in hash order, so consecutive ones are as good as a random
//! sample, and better in one way: none is overlooked for long. The hand scores
//! a bucket at a time into a queue. Each eviction draws its samples from the
//! queue into a [`EvictionPool`], and takes the best that the pool has.

use std::sync::atomic::Ordering::Relaxed;

use super::pool::{Candidate, EvictionPool, SCORE_LIMIT};
use super::route::Route;
use super::{Learner, Pulse, Tracker};
use crate::Policy;
use crate::base::clock::{Deadline, Timebase};
use crate::engine::entry::Entry;
use crate::engine::expiry::Timers;
use crate::engine::index::{Chain, Index};

/// The score of an entry that was looked at, and is not to be evicted.
pub(super) const SPARED: u64 = SCORE_LIMIT;

/// A bucket with more entries, which only colliding keys make, overwrites its first ones.
const QUEUE: usize = 64;

/// The adaptive policy samples only when its sweep or its search finds nothing, and then this many entries.
const ADAPTIVE_SAMPLES: u8 = 16;

/// When keys are short and none of this many is below the adaptive policy's bar, the poorest of them goes.
const ADAPTIVE_SEARCH: usize = 64;

/// What a hand moves over.
#[derive(Clone, Copy)]
pub(crate) struct Terrain<'a> {
    pub(crate) index: &'a Index,
    pub(crate) timers: &'a Timers,
    pub(crate) tracker: &'a Tracker,
    pub(crate) time: &'a Timebase,
}

/// Scored entries that have not counted as samples yet.
struct Samples {
    ring: [Candidate; QUEUE],
    head: usize,
    tail: usize,
}

impl Default for Samples {
    fn default() -> Self {
        Self { ring: [Candidate::default(); _], head: 0, tail: 0 }
    }
}

impl Samples {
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

    #[inline(always)]
    fn pop(&mut self) -> Candidate {
        self.head += 1;
        self.ring[(self.head - 1) % QUEUE]
    }
}

#[derive(Default)]
pub(crate) struct Hand {
    policy: Policy,
    samples: u8,
    /// The size of the pool. With 0 it lasts for one eviction.
    pool_setting: u8,
    weighs_size: bool,
    route: Route,
    queue: Samples,
    pool: EvictionPool,
}

impl Hand {
    /// Takes up the tracker's settings. If they have changed, it forgets its candidates.
    pub(crate) fn tune(&mut self, tracker: &Tracker) {
        let settings = match tracker.policy() {
            // Its ranks change as it learns, so old candidates are not kept.
            policy @ Policy::AllKeysAdaptive => (policy, ADAPTIVE_SAMPLES, 0),
            policy => (policy, tracker.samples(), tracker.pool_size()),
        };
        if settings != (self.policy, self.samples, self.pool_setting) {
            (self.policy, self.samples, self.pool_setting) = settings;
            self.queue.head = self.queue.tail;
            self.pool.reset(self.pool_setting.into());
        }
    }

    #[inline(always)]
    pub(crate) fn policy(&self) -> Policy {
        self.policy
    }

    /// Starts the search for one victim. `weighs_size` says whether it is bytes that are short, and not keys.
    #[inline(always)]
    pub(crate) fn begin(&mut self, weighs_size: bool) {
        self.weighs_size = weighs_size;
        self.route.set_out();
        if self.pool_setting == 0 {
            self.pool.reset(0);
        }
    }

    /// Draws one eviction's samples, and returns the best candidate. `None` once two sweeps have found no victim.
    #[inline(always)]
    pub(crate) fn choose(&mut self, terrain: Terrain<'_>, pulse: &Pulse) -> Option<Candidate> {
        for _ in 0..self.samples {
            if !self.fill(terrain, pulse) {
                break;
            }
            self.pool.offer(&self.queue.pop());
        }
        self.pool.take_best()
    }

    /// The adaptive policy's victim when it is keys that are short. It learns from each entry on the way.
    pub(crate) fn search(&mut self, terrain: Terrain<'_>, learner: &mut Learner) -> Option<Candidate> {
        let mut poorest: Option<Candidate> = None;
        for _ in 0..ADAPTIVE_SEARCH {
            while self.queue.len() == 0 {
                if self.route.has_made_sweeps(2) {
                    return poorest;
                }
                self.inspect_bucket(terrain, learner);
            }
            let candidate = self.queue.pop();
            if candidate.score == 0 {
                return Some(candidate);
            }
            poorest = poorest.filter(|poorest| poorest.score <= candidate.score).or(Some(candidate));
        }
        poorest
    }

    fn inspect_bucket(&mut self, terrain: Terrain<'_>, learner: &mut Learner) {
        if let Some(chain) = self.route.step(terrain, false).and_then(|bucket| terrain.index.lock_bucket(bucket)) {
            let mut inspector = terrain.tracker.inspector(learner, false);
            self.queue.extend(&chain, |entry| inspector.score(*entry, 1));
        }
        terrain.tracker.learn_if_due(learner);
    }

    /// Every entry that the policy may evict, whatever its score, until two sweeps are over.
    pub(crate) fn next_in_turn(&mut self, terrain: Terrain<'_>, pulse: &Pulse) -> Option<Candidate> {
        self.fill(terrain, pulse).then(|| self.queue.pop())
    }

    /// The next best, when a candidate has turned out to be gone or in use.
    pub(crate) fn runner_up(&mut self) -> Option<Candidate> {
        self.pool.take_best()
    }

    /// Whether `entry`, at the candidate's address, has not been used since it was scored.
    #[inline(always)]
    pub(crate) fn still_stands(&self, candidate: &Candidate, entry: Entry<'_>) -> bool {
        let is_eligible = match self.policy {
            Policy::VolatileTtl => entry.deadline().0 == candidate.score,
            policy => !policy.is_volatile() || entry.deadline().is_set(),
        };
        // When readers keep every entry hot, one of them has to go all the same.
        is_eligible && (entry.access().load(Relaxed) == candidate.word || self.route.has_made_sweeps(1))
    }

    /// Scores buckets until the queue has an entry. False if the search is over before that.
    #[inline(always)]
    fn fill(&mut self, terrain: Terrain<'_>, pulse: &Pulse) -> bool {
        while self.queue.len() == 0 {
            if self.route.has_made_sweeps(2) || !self.advance(terrain, pulse) {
                return false;
            }
        }
        true
    }

    /// Scores the next bucket. False if there is none that the policy may evict from.
    #[inline(never)]
    fn advance(&mut self, terrain: Terrain<'_>, pulse: &Pulse) -> bool {
        let (Terrain { index, timers, tracker, time }, policy) = (terrain, self.policy);
        let Some(bucket) = self.route.step(terrain, policy.is_volatile()) else { return false };
        let Some(chain) = index.lock_bucket(bucket) else { return true };
        // After a whole sweep that spared every entry, none is spared.
        let cap = SPARED - u64::from(self.route.has_made_sweeps(1));
        let (now, mut earliest) = (time.rough(), Deadline::NEVER);
        self.queue.extend(&chain, |entry| {
            earliest = earliest.min(entry.first_deadline());
            (!policy.is_volatile() || entry.deadline().is_set())
                .then(|| tracker.score(policy, entry, self.weighs_size, pulse, now).min(cap))
        });
        if policy.is_volatile() && !earliest.is_set() {
            timers.reset(bucket, earliest, now);
        }
        true
    }
}
