//! What the adaptive policy has learned, as a verdict for each class and age.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::bar::{Bar, Grade, Histogram};
use super::field::{Age, Class, Field};
use super::history::History;
use super::kinds::{KINDS, KindSet, Kinds};
use super::refills::{Departures, Refills};
use super::tally::{CELLS, Counts, LONGEST_PERIOD, SHORTEST_PERIOD, Tally, cell};
use super::trust::{Inflow, Trust};
use super::{TICK, TICKS_PER_TURNOVER};
use crate::base::error::Result;
use crate::base::fallible::try_box;
use crate::base::os::cpu::Padded;
use crate::base::os::lock::Lock;

const TURNOVER: f32 = TICKS_PER_TURNOVER as f32;
/// Evidence about filled entries fades by 1/e while the cache turns over this many times.
const MEMORY_TURNOVERS: f32 = 128.0;
/// The same for stored ones.
const STORED_MEMORY_TURNOVERS: f32 = 8.0;
/// The bar and the pace of the sweep are taken over about this many laps.
const RECENT_LAPS: f32 = 0.4;
/// The pace to suppose until it has been measured.
const FIRST_TICKS_PER_LAP: f32 = 8.0;
/// An entry that earns fewer hits a tick than this, 2% of one in a turnover, is not worth improving on.
const WORTHLESS_RANK: f32 = 0.0003;
/// Once protected entries take this share of the cache, they would crowd out even popular filled ones.
const CROWDED_SHARE: f32 = 0.36;
/// So filled entries of this rank, which LRU would most likely keep until their next hit, are then protected too.
const POPULAR_RANK: f32 = 1.0 / 64.0;
/// Among protected entries the oldest go first, but one counts as an age younger for each time its rank has this.
const RANK_PER_AGE: f32 = 0.003;
const MOST_AGES_YOUNGER: usize = 6;

/// `least grade of an explorer 16 | least grade 16 | squared rank 32`, for one class and age.
#[derive(Clone, Copy)]
struct Verdict(u64);

impl Verdict {
    /// `rank` is the hits to expect for each tick of residence.
    fn new(rank: f32, least: Grade, least_of_explorer: Grade) -> Self {
        let squared = if rank < WORTHLESS_RANK { 0.0 } else { rank * rank };
        Self((least_of_explorer.0 as u64) << 48 | (least.0 as u64) << 32 | u64::from(squared.to_bits()))
    }

    /// Dividing the rank by the square root of the size is a compromise between missing few requests and
    /// missing few bytes. Squaring the rank instead gives the same order.
    #[inline(always)]
    fn grade(self, is_explorer: bool, size: usize) -> Grade {
        let least = (self.0 >> (32 + 16 * u32::from(is_explorer))) as u16;
        Grade::of(f32::from_bits(self.0 as u32) / size as i32 as f32).max(Grade(least.into()).for_size(size))
    }
}

struct Evidence {
    histories: [History; Class::COUNT],
    /// For each kind: of its unread entries, and of the others.
    trust: [[Trust; 2]; KINDS],
    inflows: [Inflow; KINDS],
    refills: [Refills; KINDS],
    grades: Histogram,
    /// The share of the cache that is hit in a lap.
    in_use: f32,
    inspected: usize,
    /// The weight that had been inserted at the last lesson.
    inserted: Option<u64>,
    /// Ticks that have lately passed, and the entries inspected in them.
    recent: (f32, f32),
}

impl Evidence {
    #[inline(never)]
    fn new() -> Result<Box<Padded<Lock<Self>>>> {
        try_box(Padded(Lock::new(Self {
            histories: [History::EMPTY; _],
            trust: [[Trust::NEW; _]; _],
            inflows: [Inflow::NEW; _],
            refills: [Refills::NONE; _],
            grades: Histogram::EMPTY,
            in_use: 0.0,
            inspected: 0,
            inserted: None,
            recent: (0.0, 0.0),
        })))
    }

    fn add_last_hits(&mut self, tally: &mut Tally) {
        tally.take_last_hits().for_each(|cell| self.histories[cell / Age::COUNT].hits[cell % Age::COUNT] += 1.0);
    }
}

pub(super) struct Model {
    verdicts: [AtomicU64; CELLS],
    /// For when keys are short, and for when bytes are.
    bars: [AtomicU32; 2],
    /// The [`KindSet`] of the kinds that need no protection.
    refillable: AtomicU32,
    pub(super) kinds: Kinds,
    pub(super) departures: Box<Departures>,
    evidence: Box<Padded<Lock<Evidence>>>,
}

