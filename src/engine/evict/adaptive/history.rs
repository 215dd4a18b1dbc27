//! One class's history of hits by age, and the ranks that follow from it.

use super::field::{Age, Class};
use super::kinds::KindSet;

/// The prior weighs as much as this many hits.
const PRIOR_HITS: f32 = 4.0;
/// A new entry's hits a tick, times its age, until the cache knows better.
const PRIOR_RATE: f32 = 0.06;
/// Each level adds this many times as much.
const PRIOR_PER_LEVEL: f32 = 5.0;
/// So many hits give a rate to within a fifth.
const HITS_REMEMBERED: f32 = 24.0;
/// A stored class gets a prior of one hit once it has had this many.
const HITS_FOR_A_STORED_PRIOR: f32 = 64.0;
/// A filled entry is judged by the best of keeping it for 1 to this many more ages.
const AGES_AHEAD: usize = 14;

#[derive(Clone, Copy)]
pub(super) struct History {
    pub(super) hits: [f32; Age::COUNT],
    /// Ticks that entries have spent without a hit.
    pub(super) exposure: [f32; Age::COUNT],
}

impl History {
    pub(super) const EMPTY: Self = Self { hits: [0.0; _], exposure: [0.0; _] };

    pub(super) fn fade(&mut self, fade: f32) {
        self.hits.iter_mut().chain(&mut self.exposure).for_each(|value| *value = faded(*value, fade));
    }

    /// Forgets the older part of any age's evidence that is more than it needs, so that it can follow a change.
    pub(super) fn trim(&mut self) {
        for (hits, exposure) in self.hits.iter_mut().zip(&mut self.exposure) {
            let kept = (HITS_REMEMBERED / *hits).min(1.0);
            (*hits, *exposure) = (*hits * kept, *exposure * kept);
        }
    }

    /// About how many entries have been seen to reach `age`.
    pub(super) fn entries_at(&self, age: Age) -> f32 {
        self.hits[age.0] + self.exposure[age.0] / age.ticks()
    }

    /// For each age, the hits to expect for each tick of residence.
    pub(super) fn ranks(&self, class: Class, refillable: KindSet) -> [f32; Age::COUNT] {
        // A stored class is protected while it is unknown, so it needs no prior hits until it has had real ones.
        let (prior_hits, ages_ahead) = match class.kind().filter(|&kind| !refillable.has(kind)) {
            None => (PRIOR_HITS, AGES_AHEAD),
            Some(_) => ((self.hits.iter().sum::<f32>() / HITS_FOR_A_STORED_PRIOR).min(1.0), Age::COUNT),
        };
        if prior_hits < 0.01 {
            return [0.0; _];
        }
        // For an entry that enters each age: the chance of a hit in it, and the ticks it will stay.
        let outlook: [(f32, f32); Age::COUNT] = std::array::from_fn(|age| {
            let prior = PRIOR_RATE * (1.0 + PRIOR_PER_LEVEL * class.level() as f32) / (Age(age).start() + 1) as f32;
            let rate = (self.hits[age] + prior_hits) / (self.exposure[age] + prior_hits / prior);
            let chance = -(-rate * Age(age).ticks()).exp_m1();
            (chance, chance / rate)
        });
        std::array::from_fn(|age| {
            let (mut waiting, mut hits, mut ticks, mut best) = (1.0, 0.0, 0.0, 0.0_f32);
            for (chance, stay) in outlook[age..].iter().take(ages_ahead) {
                hits += waiting * chance;
                ticks += waiting * stay;
                waiting = faded(waiting, 1.0 - chance);
                best = best.max(hits / ticks);
            }
            best
        })
    }
}

/// Stops short of subnormal numbers, which are very slow to compute with.
pub(super) fn faded(value: f32, fade: f32) -> f32 {
    if value < 1e-6 { 0.0 } else { value * fade }
}
