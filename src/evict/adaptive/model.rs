//! What the adaptive policy has learned: hit rates by class and age, and the ranks that follow.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::TICKS_PER_TURNOVER;
use super::field::{Age, Class};
use crate::os::cpu::Padded;
use crate::os::lock::Lock;

/// A power of two, so that a cell's number needs no check.
const CELLS: usize = (Class::COUNT * Age::COUNT).next_power_of_two();
/// The prior weighs as much as this many hits.
const PRIOR_HITS: f32 = 4.0;
/// An entry is judged by the best of keeping it for 1 to this many more ages.
const HORIZON: usize = 10;
/// Evidence fades by 1/e while the cache turns over this many times.
const MEMORY_TURNOVERS: f32 = 64.0;

#[inline(always)]
fn cell(class: Class, age: Age) -> usize {
    (class.0 * Age::COUNT + age.0) % CELLS
}

/// What a hand has seen, by cell.
pub(super) struct Counts {
    hits: [u32; CELLS],
    unmarked: [u32; CELLS],
}

impl Counts {
    const NONE: Self = Self { hits: [0; _], unmarked: [0; _] };

    #[inline(always)]
    pub(super) fn count_hit(&mut self, class: Class, age: Age) {
        let hits = &mut self.hits[cell(class, age)];
        *hits = hits.wrapping_add(1);
    }

    #[inline(always)]
    pub(super) fn count_exposure(&mut self, class: Class, age: Age) {
        let unmarked = &mut self.unmarked[cell(class, age)];
        *unmarked = unmarked.wrapping_add(1);
    }
}

/// One hand's observations since it last shared them.
#[derive(Default)]
pub(super) struct Tally {
    /// One, once the lane is in use.
    counts: Vec<Counts>,
    evictions: usize,
}

impl Tally {
    pub(super) fn prepare(&mut self) -> Option<usize> {
        self.counts.clear();
        self.counts.try_reserve_exact(1).ok()?;
        self.counts.push(Counts::NONE);
        Some(size_of::<Counts>())
    }

    #[inline(always)]
    pub(super) fn counts(&mut self) -> &mut Counts {
        &mut self.counts[0]
    }
}

struct Evidence {
    hits: [f32; CELLS],
    /// Ticks that entries have spent without a hit.
    exposure: [f32; CELLS],
    inspected: usize,
}

pub(super) struct Model {
    /// The squares of the hits to expect for each tick of residence, as `f32` bits.
    ranks: [AtomicU32; CELLS],
    evidence: Padded<Lock<Evidence>>,
}

impl Model {
    pub(super) fn new() -> Self {
        let evidence = Evidence { hits: [0.0; _], exposure: [0.0; _], inspected: 0 };
        let model = Self { ranks: [const { AtomicU32::new(0) }; _], evidence: Padded(Lock::new(evidence)) };
        model.rerank(&model.evidence.lock());
        model
    }

    #[inline(always)]
    pub(super) fn squared_rank(&self, class: Class, age: Age) -> f32 {
        f32::from_bits(self.ranks[cell(class, age)].load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn note_eviction(&self, tally: &mut Tally, keys: usize) {
        tally.evictions += 1;
        if tally.evictions >= (keys / 16).clamp(256, 8192) {
            self.learn(tally, keys);
        }
    }

    #[cold]
    fn learn(&self, tally: &mut Tally, keys: usize) {
        let Some(mut evidence) = self.evidence.try_lock() else { return };
        let evictions = std::mem::take(&mut tally.evictions) as f32;
        let Counts { hits, unmarked } = std::mem::replace(tally.counts(), Counts::NONE);
        let inspected: usize = hits.iter().chain(&unmarked).map(|&count| count as usize).sum();
        // The marks that the first sweep finds were made during the whole filling, and not one sweep's time.
        let first_sweep = keys.saturating_sub(evidence.inspected) as f32 / inspected.max(1) as f32;
        let hit_weight = (1.0 - first_sweep).max(0.0);
        evidence.inspected += inspected;
        let ticks_per_sweep = TICKS_PER_TURNOVER as f32 * evictions / inspected.max(1) as f32;
        let fade = (-evictions / (MEMORY_TURNOVERS * keys.max(1) as f32)).exp();
        for cell in 0..CELLS {
            evidence.hits[cell] = faded(evidence.hits[cell] + hits[cell] as f32 * hit_weight, fade);
            evidence.exposure[cell] = faded(evidence.exposure[cell] + unmarked[cell] as f32 * ticks_per_sweep, fade);
        }
        self.rerank(&evidence);
    }

    fn rerank(&self, evidence: &Evidence) {
        for class in (0..Class::COUNT).map(Class) {
            // For an entry that enters each age: the chance of a hit in it, and the ticks it will stay.
            let outlook: [(f32, f32); Age::COUNT] = std::array::from_fn(|age| {
                let (start, end, cell) = (Age(age).start(), Age(age + 1).start(), cell(class, Age(age)));
                let prior = 0.1 * (1 + 8 * class.level()) as f32 / (start + 1) as f32;
                let rate = (evidence.hits[cell] + PRIOR_HITS) / (evidence.exposure[cell] + PRIOR_HITS / prior);
                let chance = -(-rate * (end - start) as f32).exp_m1();
                (chance, chance / rate)
            });
            for age in 0..Age::COUNT {
                let (mut waiting, mut hits, mut ticks, mut best) = (1.0, 0.0, 0.0, 0.0_f32);
                for (chance, stay) in outlook[age..].iter().take(HORIZON) {
                    hits += waiting * chance;
                    ticks += waiting * stay;
                    waiting *= 1.0 - chance;
                    best = best.max(hits / ticks);
                }
                self.ranks[cell(class, Age(age))].store((best * best).to_bits(), Relaxed);
            }
        }
    }
}

/// Stops short of subnormal numbers, which are very slow to compute with.
fn faded(value: f32, fade: f32) -> f32 {
    if value < 1e-6 { 0.0 } else { value * fade }
}