impl Model {
    pub(super) const BYTES: usize = size_of::<Self>() + size_of::<Departures>() + size_of::<Padded<Lock<Evidence>>>();

    /// Never inlined, and in several boxes, so that opening a cache takes little stack.
    #[inline(never)]
    pub(super) fn new() -> Result<Box<Self>> {
        let (departures, evidence) = (try_box(Departures::new())?, Evidence::new()?);
        let (verdicts, (bars, refillable)) = ([const { AtomicU64::new(0) }; _], Default::default());
        let model = try_box(Self { verdicts, bars, refillable, kinds: Kinds::new(), departures, evidence })?;
        model.publish_bars(&Histogram::EMPTY);
        for class in (0..Class::COUNT).map(Class) {
            let all = if class.kind().is_some() { Age::after(TURNOVER).0 } else { 0 };
            model.publish(class, &History::EMPTY, Protection { all, ..Protection::default() });
        }
        Ok(model)
    }

    /// How much an entry deserves to stay, if it has had no hit up to `age`.
    #[inline(always)]
    pub(super) fn grade(&self, field: Field, age: Age, size: usize) -> Grade {
        let verdict = self.verdicts.get(cell(field.class(), age)).map_or(0, |verdict| verdict.load(Relaxed));
        Verdict(verdict).grade(field.is_explorer(), size)
    }

