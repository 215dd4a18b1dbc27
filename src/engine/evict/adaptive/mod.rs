//! `allkeys-adaptive`: learned hit density in 24 bits.
//!
//! Entries fall into classes by how they have been reused so far. For each
//! class and age the cache learns how many hits a unit of space is still likely
//! to earn, and evicts the least promising. The idea is LHD's (Beckmann, Chen
//! and Cidon, NSDI 2018).
//!
//! A hit only leaves a mark with the entry's age. The sweep does the rest as it
//! passes: it counts marks as hits and their absence as exposure, and promotes
//! marked entries. It goes round the heap when bytes are short, and round the
//! index when keys are. A [`Ghost`] of recently evicted keys recognizes returns.
//!
//! An entry that was *stored* unasked, and not *filled* after a miss, is another matter: losing it may
//! log someone out. [`misses`] tells the two apart, [`kinds`] sorts the stored ones, and [`trust`] protects them,
//! unless [`refills`] finds that the host fetches them anew when they are missed.

mod bar;
mod field;
mod ghost;
mod history;
mod kinds;
mod misses;
mod model;
mod refills;
mod tally;
mod trust;

use std::hint::cold_path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use bar::{Bar, Grade};
use field::{Age, Class, Field};
pub(super) use field::{ignores_hit, is_unmarked, later, touched};
use ghost::Ghost;
use kinds::KindSet;
pub(crate) use kinds::Newcomer;
use misses::Misses;
pub(crate) use misses::OwnMisses;
use model::Model;
use tally::{Counts, Tally};

use super::word::Word;
use crate::base::error::Result;
use crate::base::fallible::{Arc, try_box};
use crate::base::os::cpu::Padded;
use crate::engine::Cause;
use crate::engine::entry::{Head, UNSTAMPED};
use crate::engine::heap::{Account, Charge, Ledger};

/// The clock ticks this often while a cache's worth of new entries comes in.
const TICKS_PER_TURNOVER: u64 = 64;
/// Inserted weight is counted in these parts of a tick.
const TICK: u64 = 1 << 40;

/// Removals leave room that takes no eviction to fill, so they slow the clock, but to no less than its speed
/// divided by this. Otherwise short-lived entries would age the others far faster than LRU does.
const MOST_SLOWING: u64 = 8;

/// One stored entry in this many is an explorer, or fewer if that leaves a full cache with [`EXPLORERS`].
const EXPLORER_ONE_IN: usize = 32;
const EXPLORERS: usize = 1024;

/// What one writer gathers before it shares it.
#[derive(Default)]
pub(crate) struct Learner {
    weight: u64,
    /// The weight of entries that were deleted or expired.
    vacated: u64,
    strays: u32,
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
    /// An explorer's hash has none of these bits.
    explorer_mask: AtomicU64,
    ghost: Ghost,
    keys: Padded<AtomicUsize>,
    inserted: Padded<AtomicU64>,
    /// The weight of removed entries that no inserts have made up for yet.
    vacated: Padded<AtomicU64>,
    model: Box<Model>,
    misses: Box<Misses>,
    _charge: Charge,
}

