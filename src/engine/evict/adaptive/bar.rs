//! How poor an entry has to be for the sweep to evict it: among the lowest eighth, by bytes, of those lately seen.
//!
//! A smaller share would pick better victims, and pass more entries for each.

use super::field::Age;
use super::history::faded;

/// The share of what the sweep passes that it evicts.
const EVICTED_SHARE: f32 = 1.0 / 8.0;
/// Protected entries go only if the others are too few to make up this share.
const LEAST_SHARE: f32 = 1.0 / 32.0;

pub(super) const GRADES: usize = 512;

/// A score, in eighths of a doubling from 2⁻⁵⁶. The highest grades are for protected entries.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Grade(pub(super) usize);

impl Grade {
    /// Of an entry that has been hit since the sweep last passed.
    pub(super) const IN_USE: Self = Self(GRADES - 1);
    const BEST_UNPROTECTED: Self = Self(Self::IN_USE.0 - 1 - Age::COUNT);

    /// Positive floats sort as their bits do.
    #[inline(always)]
    pub(super) fn of(score: f32) -> Self {
        Self((score.to_bits() as usize >> 20).saturating_sub((127 - 56) << 3)).min(Self::BEST_UNPROTECTED)
    }

    /// The older, the lower.
    pub(super) fn protected(age: Age) -> Self {
        Self(Self::IN_USE.0 - 1 - age.0)
    }
}

/// The bytes lately seen, by grade.
pub(super) struct Histogram([f32; GRADES]);

impl Histogram {
    pub(super) const EMPTY: Self = Self([0.0; _]);

    /// Adds what has been `seen` to what is left after `fade`, and returns the highest grade to evict.
    pub(super) fn update(&mut self, seen: &[u32; GRADES], fade: f32) -> Grade {
        self.0.iter_mut().zip(seen).for_each(|(old, &new)| *old = faded(*old, fade) + new as f32);
        self.lowest(EVICTED_SHARE).min(Grade::BEST_UNPROTECTED).max(self.lowest(LEAST_SHARE))
    }

    pub(super) fn share_in_use(&self) -> f32 {
        self.0[Grade::IN_USE.0] / self.0.iter().sum::<f32>().max(1.0)
    }

    /// The grade up to which the entries make up `share`.
    fn lowest(&self, share: f32) -> Grade {
        let mut missing = self.0.iter().sum::<f32>() * share;
        let bar = self.0[..GRADES - 1].iter().position(|bytes| {
            missing -= bytes;
            missing <= 0.0
        });
        Grade(bar.unwrap_or(GRADES - 2))
    }
}
