//! What the adaptive policy has learned: hit rates by class and age, and the ranks that follow.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::bar::{GRADES, Grade, Histogram};
use super::field::{Age, Class};
use super::{TICK, TICKS_PER_TURNOVER};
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
/// The bar and the pace of the sweep are taken over about this many laps.
const RECENT_LAPS: f32 = 0.4;
/// The pace to suppose until it has been measured.
const FIRST_TICKS_PER_LAP: f32 = 8.0;
/// Bounds on the entries that a writer inspects before it shares what it has seen, which takes 10 µs.
const SHORTEST_PERIOD: usize = 512;
const LONGEST_PERIOD: usize = 32_768;

#[inline(always)]
fn cell(class: Class, age: Age) -> usize {
    (class.0 * Age::COUNT + age.0) % CELLS
}

/// What a sweep has seen.
pub(super) struct Counts {
    hits: [u32; CELLS],
    unmarked: [u32; CELLS],
    /// In units of 8 bytes.
    by_grade: [u32; GRADES],
    inspected: usize,
}

impl Counts {
    const NONE: Self = Self { hits: [0; _], unmarked: [0; _], by_grade: [0; _], inspected: 0 };

    #[inline(always)]
    fn count(&mut self, grade: Grade, size: usize) {
        let seen = &mut self.by_grade[grade.0 % GRADES];
        *seen = seen.saturating_add(size.div_ceil(8) as u32);
        self.inspected += 1;
    }

    #[inline(always)]
    pub(super) fn count_hit(&mut self, class: Class, age: Age, size: usize) {
        let hits = &mut self.hits[cell(class, age)];
        *hits = hits.wrapping_add(1);
        self.count(Grade::IN_USE, size);
    }

    #[inline(always)]
    pub(super) fn count_exposure(&mut self, class: Class, age: Age, grade: Grade, size: usize) {
        let unmarked = &mut self.unmarked[cell(class, age)];
        *unmarked = unmarked.wrapping_add(1);
        self.count(grade, size);
    }
}

/// One writer's observations since it last shared them.
#[derive(Default)]
pub(super) struct Tally {
    /// One, once the lane is in use.
    counts: Vec<Counts>,
    /// The entries to inspect before sharing them.
    period: usize,
}

impl Tally {
    pub(super) fn prepare(&mut self) -> Option<usize> {
        self.counts.try_reserve_exact(1).ok()?;
        self.counts.push(Counts::NONE);
        self.period = SHORTEST_PERIOD;
        Some(size_of::<Counts>())
    }

    #[inline(always)]
    pub(super) fn counts(&mut self) -> &mut Counts {
        &mut self.counts[0]
    }

    #[inline(always)]
    pub(super) fn is_due(&self) -> bool {
        self.counts[0].inspected >= self.period
    }
}

struct Evidence {
    hits: [f32; CELLS],
    /// Ticks that entries have spent without a hit.
    exposure: [f32; CELLS],
    grades: Histogram,
    inspected: usize,
    /// The weight that had been inserted at the last lesson.
    inserted: Option<u64>,
    /// Ticks that have lately passed, and the entries inspected in them.
    recent: (f32, f32),
}

pub(super) struct Model {
    /// The squares of the hits to expect for each tick of residence, as `f32` bits.
    ranks: [AtomicU32; CELLS],
    bar: AtomicU32,
    evidence: Padded<Lock<Evidence>>,
}

impl Model {
    pub(super) fn new() -> Self {
        let (hits, exposure, grades) = ([0.0; _], [0.0; _], Histogram::EMPTY);
        let evidence =
            Padded(Lock::new(Evidence { hits, exposure, grades, inspected: 0, inserted: None, recent: (0.0, 0.0) }));
        let model = Self { ranks: [const { AtomicU32::new(0) }; _], bar: AtomicU32::new(0), evidence };
        model.rerank(&model.evidence.lock());
        model
    }

    #[inline(always)]
    pub(super) fn squared_rank(&self, class: Class, age: Age) -> f32 {
        f32::from_bits(self.ranks[cell(class, age)].load(Relaxed))
    }

    /// The highest grade that is evicted.
    #[inline(always)]
    pub(super) fn bar(&self) -> Grade {
        Grade(self.bar.load(Relaxed) as usize)
    }

    /// Takes in a tally. `inserted` is the weight of all new entries so far.
    #[cold]
    pub(super) fn learn(&self, tally: &mut Tally, keys: usize, inserted: u64) {
        let Some(mut evidence) = self.evidence.try_lock() else { return };
        let (Counts { hits, unmarked, by_grade, inspected }, keys) = (&tally.counts[0], keys.max(1));
        let laps = *inspected as f32 / keys as f32;
        let ticks =
            evidence.inserted.replace(inserted).map(|before| inserted.wrapping_sub(before) as i64 as f32 / TICK as f32);
        let ticks = ticks.unwrap_or(laps * FIRST_TICKS_PER_LAP).max(0.0);
        // Each writer's tally covers another stretch of time, so the pace of the sweep is taken over several.
        let lately = (-laps / RECENT_LAPS).exp();
        evidence.recent = (evidence.recent.0 * lately + ticks, evidence.recent.1 * lately + *inspected as f32);
        let ticks_per_lap = evidence.recent.0 * keys as f32 / evidence.recent.1;
        // The marks that the first lap finds were made during the whole filling, and not one lap's time.
        let hit_weight = (1.0 - keys.saturating_sub(evidence.inspected) as f32 / *inspected as f32).max(0.0);
        let fade = (-ticks / (MEMORY_TURNOVERS * TICKS_PER_TURNOVER as f32)).exp();
        for cell in 0..CELLS {
            evidence.hits[cell] = faded(evidence.hits[cell] + hits[cell] as f32 * hit_weight, fade);
            evidence.exposure[cell] = faded(evidence.exposure[cell] + unmarked[cell] as f32 * ticks_per_lap, fade);
        }
        self.rerank(&evidence);
        self.bar.store(evidence.grades.update(by_grade, lately).0 as u32, Relaxed);
        evidence.inspected += inspected;
        tally.period = (keys / 8).min(evidence.inspected).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
        tally.counts[0] = Counts::NONE;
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
pub(super) fn faded(value: f32, fade: f32) -> f32 {
    if value < 1e-6 { 0.0 } else { value * fade }
}