    #[inline(always)]
    pub(super) fn bar(&self, weighs_size: bool) -> Bar {
        Bar(self.bars[usize::from(weighs_size)].load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn refillable(&self) -> KindSet {
        KindSet(self.refillable.load(Relaxed))
    }

    #[cold]
    pub(super) fn learn_last_hits(&self, tally: &mut Tally) {
        if let Some(mut evidence) = self.evidence.try_lock() {
            evidence.add_last_hits(tally);
        }
    }

    /// Takes in a tally. `inserted` is the weight of all new entries so far.
    #[cold]
    pub(super) fn learn(&self, tally: &mut Tally, keys: usize, inserted: u64) {
        let Some(mut evidence) = self.evidence.try_lock() else { return };
        let (evidence, keys) = (&mut *evidence, keys.max(1));
        evidence.add_last_hits(tally);
        let counts = tally.counts();
        let laps = counts.inspected as f32 / keys as f32;
        let before = evidence.inserted.replace(inserted);
        let ticks = before.map(|before| inserted.wrapping_sub(before) as i64 as f32 / TICK as f32);
        let ticks = ticks.unwrap_or(laps * FIRST_TICKS_PER_LAP).max(0.0);
        // Each writer's tally covers another stretch of time, so the pace of the sweep is taken over several.
        let lately = (-laps / RECENT_LAPS).exp();
        evidence.recent = (evidence.recent.0 * lately + ticks, evidence.recent.1 * lately + counts.inspected as f32);
        let ticks_per_lap = evidence.recent.0 * keys as f32 / evidence.recent.1;
        evidence.grades.update(&counts.by_grade, lately);
        self.publish_bars(&evidence.grades);

        // The marks that the first lap finds were made during the whole filling, which took a turnover and not a lap.
        let hit_weight = (1.0 - keys.saturating_sub(evidence.inspected) as f32 / counts.inspected as f32)
            .max(FIRST_TICKS_PER_LAP / TURNOVER);
        // LRU keeps an unread entry until new ones have filled the room that those in use leave.
        evidence.in_use += (evidence.grades.share_in_use() * hit_weight - evidence.in_use) * (laps / 2.0).min(1.0);
        let horizon = Age::after((TURNOVER * (1.0 - evidence.in_use) + ticks_per_lap).min(TURNOVER));
        // The first tally has the inserts of the whole filling.
        let ticks_per_weight = if before.is_some() { 1.0 / TICK as f32 } else { ticks / inserted.max(1) as f32 };
        let lesson = Lesson { counts, ticks, ticks_per_lap, ticks_per_weight, horizon };

        let protected_share: f32 = (0..KINDS).map(|kind| self.learn_kind(evidence, &lesson, kind)).sum();
        let popular = if protected_share >= CROWDED_SHARE { horizon.0 } else { 0 };
        let fade = (-ticks / (MEMORY_TURNOVERS * TURNOVER)).exp();
        for class in (0..Class::FILLED).map(Class) {
            lesson.add_to(&mut evidence.histories[class.0], class, hit_weight, fade);
            evidence.histories[class.0].trim();
            self.publish(class, &evidence.histories[class.0], Protection { popular, ..Protection::default() });
        }

        evidence.inspected += counts.inspected;
        *counts = Counts::NONE;
        tally.period = (keys / 8).min(evidence.inspected).clamp(SHORTEST_PERIOD, LONGEST_PERIOD);
    }

    /// Returns about what share of the cache the kind's protected entries take.
    fn learn_kind(&self, evidence: &mut Evidence, lesson: &Lesson<'_>, kind: usize) -> f32 {
        if !self.kinds.is_taken(kind) {
            return 0.0;
        }
        let (horizon, stored) = (lesson.horizon, lesson.counts.stored[kind] as f32 * lesson.ticks_per_weight);
        let (classes, inflow) = (Class::of_kind(kind), &mut evidence.inflows[kind]);
        let fade = (-lesson.ticks / (STORED_MEMORY_TURNOVERS * TURNOVER)).exp();
        let seen = classes.map(|class| lesson.add_to(&mut evidence.histories[class.0], class, 1.0, fade));
        inflow.update(stored, lesson.ticks, seen.contains(&true));
        if inflow.is_over() {
            evidence.refills[kind] = Refills::NONE;
            self.departures.forget(kind);
        }
        let is_refillable = evidence.refills[kind].update(&self.departures, kind, lesson.ticks);
        self.refillable.store(self.refillable().0 & !(1 << kind) | u32::from(is_refillable) << kind, Relaxed);
        let mut longest = 0;
        for (class, trust) in classes.into_iter().zip(&mut evidence.trust[kind]) {
            let history = &mut evidence.histories[class.0];
            if inflow.is_over() {
                (*history, *trust) = (History::EMPTY, Trust::NEW);
            }
            let protected = trust.update(history, lesson.ticks, horizon).max(inflow.ages_on_trial(horizon));
            let protected = if is_refillable { 0 } else { protected };
            self.publish(class, history, Protection { all: protected, explorers: horizon.0 + 1, popular: 0 });
            longest = longest.max(if class.level() == 0 || seen[1] { protected } else { 0 });
        }
        if inflow.is_over() {
            *inflow = Inflow::NEW;
            self.kinds.release(kind);
        }
        inflow.share() * Age(longest).start() as f32 / horizon.start() as f32
    }

    fn publish_bars(&self, grades: &Histogram) {
        for weighs_size in [false, true] {
            self.bars[usize::from(weighs_size)].store(grades.bar(weighs_size).0, Relaxed);
        }
    }

    fn publish(&self, class: Class, history: &History, protection: Protection) {
        for (age, rank) in history.ranks(class, self.refillable()).into_iter().enumerate() {
            let is_protected = age < protection.all || (age < protection.popular && rank >= POPULAR_RANK);
            let younger = ((rank / RANK_PER_AGE) as usize).min(MOST_AGES_YOUNGER);
            let least = if is_protected { Grade::protected(Age(age.saturating_sub(younger))) } else { Grade(0) };
            let least_of_explorer = if age < protection.explorers { Grade::protected(Age(0)) } else { least };
            self.verdicts[cell(class, Age(age))].store(Verdict::new(rank, least, least_of_explorer).0, Relaxed);
        }
    }
}

/// How many of a class's youngest ages are protected.
#[derive(Clone, Copy, Default)]
struct Protection {
    all: usize,
    explorers: usize,
    /// As far as their rank is [`POPULAR_RANK`] or more.
    popular: usize,
}

/// One tally, and the time that it stands for.
struct Lesson<'a> {
    counts: &'a Counts,
    ticks: f32,
    ticks_per_lap: f32,
    ticks_per_weight: f32,
    /// The first age that LRU would not let an entry reach.
    horizon: Age,
}

impl Lesson<'_> {
    /// Returns whether any entry of the class was seen.
    fn add_to(&self, history: &mut History, class: Class, hit_weight: f32, fade: f32) -> bool {
        let cells = cell(class, Age(0))..cell(class, Age(Age::COUNT));
        let mut seen = 0;
        for (age, (&hits, &unmarked)) in
            self.counts.hits[cells.clone()].iter().zip(&self.counts.unmarked[cells]).enumerate()
        {
            history.hits[age] += f32::from(hits) * hit_weight;
            history.exposure[age] += f32::from(unmarked) * self.ticks_per_lap;
            seen |= hits | unmarked;
        }
        history.fade(fade);
        seen > 0
    }
}
