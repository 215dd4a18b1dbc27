//! The adaptive policy's 24 bits: `mark 5 | explorer 1 | class 6 | stamp 12`.
//!
//! The stamp is the clock when the entry came in or was last promoted. The mark
//! is 0, or one more than the [`Age`] at which the entry was first hit since.

use super::kinds::{KINDS, KindSet};
use crate::engine::evict::word::Word;

const STAMP: u32 = (1 << CLASS_SHIFT) - 1;
const CLASS_SHIFT: u32 = 12;
/// The only bits of its class that a filled entry can have set.
const FILLED_CLASSES: u32 = (Class::FILLED as u32 - 1) << CLASS_SHIFT;
const EXPLORER: u32 = 1 << 18;
const MARK_SHIFT: u32 = 19;

/// An entry this old is restamped as half of it, long before its stamp wraps.
const ANCIENT_TICKS: u32 = 1 << 11;
/// Another thread may have stamped an entry by a later reading of the clock than ours, by up to this much.
const TICKS_AHEAD: u32 = 64;

/// One of the spans of ticks that start at 0, 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
#[derive(Clone, Copy)]
pub(super) struct Age(pub(super) usize);

impl Age {
    pub(super) const COUNT: usize = 22;
    pub(super) const OLDEST: Self = Self(Self::COUNT - 1);

    const fn of(ticks: u32) -> Self {
        let doubling = (ticks | 2).ilog2();
        let age = (2 * doubling + (ticks >> (doubling - 1)) - 2) as usize;
        if age < Self::COUNT { Self(age) } else { Self::OLDEST }
    }

    /// The first age that starts at `ticks` or later.
    pub(super) fn after(ticks: f32) -> Self {
        Self(Self::of((ticks as u32).saturating_sub(1)).0 + 1)
    }

    /// [`of`](Self::of) in one load, up to [`ANCIENT_TICKS`].
    #[inline(always)]
    fn looked_up(ticks: u32) -> Option<Self> {
        static BY_TICKS: [u8; ANCIENT_TICKS as usize] = {
            let (mut table, mut ticks) = ([0; _], 0);
            while ticks < table.len() {
                table[ticks] = Age::of(ticks as u32).0 as u8;
                ticks += 1;
            }
            table
        };
        BY_TICKS.get(ticks as usize).map(|&age| Self(age.into()))
    }

    pub(super) fn start(self) -> u32 {
        if self.0 < 2 { self.0 as u32 } else { (2 + self.0 as u32 % 2) << (self.0 / 2 - 1) }
    }

    /// How long it lasts.
    pub(super) fn ticks(self) -> f32 {
        (Self(self.0 + 1).start() - self.start()) as f32
    }
}

/// The first 16 are for entries filled after a miss. 0 is new, and the others are a level from 1 to 5 and how it
/// was reached: by a quick hit, by a slow one, or by coming back after eviction.
///
/// Then each kind of stored entry has two: before its first hit, and after.
#[derive(Clone, Copy)]
pub(super) struct Class(pub(super) usize);

impl Class {
    pub(super) const FILLED: usize = 16;
    pub(super) const COUNT: usize = Self::FILLED + 2 * KINDS;
    pub(super) const NEW: Self = Self(0);
    const TOP_LEVEL: usize = 5;
    const QUICK_TICKS: u32 = 6;

    #[inline]
    pub(super) fn level(self) -> usize {
        if self.kind().is_some() { self.0 % 2 } else { self.0.div_ceil(3) }
    }

    /// `None` for a class of filled entries.
    #[inline]
    pub(super) fn kind(self) -> Option<usize> {
        self.0.checked_sub(Self::FILLED).map(|stored| stored / 2)
    }

    #[inline]
    pub(super) fn of_kind(kind: usize) -> [Self; 2] {
        [0, 1].map(|level| Self(Self::FILLED + 2 * kind + level))
    }

    #[inline]
    fn above(level: usize, way: usize) -> Self {
        Self(1 + level.min(Self::TOP_LEVEL - 1) * 3 + way)
    }

    /// Entries of a `refillable` kind join the filled ones.
    #[inline]
    fn after_hit_at(self, age: Age, refillable: KindSet) -> Self {
        let filled = Self::above(self.level(), usize::from(age.0 >= Age::of(Self::QUICK_TICKS).0));
        if self.kind().is_some_and(|kind| !refillable.has(kind)) { Self(self.0 | 1) } else { filled }
    }

