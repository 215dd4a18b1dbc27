//! How poor an entry has to be for the sweep to evict it: among the lowest eighth, by bytes, of those lately seen.
//!
//! A smaller share would pick better victims, and pass more entries for each.

/// The share of what the sweep passes that it evicts.
const EVICTED_SHARE: f32 = 1.0 / 8.0;

pub(super) const GRADES: usize = 512;

/// A score, in eighths of a doubling from 2⁻⁵⁶.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) struct Grade(pub(super) usize);

impl Grade {
    /// Of an entry that has been hit since the sweep last passed.
    pub(super) const IN_USE: Self = Self(GRADES - 1);

    /// `score` is the bits of a positive `f32`.
    #[inline(always)]
    pub(super) fn of(score: u32) -> Self {
        Self((score as usize >> 20).saturating_sub((127 - 56) << 3).min(GRADES - 2))
    }
}

/// The bytes lately seen, by grade.
pub(super) struct Histogram([f32; GRADES]);

impl Histogram {
    pub(super) const EMPTY: Self = Self([0.0; _]);

    /// Adds what has been `seen` to what is left after `fade`, and returns the highest grade to evict.
    pub(super) fn update(&mut self, seen: &[u32; GRADES], fade: f32) -> Grade {
        self.0.iter_mut().zip(seen).for_each(|(old, &new)| *old = super::model::faded(*old, fade) + new as f32);
        let mut missing = self.0.iter().sum::<f32>() * EVICTED_SHARE;
        let bar = self.0[..GRADES - 1].iter().position(|bytes| {
            missing -= bytes;
            missing <= 0.0
        });
        Grade(bar.unwrap_or(GRADES - 2))
    }
}
