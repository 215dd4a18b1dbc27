//! `allkeys-adaptive`: learned hit density in 24 bits.
//!
//! Entries fall into classes by how they have been reused so far. For each
//! class and age the cache learns how many hits a unit of space is still likely
//! to earn, and evicts the least promising. The idea is LHD's (Beckmann, Chen
//! and Cidon, NSDI 2018).
//!
//! A hit only leaves a mark with the entry's age. The sweep does the rest as it
//! passes: it counts marks as hits and their absence as exposure, and promotes
//! marked entries. A [`Ghost`] of recently evicted keys recognizes returns.

mod bar;
mod field;
mod ghost;
mod model;

use std::hint::cold_path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bar::Grade;
use field::{Age, Class, Field};
pub(super) use field::{ignores_hit, is_unmarked, later, touched};
use ghost::Ghost;
use model::{Counts, Model, Tally};

use super::word::Word;
use crate::engine::entry::{Head, UNSTAMPED};
use crate::engine::heap::{Account, Charge, Ledger};
use crate::error::Result;
use crate::fallible::{Arc, try_box};
use crate::os::cpu::Padded;

/// An entry that earns fewer hits a tick than this, 2% of one in a turnover, is not worth improving on.
const WORTHLESS_RANK: f32 = 0.0003;

/// The clock ticks this often while a cache's worth of new entries comes in.
const TICKS_PER_TURNOVER: u64 = 64;
/// Inserted weight is counted in these parts of a tick.
const TICK: u64 = 1 << 40;

/// The square root of the size is a compromise between missing few requests and missing few bytes.
/// Squaring the rank instead gives the same order, and positive floats sort as their bits do.
#[inline(always)]
fn score(squared_rank: f32, size: usize) -> u32 {
    if squared_rank < WORTHLESS_RANK * WORTHLESS_RANK { 0 } else { (squared_rank / size as i32 as f32).to_bits() }
}

/// What one writer gathers before it shares it.
#[derive(Default)]
pub(crate) struct Learner {
    weight: u64,
    tally: Tally,
}

impl Learner {
    /// Allocates the tally, and says how many bytes that took.
    pub(crate) fn prepare(&mut self) -> Option<usize> {
        self.tally.prepare()
    }
}

pub(super) struct Adaptive {
    weight_per_byte: AtomicU64,
    weight_per_key: AtomicU64,
    ghost: Ghost,
    keys: Padded<AtomicUsize>,
    inserted: Padded<AtomicU64>,
    model: Box<Model>,
    _charge: Charge,
}

impl Adaptive {
    /// Never inlined, and with the model boxed, so that opening a cache takes little stack.
    #[inline(never)]
    pub(super) fn new(max_keys: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let [weight_per_byte, weight_per_key] = Default::default();
        let (ghost, model) = (Ghost::new(max_keys, ledger)?, try_box(Model::new())?);
        let _charge = Charge::new(ledger, Account::Buffers);
        _charge.add(size_of::<Model>());
        Ok(Self {
            weight_per_byte,
            weight_per_key,
            ghost,
            keys: Padded::default(),
            inserted: Padded::default(),
            model,
            _charge,
        })
    }

    pub(super) fn set_capacity(&self, bytes: Option<usize>, keys: Option<usize>) {
        let share =
            |capacity: Option<usize>| capacity.map_or(0, |capacity| TICKS_PER_TURNOVER * TICK / capacity as u64);
        self.weight_per_byte.store(share(bytes), Relaxed);
        self.weight_per_key.store(share(keys), Relaxed);
    }

    pub(super) fn fit(&self, keys: usize) -> bool {
        let can_evict = self.weight_per_byte.load(Relaxed) > 0 || self.weight_per_key.load(Relaxed) > 0;
        self.keys.store(keys, Relaxed);
        self.ghost.fit(if can_evict { keys } else { 0 })
    }

    pub(super) fn untouched_bytes(&self) -> usize {
        self.ghost.untouched_bytes()
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        self.ghost.prefetch(hash);
    }

