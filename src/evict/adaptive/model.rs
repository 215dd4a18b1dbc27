//! What the adaptive policy has learned: hit rates by class and age, and the ranks that follow.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::TICKS_PER_TURNOVER;
use super::field::{Age, Class};
use crate::os::cpu::Padded;
use crate::os::lock::Lock;

const CELLS: usize = Class::COUNT * Age::COUNT;
/// The prior weighs as much as this many hits.
const PRIOR_HITS: f32 = 4.0;
/// An entry is judged by the best of keeping it for 1 to this many more ages.
const HORIZON: usize = 10;
/// Evidence fades by 1/e while the cache turns over this many times.
const MEMORY_TURNOVERS: f32 = 64.0;

#[inline]
fn cell(class: Class, age: Age) -> usize {
    class.0 * Age::COUNT + age.0
}

#[derive(Clone, Copy, Default)]
struct Counts {
    hits: u32,
    unmarked: u32,
}

/// One hand's observations since it last shared them.
#[derive(Default)]
pub(super) struct Tally {
    cells: Vec<Counts>,
    evictions: usize,
}

impl Tally {
    pub(super) fn prepare(&mut self) -> Option<usize> {
        self.cells.try_reserve_exact(CELLS).ok()?;
        self.cells.resize(CELLS, Counts::default());
        Some(CELLS * size_of::<Counts>())
    }

    #[inline]
    pub(super) fn count_hit(&mut self, class: Class, age: Age) {
        let hits = &mut self.cells[cell(class, age)].hits;
        *hits = hits.wrapping_add(1);
    }

    #[inline]
    pub(super) fn count_exposure(&mut self, class: Class, age: Age) {
        let unmarked = &mut self.cells[cell(class, age)].unmarked;
        *unmarked = unmarked.wrapping_add(1);
    }
}

struct Evidence {
    hits: [f32; CELLS],
    /// Ticks that entries have spent without a hit.
    exposure: [f32; CELLS],
    inspected: usize,
}

pub(super) struct Model {
    /// Expected hits for each tick of residence, as `f32` bits.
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

    #[inline]
    pub(super) fn rank(&self, class: Class, age: Age) -> f32 {
        f32::from_bits(self.ranks[cell(class, age)].load(Relaxed))
    }

    #[inline]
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
        let inspected: usize = tally.cells.iter().map(|counts| counts.hits as usize + counts.unmarked as usize).sum();
        // The marks that the first sweep finds were made during the whole filling, and not one sweep's time.
        let first_sweep = keys.saturating_sub(evidence.inspected) as f32 / inspected.max(1) as f32;
        let hit_weight = (1.0 - first_sweep).max(0.0);
        evidence.inspected += inspected;
        let ticks_per_sweep = TICKS_PER_TURNOVER as f32 * evictions / inspected.max(1) as f32;
        let fade = (-evictions / (MEMORY_TURNOVERS * keys.max(1) as f32)).exp();
        for (cell, counts) in tally.cells.iter_mut().map(std::mem::take).enumerate() {
            evidence.hits[cell] = faded(evidence.hits[cell] + counts.hits as f32 * hit_weight, fade);
            evidence.exposure[cell] = faded(evidence.exposure[cell] + counts.unmarked as f32 * ticks_per_sweep, fade);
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
                self.ranks[cell(class, Age(age))].store(best.to_bits(), Relaxed);
            }
        }
    }
}

/// Stops short of subnormal numbers, which are very slow to compute with.
fn faded(value: f32, fade: f32) -> f32 {
    if value < 1e-6 { 0.0 } else { value * fade }
}
