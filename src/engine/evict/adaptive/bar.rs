//! How poor an entry has to be to be evicted: among the lowest few of those lately seen.
//!
//! A smaller share picks better victims, and passes more entries for each.

use super::field::Age;
use super::history::faded;

/// The share of what the sweep passes that it evicts.
const SHARE_FOR_BYTES: f32 = 1.0 / 8.0;
/// The same for the search of the index. It need not find victims that lie together, so it can be choosier.
const SHARE_FOR_KEYS: f32 = 1.0 / 32.0;
/// Protected entries go only if the others are too few to make up this share.
const LEAST_SHARE: f32 = 1.0 / 32.0;

pub(super) const GRADES: usize = 512;

/// No older age is protected.
const PROTECTED_AGES: usize = 13;
/// Each has a grade for each doubling of size from 64 bytes, up to this many.
const PROTECTED_SIZES: usize = 8;

/// A score, in eighths of a doubling from 2⁻⁵². The highest grades are for protected entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grade(pub(super) usize);

impl Grade {
    /// Of an entry that has been hit since the sweep last passed.
    pub(super) const IN_USE: Self = Self(GRADES - 1);
    const BEST_UNPROTECTED: Self = Self(Self::IN_USE.0 - 1 - PROTECTED_AGES * PROTECTED_SIZES);

    /// Positive floats sort as their bits do.
    #[inline(always)]
    pub(super) fn of(score: f32) -> Self {
        Self((score.to_bits() as usize >> 20).saturating_sub((127 - 52) << 3)).min(Self::BEST_UNPROTECTED)
    }

    /// The older, the lower.
    pub(super) fn protected(age: Age) -> Self {
        Self(Self::IN_USE.0 - 1 - age.0.min(PROTECTED_AGES - 1) * PROTECTED_SIZES)
    }

    /// Among protected entries of one age the larger go first, which loses the fewest for the room.
    #[inline(always)]
    pub(super) fn for_size(self, size: usize) -> Self {
        Self(self.0.saturating_sub(((size / 64) | 1).ilog2().min(PROTECTED_SIZES as u32 - 1) as usize))
    }
}

/// The highest grade that is evicted, and in the low 8 bits, how many in 256 of that very grade are.
///
/// Entries of one size, class and age all have one grade. Evicting all that tie could take most of what the
/// sweep passes, and a sweep that takes that much is slow to come round to poorer entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Bar(pub(super) u32);

impl Bar {
    const fn all_of(grade: Grade) -> Self {
        Self((grade.0 as u32) << 8 | 0xff)
    }

    fn grade(self) -> Grade {
        Grade(self.0 as usize >> 8)
    }

    /// `turn` counts the entries that are judged. Times 256 over the golden ratio, it settles ties evenly.
    #[inline(always)]
    pub(super) fn evicts(self, grade: Grade, turn: usize) -> bool {
        (grade.0 as u32) << 8 | u32::from((turn as u8).wrapping_mul(159)) <= self.0
    }
}

/// The bytes lately seen, by grade.
pub(super) struct Histogram([f32; GRADES]);

impl Histogram {
    pub(super) const EMPTY: Self = Self([0.0; _]);

    /// Adds what has been `seen` to what is left after `fade`.
    pub(super) fn update(&mut self, seen: &[u32; GRADES], fade: f32) {
        self.0.iter_mut().zip(seen).for_each(|(old, &new)| *old = faded(*old, fade) + new as f32);
    }

    /// The bar for when it is bytes that are short, or else keys.
    pub(super) fn bar(&self, weighs_size: bool) -> Bar {
        let share = if weighs_size { SHARE_FOR_BYTES } else { SHARE_FOR_KEYS };
        let (bar, least) = (self.lowest(share).min(Bar::all_of(Grade::BEST_UNPROTECTED)), self.lowest(LEAST_SHARE));
        let bar = if least > bar { Bar::all_of(least.grade()) } else { bar };
        // Nothing is gained by sparing a worthless entry.
        bar.max(Bar::all_of(Grade(0)))
    }

    pub(super) fn share_in_use(&self) -> f32 {
        self.0[Grade::IN_USE.0] / self.0.iter().sum::<f32>().max(1.0)
    }

    /// The bar that evicts `share`.
    fn lowest(&self, share: f32) -> Bar {
        let mut missing = self.0.iter().sum::<f32>() * share;
        for (grade, &bytes) in (0..).zip(&self.0[..Grade::IN_USE.0]) {
            if missing <= bytes {
                return Bar(grade << 8 | (missing / bytes * 255.0) as u32);
            }
            missing -= bytes;
        }
        Bar::all_of(Grade(Grade::IN_USE.0 - 1))
    }
}