impl Adaptive {
    /// Never inlined, and with the model boxed, so that opening a cache takes little stack.
    #[inline(never)]
    pub(super) fn new(max_keys: usize, ledger: &Arc<Ledger>) -> Result<Self> {
        let [weight_per_byte, weight_per_key, explorer_mask] = Default::default();
        let (ghost, model) = (Ghost::new(max_keys, ledger)?, Model::new()?);
        let _charge = Charge::new(ledger, Account::Buffers);
        _charge.add(Model::BYTES + size_of::<Misses>());
        Ok(Self {
            weight_per_byte,
            weight_per_key,
            explorer_mask,
            ghost,
            keys: Padded::default(),
            inserted: Padded::default(),
            vacated: Padded::default(),
            model,
            misses: try_box(Misses::new())?,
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
        let one_in = (keys / EXPLORERS).max(EXPLORER_ONE_IN).next_power_of_two();
        self.explorer_mask.store((one_in as u64 - 1) << 24, Relaxed);
        self.ghost.fit(if can_evict { keys } else { 0 })
    }

    pub(super) fn untouched_bytes(&self) -> usize {
        self.ghost.untouched_bytes()
    }

    #[inline]
    pub(super) fn prefetch(&self, hash: u64) {
        self.ghost.prefetch(hash);
    }

    #[inline(always)]
    fn weight_of(&self, size: usize) -> u64 {
        (size as u64 * self.weight_per_byte.load(Relaxed)).max(self.weight_per_key.load(Relaxed))
    }

    /// Returns the clock's new reading if this insert made it tick.
    #[inline(always)]
    pub(super) fn count_insert(&self, size: usize, learner: &mut Learner) -> Option<u32> {
        learner.weight += self.weight_of(size);
        if learner.weight < TICK / 4 { None } else { self.advance_clock(std::mem::take(&mut learner.weight)) }
    }

    #[cold]
    fn advance_clock(&self, weight: u64) -> Option<u32> {
        let most = weight - weight / MOST_SLOWING;
        let vacated = self.vacated.fetch_update(Relaxed, Relaxed, |left| (left > 0).then(|| left.saturating_sub(most)));
        let weight = weight - vacated.map_or(0, |vacated| vacated.min(most));
        let before = self.inserted.fetch_add(weight, Relaxed);
        let tick = before.wrapping_add(weight) / TICK;
        (tick != before / TICK).then_some(tick as u32).inspect(|_| self.misses.tick())
    }

    #[inline(always)]
    pub(super) fn note_miss(&self, hash: u64, own: &OwnMisses) {
        self.misses.note(hash, own);
        self.model.departures.note_miss(hash);
    }

    #[inline(always)]
    pub(super) fn new_field(
        &self,
        new: &Newcomer<'_>,
        own: Option<&OwnMisses>,
        learner: &mut Learner,
        clock: u32,
    ) -> u32 {
        if self.misses.take(new.hash, own, &mut learner.strays) {
            self.model.departures.note_fill(new.hash);
            return Field::new(self.ghost.take(new.hash).map_or(Class::NEW, Class::returned), clock).0;
        }
        let kind = self.model.kinds.number_of(new);
        let stored = &mut learner.tally.counts().stored[kind];
        *stored = stored.saturating_add(self.weight_of(new.size));
        if self.model.refillable().has(kind)
            && let Some(level) = self.ghost.take(new.hash)
        {
            return Field::new(Class::returned(level), clock).0;
        }
        Field::new(Class::of_kind(kind)[0], clock).exploring_if(new.hash & self.explorer_mask.load(Relaxed) == 0).0
    }

    #[inline(always)]
    pub(super) fn note_eviction(&self, hash: u64, field: Option<u32>, size: usize) {
        let class = field.map_or(Class::NEW, |field| Field(field).class());
        let needs_trust = class.kind().is_some_and(|kind| {
            let is_refillable = self.model.refillable().has(kind);
            self.model.departures.note_eviction(hash, kind, self.weight_of(size), is_refillable);
            !is_refillable
        });
        // A key that nobody has asked for would not be coming back, and a bulk load would crowd out those that may.
        if !needs_trust || class.level() > 0 {
            self.ghost.push(hash, class.level());
        }
    }

    /// Counts the hit that the sweep will not get to see. Deleting a stored entry, such as a lock, is a use of it.
    #[inline(always)]
    pub(super) fn note_removal(&self, field: u32, clock: u32, size: usize, cause: Cause, learner: &mut Learner) {
        let field = Field(field);
        let deleted_kind = field.class().kind().filter(|_| cause == Cause::Deleted);
        if let Some(kind) = deleted_kind.filter(|_| field.is_explorer()) {
            self.model.departures.note_deletion(kind);
        }
        if let Some(age) = field.hit_age().or_else(|| field.age(clock).filter(|_| deleted_kind.is_some()))
            && (learner.tally.count_last_hit(field.class(), age) || field.is_explorer())
        {
            self.model.learn_last_hits(&mut learner.tally);
        }
        if cause != Cause::Evicted {
            learner.vacated += self.weight_of(size);
            if learner.vacated >= TICK / 4 {
                let weight = std::mem::take(&mut learner.vacated);
                let add = |vacated: u64| Some((vacated + weight).min(TICKS_PER_TURNOVER * TICK));
                let _ = self.vacated.fetch_update(Relaxed, Relaxed, add);
            }
        }
    }

    /// How much an entry deserves to stay, for a caller that is not the sweep, and so teaches nothing.
    pub(super) fn score(&self, field: Option<u32>, clock: u32, size: usize) -> u64 {
        let field = field.map_or(Field::inherited(clock), Field);
        let score = match field.hit_age() {
            Some(age) => {
                Grade::IN_USE.0 + self.model.grade(field.promoted(age, clock, self.model.refillable()), Age(0), size).0
            }
            None => self.model.grade(field, field.age(clock).unwrap_or(Age::OLDEST), size).0,
        };
        score as u64
    }

    #[inline(always)]
    pub(super) fn inspector<'a>(&'a self, current: Word, learner: &'a mut Learner, weighs_size: bool) -> Inspector<'a> {
        let size_mask = if weighs_size { usize::MAX } else { 0 };
        Inspector {
            model: &self.model,
            current,
            size_mask,
            bar: self.model.bar(weighs_size),
            refillable: self.model.refillable(),
            counts: learner.tally.counts(),
        }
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
    bar: Bar,
    refillable: KindSet,
    counts: &'a mut Counts,
}

impl Inspector<'_> {
    /// Whether the entry, whose block has `size`, is among the poorest. One that has been flushed is too.
    #[inline(always)]
    pub(crate) fn is_victim(&mut self, entry: Head<'_>, size: usize) -> bool {
        self.score(entry, size) == Some(0)
    }

    /// 0 for a victim, and otherwise more, the more the entry deserves to stay. `None` for one that is in use.
    #[inline(always)]
    pub(in crate::engine::evict) fn score(&mut self, entry: Head<'_>, size: usize) -> Option<u64> {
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
                return (word.0 != UNSTAMPED).then_some(0);
            }
            rewrite(Field::inherited(clock))
        };
        if let Some(age) = field.hit_age() {
            self.counts.count_hit(field.class(), age, size);
            rewrite(field.promoted(age, clock, self.refillable));
            return None;
        }
        let age = field.age(clock).unwrap_or_else(|| {
            cold_path();
            rewrite(field.rejuvenated(clock));
            Age::OLDEST
        });
        let grade = self.model.grade(field, age, size);
        self.counts.count_exposure(field.class(), age, grade, size);
        Some(if self.bar.evicts(grade, self.counts.inspected) { 0 } else { 1 + grade.0 as u64 })
    }
}