    /// Returns the clock's new reading if this insert made it tick.
    #[inline(always)]
    pub(super) fn count_insert(&self, len: usize, learner: &mut Learner) -> Option<u32> {
        learner.weight += (len as u64 * self.weight_per_byte.load(Relaxed)).max(self.weight_per_key.load(Relaxed));
        if learner.weight < TICK / 4 {
            return None;
        }
        let weight = std::mem::take(&mut learner.weight);
        let before = self.inserted.fetch_add(weight, Relaxed);
        let tick = before.wrapping_add(weight) / TICK;
        (tick != before / TICK).then_some(tick as u32)
    }

    #[inline(always)]
    pub(super) fn new_field(&self, hash: u64, clock: u32) -> u32 {
        Field::new(self.ghost.take(hash).map_or(Class::NEW, Class::returned), clock).0
    }

    #[inline(always)]
    pub(super) fn note_eviction(&self, hash: u64, field: Option<u32>) {
        self.ghost.push(hash, field.map_or(0, |field| Field(field).class().level()));
    }

    /// How much an entry deserves to stay, for a caller that is not the sweep, and so teaches nothing.
    pub(super) fn score(&self, field: Option<u32>, clock: u32, size: usize) -> u64 {
        let field = field.map_or(Field::new(Class::NEW, clock), Field);
        let (class, age) = match field.hit_age() {
            Some(age) => (field.class().after_hit_at(age), Age(0)),
            None => (field.class(), field.age(clock).unwrap_or(Age::OLDEST)),
        };
        u64::from(field.hit_age().is_some()) << u32::BITS | u64::from(score(self.model.squared_rank(class, age), size))
    }

    #[inline(always)]
    pub(super) fn inspector<'a>(&'a self, current: Word, learner: &'a mut Learner, weighs_size: bool) -> Inspector<'a> {
        let size_mask = if weighs_size { usize::MAX } else { 0 };
        Inspector { model: &self.model, current, size_mask, bar: self.model.bar(), counts: learner.tally.counts() }
    }

    #[inline(always)]
    pub(super) fn learn_if_due(&self, learner: &mut Learner) {
        if learner.tally.is_due() {
            self.model.learn(&mut learner.tally, self.keys.load(Relaxed), self.inserted.load(Relaxed));
        }
    }
}

/// Judges entries for the sweep, and learns from them.
pub(crate) struct Inspector<'a> {
    model: &'a Model,
    current: Word,
    /// All ones if size matters, and otherwise zero.
    size_mask: usize,
    bar: Grade,
    counts: &'a mut Counts,
}

impl Inspector<'_> {
    /// Whether the entry, whose block has `size`, is among the poorest. One that has been flushed is too.
    #[inline(always)]
    pub(crate) fn is_victim(&mut self, entry: Head<'_>, size: usize) -> bool {
        let (word, clock, size) = (Word(entry.access().load(Relaxed)), self.current.field(), size & self.size_mask | 1);
        let rewrite = |field: Field| {
            entry.access().store(self.current.with_field(field.0).0, Relaxed);
            field
        };
        let field = if word.is_like(self.current) {
            Field(word.field())
        } else {
            cold_path();
            if word.0 == UNSTAMPED || !word.same_epoch(self.current) {
                return word.0 != UNSTAMPED;
            }
            rewrite(Field::new(Class::NEW, clock))
        };
        if let Some(age) = field.hit_age() {
            self.counts.count_hit(field.class(), age, size);
            rewrite(Field::new(field.class().after_hit_at(age), clock));
            return false;
        }
        let age = field.age(clock).unwrap_or_else(|| {
            cold_path();
            rewrite(field.rejuvenated(clock));
            Age::OLDEST
        });
        let grade = Grade::of(score(self.model.squared_rank(field.class(), age), size));
        self.counts.count_exposure(field.class(), age, grade, size);
        grade <= self.bar
    }
}
