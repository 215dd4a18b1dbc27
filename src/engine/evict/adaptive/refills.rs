//! Which kinds of stored entries the host can fetch anew, as it can the rows of a write-through cache.
//!
//! A lost token is missed, and that is the end of it. A lost row is missed and then filled, so it needs no
//! protection, and is better ranked like any filled entry. To tell which a kind is, a sample of the evicted
//! stored keys is remembered, and each is followed to its miss and its fill.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use super::history::faded;
use super::kinds::KINDS;
use super::{TICK, TICKS_PER_TURNOVER};

/// Each is `tag 26 | missed 1 | kind 5`.
const SLOTS: usize = 2048;
const MISSED: u32 = 1 << 5;
const TAG: u32 = !(2 * MISSED - 1);
/// At this spacing a key is remembered for about a turnover, which is as long as a lost entry's read can take.
const WEIGHT_PER_SAMPLE: u64 = TICKS_PER_TURNOVER * TICK / SLOTS as u64;
/// A kind that is still protected is sampled this many times as densely. Its first refills then come sooner.
const HASTE: u64 = 8;

/// A kind is refillable once it has had this many refills, and next to no losses.
const REFILLS_TO_JUDGE: f32 = 8.0;
/// The share of its misses that may go unanswered.
const MOST_LOST: f32 = 1.0 / 16.0;
/// Only so many misses are remembered, so that a few losses outweigh any number of earlier refills.
const MISSES_REMEMBERED: f32 = 64.0;
/// A kind that was taken for refillable, and then lost entries, is protected for this long whatever it shows.
const DOUBT_TICKS: f32 = 32.0 * TICKS_PER_TURNOVER as f32;

/// The sampled keys that were evicted, and what has come of them since the last lesson.
pub(super) struct Departures {
    slots: [AtomicU32; SLOTS],
    missed: [AtomicU32; KINDS],
    refilled: [AtomicU32; KINDS],
}

impl Departures {
    pub(super) const fn new() -> Self {
        Self {
            slots: [const { AtomicU32::new(0) }; _],
            missed: [const { AtomicU32::new(0) }; _],
            refilled: [const { AtomicU32::new(0) }; _],
        }
    }

    #[inline(always)]
    fn slot(&self, hash: u64) -> (&AtomicU32, u32) {
        (&self.slots[hash as usize % SLOTS], ((hash >> 32) as u32 & TAG).max(2 * MISSED))
    }

    /// The key's slot and kind, if it is remembered with this `MISSED` bit.
    #[inline(always)]
    fn find(&self, hash: u64, missed: u32) -> Option<(&AtomicU32, usize)> {
        let (slot, tag) = self.slot(hash);
        let kind = (slot.load(Relaxed) ^ tag ^ missed) as usize;
        (kind < KINDS).then_some((slot, kind))
    }

    /// The sample goes by `weight`, so a kind of a few large entries is judged as soon as one of many small ones.
    #[inline(always)]
    pub(super) fn note_eviction(&self, hash: u64, kind: usize, weight: u64, is_refillable: bool) {
        let spacing = if is_refillable { WEIGHT_PER_SAMPLE } else { WEIGHT_PER_SAMPLE / HASTE };
        if (hash >> SLOTS.ilog2()) & (spacing - 1) < weight {
            let (slot, tag) = self.slot(hash);
            slot.store(tag | kind as u32, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn note_miss(&self, hash: u64) {
        if let Some((slot, kind)) = self.find(hash, 0) {
            slot.fetch_or(MISSED, Relaxed);
            self.missed[kind].fetch_add(1, Relaxed);
        }
    }

    #[inline(always)]
    pub(super) fn note_fill(&self, hash: u64) {
        if let Some((slot, kind)) = self.find(hash, MISSED) {
            slot.store(0, Relaxed);
            self.refilled[kind].fetch_add(1, Relaxed);
        }
    }

    /// An entry that is deleted is used up, as a token or a lock is. That counts like a miss with no fill.
    #[cold]
    pub(super) fn note_deletion(&self, kind: usize) {
        self.missed[kind].fetch_add(1, Relaxed);
    }

    /// For when the kind's number goes to another.
    pub(super) fn forget(&self, kind: usize) {
        let slots = self.slots.iter().filter(|slot| (slot.load(Relaxed) % MISSED) as usize == kind);
        slots.for_each(|slot| slot.store(0, Relaxed));
    }
}

/// What one kind's departures have shown.
#[derive(Clone, Copy)]
pub(super) struct Refills {
    refilled: f32,
    /// Misses that no fill has answered, or not yet.
    lost: f32,
    doubt_ticks: f32,
    is_refillable: bool,
}

impl Refills {
    pub(super) const NONE: Self = Self { refilled: 0.0, lost: 0.0, doubt_ticks: 0.0, is_refillable: false };

    /// Takes in what has happened in the last `ticks`, and says whether the kind is refillable.
    pub(super) fn update(&mut self, departures: &Departures, kind: usize, ticks: f32) -> bool {
        let [refilled, missed] =
            [&departures.refilled, &departures.missed].map(|counts| counts[kind].swap(0, Relaxed) as f32);
        let kept = MISSES_REMEMBERED / (MISSES_REMEMBERED + missed);
        self.refilled = faded(self.refilled, kept) + refilled;
        self.lost = (faded(self.lost, kept) + missed - refilled).max(0.0);
        self.doubt_ticks = (self.doubt_ticks - ticks).max(0.0);
        let tolerated = self.refilled * MOST_LOST;
        if !self.is_refillable {
            self.is_refillable = self.refilled >= REFILLS_TO_JUDGE && self.lost <= tolerated && self.doubt_ticks == 0.0;
        } else if self.lost > tolerated + 2.0 {
            // The margin is for fills that are still on their way.
            (self.is_refillable, self.doubt_ticks) = (false, DOUBT_TICKS);
        }
        self.is_refillable
    }
}