    #[inline]
    pub(super) fn returned(level: usize) -> Self {
        Self::above(level, 2)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Field(pub(super) u32);

impl Field {
    #[inline]
    pub(super) fn new(class: Class, clock: u32) -> Self {
        Self((class.0 as u32) << CLASS_SHIFT | clock & STAMP)
    }

    /// For an entry that has not been used since another policy was in force, and so is older than any that has.
    pub(super) fn inherited(clock: u32) -> Self {
        Self::new(Class::NEW, clock.wrapping_sub(super::TICKS_PER_TURNOVER as u32))
    }

    #[inline]
    pub(super) fn exploring_if(self, is_explorer: bool) -> Self {
        Self(self.0 | if is_explorer { EXPLORER } else { 0 })
    }

    #[inline(always)]
    pub(super) fn is_explorer(self) -> bool {
        self.0 & EXPLORER != 0
    }

    /// What a field that was hit at `age` becomes.
    #[inline(always)]
    pub(super) fn promoted(self, age: Age, clock: u32, refillable: KindSet) -> Self {
        Self::new(self.class().after_hit_at(age, refillable), clock).exploring_if(self.is_explorer())
    }

    #[inline]
    pub(super) fn class(self) -> Class {
        Class((self.0 >> CLASS_SHIFT) as usize % Class::COUNT)
    }

    #[inline]
    fn ticks(self, clock: u32) -> u32 {
        clock.wrapping_sub(self.0) & STAMP
    }

    /// `None` if the field is getting too old for its stamp.
    #[inline(always)]
    pub(super) fn age(self, clock: u32) -> Option<Age> {
        Age::looked_up(self.ticks(clock)).or_else(|| (self.ticks(clock) > STAMP - TICKS_AHEAD).then_some(Age(0)))
    }

    #[inline]
    pub(super) fn hit_age(self) -> Option<Age> {
        (self.0 >> MARK_SHIFT).checked_sub(1).map(|age| Age(age as usize))
    }

    /// What to store instead of a field without an age.
    pub(super) fn rejuvenated(self, clock: u32) -> Self {
        Self::new(self.class(), clock.wrapping_sub(ANCIENT_TICKS / 2))
    }
}

/// Whether a hit changes nothing: the entry is marked already, or was filled or promoted during
/// this very tick, when a hit says little about later ones. False for a word of another epoch or scheme.
#[inline(always)]
pub(in crate::engine::evict) fn ignores_hit(word: Word, current: Word) -> bool {
    // `current` has no mark and class 0. One comparison, since either case may be the common one.
    let difference = word.0 ^ current.0;
    let difference = std::hint::select_unpredictable(difference & !FILLED_CLASSES == 0, 1 << MARK_SHIFT, difference);
    (1 << MARK_SHIFT..1 << 24).contains(&difference)
}

#[inline(always)]
pub(in crate::engine::evict) fn is_unmarked(field: u32) -> bool {
    Field(field).hit_age().is_none()
}

/// The field after a hit. `None` is an entry of another policy.
#[inline]
pub(in crate::engine::evict) fn touched(field: Option<u32>, clock: u32) -> u32 {
    let field = field.map_or(Field::new(Class::NEW, clock), Field);
    let mark = field.hit_age().or_else(|| field.age(clock)).unwrap_or(Age::OLDEST).0 as u32 + 1;
    field.0 | mark << MARK_SHIFT
}

/// The later of two readings of the clock, as a stamp.
pub(in crate::engine::evict) fn later(a: u32, b: u32) -> u32 {
    (if b.wrapping_sub(a) & STAMP < STAMP / 2 { b } else { a }) & STAMP
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_age_starts_where_the_last_one_ends() {
        let starts: Vec<_> = (0..Age::COUNT).map(|age| Age(age).start()).collect();
        assert_eq!(starts[..10], [0, 1, 2, 3, 4, 6, 8, 12, 16, 24]);
        for ticks in 0..=STAMP {
            assert_eq!(
                Age::looked_up(ticks).unwrap_or(Age::OLDEST).0,
                starts.iter().rposition(|&start| start <= ticks).unwrap()
            );
        }
    }
}
